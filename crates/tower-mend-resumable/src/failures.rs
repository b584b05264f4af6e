//! The failures that this layer makes. Each has a code, by which a client can tell it.

use std::time::Duration;

use http::StatusCode;
use tower_mend_core::api::{Failure, FailureKind};

use crate::name::LONGEST_NAME;

pub(crate) const STOPPED: &str = "call_stopped";

fn failure(status: StatusCode, code: &str, summary: impl Into<String>) -> Failure {
    let kind = match status {
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::INSUFFICIENT_STORAGE => {
            FailureKind::LimitExceeded
        }
        StatusCode::SERVICE_UNAVAILABLE => FailureKind::Overloaded,
        StatusCode::BAD_GATEWAY => FailureKind::Truncated,
        _ => FailureKind::InvalidRequest,
    };
    let mut failure = Failure::new(kind, summary.into()).with_own_status(status);
    failure.details_mut().code = Some(code.to_owned());
    failure
}

pub(crate) fn bad_name() -> Failure {
    let summary = format!("a call's name must have 1 to {LONGEST_NAME} bytes");
    failure(StatusCode::BAD_REQUEST, "bad_call_name", summary)
}

pub(crate) fn name_reused() -> Failure {
    let summary = "a different request has this name; give each answer a name of its own";
    failure(
        StatusCode::UNPROCESSABLE_ENTITY,
        "call_name_reused",
        summary,
    )
}

pub(crate) fn no_such_call() -> Failure {
    let summary = "no call of yours has this name, or it is no longer kept";
    failure(StatusCode::NOT_FOUND, "no_such_call", summary)
}

pub(crate) fn no_such_event() -> Failure {
    let summary =
        "the call has no event with this `Last-Event-ID`; leave it out to read from the start";
    failure(StatusCode::GONE, "no_such_event", summary)
}

pub(crate) fn stopped() -> Failure {
    failure(StatusCode::GONE, STOPPED, "the call was stopped")
}

pub(crate) fn abandoned(time: Duration) -> Failure {
    let summary = format!("the call was stopped after {time:?} with no reader");
    failure(StatusCode::GONE, "call_abandoned", summary)
}

pub(crate) fn request_too_large(limit: usize) -> Failure {
    let summary = format!("the request is over the {limit} bytes that a named call may hold");
    failure(StatusCode::PAYLOAD_TOO_LARGE, "call_too_large", summary)
}

pub(crate) fn call_too_large(limit: usize) -> Failure {
    let summary = format!("the call is over the {limit} bytes that a named call may hold");
    failure(StatusCode::INSUFFICIENT_STORAGE, "call_too_large", summary)
}

pub(crate) fn store_full() -> Failure {
    let summary = "your running named calls fill your share of the memory for them";
    failure(StatusCode::SERVICE_UNAVAILABLE, "store_full", summary)
}

pub(crate) fn store_down() -> Failure {
    let summary = "this replica does not have the call, and cannot get it from the shared store";
    failure(
        StatusCode::SERVICE_UNAVAILABLE,
        "store_unavailable",
        summary,
    )
}

pub(crate) fn handed_over() -> Failure {
    let summary =
        "this replica is stopping; send the request again, and another will go on with it";
    failure(StatusCode::SERVICE_UNAVAILABLE, "call_handed_over", summary)
}

pub(crate) fn orphaned() -> Failure {
    let summary = "the replica that ran the call is gone; send the request again to go on with it";
    failure(StatusCode::SERVICE_UNAVAILABLE, "call_orphaned", summary)
}

pub(crate) fn lost(why: &str) -> Failure {
    let summary = format!("the call broke off, and cannot be taken over: {why}");
    failure(StatusCode::BAD_GATEWAY, "call_lost", summary).permanent()
}

pub(crate) fn unreadable() -> Failure {
    let summary = "the stored call is damaged, or was written by a later version";
    failure(StatusCode::BAD_GATEWAY, "call_unreadable", summary).permanent()
}
