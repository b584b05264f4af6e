use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::FailureKind;
use crate::Dialect;

/// What is wrong with one response. The layers make a `Failure` of it, which adds what became of
/// the call.
#[derive(Clone)]
pub struct WireError(Box<ErrorFields>);

/// The contents of a [`WireError`].
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "holds the provider's text")]
pub struct ErrorFields {
    /// What went wrong.
    pub kind: FailureKind,
    /// Our own words for what happened, which are safe to log.
    pub summary: Cow<'static, str>,
    /// Whether the same route may be tried again.
    pub retryable: bool,
    /// Whether it says nothing of how other requests to the route would fare.
    pub is_about_request: bool,
    /// The delay that the server asked for.
    pub hint: Option<Duration>,
    /// The provider's status, or the one that its in-stream error names.
    pub status: Option<StatusCode>,
    /// The provider's headers.
    pub headers: HeaderMap,
    /// The provider's error.
    pub body: Bytes,
    /// The dialect that `body` was read in.
    pub dialect: Option<Dialect>,
    /// Whether the error came inside a successful response.
    pub in_stream: bool,
    /// The provider's error code.
    pub code: Option<String>,
    /// The provider's error message.
    pub message: Option<String>,
    /// The name of a tool call that the provider had begun, and that no event has shown: a
    /// translation may have to wait for more of a call before it can write any.
    pub unwritten_call: Option<String>,
}

impl WireError {
    /// An error that quotes nothing of the provider's.
    pub fn new(kind: FailureKind, summary: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(ErrorFields {
            kind,
            summary: summary.into(),
            retryable: kind.is_transient(),
            is_about_request: false,
            hint: None,
            status: None,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            dialect: None,
            in_stream: false,
            code: None,
            message: None,
            unwritten_call: None,
        }))
    }

    /// Marks an error that the same route would only repeat.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.retryable = false;
        self
    }
}

/// The error for input that passed the size limit named `setting`.
pub fn too_large(what: &str, limit: usize, setting: &str) -> WireError {
    let summary = format!("{what} is over {limit} bytes; `Limits::{setting}` raises the limit");
    WireError::new(FailureKind::LimitExceeded, summary)
}

impl std::ops::Deref for WireError {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

impl std::ops::DerefMut for WireError {
    fn deref_mut(&mut self) -> &mut ErrorFields {
        &mut self.0
    }
}

/// Leaves out what the provider wrote, which may quote a key or a prompt.
impl fmt::Debug for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.summary)
    }
}
