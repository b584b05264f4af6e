//! A whole message, as the events that would have streamed it.

use bytes::Bytes;

use crate::json::{self, Object};
use crate::splice::named_event;

pub(super) fn as_stream(message: &str) -> Option<Vec<Bytes>> {
    json::get(message, "content").filter(|content| content.starts_with('['))?;
    let mut opening = json::set(message, "content", "[]");
    let mut ending = r#"{"stop_reason":"end_turn","stop_sequence":null}"#.to_owned();
    for field in ["stop_reason", "stop_sequence", "stop_details"] {
        if let Some(value) = json::get(message, field) {
            ending = json::set(&ending, field, value);
            opening = json::set(&opening, field, "null");
        }
    }
    let mut events = vec![format!(r#"{{"type":"message_start","message":{opening}}}"#)];
    for (index, block) in json::list(message, "content").into_iter().enumerate() {
        let event = |step, rest: &str| {
            format!(r#"{{"type":"content_block_{step}","index":{index}{rest}}}"#)
        };
        let (empty, deltas) = taken_apart(block)?;
        events.push(event("start", &format!(r#","content_block":{empty}"#)));
        let deltas = deltas.iter().map(|delta| format!(r#","delta":{delta}"#));
        events.extend(deltas.map(|delta| event("delta", &delta)));
        events.push(event("stop", ""));
    }
    let usage = json::get(message, "usage").unwrap_or("{}");
    events.push(format!(
        r#"{{"type":"message_delta","delta":{ending},"usage":{usage}}}"#
    ));
    events.push(r#"{"type":"message_stop"}"#.to_owned());
    Some(events.iter().map(|data| named_event(data)).collect())
}

/// The block as it starts, and the deltas that fill it.
fn taken_apart(block: &str) -> Option<(String, Vec<String>)> {
    let (fields, mut empty, mut deltas) = (Object::parse(block)?, block.to_owned(), Vec::new());
    let strings: &[&str] = match fields.kind() {
        "text" => &["text"],
        "thinking" => &["thinking", "signature"],
        _ => &[],
    };
    for name in strings {
        if let Some(value) = fields.get(name) {
            empty = json::set(&empty, name, "\"\"");
            deltas.push(format!(r#"{{"type":"{name}_delta","{name}":{value}}}"#));
        }
    }
    for citation in fields.list("citations") {
        empty = json::set(&empty, "citations", "[]");
        deltas.push(format!(
            r#"{{"type":"citations_delta","citation":{citation}}}"#
        ));
    }
    if let Some(input) = fields
        .get("input")
        .filter(|_| fields.kind().ends_with("tool_use"))
    {
        empty = json::set(&empty, "input", "{}");
        let input = json::quote(input);
        deltas.push(format!(
            r#"{{"type":"input_json_delta","partial_json":{input}}}"#
        ));
    }
    Some((empty, deltas))
}
