//! Stored responses: how a Responses request names earlier answers by id, and what to do about an
//! answer that its provider does not hold as the caller got it.

mod history;
mod record;

use http::request::Parts;
use http::{Method, StatusCode, Uri};

pub use self::history::History;
pub use self::record::{KeptItem, KeptResponse};
use crate::endpoint::has_parameter;
use crate::errors::{FailureKind, WireError};
use crate::event::{Content, Event, Marks};
use crate::json::{self, Encode, object};
use crate::splice::named_event;
use crate::{Dialect, RawRequest, data_of};

/// Whether the caller of `request`, which has been answered in `dialect`, may name the answer later.
pub fn is_stored(request: &RawRequest, dialect: Option<Dialect>) -> bool {
    dialect == Some(Dialect::Responses)
        && request.head().method == Method::POST
        && request.field("store") != Some("false")
        && request.field("conversation").is_none()
}

/// A response's id, which can tell how much the provider holds even if we remember nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseId<'a> {
    /// The id as a provider or a translation gave it.
    Plain(&'a str),
    /// The id of an answer's last continuation. The provider holds the whole conversation under it,
    /// but only the end of the answer as its output.
    Mended(&'a str),
    /// The id of a cut answer that was finished in another dialect, so only we hold all of it.
    Kept(&'a str),
}

const MENDED: &str = "_mended";
const KEPT: &str = "_kept";

impl<'a> ResponseId<'a> {
    /// Reads an id that a caller has sent.
    pub fn parse(id: &'a str) -> Self {
        let mended = id.strip_suffix(MENDED).map(Self::Mended);
        let marked = mended.or(id.strip_suffix(KEPT).map(Self::Kept));
        marked.unwrap_or(Self::Plain(id))
    }

    /// The id without our mark.
    pub fn unmarked(self) -> &'a str {
        let (Self::Plain(id) | Self::Mended(id) | Self::Kept(id)) = self;
        id
    }

    fn written(self) -> String {
        match self {
            Self::Plain(id) => id.to_owned(),
            Self::Mended(id) => [id, MENDED].concat(),
            Self::Kept(id) => [id, KEPT].concat(),
        }
    }
}

/// The event that ends a stream and restates its response, or a whole response.
#[derive(Debug)]
pub struct Closing {
    event: Event,
}

impl Closing {
    /// Whether `event` is one.
    #[inline]
    pub fn is(event: &Event) -> bool {
        event.marks().intersects(Marks::LAST | Marks::WHOLE)
    }

    /// Gives `None` unless the response in `event` is over, and restates its output.
    pub fn of(event: &Event) -> Option<(Self, String)> {
        let closing = Self {
            event: event.clone(),
        };
        let response = closing.response();
        let is_over = matches!(
            json::string(&response, "status").as_deref(),
            Some("completed" | "incomplete")
        );
        let id = json::string(&response, "id").filter(|_| is_over)?;
        json::get(&response, "output.0").map(|_| (closing, id))
    }

    /// The event, with `id` as its response's.
    #[must_use]
    pub fn with_id(self, id: ResponseId<'_>) -> Self {
        let (data, id, marks) = (
            data_of(&self.event),
            id.written().to_json(),
            self.event.marks(),
        );
        let wire = match marks.contains(Marks::WHOLE) {
            true => json::set(&data, "id", &id).into(),
            false => named_event(&json::set(&data, "response.id", &id)),
        };
        let content = Content::Many(self.event.deltas().collect());
        let event = Event::from_parts(wire, content, marks);
        Self { event }
    }

    /// The event to deliver.
    pub fn into_event(self) -> Event {
        self.event
    }

    fn response(&self) -> String {
        let data = data_of(&self.event);
        match self.event.marks().contains(Marks::WHOLE) {
            true => data,
            false => json::get(&data, "response").unwrap_or_default().to_owned(),
        }
    }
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

/// `request`, for the response with `id` in place of the one that it [addresses](addressed).
pub fn readdress(request: &mut RawRequest, id: &str) -> Option<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-=".contains(&byte);
    let id = Some(id).filter(|id| !id.is_empty() && id.bytes().all(is_plain))?;
    let uri = &mut request.head_mut().uri;
    let (folder, _) = uri.path().rsplit_once('/')?;
    let target = match uri.query() {
        Some(query) => format!("{folder}/{id}?{query}"),
        None => format!("{folder}/{id}"),
    };
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.parse().ok()?);
    *uri = Uri::from_parts(parts).ok()?;
    request.make_distinct();
    Some(())
}

/// The body that confirms a deletion.
pub fn deleted(id: &str) -> String {
    object! { "id": id, "object": "response.deleted", "deleted": true }.to_json()
}

/// The error for a `previous_response_id` that only we held, and no longer do.
pub fn previous_is_gone() -> WireError {
    gone(StatusCode::BAD_REQUEST, "previous_response_not_found")
}

/// The error for fetching a response that only we held, and no longer do.
pub fn response_is_gone() -> WireError {
    gone(StatusCode::NOT_FOUND, "response_not_found")
}

fn gone(status: StatusCode, code: &str) -> WireError {
    const SUMMARY: &str = "the response was put together from several attempts, and tower-mend no \
        longer keeps it for this credential; send the conversation in full";
    let fields = object! { "message": SUMMARY, "type": "invalid_request_error", "code": code };
    let mut error = WireError::new(FailureKind::InvalidRequest, SUMMARY);
    error.body = object! { "error": fields }.to_json().into();
    let json = http::HeaderValue::from_static("application/json");
    error.headers.insert(http::header::CONTENT_TYPE, json);
    (error.status, error.code) = (Some(status), Some(code.to_owned()));
    error
}
