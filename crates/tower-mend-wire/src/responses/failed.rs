//! How a stream ends when it fails: with an `error` event, and then `response.failed`. Some
//! clients look only for the one, and some only for the other.

use bytes::Bytes;

use crate::data_of;
use crate::errors::{ErrorReply, StreamPosition, openai_code};
use crate::event::{Event, Marks};
use crate::json::{self, EMPTY_ARRAY, Encode, Escaped, NULL, Object, Raw, object};
use crate::write::frame;

const NUMBER_KEY: &[u8] = b"\"sequence_number\":";

pub(super) fn follow(position: &mut StreamPosition, event: &Event) {
    // Not every event is numbered: a server may leave that out, or be asked to.
    let number = sequence_number(event).unwrap_or(position.next_number);
    position.next_number = number.saturating_add(1);
    if position.response.is_none() {
        let data = data_of(event);
        let response = json::get(&data, "response")
            .and_then(Object::parse)
            .unwrap_or_default();
        let own = |name| response.get(name).map(Raw);
        let kept =
            object! { "id"?: own("id"), "created_at"?: own("created_at"), "model"?: own("model") };
        position.response = Some(kept.to_json());
    }
}

fn sequence_number(event: &Event) -> Option<u64> {
    if !event.marks().contains(Marks::PLAIN) {
        return json::number(&data_of(event), "sequence_number");
    }
    // A plain event has no object inside it, and in a string the key's quotes would be escaped.
    let after_key = memchr::memmem::find(event.wire(), NUMBER_KEY)? + NUMBER_KEY.len();
    let value = event.wire()[after_key..].trim_ascii_start();
    let digits = value.iter().take_while(|byte| byte.is_ascii_digit());
    std::str::from_utf8(&value[..digits.count()])
        .ok()?
        .parse()
        .ok()
}

pub(super) fn events(reply: &ErrorReply, position: &StreamPosition) -> Bytes {
    let (mut events, number) = (String::new(), position.next_number);
    // The schema has the error's fields flat, but only the nested form makes the Python SDK raise.
    let error = object! {
        "type": "error",
        "sequence_number": number,
        "code": reply.code,
        "message": reply.message,
        "param": NULL,
        "error": reply.common_error(),
    };
    frame("error", error, &mut events);

    let opening = position.response.as_deref().unwrap_or_default();
    let opening = Object::parse(opening).unwrap_or_default();
    let own = |name| opening.get(name).map(Raw);
    let response = object! {
        "id": Escaped(opening.escaped("id").unwrap_or("resp_failed")),
        "created_at"?: own("created_at"),
        "model"?: own("model"),
        "object": "response",
        "status": "failed",
        "error": object! { "code": openai_code(reply.kind), "message": reply.message },
        "output": EMPTY_ARRAY,
    };
    let (kind, number) = ("response.failed", number.saturating_add(1));
    let failed = object! { "type": kind, "sequence_number": number, "response": response };
    frame(kind, failed, &mut events);
    events.into()
}
