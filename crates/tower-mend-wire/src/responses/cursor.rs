use std::collections::HashMap;

use crate::json::Object;
use crate::translate::ids::digest;

/// Which item an event is about. Some servers, such as llama.cpp, give no `output_index`. They mean
/// the item with the same id, or else the last one added.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// The index after that of the last item added.
    next: u64,
    /// By the digests of their ids, the items that were added with no index.
    #[expect(
        clippy::box_collection,
        reason = "each open stream has a cursor, and few have a map"
    )]
    unnumbered: Option<Box<HashMap<u64, u64>>>,
}

impl Cursor {
    /// The index of the item that `event` adds.
    pub(crate) fn add(&mut self, event: &Object<'_>) -> u64 {
        let index = event.number("output_index").unwrap_or_else(|| {
            let places = ids(event).map(|id| (id, self.next));
            self.unnumbered.get_or_insert_default().extend(places);
            self.next
        });
        self.move_to(index);
        index
    }

    /// Takes the item at `index` for the last one added.
    pub(crate) fn move_to(&mut self, index: u64) {
        self.next = index.saturating_add(1);
    }

    /// The index of the item that `event` goes on with. That is the first, if none has been added.
    pub(crate) fn follow(&mut self, event: &Object<'_>) -> u64 {
        self.next = self.next.max(1);
        self.find(event)
    }

    /// The same, for an event that may be about no item.
    pub(super) fn find(&self, event: &Object<'_>) -> u64 {
        let by_id = || {
            let places = self.unnumbered.as_ref()?;
            ids(event).find_map(|id| places.get(&id).copied())
        };
        let index = event.number("output_index").or_else(by_id);
        index.unwrap_or(self.next.saturating_sub(1))
    }

    /// Whether no event has been about an item. Some servers send only the finished response.
    pub(super) fn is_unused(&self) -> bool {
        self.next == 0
    }
}

fn ids(event: &Object<'_>) -> impl Iterator<Item = u64> + use<> {
    let item = event.object("item");
    let ids = [
        item.escaped("call_id"),
        item.escaped("id"),
        event.escaped("item_id"),
    ];
    let digests = ids.map(|id| id.filter(|id| !id.is_empty()).map(|id| digest([id])));
    digests.into_iter().flatten()
}
