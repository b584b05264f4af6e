//! Writes a response, whole or as chunks. Each chunk has the form of a whole one.

use super::{is_response, usage};
use crate::answer::Finish;
use crate::endpoint::Platform;
use crate::json::{Array, Encode, Escaped, Members, Object, Raw, object};
use crate::write::{Block, Ending, Identity, OutputCall, Piece, Writer, refusal_in};

/// The SDK keeps a turn out of a chat's history if any of its chunks has no parts.
const NO_TEXT: Raw<&str> = Raw(r#"{"text":""}"#);

/// What a response, or each of its chunks, says of itself.
fn envelope(identity: &Identity) -> Members {
    Members::of(object! { "modelVersion": identity.model, "responseId": identity.id })
}

pub(super) struct Stream {
    envelope: Members,
    platform: Platform,
    refusal: Vec<Block>,
}

impl Stream {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            envelope: envelope(&identity),
            platform: identity.platform,
            refusal: Vec::new(),
        }
    }

    #[inline]
    fn part(&self, part: impl Encode, end: Option<&Ending>, out: &mut String) {
        let parts = Array([&part]);
        chunk(response(&self.envelope, parts, end, &self.refusal), out);
    }
}

impl Writer for Stream {
    fn text(&mut self, piece: Piece<'_>, out: &mut String) {
        self.part(object! { "text": piece }, None, out);
    }

    fn refusal(&mut self, piece: Piece<'_>, out: &mut String) {
        self.refusal.refusal(piece, out);
    }

    /// A call comes whole here, so there is no way to show half of one.
    fn end_call(&mut self, call: &OutputCall, out: &mut String) {
        if !call.is_cut {
            self.part(function_call(call, self.platform), None, out);
        }
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        self.part(NO_TEXT, Some(end), out);
    }
}

pub(super) fn whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    let parts = blocks.iter().filter_map(|block| match block {
        Block::Text(text) => Some(Raw(object! { "text": text }.to_json())),
        Block::Call(call) if !call.is_cut => {
            Some(Raw(function_call(call, identity.platform).to_json()))
        }
        _ => None,
    });
    let mut parts: Vec<_> = parts.collect();
    if parts.is_empty() {
        parts.push(Raw(NO_TEXT.to_json()));
    }
    response(&envelope(identity), Array(&parts), Some(end), blocks).encode(out);
}

pub(super) fn as_stream(answer: &str, out: &mut String) -> Option<()> {
    is_response(&Object::parse(answer)?).then(|| chunk(Raw(answer), out))
}

/// Gemini's lines end with CRLF.
fn chunk(response: impl Encode, out: &mut String) {
    out.push_str("data: ");
    response.encode(out);
    out.push_str("\r\n\r\n");
}

fn response(
    envelope: &Members,
    parts: impl Encode,
    end: Option<&Ending>,
    blocks: &[Block],
) -> impl Encode {
    let reason = end.map(|end| match end.finish {
        Finish::Stop | Finish::ToolUse => "STOP",
        Finish::Length => "MAX_TOKENS",
        Finish::Refused => "SAFETY",
        Finish::Other => "OTHER",
    });
    let candidate = object! { move
        "index": 0,
        "content": object! { "role": "model", "parts": parts },
        "finishReason"?: reason,
        "finishMessage"?: end.and_then(|_| refusal_in(blocks)),
    };
    object! { move
        "candidates": Array([&candidate]),
        "usageMetadata"?: end.and_then(|end| end.usage).map(usage::write),
        ..envelope,
    }
}

fn function_call(call: &OutputCall, platform: Platform) -> impl Encode {
    // Vertex refuses a call with an id in its history.
    let id = (platform != Platform::Vertex).then_some(&call.id);
    let call =
        object! { move "id"?: id, "name": Escaped(&call.tool.name), "args": Raw(call.object()) };
    object! { move "functionCall": call, "thoughtSignature": platform.placeholder_signature() }
}
