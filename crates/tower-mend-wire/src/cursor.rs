//! Which of Anthropic's blocks, or of a Responses stream's items, an event is about.

use std::collections::HashMap;

use crate::json::Object;
use crate::translate::ids::digest;

/// Numbers the blocks or items of a stream. Some servers, such as llama.cpp, give no index. They
/// mean the item with the same id, or else the last one that began.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// The index after that of the last block or item that began.
    next: u64,
    /// By the digests of their ids, the items that were added with no index.
    #[expect(
        clippy::box_collection,
        reason = "each open stream has a cursor, and few have a map"
    )]
    unnumbered: Option<Box<HashMap<u64, u64>>>,
}

impl Cursor {
    /// Begins the block or item with the `stated` index, or else the next, and gives its index.
    pub(crate) fn begin(&mut self, stated: Option<u64>) -> u64 {
        let index = stated.unwrap_or(self.next);
        self.next = index.saturating_add(1);
        index
    }

    /// The index of the last block or item that began, or zero if none has.
    pub(crate) fn latest(&self) -> u64 {
        self.next.saturating_sub(1)
    }

    /// Begins the item that a Responses `event` adds, and gives its index.
    pub(crate) fn add(&mut self, event: &Object<'_>) -> u64 {
        let stated = event.number("output_index");
        if stated.is_none() {
            let places = ids(event).map(|id| (id, self.next));
            self.unnumbered.get_or_insert_default().extend(places);
        }
        self.begin(stated)
    }

    /// The index of the item that `event` goes on with. That is the first, if none has been added.
    pub(crate) fn follow(&mut self, event: &Object<'_>) -> u64 {
        self.next = self.next.max(1);
        self.find(event)
    }

    /// Like [`follow`](Self::follow), but leaves the cursor unused: `event` may be about no item.
    pub(crate) fn find(&self, event: &Object<'_>) -> u64 {
        let by_id = || {
            let places = self.unnumbered.as_ref()?;
            ids(event).find_map(|id| places.get(&id).copied())
        };
        let index = event.number("output_index").or_else(by_id);
        index.unwrap_or(self.latest())
    }

    /// Whether no event has been about a block or an item yet.
    pub(crate) fn is_unused(&self) -> bool {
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
