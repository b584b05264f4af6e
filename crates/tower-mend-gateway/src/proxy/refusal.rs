//! The gateway's own errors, in the form that the caller's SDK expects.

use std::future::ready;

use axum::body::Body;
use axum::response::Response;
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{Request, StatusCode};
use tower::{Layer, service_fn};
use tower_mend::{EventBody, Failure, FailureKind, RelayLayer};

/// Why a request was not sent on.
#[derive(Debug, PartialEq)]
pub(super) struct Refusal {
    status: StatusCode,
    pub(super) reason: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { status, reason }
    }

    pub(super) fn stopping() -> Self {
        let reason = "the gateway is shutting down";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    pub(super) fn failure(&self) -> Failure {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => FailureKind::Auth,
            StatusCode::REQUEST_TIMEOUT => FailureKind::Stalled,
            StatusCode::PAYLOAD_TOO_LARGE => FailureKind::LimitExceeded,
            StatusCode::SERVICE_UNAVAILABLE => FailureKind::Overloaded,
            _ => FailureKind::InvalidRequest,
        };
        Failure::new(kind, self.reason.clone())
    }

    pub(super) async fn respond(self, head: Parts) -> Response {
        let failure = self.failure();
        let refuse =
            service_fn(move |_| ready(Err::<http::Response<EventBody>, _>(failure.clone())));
        let request = Request::from_parts(head, Body::empty());
        let Ok(mut response) = RelayLayer::new().layer(refuse).send(request).await;
        *response.status_mut() = self.status;
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response.map(Body::new)
    }
}
