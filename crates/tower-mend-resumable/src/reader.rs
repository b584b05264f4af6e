//! From a journal to one reader's response.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{Response, StatusCode};
use tokio::time::timeout;
use tower_mend_core::api::{Event, EventBody, Failure};
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::event::{Content, Marks};
use tower_mend_wire::read::{ReaderOptions, ResponseInfo, StreamReader, read_whole};
use tower_mend_wire::{Dialect, Transcript};

use crate::call::{Interruption, Subscription};
use crate::ending::JournalEnd;
use crate::failures;
use crate::fingerprint::Fingerprint;
use crate::journal::{self, Entries, Entry, Head, Segment};
use crate::name::ReadFrom;
use crate::pump::Resend;

/// Gives stored events their meaning again.
pub(crate) struct Rereader {
    pub(crate) dialect: Dialect,
    pub(crate) stream: StreamReader,
}

impl Rereader {
    pub(crate) fn of(head: &Head) -> Option<Self> {
        let dialect = head.dialect()?;
        let options = ReaderOptions {
            choices: head.choices,
            prefilled: head.prefilled,
            ..ReaderOptions::default()
        };
        let stream = StreamReader::new(dialect, options);
        Some(Self { dialect, stream })
    }

    /// The event that `stored` holds, without its id. It was read once before it was stored, so
    /// this fails only if that was by another version.
    #[inline]
    pub(crate) fn event(&mut self, stored: &Bytes) -> Option<Event> {
        let (_, start) = journal::split_id(stored)?;
        self.stream.push(stored.slice(start..));
        self.stream.next_event().ok()?
    }
}

/// The head and the events of a stream's journal, or `None` if it has neither or cannot be read.
pub(crate) fn parse(segments: &[Segment]) -> Option<(Rereader, Vec<Event>)> {
    let (mut parser, mut events) = (None, Vec::new());
    for entry in journal::entries(segments) {
        match entry {
            Entry::Start(_) | Entry::End(_) => {}
            Entry::Head(head) => parser = Rereader::of(&head),
            other => events.push(parser.as_mut()?.event(other.event()?)?),
        }
    }
    Some((parser?, events))
}

/// What a reader brings to a call.
pub(crate) struct Attach {
    /// The reader's request, unless it follows by name alone.
    pub(crate) request: Option<(Fingerprint, Resend)>,
    pub(crate) position: ReadFrom,
    /// How long an event that the reader has had may take to reach this replica.
    pub(crate) lag: Duration,
}

pub(crate) struct Reader {
    subscription: Subscription,
    unread: Entries,
    parser: Option<Rereader>,
    /// How many segments the parser has got to.
    parsed: usize,
    shows_ids: bool,
}

impl Reader {
    /// Waits for the call's head, and gives the response from the reader's position on.
    pub(crate) async fn respond(
        subscription: Subscription,
        attach: &Attach,
    ) -> Result<Response<EventBody>, Interruption> {
        let mut reader = Self {
            subscription,
            unread: Entries::default(),
            parser: None,
            parsed: 0,
            shows_ids: true,
        };
        let Entry::Start(fingerprint) = reader.entry().await? else {
            return Err(Interruption::Failed(failures::unreadable()));
        };
        if matches!(&attach.request, Some((own, _)) if *own != fingerprint) {
            return Err(Interruption::Failed(failures::name_reused()));
        }
        let mut head = match &attach.position.after {
            None => {
                reader.offer(attach);
                reader.head().await?
            }
            Some(id) => {
                let found = timeout(attach.lag, reader.skip_through(id)).await;
                let head = found.unwrap_or(Ok(None))?;
                let head = head.ok_or_else(|| Interruption::Failed(failures::no_such_event()))?;
                // Only now, so that a reader who cannot be served starts no takeover.
                reader.offer(attach);
                head
            }
        };
        let is_resumed = attach.position.after.is_some();
        if let Some(ending) = is_resumed.then(|| reader.ending_next()).flatten() {
            if let Some(failure) = reader.failure(ending) {
                return Err(Interruption::Failed(failure));
            }
            // This is what tells an `EventSource` to stop reconnecting.
            head.status = StatusCode::NO_CONTENT.as_u16();
        }
        Ok(reader.into_response(&head, &attach.position))
    }

    fn into_response(mut self, head: &Head, position: &ReadFrom) -> Response<EventBody> {
        let dialect = head.dialect();
        self.shows_ids = position.takes_ids || dialect.is_some_and(|it| it.format().allows_ids());
        let handle = self.subscription.call.lock().handle.clone();
        let body = EventBody::replaying(self, dialect, position.after.is_none());
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(head.status).unwrap_or_default();
        *response.headers_mut() = head.headers.to_map();
        response.extensions_mut().insert(handle.unwrap_or_default());
        response
    }

