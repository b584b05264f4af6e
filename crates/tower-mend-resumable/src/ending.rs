//! How a call ended, in the form that is stored.

use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::failure::GaveUp;
use tower_mend_wire::Dialect;

use crate::failures::STOPPED;
use crate::journal::Headers;

#[derive(Serialize, Deserialize)]
pub(crate) struct JournalEnd {
    /// `None` if the answer is whole.
    pub(crate) failure: Option<StoredFailure>,
    /// Whether the same request under the same name starts a new call.
    pub(crate) may_retry: bool,
}

impl JournalEnd {
    pub(crate) fn new(failure: Option<&Failure>, may_retry: bool) -> Self {
        let failure = failure.map(StoredFailure::of);
        Self { failure, may_retry }
    }

    pub(crate) fn is_stop(&self) -> bool {
        (self.failure.as_ref()).is_some_and(|it| it.code.as_deref() == Some(STOPPED))
    }
}

/// What a caller can be told of a failure. Its report and source stay with the call that had it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredFailure {
    kind: String,
    summary: String,
    gave_up: Option<String>,
    retryable: bool,
    resendable: bool,
    retry_after: Option<Duration>,
    status: Option<u16>,
    headers: Headers,
    body: String,
    dialect: Option<String>,
    in_stream: bool,
    code: Option<String>,
    message: Option<String>,
}

impl StoredFailure {
    fn of(failure: &Failure) -> Self {
        let details = failure.details();
        Self {
            kind: details.kind.as_str().to_owned(),
            summary: details.summary.to_string(),
            gave_up: details.gave_up.as_ref().map(ToString::to_string),
            retryable: details.retryable,
            resendable: details.resendable,
            retry_after: details.hint,
            status: details.status.map(|status| status.as_u16()),
            headers: Headers::of(&details.headers),
            body: String::from_utf8_lossy(&details.body).into_owned(),
            dialect: details.dialect.map(|dialect| dialect.name().to_owned()),
            in_stream: details.in_stream,
            code: details.code.clone(),
            message: details.message.clone(),
        }
    }

    pub(crate) fn into_failure(self) -> Failure {
        let kind = self.kind.parse().unwrap_or(FailureKind::Server);
        let mut failure = Failure::new(kind, self.summary);
        let details = failure.details_mut();
        details.gave_up = self.gave_up.map(|reason| GaveUp::Unmendable(reason.into()));
        details.retryable = self.retryable;
        details.resendable = self.resendable;
        details.hint = self.retry_after;
        details.status = self.status.and_then(|code| StatusCode::from_u16(code).ok());
        details.headers = self.headers.to_map();
        details.body = self.body.into();
        details.dialect = self.dialect.as_deref().and_then(Dialect::named);
        details.in_stream = self.in_stream;
        details.code = self.code;
        details.message = self.message;
        failure
    }
}
