//! Writes a message, whole or as events.

use super::usage;
use crate::answer::{Finish, Usage};
use crate::json::{
    self, ArrayWriter, EMPTY_ARRAY, EMPTY_OBJECT, Encode, Escaped, FromFn, NULL, Object,
    ObjectWriter, Raw, members, object,
};
use crate::read::is_left_open;
use crate::translate::request::is_blank;
use crate::write::{Block, Ending, Identity, OutputCall, Piece, Writer, frame, refusal_in};

/// Writes an event that is named after its type, with these members.
macro_rules! event {
    ($out:expr, $kind:literal $(, $($members:tt)*)?) => {
        frame($kind, object! { "type": $kind $(, $($members)*)? }, $out)
    };
}

/// A delta's type, and the field that has its value.
type DeltaKind = (&'static str, &'static str);

const TEXT: DeltaKind = ("text_delta", "text");
const THINKING: DeltaKind = ("thinking_delta", "thinking");
const SIGNATURE: DeltaKind = ("signature_delta", "signature");
const CITATION: DeltaKind = ("citations_delta", "citation");
const INPUT: DeltaKind = ("input_json_delta", "partial_json");

/// Writes the events of one content block after another. It holds the index of the open block, or
/// else of the next.
#[derive(Default)]
struct BlockEvents(u64);

impl BlockEvents {
    fn start(&self, block: impl Encode, out: &mut String) {
        event!(out, "content_block_start", "index": self.0, "content_block": block);
    }

    #[inline]
    fn delta(&self, kind: DeltaKind, value: impl Encode, out: &mut String) {
        let (kind, field) = (Escaped(kind.0), Escaped(kind.1));
        let delta = object! { "type": kind, field: value };
        event!(out, "content_block_delta", "index": self.0, "delta": delta);
    }

    fn stop(&mut self, out: &mut String) {
        event!(out, "content_block_stop", "index": self.0);
        self.0 += 1;
    }
}

fn end_message(delta: impl Encode, usage: impl Encode, out: &mut String) {
    event!(out, "message_delta", "delta": delta, "usage": usage);
    event!(out, "message_stop");
}

pub(super) struct Stream {
    identity: Identity,
    blocks: BlockEvents,
    in_text: bool,
    /// Whitespace that waits for more text, since the API takes no blank block back.
    blank: Escaped<String>,
    refusal: Vec<Block>,
}

impl Stream {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            blocks: BlockEvents::default(),
            in_text: false,
            blank: Escaped::default(),
            refusal: Vec::new(),
        }
    }

    fn stop_text(&mut self, out: &mut String) {
        if std::mem::take(&mut self.in_text) {
            self.blocks.stop(out);
        }
    }
}

impl Writer for Stream {
    fn open(&mut self, out: &mut String) {
        let message = FromFn(|out: &mut String| {
            members!(envelope(&self.identity, out),
                "content": EMPTY_ARRAY,
                "stop_reason": NULL,
                "stop_sequence": NULL,
                "usage": usage::write(Usage::default()),
            );
        });
        event!(out, "message_start", "message": message);
    }

    fn text(&mut self, piece: Piece<'_>, out: &mut String) {
        if self.in_text {
            return self.blocks.delta(TEXT, piece, out);
        }
        self.blank.0.push_str(piece.0);
        if !is_blank(piece.0) {
            self.blocks
                .start(object! { "type": "text", "text": "" }, out);
            self.in_text = true;
            let first = std::mem::take(&mut self.blank.0);
            self.text(Escaped(&first), out);
        }
    }

    fn refusal(&mut self, piece: Piece<'_>, out: &mut String) {
        self.refusal.refusal(piece, out);
    }

    fn begin_call(&mut self, call: &OutputCall, out: &mut String) {
        self.stop_text(out);
        self.blocks.start(tool_use(call, EMPTY_OBJECT), out);
    }

    fn arguments(&mut self, piece: Piece<'_>, out: &mut String) {
        self.blocks.delta(INPUT, piece, out);
    }

    fn end_call(&mut self, _: &OutputCall, out: &mut String) {
        self.blocks.stop(out);
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        self.stop_text(out);
        let delta =
            FromFn(|out: &mut String| stop(end.finish, &self.refusal, &mut ObjectWriter::new(out)));
        end_message(delta, usage::write(end.usage.unwrap_or_default()), out);
    }
}

