//! Background responses, which can be streamed again from any event.

use std::collections::VecDeque;

use serde_json::Value;

use super::format::Event;

const REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct Background(VecDeque<(Value, Vec<Event>)>);

impl Background {
    pub(super) fn store(&mut self, response: Value, events: Vec<Event>) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((response, events));
    }

    /// The finished response and its events, whose places are their sequence numbers.
    pub(super) fn get(&self, id: &str) -> Option<(Value, Vec<Event>)> {
        self.0
            .iter()
            .rfind(|(response, _)| response["id"] == id)
            .cloned()
    }
}
