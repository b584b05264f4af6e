//! Which tool call a piece belongs to. Servers leave out, repeat or delay its index, id and name.

use std::collections::BTreeMap;

use crate::json::{self, Object};
use crate::read::EventBuilder;

#[derive(Default)]
pub(super) struct Calls {
    /// The latest call under each of the provider's indices.
    open: BTreeMap<u64, StreamedCall>,
    count: usize,
    each_whole: bool,
}

struct StreamedCall {
    index: usize,
    id: Option<String>,
    name: String,
}

impl Calls {
    /// For a non-streaming answer, where no call comes in pieces.
    pub(super) fn each_whole() -> Self {
        Self {
            each_whole: true,
            ..Self::default()
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Reads one entry of `tool_calls`. Says whether it only adds arguments to a call that had begun.
    pub(super) fn read<'a>(
        &mut self,
        piece: &Object<'a>,
        function: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> bool {
        let theirs = piece.number("index");
        let (id, name) = (piece.string("id"), function.string("name"));
        let has_arguments = function
            .escaped("arguments")
            .is_some_and(|text| !text.is_empty());
        let goes_on = |call: &&mut StreamedCall| match (&id, theirs) {
            _ if self.each_whole => false,
            (Some(_), Some(_)) if call.id.is_none() => true,
            // Some servers give every call index 0 and tell them apart by id. Others give each
            // piece an id of its own, but only the first a name.
            (Some(_), _) => call.id == id || (name.is_none() && has_arguments),
            (None, Some(_)) => true,
            (None, None) => name.is_none() || call.name.is_empty(),
        };
        let theirs = theirs.unwrap_or(0);
        let (index, plain) = match self.open.get_mut(&theirs).filter(goes_on) {
            Some(call) => {
                let more = name.filter(|name| *name != call.name);
                let late_id = id.filter(|_| call.id.is_none());
                let plain = more.is_none() && late_id.is_none();
                if let Some(id) = late_id {
                    builder.tool_id(call.index, call.id.insert(id).clone());
                }
                if let Some(more) = more {
                    call.name.push_str(&more);
                    builder.tool_name(call.index, more);
                }
                (call.index, plain)
            }
            // A blank entry is no call.
            None if id.is_none() && name.is_none() && !has_arguments => return false,
            None => {
                let index = self.count;
                self.count += 1;
                let is_freeform = piece.get("custom").is_some();
                builder.tool_call(index, id.clone(), name.clone(), is_freeform);
                let name = name.unwrap_or_default();
                self.open.insert(theirs, StreamedCall { index, id, name });
                (index, false)
            }
        };
        match function.get("arguments").or(function.get("input")) {
            Some(object) if object.starts_with('{') => builder.arguments_json(index, object),
            string => builder.arguments(index, string.and_then(json::unquote).unwrap_or_default()),
        }
        plain
    }
}
