//! How a stream ends when it fails: with an `error` event, and then `response.failed`. Some
//! clients look only for the one, and some only for the other.

use bytes::Bytes;

use crate::data_of;
use crate::errors::{ErrorReply, FailureKind, StreamPosition};
use crate::event::{Event, Marks};
use crate::json::{self, Object};
use crate::splice::named_event;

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
        let kept = ["id", "created_at", "model"].into_iter();
        let kept = kept.filter_map(|name| Some(format!(r#""{name}":{}"#, response.get(name)?)));
        position.response = Some(format!("{{{}}}", kept.collect::<Vec<_>>().join(",")));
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
    let (code, message, number) = (&reply.code, &reply.message, position.next_number);
    // The schema has these flat, but only the nested form makes the Python SDK raise.
    let flat = format!(
        r#"{{"type":"error","sequence_number":{number},"code":{code},"message":{message},"param":null}}"#
    );
    let nested = reply.common_json();
    let error = json::set(&flat, "error", json::get(&nested, "error").unwrap_or("{}"));

    let mut response = position.response.clone().unwrap_or_else(|| "{}".into());
    if json::get(&response, "id").is_none() {
        response = json::set(&response, "id", "\"resp_failed\"");
    }
    let code = known_code(reply.kind);
    for (name, value) in [
        ("object", "\"response\""),
        ("status", "\"failed\""),
        (
            "error",
            &format!(r#"{{"code":"{code}","message":{message}}}"#),
        ),
        ("output", "[]"),
    ] {
        response = json::set(&response, name, value);
    }
    let number = number.saturating_add(1);
    let failed =
        format!(r#"{{"type":"response.failed","sequence_number":{number},"response":{response}}}"#);
    [named_event(&error), named_event(&failed)].concat().into()
}

/// OpenAI's own code for `kind`, since clients decide by it whether to send the request again.
fn known_code(kind: FailureKind) -> &'static str {
    match kind {
        FailureKind::RateLimited => "rate_limit_exceeded",
        FailureKind::Overloaded => "server_is_overloaded",
        FailureKind::Quota => "insufficient_quota",
        FailureKind::ContextOverflow => "context_length_exceeded",
        FailureKind::InvalidRequest | FailureKind::Refused => "invalid_prompt",
        _ => "server_error",
    }
}
