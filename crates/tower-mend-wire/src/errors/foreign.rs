//! A failure on a translated route, as the caller's own provider would have put it.

use http::StatusCode;

use crate::endpoint;
use crate::errors::FailureKind::{self, ContextOverflow, Quota, RateLimited};
use crate::errors::{WireError, openai_code};

/// Gives an error that was read in another dialect the status, code and wording by which the
/// caller's clients know its kind. Its body is still the other provider's, and not for relaying.
pub fn restate(error: &mut WireError) {
    let says_the_same = |status: &StatusCode| match error.kind {
        FailureKind::InvalidRequest => matches!(status.as_u16(), 404 | 413),
        FailureKind::Auth => *status == StatusCode::FORBIDDEN,
        FailureKind::Server => matches!(status.as_u16(), 500 | 502 | 504),
        _ => false,
    };
    error.status = error.status.filter(says_the_same);
    endpoint::strip_provider_headers(&mut error.headers);
    error.headers.remove(http::header::CONTENT_ENCODING);
    if matches!(error.kind, ContextOverflow | Quota | RateLimited) {
        error.code = Some(openai_code(error.kind).into());
    }
    // Coding agents compact their history when they see that code or these words.
    if error.kind == ContextOverflow {
        let theirs = error.message.take().unwrap_or_default();
        error.message = Some(format!("prompt is too long: {theirs}"));
    }
}
