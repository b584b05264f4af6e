use http::StatusCode;

use crate::errors::{FailureKind, WireError};
use crate::json::{Encode, NULL, object};

/// A [`WireError`] in the terms that providers use for their own errors.
#[derive(Debug)]
pub struct ErrorReply {
    /// The status that a provider would answer with.
    pub status: StatusCode,
    pub(crate) kind: FailureKind,
    pub(crate) code: String,
    pub(crate) message: String,
}

/// How far a stream has come, in a dialect whose error event must say so.
#[derive(Debug, Default)]
pub struct StreamPosition {
    pub(crate) next_number: u64,
    /// What the first event said of the response, as a JSON object.
    pub(crate) response: Option<String>,
}

impl ErrorReply {
    /// The reply that tells a caller of its own `error`, so it may quote the provider.
    /// `status` and `ours` stand in for the provider's status and words where it gave none.
    pub fn new(error: &WireError, status: StatusCode, ours: impl ToString) -> Self {
        let kind = error.kind;
        let message = match &error.message {
            Some(theirs) => format!("{theirs} [{kind}]"),
            None => ours.to_string(),
        };
        Self {
            status: error.status.unwrap_or(status),
            kind,
            code: error.code.as_deref().unwrap_or(kind.as_str()).to_owned(),
            message,
        }
    }

    /// The error body of OpenAI's two dialects, which is also the commonest form.
    pub fn common_json(&self) -> String {
        object! { "error": self.common_error() }.to_json()
    }

    pub(crate) fn common_error(&self) -> impl Encode {
        let kind = match self.status.as_u16() {
            429 => "rate_limit_error",
            ..500 => "invalid_request_error",
            _ => "server_error",
        };
        object! { move "message": self.message, "type": kind, "param": NULL, "code": self.code }
    }
}

/// OpenAI's own code for `kind`, since clients decide by it whether to send the request again.
pub(crate) fn openai_code(kind: FailureKind) -> &'static str {
    match kind {
        FailureKind::RateLimited => "rate_limit_exceeded",
        FailureKind::Overloaded => "server_is_overloaded",
        FailureKind::Quota => "insufficient_quota",
        FailureKind::ContextOverflow => "context_length_exceeded",
        FailureKind::InvalidRequest | FailureKind::Refused => "invalid_prompt",
        _ => "server_error",
    }
}
