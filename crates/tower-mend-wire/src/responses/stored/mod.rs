//! Stored responses: how a Responses request names earlier answers by id, and what to do about an
//! answer that its provider does not hold as the caller got it.

mod history;
mod record;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};

pub use self::history::History;
pub use self::record::{KeptItem, KeptResponse};
use crate::endpoint::{has_parameter, parameters, with_target};
use crate::errors::{FailureKind, WireError};
use crate::event::{Event, Marks};
use crate::json::{Encode, object};
use crate::{Dialect, RawRequest, ScannedBody};

/// Whether the caller of `request`, which has been answered in `dialect`, may name the answer later.
pub fn is_stored(request: &RawRequest, dialect: Option<Dialect>) -> bool {
    dialect == Some(Dialect::Responses)
        && request.head().method == Method::POST
        && request.field("store") != Some("false")
        && request.field("conversation").is_none()
}

/// Whether `event` ends a stream and restates its response, or is a whole response.
#[inline]
pub fn is_closing(event: &Event) -> bool {
    event.marks().intersects(Marks::LAST | Marks::WHOLE)
}

/// Whether the server at `url` is known to have no Responses API.
pub fn is_absent_at(url: &http::Uri) -> bool {
    let is_bedrocks = url
        .host()
        .is_some_and(|it| it.starts_with("bedrock-mantle."));
    !is_bedrocks && !crate::fit::likely_dialects(url).contains(&Dialect::Responses)
}

/// Whether `path` is that of one stored response, or lies beneath it as `cancel` does.
pub fn is_about_one(path: &str) -> bool {
    path.contains("/responses/resp_")
}

/// The id of the response that the request with this `head` fetches whole or deletes.
pub fn addressed(head: &Parts) -> Option<&str> {
    let is_fetch = head.method == Method::GET && !has_parameter(&head.uri, "stream=true");
    if !is_fetch && head.method != Method::DELETE {
        return None;
    }
    let (folder, id) = head.uri.path().rsplit_once('/')?;
    folder.ends_with("/responses").then_some(id)
}

/// The head of a request that deletes the response with `id`, where that with `head` creates or
/// [addresses](addressed) one.
pub fn deletion(head: &Parts, id: &str) -> Option<Parts> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-=".contains(&byte);
    let id = Some(id).filter(|id| !id.is_empty() && id.bytes().all(is_plain))?;
    let path = head.uri.path().trim_end_matches('/');
    let folder = match addressed(head) {
        Some(_) => path.rsplit_once('/')?.0,
        None => path,
    };
    let uri = with_target(&head.uri, &format!("{folder}/{id}"), parameters(&head.uri))?;
    let mut request = RawRequest::new(head.clone(), ScannedBody::new(Bytes::new()));
    request.make_get();
    let (mut head, _) = request.into_parts();
    (head.method, head.uri) = (Method::DELETE, uri);
    // What it gets back is no answer.
    head.extensions.remove::<Dialect>();
    Some(head)
}

/// The body that confirms a deletion.
pub fn deleted(id: &str) -> String {
    object! { "id": id, "object": "response.deleted", "deleted": true }.to_json()
}

const PREVIOUS_NOT_FOUND: &str = "previous_response_not_found";

/// Whether a server says that it does not hold the response or the item that a request names.
pub fn is_not_found(error: &WireError) -> bool {
    match error.code.as_deref() {
        Some(PREVIOUS_NOT_FOUND) => true,
        Some("model_not_found") => false,
        _ => error.status == Some(StatusCode::NOT_FOUND),
    }
}

/// The error for a `previous_response_id` that only we held, and no longer do.
pub fn previous_is_gone() -> WireError {
    gone(StatusCode::BAD_REQUEST, PREVIOUS_NOT_FOUND)
}

/// The error for a fetched response, or a referenced item, that only we held and no longer do.
pub fn is_gone() -> WireError {
    gone(StatusCode::NOT_FOUND, "not_found")
}

fn gone(status: StatusCode, code: &str) -> WireError {
    const SUMMARY: &str = "the response was mended or moved, and tower-mend no longer keeps it \
        for this credential; send the conversation in full";
    let fields = object! { "message": SUMMARY, "type": "invalid_request_error", "code": code };
    let mut error = WireError::new(FailureKind::InvalidRequest, SUMMARY);
    error.body = object! { "error": fields }.to_json().into();
    let json = http::HeaderValue::from_static("application/json");
    error.headers.insert(http::header::CONTENT_TYPE, json);
    (error.status, error.code) = (Some(status), Some(code.to_owned()));
    error
}
