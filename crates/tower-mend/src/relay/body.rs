use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;
use tower_mend_core::call::later;
use tower_mend_core::service::{BoxFuture, Reply};
use tower_mend_core::stream::{IdleTimer, Polled, Source};
use tower_mend_wire::Dialect;
use tower_mend_wire::errors::StreamPosition;
use tower_mend_wire::event::{Content, Marks};

use crate::{Event, EventBody, Failure};

/// The response body of [`Relay`](super::Relay): plain bytes.
///
/// In a known dialect it never fails, since a failure becomes an error event. Any other body has
/// no way to say that it broke, so it fails, and the server aborts the response.
#[derive(Default)]
pub struct RelayBody(pub(super) EventBody);

impl RelayBody {
    pub(super) fn whole(bytes: Bytes) -> Self {
        let mut body = EventBody::default();
        body.put_back([raw(bytes)].into());
        Self(body)
    }

    /// While its reply is awaited, it opens with a keep-alive, so that the head is sent at once.
    pub(super) fn relaying(upstream: RelayPhase, dialect: Dialect, interval: Duration) -> Self {
        let due = matches!(upstream, RelayPhase::Awaited(_)).then(Instant::now);
        Self(EventBody::from_source(Relayed {
            upstream,
            dialect,
            interval,
            due,
            timer: IdleTimer::default(),
            position: StreamPosition::default(),
            terminated: false,
        }))
    }
}

struct Relayed {
    upstream: RelayPhase,
    dialect: Dialect,
    interval: Duration,
    /// When the present silence calls for a keep-alive.
    due: Option<Instant>,
    timer: IdleTimer,
    position: StreamPosition,
    terminated: bool,
}

pub(super) enum RelayPhase {
    Awaited(BoxFuture<'static, Reply>),
    Streaming(EventBody),
}

impl Relayed {
    fn poll_upstream(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            match &mut self.upstream {
                RelayPhase::Streaming(body) => return body.poll_event(cx),
                RelayPhase::Awaited(reply) => {
                    self.upstream =
                        RelayPhase::Streaming(ready!(reply.as_mut().poll(cx))?.into_body());
                }
            }
        }
    }
}

impl Source for Relayed {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let next = match self.poll_upstream(cx) {
            Poll::Ready(Some(Err(failure))) => {
                self.upstream = RelayPhase::Streaming(EventBody::default());
                let reply = failure.restated(self.dialect).unwrap_or(failure).reply();
                let event = self.dialect.format().error_event(&reply, &self.position);
                Some(raw(event))
            }
            Poll::Ready(Some(Ok(event))) => {
                if !event.marks().contains(Marks::KEEP_ALIVE) {
                    self.dialect.format().follow(&mut self.position, &event);
                }
                self.terminated |= event.marks().contains(Marks::LAST);
                Some(event)
            }
            Poll::Ready(None) => None,
            Poll::Pending if self.terminated => return Poll::Pending,
            Poll::Pending => {
                let first_due = || later(Instant::now(), self.interval);
                ready!(self.timer.poll(*self.due.get_or_insert_with(first_due), cx));
                Some(raw(self.dialect.format().keep_alive().into()))
            }
        };
        self.due = None;
        Poll::Ready(next.map(Ok))
    }
}

fn raw(bytes: Bytes) -> Event {
    Event::from_parts(bytes, Content::None, Marks::OPAQUE)
}

impl Body for RelayBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        self.0
            .poll_event(cx)
            .map_ok(|event| Frame::data(event.into()))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

tower_mend_core::opaque_debug!(RelayBody);
