//! The events of a Responses stream, each with its number and its place.

use crate::json::{EMPTY_ARRAY, Encode, FromFn, ObjectWriter, Raw};
use crate::write::frame;

/// A string that streams: the names of its events, and the field in which the last restates it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Streamed {
    delta: &'static str,
    done: &'static str,
    pub(super) field: &'static str,
}

macro_rules! streamed {
    ($name:literal, $field:literal) => {
        Streamed {
            delta: concat!("response.", $name, ".delta"),
            done: concat!("response.", $name, ".done"),
            field: $field,
        }
    };
}

pub(super) const TEXT: Streamed = streamed!("output_text", "text");
pub(super) const REFUSAL: Streamed = streamed!("refusal", "refusal");
pub(super) const REASONING: Streamed = streamed!("reasoning_text", "text");
pub(super) const SUMMARY: Streamed = streamed!("reasoning_summary_text", "text");
pub(super) const ARGUMENTS: Streamed = streamed!("function_call_arguments", "arguments");
pub(super) const INPUT: Streamed = streamed!("custom_tool_call_input", "input");

/// Where a stream has got to.
#[derive(Default)]
pub(super) struct Events {
    sequence: u64,
    /// The index of the open item, or else of the next.
    item: usize,
    /// The open item's id, as JSON.
    item_id: String,
    /// The field that numbers the open part, and its number.
    part: Option<(&'static str, usize)>,
}

impl Events {
    pub(super) fn open(&mut self, response: impl Encode, out: &mut String) {
        self.response("created", &response, out);
        self.response("in_progress", &response, out);
    }

    /// Writes the event that says that the `response` has this `status`.
    pub(super) fn response(&mut self, status: &str, response: impl Encode, out: &mut String) {
        self.write(&format!("response.{status}"), out, |event| {
            _ = event.member("response", &response)
        });
    }

    pub(super) fn add_item(&mut self, id: impl Encode, item: impl Encode, out: &mut String) {
        self.item_id = id.to_json();
        self.item_event("response.output_item.added", item, out);
    }

    pub(super) fn end_item(&mut self, item: impl Encode, out: &mut String) {
        self.item_event("response.output_item.done", item, out);
        self.item += 1;
    }

    pub(super) fn add_part(
        &mut self,
        string: Streamed,
        index: usize,
        part: impl Encode,
        out: &mut String,
    ) {
        let (numbered_by, kind) = match string {
            SUMMARY => ("summary_index", "response.reasoning_summary_part.added"),
            _ => ("content_index", "response.content_part.added"),
        };
        self.part = Some((numbered_by, index));
        self.in_place(kind, out, |event| _ = event.member("part", &part));
    }

    pub(super) fn end_part(&mut self, string: Streamed, part: impl Encode, out: &mut String) {
        let kind = match string {
            SUMMARY => "response.reasoning_summary_part.done",
            _ => "response.content_part.done",
        };
        self.in_place(kind, out, |event| _ = event.member("part", &part));
        self.part = None;
    }

    #[inline]
    pub(super) fn delta(&mut self, string: Streamed, piece: impl Encode, out: &mut String) {
        let logprobs = (string == TEXT).then_some(EMPTY_ARRAY);
        self.in_place(string.delta, out, |event| {
            event
                .optional("logprobs", &logprobs)
                .member("delta", &piece);
        });
    }

    /// Restates the `whole` string. A function's arguments come with its `name`.
    pub(super) fn done(
        &mut self,
        string: Streamed,
        whole: impl Encode,
        name: Option<&dyn Encode>,
        out: &mut String,
    ) {
        let logprobs = (string == TEXT).then_some(EMPTY_ARRAY);
        self.in_place(string.done, out, |event| {
            event
                .optional("logprobs", &logprobs)
                .optional("name", &name);
            event.member(string.field, &whole);
        });
    }

    fn item_event(&mut self, kind: &str, item: impl Encode, out: &mut String) {
        let index = self.item;
        self.write(kind, out, |event| {
            _ = event.member("output_index", index).member("item", &item)
        });
    }

    #[inline]
    fn in_place(&mut self, kind: &str, out: &mut String, members: impl Fn(&mut ObjectWriter<'_>)) {
        numbered(kind, &mut self.sequence, out, |event| {
            event
                .member("item_id", Raw(&self.item_id))
                .member("output_index", self.item);
            if let Some((numbered_by, index)) = self.part {
                event.member(numbered_by, index);
            }
            members(event);
        });
    }

    fn write(&mut self, kind: &str, out: &mut String, members: impl Fn(&mut ObjectWriter<'_>)) {
        numbered(kind, &mut self.sequence, out, members);
    }
}

#[inline]
fn numbered(
    kind: &str,
    sequence: &mut u64,
    out: &mut String,
    members: impl Fn(&mut ObjectWriter<'_>),
) {
    let event = FromFn(|out: &mut String| {
        members(
            ObjectWriter::new(out)
                .member("type", kind)
                .member("sequence_number", *sequence),
        );
    });
    frame(kind, event, out);
    *sequence += 1;
}
