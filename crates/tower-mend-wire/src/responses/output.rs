//! The output items as a client has built them from the events so far.

use super::step;
use crate::Transcript;
use crate::event::Marks;
use crate::json::{self, Object};

#[derive(Default)]
pub(super) struct Output {
    /// The response's id, as JSON, once the stream has opened.
    pub(super) id: Option<String>,
    pub(super) sequence: Option<u64>,
    pub(super) items: Vec<Item>,
}

pub(super) struct Item {
    /// As it was added or, once done, as it was restated.
    pub(super) json: String,
    pub(super) done: bool,
    /// The content parts that are done, as JSON.
    pub(super) parts: Vec<String>,
    pub(super) open_part: Option<Part>,
    /// The parts of a reasoning summary that are done, as JSON.
    pub(super) summary: Vec<String>,
    pub(super) open_summary: Option<Part>,
}

#[derive(Clone, Default)]
pub(super) struct Part {
    /// As it was added; some servers stream reasoning without adding a part.
    pub(super) json: Option<String>,
    pub(super) text: String,
    /// Whether the event that restates its text has come.
    pub(super) is_restated: bool,
    pub(super) annotations: Vec<String>,
    pub(super) logprobs: Vec<String>,
}

impl Output {
    pub(super) fn of(transcript: &Transcript) -> Self {
        let mut output = Self::default();
        for entry in transcript.entries() {
            if entry.marks.contains(Marks::WHOLE) {
                let items = json::list(&entry.data, "output").into_iter();
                output.items.extend(items.map(|json| Item::new(json, true)));
            } else {
                // The entry stands for a whole run of deltas.
                output.apply(&entry.data, Some(&[entry.text, entry.reasoning].concat()));
            }
        }
        output.sequence = json::number(&transcript.latest(), "sequence_number").or(output.sequence);
        output
    }

    /// Applies one event. If it stands for a run of deltas, `run` is the text of them all.
    pub(super) fn apply(&mut self, data: &str, run: Option<&str>) {
        let event = Object::parse(data).unwrap_or_default();
        self.sequence = event.number("sequence_number").or(self.sequence);
        if self.id.is_none() {
            self.id = event.object("response").get("id").map(str::to_owned);
        }
        let own = |field| event.get(field).map(str::to_owned);
        if step(event.kind()) == "output_item.added" {
            self.items
                .push(Item::new(event.get("item").unwrap_or("{}"), false));
        }
        let item = match event.number("output_index") {
            Some(index) => usize::try_from(index)
                .ok()
                .and_then(|index| self.items.get_mut(index)),
            None => self.items.last_mut(),
        };
        let Some(item) = item else { return };
        match step(event.kind()) {
            "content_part.added" => item.open_part.get_or_insert_default().json = own("part"),
            "output_text.delta" | "reasoning_text.delta" => {
                let part = item.open_part.get_or_insert_default();
                part.text
                    .push_str(run.unwrap_or(&event.string("delta").unwrap_or_default()));
                part.logprobs
                    .extend(event.list("logprobs").into_iter().map(str::to_owned));
            }
            "output_text.annotation.added" => {
                item.open_part
                    .get_or_insert_default()
                    .annotations
                    .extend(own("annotation"));
            }
            "content_part.done" => {
                item.parts.extend(own("part"));
                item.open_part = None;
            }
            "reasoning_summary_part.added" => {
                item.open_summary.get_or_insert_default().json = own("part")
            }
            "reasoning_summary_text.delta" => {
                let part = item.open_summary.get_or_insert_default();
                part.text
                    .push_str(run.unwrap_or(&event.string("delta").unwrap_or_default()));
            }
            "reasoning_summary_text.done" => {
                item.open_summary.get_or_insert_default().is_restated = true
            }
            "reasoning_summary_part.done" => {
                item.summary.extend(own("part"));
                item.open_summary = None;
            }
            "output_item.done" => *item = Item::new(event.get("item").unwrap_or("{}"), true),
            _ => {}
        }
    }
}

impl Item {
    pub(super) fn new(json: &str, done: bool) -> Self {
        Self {
            json: json.to_owned(),
            done,
            parts: Vec::new(),
            open_part: None,
            summary: Vec::new(),
            open_summary: None,
        }
    }

    pub(super) fn is(&self, kind: &str) -> bool {
        Object::parse(&self.json).is_some_and(|item| item.kind() == kind)
    }

    /// The text of a message.
    pub(super) fn text(&self) -> String {
        let restated = json::list(&self.json, "content")
            .into_iter()
            .filter(|_| self.done);
        let closed = restated.chain(self.parts.iter().map(String::as_str));
        let open = self.open_part.iter().map(|part| part.text.clone());
        closed
            .filter_map(|part| json::string(part, "text"))
            .chain(open)
            .collect()
    }
}
