use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::Point;

/// What happens to one request.
#[derive(Clone, Debug)]
pub struct Injection(pub(super) Plan);

#[derive(Clone, Debug)]
pub(super) enum Plan {
    Pass,
    Refuse,
    Respond(Box<Response<Bytes>>),
    Strike(Point, Effect),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    Cut,
    Fail(io::ErrorKind),
    Stall,
    Pause(Duration),
}

impl Injection {
    /// No fault.
    pub fn none() -> Self {
        Self(Plan::Pass)
    }

    /// The connection is refused. The request does not reach the client beneath.
    pub fn refuse() -> Self {
        Self(Plan::Refuse)
    }

    /// An answer with this status and no body. The request does not reach the client beneath.
    pub fn status(status: StatusCode) -> Self {
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = status;
        Self::respond(response)
    }

    /// This answer, such as a 429 with `retry-after` and a provider's error body. The request does
    /// not reach the client beneath.
    pub fn respond(response: Response<impl Into<Bytes>>) -> Self {
        Self(Plan::Respond(Box::new(response.map(Into::into))))
    }

    /// The body ends at `point` with no error, as when a proxy gives up. Before the head, this is
    /// an error of kind `UnexpectedEof`.
    pub fn cut(point: Point) -> Self {
        Self(Plan::Strike(point, Effect::Cut))
    }

    /// The connection is reset at `point`.
    pub fn reset(point: Point) -> Self {
        Self::fail(point, io::ErrorKind::ConnectionReset)
    }

    /// An [`io::Error`] of this kind at `point`.
    pub fn fail(point: Point, kind: io::ErrorKind) -> Self {
        Self(Plan::Strike(point, Effect::Fail(kind)))
    }

    /// Nothing more arrives after `point`, ever.
    pub fn stall(point: Point) -> Self {
        Self(Plan::Strike(point, Effect::Stall))
    }

    /// Nothing arrives for a while at `point`, on Tokio's clock, and then the rest does.
    pub fn pause(point: Point, lasting: Duration) -> Self {
        Self(Plan::Strike(point, Effect::Pause(lasting)))
    }
}
