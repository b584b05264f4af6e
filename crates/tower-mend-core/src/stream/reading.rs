//! Reading a body for its meaning instead of its bytes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use tower_mend_wire::Transcript;
use tower_mend_wire::answer::{Answer, Delta, Finish};
use tower_mend_wire::event::{Event, Marks};
use tower_mend_wire::read::contradiction;

use super::EventBody;
use crate::failure::{Failure, FailureKind};

/// The state of a body that is read for its meaning.
#[derive(Default)]
pub(super) struct ReadState {
    /// Taken from events and not yet handed out.
    deltas: VecDeque<Delta>,
    finish: Option<Finish>,
    ended: bool,
    /// Kept, so that reading on after a failure cannot look like a clean end.
    failure: Option<Failure>,
    /// The reader's own if the source keeps none; otherwise the source's, once the body has ended.
    pub(super) transcript: Option<Transcript>,
    /// The terminator, which a transcript leaves out.
    last: Option<Event>,
}

impl EventBody {
    /// The next piece of visible text, or `None` once the model has stopped. Afterwards,
    /// [`whole_answer`](Self::whole_answer) tells why it stopped and which tools it called.
    pub async fn next_text(&mut self) -> Result<Option<String>, Failure> {
        loop {
            match poll_fn(|cx| self.poll_delta(cx)).await? {
                Some(Delta::Text(text)) => return Ok(Some(text)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// The next delta of the first choice. The last is always [`Delta::Finished`].
    ///
    /// A tool call comes in pieces, and the output limit can cut it. Run only the calls that
    /// [`whole_answer`](Self::whole_answer) lists as complete.
    pub async fn next_delta(&mut self) -> Result<Option<Delta>, Failure> {
        poll_fn(|cx| self.poll_delta(cx)).await
    }

    /// The deltas as a `Stream`.
    pub fn into_deltas(self) -> Deltas {
        Deltas(Some(self))
    }

    /// Reads to the end, and gives the whole answer, including what
    /// [`next_text`](Self::next_text) and [`next_delta`](Self::next_delta) have handed out.
    ///
    /// A body that has been partly read as bytes may no longer have all of it, and then fails.
    pub async fn whole_answer(mut self) -> Result<Answer, Failure> {
        while self.next_delta().await?.is_some() {}
        self.transcribed().ok_or_else(|| {
            let summary = "the body does not have the whole answer; call `whole_answer` on a \
                           response from a known endpoint that has not been read as bytes";
            Failure::invalid(summary)
        })
    }

    /// Short for [`whole_answer`](Self::whole_answer).
    pub async fn answer(self) -> Result<Answer, Failure> {
        self.whole_answer().await
    }

    fn transcribed(&self) -> Option<Answer> {
        let reading = self.reading.as_ref()?;
        let transcript = reading.transcript.as_ref()?;
        match self.dialect {
            Some(dialect) => Some(transcript.answer(dialect, reading.last.as_ref())),
            // A layer that reads its own request's answer needs no turn.
            None => reading.finish.map(|_| transcript.whole()),
        }
    }

    fn reading(&mut self) -> &mut ReadState {
        if self.reading.is_none() && !self.read_as_bytes && self.transcript().is_none() {
            self.reading = Some(Box::new(ReadState {
                transcript: Some(Transcript::default()),
                ..ReadState::default()
            }));
        }
        self.reading.get_or_insert_default()
    }

    fn poll_delta(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delta>, Failure>> {
        loop {
            let reading = self.reading();
            if let Some(failure) = &reading.failure {
                return Poll::Ready(Err(failure.clone()));
            }
            match reading.deltas.pop_front() {
                Some(Delta::Finished(finish)) => reading.finish = Some(finish),
                Some(delta) => return Poll::Ready(Ok(Some(delta))),
                None if reading.ended => return Poll::Ready(Ok(None)),
                None => match ready!(self.poll_event(cx)) {
                    Some(Ok(event)) => self.reading().take_in(event),
                    Some(Err(failure)) => self.reading().failure = Some(failure),
                    None => {
                        let reading = self.reading();
                        reading.ended = true;
                        // The finish is unknown if it went by as bytes.
                        let finish = reading.finish.unwrap_or(Finish::Other);
                        return Poll::Ready(Ok(Some(Delta::Finished(finish))));
                    }
                },
            }
        }
    }

    /// Notes that an event has left as bytes, so the reader's own transcript would have a gap.
    #[inline]
    pub(super) fn bypass_reading(&mut self) {
        self.read_as_bytes = true;
        if let Some(reading) = &mut self.reading {
            reading.transcript = None;
        }
    }
}

impl ReadState {
    fn take_in(&mut self, event: Event) {
        self.failure = unreadable(event.marks());
        self.deltas.extend(event.deltas());
        if let Some(transcript) = &mut self.transcript {
            transcript.push(&event);
        }
        if event.marks().contains(Marks::LAST) {
            self.last = Some(event);
        }
    }
}

/// Why deltas cannot tell what an event with these marks means.
fn unreadable(marks: Marks) -> Option<Failure> {
    if marks.contains(Marks::WITHDRAWS) {
        let summary =
            "the provider withdrew a block that had been read; only its own events can say which";
        return Some(Failure::new(FailureKind::Refused, summary));
    }
    if marks.contains(Marks::CONTRADICTS) {
        return Some(contradiction().into());
    }
    marks.contains(Marks::OPAQUE).then(|| {
        Failure::invalid(
            "the response cannot be read as an answer, because the request is not a POST to a \
             known endpoint; check that the URL has the endpoint's whole path, or set \
             `ClassifyLayer::dialect`",
        )
    })
}

/// The [`Stream`] of [`EventBody::into_deltas`]. It ends after a failure.
#[derive(Debug)]
pub struct Deltas(Option<EventBody>);

impl Stream for Deltas {
    type Item = Result<Delta, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(body) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let next = ready!(body.poll_delta(cx)).transpose();
        if !matches!(next, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(next)
    }
}
