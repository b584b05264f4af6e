//! An HTTP/1.0 body with no length ends where its connection does, so a cut looks like the end.
//! The gateway's own server resets such a connection. Inside another server it cannot.

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

const LONGEST: usize = 64 * 1024 * 1024;

/// `response` read whole, so that it has a length, or else an error. An event stream is left as it
/// is, since its last event shows whether it is whole.
pub(crate) async fn with_length(response: Response) -> Response {
    let headers = response.headers();
    let media = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let is_stream = media.is_some_and(|it| it.to_lowercase().starts_with("text/event-stream"));
    if is_stream || headers.contains_key(CONTENT_LENGTH) {
        return response;
    }
    let (head, body) = response.into_parts();
    match to_bytes(body, LONGEST).await {
        Ok(whole) => Response::from_parts(head, Body::from(whole)),
        Err(_) => {
            let reason = "the upstream's response broke off, or is over 64 MiB and needs HTTP/1.1";
            (StatusCode::BAD_GATEWAY, reason).into_response()
        }
    }
}
