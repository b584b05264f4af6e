use crate::json::Object;

/// Which item an event is about. Some servers give no `output_index`, and mean the last one added.
#[derive(Default)]
pub(super) struct Cursor(Option<u64>);

impl Cursor {
    /// The index of the item that `event` adds.
    pub(super) fn add(&mut self, event: &Object<'_>) -> u64 {
        let next = self.0.map_or(0, |last| last.saturating_add(1));
        *self.0.insert(event.number("output_index").unwrap_or(next))
    }

    /// The index of the item that `event` goes on with.
    pub(super) fn follow(&mut self, event: &Object<'_>) -> u64 {
        let last = *self.0.get_or_insert(0);
        event.number("output_index").unwrap_or(last)
    }

    /// Whether no event has been about an item. Some servers send only the finished response.
    pub(super) fn is_unused(&self) -> bool {
        self.0.is_none()
    }
}
