//! What OpenAI's two APIs share.

use serde_json::{Value, json};

use super::Rejection;

pub(super) fn error(status: u16, rejection: &Rejection) -> Value {
    let (kind, code) = match status {
        401 => ("invalid_request_error", Some("invalid_api_key")),
        402 => ("insufficient_quota", Some("insufficient_quota")),
        429 => ("rate_limit_error", Some("rate_limit_exceeded")),
        503 | 529 => ("service_unavailable_error", Some("server_is_overloaded")),
        408 | 500.. => ("server_error", Some("server_error")),
        _ => ("invalid_request_error", rejection.code),
    };
    json!({"error": {"message": rejection.message, "type": kind, "param": null, "code": code}})
}

/// The citations of `text`, which follows so many `characters`. Adds its own to that count.
pub(super) fn citations(text: &str, sources: &[String], characters: &mut usize) -> Vec<Value> {
    let (start, end) = (*characters, *characters + text.chars().count());
    *characters = end;
    let cite = |url| json!({"url": url, "title": url, "start_index": start, "end_index": end});
    sources.iter().map(cite).collect()
}
