//! A failure as a proxy passes it on to its caller.

use http::StatusCode;
use tower_mend_wire::Dialect;
use tower_mend_wire::errors::{ErrorReply, restate};

use super::{Failure, FailureKind, GaveUp};

#[doc(hidden)]
impl Failure {
    /// The failure in the terms that providers use for their own errors.
    pub fn reply(&self) -> ErrorReply {
        ErrorReply::new(self.details(), status_of(self), self)
    }

    /// Gives a failure of our own the status that a proxy is to answer with. Like an error inside a
    /// stream, it has no error response to pass on, so one is written for it.
    #[must_use]
    pub fn with_own_status(mut self, status: StatusCode) -> Self {
        let details = self.details_mut();
        (details.status, details.in_stream) = (Some(status), true);
        self
    }

    /// The failure as the provider of `caller` would have put it, if it came in another dialect.
    pub fn restated(&self, caller: Dialect) -> Option<Self> {
        self.details()
            .dialect
            .filter(|read_in| *read_in != caller)?;
        let mut failure = self.clone();
        restate(failure.details_mut());
        Some(failure)
    }
}

fn status_of(failure: &Failure) -> StatusCode {
    match failure.kind() {
        FailureKind::RateLimited | FailureKind::Quota => StatusCode::TOO_MANY_REQUESTS,
        FailureKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        FailureKind::Auth => StatusCode::UNAUTHORIZED,
        FailureKind::InvalidRequest | FailureKind::ContextOverflow | FailureKind::Refused => {
            StatusCode::BAD_REQUEST
        }
        FailureKind::Stalled => StatusCode::GATEWAY_TIMEOUT,
        FailureKind::LimitExceeded if failure.details().gave_up == Some(GaveUp::Deadline) => {
            StatusCode::GATEWAY_TIMEOUT
        }
        // The only size limit that can pass before a request is sent is the request's own.
        FailureKind::LimitExceeded if failure.report().attempts.is_empty() => {
            StatusCode::PAYLOAD_TOO_LARGE
        }
        _ => StatusCode::BAD_GATEWAY,
    }
}
