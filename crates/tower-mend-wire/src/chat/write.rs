//! Writes a completion, whole or as chunks.

use crate::answer::{Finish, Usage};
use crate::endpoint::Platform;
use crate::json::{
    self, Array, EMPTY_ARRAY, EMPTY_OBJECT, Encode, Escaped, Members, NULL, Raw, object,
};
use crate::read::is_left_open;
use crate::rewrite::edit_each;
use crate::usage::openai;
use crate::write::{Block, Ending, Identity, OutputCall, Piece, Writer, frame, refusal_in};

const CHUNK: &str = "chat.completion.chunk";
const DONE: Raw<&str> = Raw("[DONE]");

/// What a completion, or each of its chunks, says of itself.
struct Envelope(Members);

impl Envelope {
    fn new(identity: &Identity, object: &str) -> Self {
        Self(Members::of(object! {
            "id": format!("chatcmpl-{}", identity.id),
            "object": object,
            "created": identity.created,
            "model": identity.model,
        }))
    }

    #[inline]
    fn with(&self, choices: impl Encode, usage: Option<Usage>) -> impl Encode {
        let usage = usage.map(|usage| openai::CHAT.write(usage));
        object! { move ..self.0, "choices": choices, "usage"?: usage }
    }
}

pub(super) struct Stream {
    envelope: Envelope,
    wants_usage: bool,
    /// How many calls have ended.
    calls: u64,
    has_refused: bool,
    /// The `reasoning_content` that the first call is written with, if it needs any.
    blank_reasoning: Option<&'static str>,
}

impl Stream {
    pub(super) fn new(identity: Identity, wants_usage: bool) -> Self {
        Self {
            envelope: Envelope::new(&identity, CHUNK),
            wants_usage,
            calls: 0,
            has_refused: false,
            blank_reasoning: blank_reasoning(&identity),
        }
    }

    #[inline]
    fn chunk(&self, delta: impl Encode, reason: Option<&str>, out: &mut String) {
        let choice = object! { "index": 0, "delta": delta, "finish_reason": reason };
        frame("", self.envelope.with(Array([&choice]), None), out);
    }
}

impl Writer for Stream {
    fn open(&mut self, out: &mut String) {
        self.chunk(object! { "role": "assistant" }, None, out);
    }

    fn text(&mut self, piece: Piece<'_>, out: &mut String) {
        self.chunk(object! { "content": piece }, None, out);
    }

    fn refusal(&mut self, piece: Piece<'_>, out: &mut String) {
        self.has_refused = true;
        self.chunk(object! { "refusal": piece }, None, out);
    }

    fn begin_call(&mut self, call: &OutputCall, out: &mut String) {
        let call = tool_call(call, Some(self.calls));
        let blank = self.blank_reasoning.take();
        let delta = object! { "reasoning_content"?: blank, "tool_calls": Array([&call]) };
        self.chunk(delta, None, out);
    }

    fn arguments(&mut self, piece: Piece<'_>, out: &mut String) {
        let call = object! { "index": self.calls, "function": object! { "arguments": piece } };
        self.chunk(object! { "tool_calls": Array([&call]) }, None, out);
    }

    fn end_call(&mut self, _: &OutputCall, _: &mut String) {
        self.calls += 1;
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        let reason = reason(end.finish, self.has_refused);
        self.chunk(EMPTY_OBJECT, Some(reason), out);
        if self.wants_usage && end.usage.is_some() {
            frame("", self.envelope.with(EMPTY_ARRAY, end.usage), out);
        }
        frame("", DONE, out);
    }
}

/// What stands for reasoning in a turn with calls, if the caller's provider wants some back.
fn blank_reasoning(identity: &Identity) -> Option<&'static str> {
    (identity.platform == Platform::DeepSeek).then_some(" ")
}

pub(super) fn whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    let (mut text, mut calls, refusal) = (Escaped(String::new()), Vec::new(), refusal_in(blocks));
    for block in blocks {
        match block {
            Block::Text(more) => text.0.push_str(&more.0),
            Block::Call(call) => calls.push(tool_call(call, None)),
            Block::Refusal(_) => {}
        }
    }
    let has_content = !text.0.is_empty() || (calls.is_empty() && refusal.is_none());
    let message = object! {
        "role": "assistant",
        "content": has_content.then_some(&text),
        "refusal"?: refusal,
        "reasoning_content"?: blank_reasoning(identity).filter(|_| !calls.is_empty()),
        "tool_calls"?: (!calls.is_empty()).then_some(Array(&calls)),
    };
    let reason = reason(end.finish, refusal.is_some());
    let choice = object! { "index": 0, "message": message, "finish_reason": reason };
    let envelope = Envelope::new(identity, "chat.completion");
    envelope.with(Array([&choice]), end.usage).encode(out);
}

fn tool_call(call: &OutputCall, index: Option<u64>) -> impl Encode {
    let function = object! { move "name": Escaped(&call.tool.name), "arguments": call.arguments };
    object! { move "index"?: index, "id": call.id, "type": "function", "function": function }
}

fn reason(finish: Finish, has_refused: bool) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::ToolUse => "tool_calls",
        Finish::Refused if has_refused => "stop",
        Finish::Refused => "content_filter",
        // No other reason says that the text may be cut short.
        Finish::Length | Finish::Other => "length",
    }
}

pub(super) fn as_stream(completion: &str, out: &mut String) -> Option<()> {
    let (mut messages, mut finishes) = (Vec::new(), Vec::new());
    for (place, choice) in (0..).zip(json::list(completion, "choices")) {
        let index = json::number(choice, "index").unwrap_or(place);
        let message = json::get(choice, "message")?;
        let delta = with_numbered_calls(&json::set(message, "role", "\"assistant\""));
        let opening = object! {
            "index": index,
            "delta": Raw(&delta),
            "logprobs": json::get(choice, "logprobs").map(Raw),
            "finish_reason": NULL,
        };
        messages.push(opening.to_json());
        let finish = json::remove_all(choice, ["message", "logprobs"]);
        let mut finish = json::set(&finish, "index", &index.to_json());
        let has_reason = json::string(&finish, "finish_reason").is_some_and(|it| !it.is_empty());
        // With no reason, a reader takes text that is left open for a cut.
        let text = json::get(message, "content").and_then(json::unquote);
        if !has_reason && !text.is_some_and(is_left_open) {
            let calls = !json::list(message, "tool_calls").is_empty();
            let reason = if calls { "tool_calls" } else { "stop" };
            finish = json::set(&finish, "finish_reason", &reason.to_json());
        }
        finishes.push(json::set(&finish, "delta", "{}"));
    }
    messages.first()?;
    let last = json::set_all(
        completion,
        [("choices", "[]"), ("object", &CHUNK.to_json())],
    );
    for (chunk, choices) in [(&json::remove(&last, "usage"), messages), (&last, finishes)] {
        let chunk = json::set(chunk, "choices", &json::array(choices));
        frame("", Raw(chunk), out);
    }
    frame("", DONE, out);
    Some(())
}

/// `message` with an `index` in each call, which is all that a delta has and a message lacks.
pub(super) fn with_numbered_calls(message: &str) -> String {
    let mut indices = 0_usize..;
    let numbered = |call: &str| Some(json::set(call, "index", &indices.next()?.to_json()));
    edit_each(message, "tool_calls", numbered).unwrap_or_else(|| message.to_owned())
}
