//! Providers' errors: reading theirs as a [`WireError`], and writing ours in their form.
//!
//! One set of rules serves all dialects, since proxies and compatible servers mix the forms.

mod body;
mod foreign;
mod hint;
mod kind;
mod reply;
mod rule;
mod rules;
mod wire_error;

use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use self::body::ErrorBody;
pub use self::foreign::restate;
pub use self::kind::{FailureKind, ParseFailureKindError};
pub(crate) use self::reply::openai_code;
pub use self::reply::{ErrorReply, StreamPosition};
pub use self::wire_error::{ErrorFields, WireError, too_large};
use crate::json::{self, Object};

/// The header by which a server overrides a client's decision to retry.
pub const SHOULD_RETRY: &str = "x-should-retry";

/// The failure that an error response stands for. `now` is for hints that are dates.
pub fn from_response(
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    now: SystemTime,
) -> WireError {
    let mut said = ErrorBody::read(&String::from_utf8_lossy(&body));
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(name) = header("x-amzn-errortype") {
        said.add_code(name);
    }
    let hint = match hint::in_headers(&headers, now) {
        Some(hint) if !hint.is_zero() => Some(hint),
        zero_or_none => hint::in_body(&said).or(zero_or_none),
    };
    let summary = format!("the provider answered {}", status.as_u16());
    let mut failure = rule::decide(Some(status), said, hint, summary);
    let verdict = header(SHOULD_RETRY).and_then(|it| it.trim().to_ascii_lowercase().parse().ok());
    failure.retryable = verdict.unwrap_or(failure.retryable);
    failure.headers = headers;
    failure.body = body;
    failure
}

/// The failure that an error inside a successful response stands for.
pub(crate) fn in_stream(error: &str) -> WireError {
    // An event can be far larger than an error body, and its JSON tree many times larger again.
    const MOST_PARSED: usize = 1024 * 1024;
    let small = |text: &&str| text.len() <= MOST_PARSED;
    let json = Some(error)
        .filter(small)
        .or_else(|| json::get(error, "error").filter(small));
    let said = ErrorBody::read(json.unwrap_or_default());
    let hint = hint::in_body(&said);
    let summary = "the provider reported an error inside its response";
    quoting(rule::decide(None, said, hint, summary), error)
}

/// `failure` with the `text` that caused it as its body.
pub(crate) fn quoting(mut failure: WireError, text: &str) -> WireError {
    failure.body = Bytes::copy_from_slice(text.as_bytes());
    failure
}

/// Whether an event, a whole answer or one of its choices is an error.
pub(crate) fn reported_in(object: &Object<'_>) -> bool {
    let has = |names: &[&str]| names.iter().any(|name| object.get(name).is_some());
    // Some servers send their error's code and words bare, in place of an answer.
    let is_bare = || {
        has(&["message", "msg", "error_msg", "detail"])
            && !has(&["type", "choices", "candidates", "output", "delta", "index"])
    };
    let code = || object.get("code").or(object.get("error_code"));
    object.get("error").is_some_and(says_something)
        || object.kind() == "error"
        || object.escaped("object") == Some("error")
        || (object.get("base_resp")).is_some_and(|own| is_failure(json::get(own, "status_code")))
        || (is_failure(code()) && is_bare())
}

fn is_failure(code: Option<&str>) -> bool {
    let successes = ["", "0", "200", "ok", "success"];
    code.map(|code| code.trim_matches('"'))
        .is_some_and(|code| !successes.iter().any(|ok| code.eq_ignore_ascii_case(ok)))
}

/// Servers whose types have an error field send it empty with every healthy answer.
fn says_something(error: &str) -> bool {
    let is_blank = |value: &str| matches!(value, "null" | "false" | "0" | "\"\"" | "[]" | "{}");
    match Object::parse(error) {
        Some(error) => !error.members().iter().all(|(_, value)| is_blank(value)),
        None => !is_blank(error),
    }
}
