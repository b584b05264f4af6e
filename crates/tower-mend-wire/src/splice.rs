//! The terms and helpers for joining a later response to a delivered stream.

use bytes::Bytes;

use crate::json;
use crate::rewrite::edit_each;

/// Rewrites the events of a later response so that they go on from a delivered stream.
pub trait Splicer: Send {
    /// Adds to `out` whatever the event with this `data` becomes: nothing, itself, or several.
    fn splice(&mut self, data: &str, overlap: Overlap, out: &mut Vec<Bytes>);

    /// The memory of the events that it has taken and is keeping back.
    fn waiting_bytes(&self) -> usize {
        0
    }
}

/// How much of a later response's event the caller has had already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overlap {
    /// All of it: the event lies before the seam, or repeats a tool that has run.
    pub repeated: bool,
    /// This many bytes at the start of its text.
    pub skip: usize,
    /// The response answers the caller's own request and no text had been delivered, so its
    /// reasoning is valid in the caller's history and comes where reasoning belongs.
    pub from_start: bool,
    /// The event's finish reason is left out, since the answer is known to go on.
    pub withholds_finish: bool,
    /// The calls that share an event with text are left out.
    pub withholds_calls: bool,
    /// All the response's text is left out, so its citations are about nothing that the caller has.
    pub withholds_citations: bool,
}

impl Overlap {
    /// Splits the event's `text` into the part that is dropped and the part that is new.
    pub(crate) fn split(self, text: &str) -> (&str, &str) {
        let skip = if self.repeated { text.len() } else { self.skip };
        text.split_at_checked(skip).unwrap_or((text, ""))
    }
}

/// Encodes an event that is named after its `type`.
pub(crate) fn named_event(data: &str) -> Bytes {
    tower_mend_sse::encode(Some(json::kind(data)).filter(|name| !name.is_empty()), data)
}

/// Moves offsets in a later response's text to their place in the spliced text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OffsetShift {
    /// How much text came before the seam.
    pub(crate) delivered: usize,
    /// How much of the later response's text was dropped.
    pub(crate) dropped: usize,
}

impl OffsetShift {
    /// `note` with the offsets at the paths `start` and `end` moved, unless it covers no text now.
    pub(crate) fn apply(self, note: &str, start: &str, end: &str) -> Option<String> {
        let moved = |offset: u64| {
            offset
                .saturating_add(self.delivered as u64)
                .saturating_sub(self.dropped as u64)
        };
        let Some(old_end) = json::number(note, end) else {
            return Some(note.to_owned());
        };
        let new_start = moved(json::number(note, start).unwrap_or(0));
        let note = json::set(note, start, &new_start.to_string());
        (moved(old_end) > 0).then(|| json::set(&note, end, &moved(old_end).to_string()))
    }

    /// `event` with [`apply`](Self::apply) done to each note of the array at `path`.
    pub(crate) fn apply_to_list(self, event: String, path: &str, start: &str, end: &str) -> String {
        if self.delivered == self.dropped {
            return event;
        }
        edit_each(&event, path, |note| self.apply(note, start, end)).unwrap_or(event)
    }
}