    /// Leaves the reader's request with a call that another replica runs.
    fn offer(&self, attach: &Attach) {
        let mut state = self.subscription.call.lock();
        if let Some((_, upstream)) = &attach.request {
            if state.upstream.is_none() && !state.is_interrupted() {
                state.upstream = Some(upstream.clone());
            }
        }
    }

    async fn head(&mut self) -> Result<Box<Head>, Interruption> {
        let failure = match self.entry().await? {
            Entry::Head(head) => {
                self.parser = Rereader::of(&head);
                return Ok(head);
            }
            Entry::End(ending) => self.failure(*ending),
            _ => None,
        };
        let failure = failure.unwrap_or_else(failures::unreadable);
        Err(Interruption::Failed(failure))
    }

    /// Reads past the event with this id, and gives the head. Gives `None` if there is no such event.
    async fn skip_through(&mut self, id: &[u8]) -> Result<Option<Box<Head>>, Interruption> {
        let Entry::Head(head) = self.entry().await? else {
            return Ok(None);
        };
        self.parser = Rereader::of(&head);
        loop {
            let entry = self.entry().await?;
            if let Entry::Event(stored) = &entry {
                // The parser must have seen these events to understand the later ones.
                self.parse(stored.clone());
            }
            match entry.event().map(|wire| journal::split_id(wire)) {
                Some(Some((own, _))) if own == id => return Ok(Some(head)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// The journal's end, if it is here and nothing comes before it.
    fn ending_next(&self) -> Option<JournalEnd> {
        let next = self.unread.0.clone().or_else(|| self.subscription.peek());
        match Entries(next).next()? {
            Entry::End(ending) => Some(*ending),
            _ => None,
        }
    }

    fn failure(&self, ending: JournalEnd) -> Option<Failure> {
        let stored = ending.failure?;
        let own = self.subscription.call.lock().failure.clone();
        Some(self.with_partial(own.unwrap_or_else(|| stored.into_failure())))
    }

    #[cold]
    fn with_partial(&self, failure: Failure) -> Failure {
        let parsed = || parse(&self.subscription.segments(0..self.subscription.next));
        let Some((parser, events)) = failure.partial().is_none().then(parsed).flatten() else {
            return failure;
        };
        let mut transcript = Transcript::default();
        events.iter().for_each(|event| transcript.push(event));
        failure.with_partial(transcript.partial(parser.dialect))
    }

    fn entry(&mut self) -> impl Future<Output = Result<Entry, Interruption>> {
        poll_fn(|cx| self.poll_entry(cx))
    }

    #[inline]
    fn poll_entry(&mut self, cx: &Context<'_>) -> Poll<Result<Entry, Interruption>> {
        loop {
            if let Some(entry) = self.unread.next() {
                return Poll::Ready(Ok(entry));
            }
            self.unread.0 = Some(ready!(self.subscription.poll_segment(cx))?);
        }
    }

    /// To understand the `stored` event, the parser must first see any that came already parsed.
    fn parse(&mut self, stored: Bytes) -> Option<Event> {
        let (parser, read) = (self.parser.as_mut()?, self.subscription.next);
        let skipped = std::mem::replace(&mut self.parsed, read)..read - 1;
        if !skipped.is_empty() {
            for entry in journal::entries(&self.subscription.segments(skipped)) {
                if let Some(earlier) = entry.event() {
                    parser.event(earlier)?;
                }
            }
        }
        let event = parser.event(&stored)?;
        let (content, marks) = (event.content().clone(), event.marks());
        Some(Event::from_parts(stored, content, marks))
    }

    #[inline]
    fn shown(&self, mut event: Event) -> Option<Event> {
        if !self.shows_ids {
            event.advance(journal::split_id(event.wire())?.1);
        }
        Some(event)
    }

    fn whole(&self, body: Bytes) -> Option<Event> {
        let dialect = self.parser.as_ref()?.dialect;
        let options = ReaderOptions::default();
        read_whole(dialect, body, &options, &mut ResponseInfo::default()).ok()
    }
}

impl Source for Reader {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let event = match ready!(self.poll_entry(cx)) {
            Ok(Entry::Parsed(event)) => self.shown(event),
            Ok(Entry::Event(stored)) => self.parse(stored).and_then(|event| self.shown(event)),
            Ok(Entry::Whole(body)) => self.whole(body),
            Ok(Entry::Chunk(chunk)) => {
                let marks = Marks::OPAQUE | Marks::CONTENT;
                Some(Event::from_parts(chunk, Content::None, marks))
            }
            Ok(Entry::End(ending)) => return Poll::Ready(self.failure(*ending).map(Err)),
            Err(Interruption::Failed(failure)) => {
                return Poll::Ready(Some(Err(self.with_partial(failure))));
            }
            Ok(Entry::Start(_) | Entry::Head(_) | Entry::Unreadable)
            | Err(Interruption::Superseded) => None,
        };
        Poll::Ready(Some(event.ok_or_else(failures::unreadable)))
    }
}
