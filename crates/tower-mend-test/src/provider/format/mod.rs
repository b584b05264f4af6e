//! The wire formats, one a file, and what they share.

mod anthropic;
mod chat;
mod gemini;
mod openai;
mod responses;
mod writer;

use std::time::Duration;

use serde_json::Value;

pub(super) use self::{
    anthropic::Anthropic,
    chat::Chat,
    gemini::Gemini,
    responses::Responses,
    writer::{Event, Writer},
};
use super::{Answer, Received};

/// Fixed, so that a script gives the same bytes on every run.
const CREATED: u64 = 1_790_000_000;

/// One API's wire format.
pub(super) trait Format: Sync {
    /// The request's conversation, flattened.
    fn entries<'a>(&self, request: &'a Value) -> Vec<Entry<'a>>;

    /// The entry for one of the dialect's own blocks, if it is reasoning or ends a provider-run tool.
    fn native_entry(&self, _block: &Value) -> Option<Entry<'static>> {
        None
    }

    /// Rejects what this dialect's real provider rejects.
    fn check(&self, request: &Received, answer: &Answer) -> Result<(), Rejection>;

    /// Writes the answer as events, and returns it as a non-streaming body.
    fn write(&self, answer: &Answer, out: &mut Writer<'_>) -> Value;

    /// The body of an error response. The default is OpenAI's.
    fn error(&self, status: u16, rejection: &Rejection, _hint: Option<Duration>) -> Value {
        openai::error(status, rejection)
    }

    /// The in-stream form of an error that follows the events `sent`.
    fn error_event(&self, status: u16, sent: &[Event]) -> String;

    fn ping(&self) -> &'static str;

    fn request_id_header(&self) -> Option<&'static str> {
        Some("x-request-id")
    }

    /// The message with which a prefill is rejected.
    fn no_prefill(&self) -> &'static str {
        "This model does not support assistant message prefill. \
         The conversation must end with a user message."
    }

    fn overloaded(&self) -> u16 {
        503
    }

    fn cites_before_text(&self) -> bool {
        false
    }
}

/// One piece of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entry<'a> {
    User(&'a str),
    Assistant(&'a str),
    Reasoning,
    /// The result of a tool that the provider ran.
    ToolResult,
    /// Anything that a continuation cannot reach back over, such as a client tool's result.
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Rejection {
    pub(super) message: String,
    pub(super) status: u16,
    pub(super) code: Option<&'static str>,
}

impl From<String> for Rejection {
    fn from(message: String) -> Self {
        Self {
            message,
            status: 400,
            code: None,
        }
    }
}

impl From<&str> for Rejection {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

fn stream_error(status: u16) -> Rejection {
    match status {
        503 | 529 => "Overloaded".into(),
        _ => format!("The stream failed with status {status}").into(),
    }
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// The entries of a message whose content is a string, or a list of parts with `text`.
fn message_entries(message: &Value) -> Vec<Entry<'_>> {
    let entry = match string(&message["role"]) {
        "user" => Entry::User,
        "assistant" => Entry::Assistant,
        _ => return vec![Entry::Other],
    };
    match &message["content"] {
        Value::String(text) => vec![entry(text)],
        parts => list(parts)
            .iter()
            .filter_map(|part| part["text"].as_str())
            .map(entry)
            .collect(),
    }
}

/// An object's JSON with `type` first, as providers write it, and without its closing brace.
fn unclosed(kind: &str, fields: &Value) -> String {
    let fields = fields.as_object().into_iter().flatten();
    fields.fold(format!(r#"{{"type":"{kind}""#), |json, (name, value)| {
        json + &format!(r#","{name}":{value}"#)
    })
}
