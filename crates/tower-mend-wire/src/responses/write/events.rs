//! The events of a Responses stream, each with its number and its place.

use crate::json::{EMPTY_ARRAY, Encode, Escaped, FromFn, Members, ObjectWriter, members, object};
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
    /// The members that name the open item and the open part, written once for all their events.
    item_place: Members,
    part_place: Members,
}

impl Events {
    pub(super) fn open(&mut self, response: impl Encode, out: &mut String) {
        self.response("created", &response, out);
        self.response("in_progress", &response, out);
    }

    /// Writes the event that says that the `response` has this `status`.
    pub(super) fn response(
        &mut self,
        status: &'static str,
        response: impl Encode,
        out: &mut String,
    ) {
        let kind = format!("response.{status}");
        self.item_place = Members::default();
        self.write(&kind, out, |event| event.member("response", &response));
    }

    pub(super) fn add_item(&mut self, id: impl Encode, item: impl Encode, out: &mut String) {
        self.item_event("response.output_item.added", item, out);
        self.item_place = Members::of(object! { "item_id": id, "output_index": self.item });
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
        self.part_place = Members::of(object! { numbered_by: index });
        self.write(kind, out, |event| event.member("part", &part));
    }

    pub(super) fn end_part(&mut self, string: Streamed, part: impl Encode, out: &mut String) {
        let kind = match string {
            SUMMARY => "response.reasoning_summary_part.done",
            _ => "response.content_part.done",
        };
        self.write(kind, out, |event| event.member("part", &part));
        self.part_place = Members::default();
    }

    #[inline]
    pub(super) fn delta(&mut self, string: Streamed, piece: impl Encode, out: &mut String) {
        let logprobs = (string == TEXT).then_some(EMPTY_ARRAY);
        self.write(
            string.delta,
            out,
            |event| members!(event, "logprobs"?: logprobs, "delta": piece),
        );
    }

    /// Restates the `whole` string. A function's arguments come with its `name`, still escaped.
    pub(super) fn done(
        &mut self,
        string: Streamed,
        whole: impl Encode,
        name: Option<&str>,
        out: &mut String,
    ) {
        let (logprobs, name) = ((string == TEXT).then_some(EMPTY_ARRAY), name.map(Escaped));
        self.write(string.done, out, |event| {
            members!(event, "logprobs"?: logprobs, "name"?: name).member(string.field, &whole)
        });
    }

    fn item_event(&mut self, kind: &str, item: impl Encode, out: &mut String) {
        let index = self.item;
        self.item_place = Members::default();
        self.write(
            kind,
            out,
            |event| members!(event, "output_index": index, "item": item),
        );
    }

    /// Writes an event: its number, its place if an item is open, and then the `rest` of it. Its
    /// `kind` is a word of ours.
    #[inline]
    fn write(
        &mut self,
        kind: &str,
        out: &mut String,
        rest: impl for<'e, 'o> Fn(&'e mut ObjectWriter<'o>) -> &'e mut ObjectWriter<'o>,
    ) {
        let event = FromFn(|out: &mut String| {
            let mut event = ObjectWriter::new(out);
            members!(event, "type": Escaped(kind), "sequence_number": self.sequence);
            rest(members!(event, ..self.item_place, ..self.part_place));
        });
        frame(kind, event, out);
        self.sequence += 1;
    }
}
