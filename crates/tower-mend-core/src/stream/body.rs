use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use smallvec::SmallVec;
use sync_wrapper::SyncWrapper;
use tower_mend_wire::event::{Event, EventQueue, Marks};
use tower_mend_wire::{Dialect, Transcript};

use super::reading::ReadState;
use crate::failure::Failure;

/// The next event, the failure that ends the stream, or its clean end.
pub type Polled = Poll<Option<Result<Event, Failure>>>;

/// Where an [`EventBody`] gets its events. It is not polled after a failure or the end.
pub trait Source: Send + 'static {
    /// Polls for the next event.
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled;

    /// Its record of all the events that it gives, if it keeps one. That spares a reader its own.
    fn transcript(&mut self) -> Option<&mut Transcript> {
        None
    }

    /// Every mark of the events that it has read and is holding back.
    fn held(&mut self) -> Marks {
        Marks::empty()
    }
}

/// How a body ended.
#[derive(Debug)]
pub enum BodyEnd<'a> {
    /// With the whole answer.
    Complete,
    /// With this failure, which may still be added to.
    Failed(&'a mut Failure),
    /// The caller let go first.
    Dropped,
}

type Hook = Box<dyn FnOnce(BodyEnd<'_>) + Send>;

/// A response body of [`Event`]s, which ends with the whole answer or with a [`Failure`].
///
/// It is an ordinary HTTP body over the provider's bytes. It can also be read as
/// [text](Self::next_text), as [deltas](Self::next_delta) or as one [answer](Self::whole_answer).
/// Dropping it closes the connection.
#[derive(Default)]
pub struct EventBody {
    /// Events that come before the source's.
    ahead: EventQueue,
    source: Option<SyncWrapper<Box<dyn Source>>>,
    /// Layers with no work for each event leave a hook here instead of wrapping the body.
    hooks: SyncWrapper<SmallVec<[Hook; 3]>>,
    /// Whether the last event that was read left the answer finished.
    finished: bool,
    pub(super) read_as_bytes: bool,
    pub(super) reading: Option<Box<ReadState>>,
    /// Set where the body leaves the stack.
    pub(crate) dialect: Option<Dialect>,
}

impl EventBody {
    #[cold]
    fn end(&mut self, mut failure: Option<&mut Failure>, complete: bool) {
        if let (Some(reading), Some(source)) = (&mut self.reading, &mut self.source) {
            if let Some(transcript) = source.get_mut().transcript() {
                reading.transcript =
                    (complete && failure.is_none()).then(|| std::mem::take(transcript));
            }
        }
        // The source goes first, so that hooks see its attempt as over.
        self.source = None;
        for hook in self.hooks.get_mut().drain(..) {
            hook(match failure.as_deref_mut() {
                Some(failure) => BodyEnd::Failed(failure),
                None if complete => BodyEnd::Complete,
                None => BodyEnd::Dropped,
            });
        }
    }
}

impl Drop for EventBody {
    fn drop(&mut self) {
        if !self.hooks.get_mut().is_empty() {
            // Clients let go at the finish reason or the terminator, and servers at a known end.
            self.end(None, self.finished || self.is_end_stream());
        }
    }
}

/// What the layers need, and users do not.
#[doc(hidden)]
impl EventBody {
    /// A body that reads from `source`.
    pub fn from_source(source: impl Source) -> Self {
        let mut body = Self::default();
        body.source = Some(SyncWrapper::new(Box::new(source)));
        body
    }

    /// A body that gives a stored response again. Unless that is `from_start`, it does not have the
    /// whole answer.
    pub fn replaying(source: impl Source, dialect: Option<Dialect>, from_start: bool) -> Self {
        let mut body = Self::from_source(source);
        (body.dialect, body.read_as_bytes) = (dialect, !from_start);
        body
    }

    /// The dialect of a body that has left the stack.
    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// See [`Source::transcript`].
    pub fn transcript(&mut self) -> Option<&mut Transcript> {
        match &mut self.source {
            Some(source) => source.get_mut().transcript(),
            None => self.reading.as_mut()?.transcript.as_mut(),
        }
    }

    /// See [`Source::held`].
    pub fn held(&mut self) -> Marks {
        (self.source.as_mut()).map_or(Marks::empty(), |source| source.get_mut().held())
    }

    /// Makes the [`transcript`](Self::transcript) outlast the body's end, for a body around this one.
    pub fn keep_transcript(&mut self) {
        if self.transcript().is_some() {
            self.reading.get_or_insert_default();
        }
    }

    /// Whether any of the body has yet to arrive.
    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    /// The events that have arrived and have not been read.
    pub fn unread(&self) -> impl Iterator<Item = Event> {
        self.ahead.iter()
    }

    /// Puts events back in front of those not yet read.
    pub fn put_back(&mut self, mut events: EventQueue) {
        events.append(std::mem::take(&mut self.ahead));
        self.ahead = events;
        self.finished = false;
    }

    /// Runs `hook` when the body ends, after the hooks added before it.
    pub fn on_end(&mut self, hook: impl FnOnce(BodyEnd<'_>) + Send + 'static) {
        self.hooks.get_mut().push(Box::new(hook));
    }

    /// Polls for the next event.
    #[inline]
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let mut polled = match &mut self.source {
            Some(source) if self.ahead.is_empty() => source.get_mut().poll_event(cx),
            _ => Poll::Ready(self.ahead.pop().map(Ok)),
        };
        match &mut polled {
            Poll::Ready(Some(Ok(event))) => {
                self.finished = event.marks().intersects(Marks::FINISHED | Marks::LAST)
            }
            Poll::Ready(Some(Err(failure))) => self.end(Some(failure), true),
            Poll::Ready(None) => self.end(None, true),
            Poll::Pending => {}
        }
        polled
    }

    /// Waits for the next event.
    pub fn next_event(&mut self) -> impl Future<Output = Option<Result<Event, Failure>>> {
        poll_fn(|cx| self.poll_event(cx))
    }
}

impl Body for EventBody {
    type Data = Event;
    type Error = Failure;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Event>, Failure>>> {
        let body = self.get_mut();
        let next = ready!(body.poll_event(cx));
        if next.is_some() {
            body.bypass_reading();
        }
        Poll::Ready(next).map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none() && self.ahead.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        if self.source.is_some() {
            return SizeHint::default();
        }
        let lengths = self.ahead.iter().map(|event| event.wire().len() as u64);
        SizeHint::with_exact(lengths.sum())
    }
}

crate::opaque_debug!(EventBody);