pub(super) fn whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    let content = FromFn(|out: &mut String| {
        let mut content = ArrayWriter::new(out);
        for block in blocks {
            match block {
                Block::Text(text) if !is_blank(&text.0) => {
                    content.push(object! { "type": "text", "text": text })
                }
                Block::Call(call) if !call.is_cut => {
                    content.push(tool_use(call, Raw(&call.arguments)))
                }
                _ => continue,
            };
        }
    });
    let mut message = envelope(identity, out);
    stop(end.finish, blocks, message.member("content", content));
    message.member("usage", usage::write(end.usage.unwrap_or_default()));
}

fn envelope<'a>(identity: &Identity, out: &'a mut String) -> ObjectWriter<'a> {
    let mut message = ObjectWriter::new(out);
    members!(message,
        "id": format!("msg_{}", identity.id),
        "type": "message",
        "role": "assistant",
        "model": identity.model,
    );
    message
}

fn tool_use(call: &OutputCall, input: impl Encode) -> impl Encode {
    object! { move "type": "tool_use", "id": call.id, "name": Escaped(&call.tool.name), "input": input }
}

fn stop(finish: Finish, blocks: &[Block], holder: &mut ObjectWriter<'_>) {
    let reason = match finish {
        Finish::Stop => "end_turn",
        Finish::ToolUse => "tool_use",
        Finish::Refused => "refusal",
        // It is the reason that callers check for text that was cut short.
        Finish::Length | Finish::Other => "max_tokens",
    };
    let details =
        refusal_in(blocks).map(|why| object! { move "type": "refusal", "explanation": why });
    members!(holder, "stop_reason": reason, "stop_sequence": NULL, "stop_details"?: details);
}

pub(super) fn as_stream(message: &str, out: &mut String) -> Option<()> {
    let fields = Object::parse(message)?;
    fields
        .get("content")
        .filter(|content| content.starts_with('['))?;
    let stops = ["stop_reason", "stop_sequence", "stop_details"].into_iter();
    let stops = stops.filter_map(|field| fields.get(field).and(Some((field, "null"))));
    let opening = json::set_all(message, [("content", "[]")].into_iter().chain(stops));
    event!(out, "message_start", "message": Raw(&opening));
    let mut blocks = BlockEvents::default();
    for block in fields.list("content") {
        block_as_events(block, &mut blocks, out)?;
    }
    let own = |field| fields.get(field).map(Raw);
    // With no reason, a reader takes the stream for cut.
    let implied = || {
        let text = fields
            .objects("content")
            .last()
            .and_then(|it| it.escaped("text"));
        (!text.is_some_and(is_left_open)).then_some("end_turn")
    };
    let delta = object! {
        "stop_reason": fields.escaped("stop_reason").or_else(implied).map(Escaped),
        "stop_sequence": own("stop_sequence"),
        "stop_details"?: own("stop_details"),
    };
    end_message(delta, own("usage").unwrap_or(EMPTY_OBJECT), out);
    Some(())
}

/// Writes the block as it starts, and then the deltas that fill it.
fn block_as_events(block: &str, blocks: &mut BlockEvents, out: &mut String) -> Option<()> {
    let (fields, mut empty, mut deltas) = (Object::parse(block)?, block.to_owned(), String::new());
    let strings: &[DeltaKind] = match fields.kind() {
        "text" => &[TEXT],
        "thinking" => &[THINKING, SIGNATURE],
        _ => &[],
    };
    for &(kind, name) in strings {
        if let Some(value) = fields.get(name) {
            empty = json::set(&empty, name, "\"\"");
            blocks.delta((kind, name), Raw(value), &mut deltas);
        }
    }
    let citations = fields.list("citations");
    if !citations.is_empty() {
        empty = json::set(&empty, "citations", "[]");
    }
    for citation in citations {
        blocks.delta(CITATION, Raw(citation), &mut deltas);
    }
    let is_call = fields.kind().ends_with("tool_use");
    if let Some(input) = fields.get("input").filter(|_| is_call) {
        empty = json::set(&empty, "input", "{}");
        blocks.delta(INPUT, input, &mut deltas);
    }
    blocks.start(Raw(empty), out);
    out.push_str(&deltas);
    blocks.stop(out);
    Some(())
}
