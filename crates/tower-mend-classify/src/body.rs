//! The two streamed bodies: events in a known dialect, and chunks of anything else.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body::Body;
use tokio::time::{Sleep, sleep};
use tower_mend_core::BoxError;
use tower_mend_core::api::{Event, Failure, FailureKind};
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::errors::too_large;
use tower_mend_wire::event::{Content, Marks};
use tower_mend_wire::read::{StreamEnd, StreamReader, no_finish_reason};
use tower_mend_wire::{Dialect, Transcript};

use crate::chunks::Chunks;
use crate::classifier::Classifier;
use crate::finish_reasons::FinishHabit;

/// How long a body may stay open after its last event. Its own end lets the connection be reused.
const AFTER_LAST_EVENT: Duration = Duration::from_millis(250);

pub(crate) struct ParsedBody<B> {
    state: State<B>,
    reader: StreamReader,
    classifier: Classifier,
    /// Kept in a dialect whose terminator can stand in for a finish reason.
    habit: Option<FinishHabit>,
    /// For a failure's partial answer, unless a layer above keeps one.
    transcript: Option<Box<(Transcript, Dialect)>>,
    /// Bytes since the last content.
    empty_bytes: usize,
    output_limit: usize,
    /// Whether the last event left the answer finished, and nothing has failed since.
    finished: bool,
    /// The wait for the end of a body whose answer is over.
    linger: Option<Pin<Box<Sleep>>>,
}

enum State<B> {
    Open(Chunks<B>),
    Ended(StreamEnd<Failure>),
}

impl<B> ParsedBody<B> {
    pub(crate) fn new(
        chunks: Chunks<B>,
        reader: StreamReader,
        classifier: Classifier,
        habit: Option<FinishHabit>,
        remember: Option<Dialect>,
    ) -> Self {
        Self {
            state: State::Open(chunks),
            reader,
            habit,
            transcript: remember.map(|dialect| Box::new((Transcript::default(), dialect))),
            empty_bytes: 0,
            finished: false,
            linger: None,
            output_limit: classifier.call().limits().output_bytes,
            classifier,
        }
    }

    /// Notes an event on its way out, and fails if the answer cannot stand with it.
    #[inline]
    fn check(&mut self, event: &Event) -> Result<(), Failure> {
        let marks = event.marks();
        self.classifier.saw(marks);
        self.finished = marks.contains(Marks::FINISHED);
        if marks.contains(Marks::LAST) {
            let checked = self.classifier.check_not_empty(marks);
            checked.map_err(|failure| self.fail(failure))?;
            let finish = self.reader.stated_finish();
            if self.habit.as_ref().is_some_and(|habit| !habit.fits(finish)) {
                return Err(self.fail(no_finish_reason()));
            }
        }
        self.empty_bytes = match marks.contains(Marks::CONTENT) {
            true => 0,
            false => self.empty_bytes + event.wire().len(),
        };
        if self.empty_bytes > self.output_limit {
            let what = "a run of events with no content";
            return Err(self.fail(too_large(what, self.output_limit, "output_bytes")));
        }
        if let Some((transcript, _)) = self.transcript.as_deref_mut() {
            if let Err(failure) = transcript.push_within(event, self.output_limit) {
                return Err(self.fail(failure));
            }
        }
        Ok(())
    }

    /// Ends a body that stays open after its last event. A finish reason alone ends nothing, since
    /// some servers send one with every chunk.
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<StreamEnd<Failure>> {
        let linger = (self.linger).get_or_insert_with(|| Box::pin(sleep(AFTER_LAST_EVENT)));
        ready!(linger.as_mut().poll(cx));
        let stall = Failure::new(FailureKind::Stalled, "the body stayed open");
        Poll::Ready(self.reader.end(Some(stall)))
    }

    #[cold]
    fn fail(&mut self, failure: impl Into<Failure>) -> Failure {
        self.finished = false;
        let mut failure = self.classifier.failed(failure.into());
        if let Some((transcript, dialect)) = self.transcript.as_deref() {
            failure.details_mut().partial = Some(transcript.partial(*dialect));
        }
        failure
    }
}

impl<B> Source for ParsedBody<B>
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    fn transcript(&mut self) -> Option<&mut Transcript> {
        Some(&mut self.transcript.as_mut()?.0)
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            let chunks = match &mut self.state {
                State::Open(chunks) => chunks,
                State::Ended(end) if !end.events.is_empty() => {
                    let event = end.events.remove(0);
                    return Poll::Ready(Some(self.check(&event).map(|()| event)));
                }
                State::Ended(end) => {
                    let empty = || self.classifier.check_not_empty(self.reader.state()).err();
                    let failure = end.failure.take().or_else(empty);
                    self.finished = true;
                    return Poll::Ready(failure.map(|failure| Err(self.fail(failure))));
                }
            };
            match self.reader.next_event() {
                Ok(Some(event)) => return Poll::Ready(Some(self.check(&event).map(|()| event))),
                Err(failure) => return Poll::Ready(Some(Err(self.fail(failure)))),
                Ok(None) if self.reader.needs_no_more() => {
                    self.state = State::Ended(self.reader.end(None))
                }
                Ok(None) => match chunks.poll(cx, &self.classifier.attempt) {
                    Poll::Ready(Ok(Some(chunk))) => self.reader.push(chunk),
                    Poll::Ready(ended) => self.state = State::Ended(self.reader.end(ended.err())),
                    Poll::Pending if !self.reader.is_terminated() => return Poll::Pending,
                    Poll::Pending => self.state = State::Ended(ready!(self.poll_linger(cx))),
                },
            }
        }
    }
}

impl<B> Drop for ParsedBody<B> {
    fn drop(&mut self) {
        // Clients let go at the finish reason or the terminator, without polling for the end.
        if self.finished {
            self.classifier.attempt.completed();
        }
        self.classifier.served(self.reader.take_served());
    }
}

pub(crate) struct PassedBody<B> {
    chunks: Chunks<B>,
    classifier: Classifier,
}

impl<B: Body<Error: Into<BoxError>>> PassedBody<B> {
    pub(crate) fn new(chunks: Chunks<B>, mut classifier: Classifier) -> Self {
        if chunks.is_over() {
            classifier.attempt.completed();
        }
        Self { chunks, classifier }
    }
}

impl<B> Source for PassedBody<B>
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let next = ready!(self.chunks.poll(cx, &self.classifier.attempt));
        let chunk = next.map_err(|failure| self.classifier.failed(failure))?;
        let mut marks = Marks::OPAQUE | Marks::CONTENT;
        if chunk.is_none() || self.chunks.is_over() {
            marks |= Marks::LAST;
            self.classifier.attempt.completed();
        }
        Poll::Ready(chunk.map(|chunk| {
            self.classifier.saw(marks);
            Ok(Event::from_parts(chunk, Content::None, marks))
        }))
    }
}
