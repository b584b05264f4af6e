use http::StatusCode;

use crate::errors::{FailureKind, WireError};
use crate::json::quote;

/// A [`WireError`] in the terms that providers use for their own errors.
#[derive(Debug)]
pub struct ErrorReply {
    /// The status that a provider would answer with.
    pub status: StatusCode,
    pub(crate) kind: FailureKind,
    /// A JSON string.
    pub(crate) code: String,
    /// A JSON string.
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
    /// The reply for the caller that `error` happened to, who may see the provider's words.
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
            code: quote(error.code.as_deref().unwrap_or(kind.as_str())),
            message: quote(&message),
        }
    }

    /// The object that OpenAI's two dialects nest under `error`, which is also the commonest form.
    pub fn common_json(&self) -> String {
        let (message, code) = (&self.message, &self.code);
        let kind = match self.status.as_u16() {
            429 => "rate_limit_error",
            ..500 => "invalid_request_error",
            _ => "server_error",
        };
        format!(r#"{{"error":{{"message":{message},"type":"{kind}","param":null,"code":{code}}}}}"#)
    }
}
