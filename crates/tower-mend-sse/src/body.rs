//! A body that is decoded as it is read.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use http::HeaderMap;
use http_body::{Body, Frame as BodyFrame, SizeHint};
use pin_project_lite::pin_project;

use crate::{Chunk, Decoder, Event, SseError};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Item = Result<BodyFrame<Chunk>, SseError>;

pin_project! {
    /// A body that gives the same bytes as the one it wraps, one frame to a [`Chunk`].
    ///
    /// Forward it as any other [`Body`], or read it with [`next_event`](Self::next_event). If the
    /// inner body fails or ends inside an event, the bytes of that event come first, without an
    /// [`Event`], and then the error.
    pub struct SseBody<B> {
        #[pin]
        inner: B,
        state: State,
    }
}

/// What a response's headers say of its body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Content {
    Events,
    Compressed,
    Other,
}

struct State {
    content: Content,
    decoder: Decoder,
    retry: Option<Duration>,
    /// Bytes read from the inner body and not yet given out.
    buffered: u64,
    /// Whether the inner body is done with.
    ended: bool,
    /// The error or trailers that follow the last bytes.
    last: Option<Result<HeaderMap, SseError>>,
}

impl<B> SseBody<B> {
    /// Decodes `inner` as an event stream, whatever its response's headers say.
    pub fn new(inner: B) -> Self {
        Self::with_decoder(inner, Decoder::new(), Content::Events)
    }

    pub(crate) fn with_decoder(inner: B, decoder: Decoder, content: Content) -> Self {
        let state = State {
            content,
            decoder,
            retry: None,
            buffered: 0,
            ended: false,
            last: None,
        };
        Self { inner, state }
    }

    /// Sets the [most bytes that one event may have](Decoder::max_event_bytes).
    #[must_use]
    pub fn max_event_bytes(mut self, max: usize) -> Self {
        self.state.decoder = self.state.decoder.max_event_bytes(max);
        self
    }

    /// The latest `id` read, to send as `Last-Event-ID` on reconnecting.
    pub fn last_event_id(&self) -> Option<&str> {
        self.state.decoder.last_event_id()
    }

    /// The latest `retry` read: how long the server asks a client to wait before reconnecting.
    pub fn retry(&self) -> Option<Duration> {
        self.state.retry
    }
}

impl<B> SseBody<B>
where
    B: Body,
    B::Error: Into<BoxError>,
{
    /// The next event, or `None` at a clean end. Frames without data are skipped.
    ///
    /// This is cancel safe. For a body that is not `Unpin`, pin it and use
    /// [`poll_next_event`](Self::poll_next_event).
    ///
    /// # Errors
    ///
    /// Any [`SseError`]. No event follows an error.
    pub async fn next_event(&mut self) -> Result<Option<Event>, SseError>
    where
        B: Unpin,
    {
        poll_fn(|cx| Pin::new(&mut *self).poll_next_event(cx)).await
    }

    /// Polls for what [`next_event`](Self::next_event) gives.
    pub fn poll_next_event(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Event>, SseError>> {
        match self.state.content {
            Content::Events => {}
            Content::Compressed => return Poll::Ready(Err(SseError::Compressed)),
            Content::Other => return Poll::Ready(Err(SseError::NotEventStream)),
        }
        while let Some(frame) = ready!(self.as_mut().poll_frame(cx)).transpose()? {
            if let Some(event) = frame.into_data().ok().and_then(Chunk::into_event) {
                return Poll::Ready(Ok(Some(event)));
            }
        }
        Poll::Ready(Ok(None))
    }
}

impl<B> Body for SseBody<B>
where
    B: Body,
    B::Error: Into<BoxError>,
{
    type Data = Chunk;
    type Error = SseError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let mut this = self.project();
        let state = this.state;
        while !state.ended {
            if let Some(item) = state.next_decoded() {
                return Poll::Ready(Some(item));
            }
            let chunk = match ready!(this.inner.as_mut().poll_frame(cx)) {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => state.accept(data),
                    Err(other) => other
                        .into_trailers()
                        .ok()
                        .and_then(|trailers| state.end(Some(Ok(trailers)))),
                },
                Some(Err(error)) => state.end(Some(Err(SseError::Body(error.into())))),
                None => state.end(None),
            };
            if let Some(chunk) = chunk {
                return Poll::Ready(Some(Ok(BodyFrame::data(chunk))));
            }
        }
        Poll::Ready(state.last.take().map(|last| last.map(BodyFrame::trailers)))
    }

    fn is_end_stream(&self) -> bool {
        if self.state.ended {
            self.state.last.is_none()
        } else {
            self.state.buffered == 0 && self.inner.is_end_stream()
        }
    }

    fn size_hint(&self) -> SizeHint {
        if self.state.ended {
            return SizeHint::with_exact(0);
        }
        let (inner, buffered) = (self.inner.size_hint(), self.state.buffered);
        let mut hint = SizeHint::new();
        hint.set_lower(inner.lower().saturating_add(buffered));
        if let Some(upper) = inner.upper() {
            hint.set_upper(upper.saturating_add(buffered));
        }
        hint
    }
}

impl State {
    fn next_decoded(&mut self) -> Option<Item> {
        match self.decoder.next_frame().transpose()? {
            Ok(frame) => {
                self.retry = frame.retry().or(self.retry);
                self.buffered -= frame.wire().len() as u64;
                Some(Ok(BodyFrame::data(Chunk {
                    wire: frame.to_bytes(),
                    event: frame.to_event(),
                })))
            }
            Err(too_large) => {
                self.ended = true;
                Some(Err(too_large.into()))
            }
        }
    }

    /// Takes in bytes, and gives them straight back if they are not to be decoded.
    fn accept(&mut self, mut data: impl Buf) -> Option<Chunk> {
        let wire = data.copy_to_bytes(data.remaining());
        if self.content != Content::Events {
            return Some(Chunk { wire, event: None });
        }
        self.buffered += wire.len() as u64;
        self.decoder.push(wire);
        None
    }

    /// Notes how the inner body ended, and gives the bytes after its last blank line.
    fn end(&mut self, last: Option<Result<HeaderMap, SseError>>) -> Option<Chunk> {
        self.ended = true;
        self.last = last;
        let rest = self.decoder.finish()?;
        if rest.has_fields() && !matches!(self.last, Some(Err(_))) {
            self.last = Some(Err(SseError::Truncated));
        }
        Some(Chunk {
            wire: rest.to_bytes(),
            event: None,
        })
    }
}

impl<B: Default> Default for SseBody<B> {
    fn default() -> Self {
        Self::new(B::default())
    }
}

impl<B> fmt::Debug for SseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SseBody")
            .field("content", &self.state.content)
            .field("ended", &self.state.ended)
            .finish_non_exhaustive()
    }
}
