//! The three responses that Relay gives: the provider's, an early 200, and an error.

use std::time::Duration;

use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderValue, Response};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::service::{BoxFuture, Reply};
use tower_mend_wire::Dialect;
use tower_mend_wire::errors::SHOULD_RETRY;

use super::RelayBody;
use super::body::RelayPhase;
use crate::{EventBody, Failure};

/// `stream` is the dialect, if the call streams in one.
pub(super) fn passed(
    mut response: Response<EventBody>,
    stream: Option<Dialect>,
    interval: Duration,
) -> Response<RelayBody> {
    drop_connection_headers(response.headers_mut());
    match stream {
        Some(dialect) => {
            let relayed =
                |body| RelayBody::relaying(RelayPhase::Streaming(body), dialect, interval);
            unbuffered(response.map(relayed))
        }
        None => response.map(RelayBody),
    }
}

pub(super) fn committed(
    reply: BoxFuture<'static, Reply>,
    dialect: Dialect,
    interval: Duration,
) -> Response<RelayBody> {
    let body = RelayBody::relaying(RelayPhase::Awaited(reply), dialect, interval);
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    unbuffered(response)
}

/// The response carries the failure in its extensions, for the proxy's own log.
pub(super) fn failed(failure: Failure, dialect: Option<Dialect>) -> Response<RelayBody> {
    let restated = dialect.and_then(|caller| failure.restated(caller));
    let has_own_body = restated.is_none() && !failure.details().in_stream;
    let told = restated.as_ref().unwrap_or(&failure);
    let mut headers = told.headers().clone();
    let (status, body) = match failure.status().filter(|_| has_own_body) {
        Some(status) => (status, failure.body().clone()),
        None => {
            let reply = told.reply();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            if let Some(hint) = failure.retry_after() {
                let seconds = hint
                    .as_secs()
                    .saturating_add((hint.subsec_nanos() > 0).into());
                headers.insert(RETRY_AFTER, seconds.into());
            }
            match dialect.map(Dialect::format) {
                Some(format) => (
                    format.error_status(&reply),
                    format.error_body(&reply).into(),
                ),
                None => (reply.status, reply.common_json().into()),
            }
        }
    };
    drop_connection_headers(&mut headers);
    // The body may have been capped.
    headers.remove(CONTENT_LENGTH);
    let sdks_retry = matches!(status.as_u16(), 408 | 409 | 429 | 500..);
    let was_left_to_caller = matches!(failure.details().gave_up, None | Some(GaveUp::LongHint));
    // Whether an unknown endpoint is safe to call twice is for its SDK to know.
    let is_futile = !failure.details().retryable || (dialect.is_some() && !failure.is_retryable());
    let is_spent = !was_left_to_caller || (sdks_retry && is_futile);
    if is_spent {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
    let mut response = Response::new(RelayBody::whole(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response.extensions_mut().insert(failure);
    response
}

/// Asks nginx to pass each event on as it comes.
fn unbuffered(mut response: Response<RelayBody>) -> Response<RelayBody> {
    response
        .headers_mut()
        .insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

fn drop_connection_headers(headers: &mut HeaderMap) {
    headers.remove(CONNECTION);
    headers.remove(TRANSFER_ENCODING);
    headers.remove("keep-alive");
}
