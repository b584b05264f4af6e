//! Strict readers of whole streams, one a dialect.
//!
//! They share no code with the layers or the scripted provider, and demand everything that any of
//! the official SDKs demands. A lapse that some real server commits is let through, but noted as a
//! [`Quirk`], so that a test can tell the server's lapses from ours.

/// Returns the formatted problem unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err(format!($($problem)+));
        }
    };
}

mod anthropic;
mod chat;
mod gemini;
mod message;
mod responses;
mod sse;
mod whole;

use serde_json::Value;
use tower_mend_test::Api;

pub use self::message::{Block, Citation, Message, Quirk, ToolCall};
use self::sse::Event;
pub use self::whole::read_whole;

type Checked<T = ()> = Result<T, String>;

/// Reads the whole body of a streamed response as one message, or says what is wrong with it.
pub fn read(api: Api, body: &[u8]) -> Result<Message, String> {
    // Gemini's SDK raises on a comment.
    let events = sse::events(body, api != Api::Gemini)?;
    let message = Message::new(api);
    let message = match api {
        Api::Anthropic => run::<anthropic::Reader>(&events, message),
        Api::Chat => run::<chat::Reader>(&events, message),
        Api::Responses => run::<responses::Reader>(&events, message),
        Api::Gemini => run::<gemini::Reader>(&events, message),
        _ => Err(format!("there is no reader for {api:?}")),
    }?;
    message.check_tool_calls()?;
    Ok(message)
}

trait Read: Default {
    fn event(&mut self, event: &Event, message: &mut Message) -> Checked;
    fn end(self, message: &mut Message) -> Checked;
}

fn run<R: Read>(events: &[Event], mut message: Message) -> Checked<Message> {
    let mut reader = R::default();
    for (index, event) in events.iter().enumerate() {
        reader.event(event, &mut message).map_err(|problem| {
            let start: String = event.data.chars().take(200).collect();
            format!("event {index}: {problem}: {start}")
        })?;
    }
    reader
        .end(&mut message)
        .map_err(|problem| format!("at the end: {problem}"))?;
    Ok(message)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn required<'a>(object: &'a Value, field: &str) -> Checked<&'a str> {
    object[field]
        .as_str()
        .ok_or_else(|| format!("`{field}` is not a string"))
}

fn number(object: &Value, field: &str) -> Checked<usize> {
    let number = object[field]
        .as_u64()
        .and_then(|number| number.try_into().ok());
    number.ok_or_else(|| format!("`{field}` is not a count"))
}
