//! Reads the response into the journal, whether or not anyone is reading that.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower_mend_core::api::{Call, Event, EventBody, Failure};
use tower_mend_core::call::later;
use tower_mend_core::delivered::{Continued, Delivered};
use tower_mend_core::service::{BoxFuture, BoxedBody, Reply};
use tower_mend_core::stream::IdleTimer;
use tower_mend_wire::event::Marks;
use tower_mend_wire::{Dialect, RawRequest, endpoint};

use crate::call::{HandOver, NamedCall};
use crate::calls::Settings;
use crate::ending::JournalEnd;
use crate::failures;
use crate::journal::{Head, Headers, JournalWriter};
use crate::log::{LEASE, WriterState};
use crate::takeover::{self, Journaled, Takeover};

pub(crate) type InnerRequest = Request<BoxedBody>;
/// The service beneath the layer.
pub(crate) type Inner = Arc<dyn Fn(InnerRequest) -> BoxFuture<'static, Reply> + Send + Sync>;

/// A request, and the service to send it to.
#[derive(Clone)]
pub(crate) struct Resend {
    pub(crate) request: RawRequest,
    pub(crate) inner: Inner,
}

pub(crate) struct Pump<'a> {
    call: &'a NamedCall,
    settings: &'a Settings,
    upstream: Resend,
    journal: JournalWriter,
    has_head: bool,
    has_content: bool,
    /// Whether the body is in no known dialect.
    is_opaque: bool,
    /// The marks of the last event.
    last: Marks,
    source: PumpPhase,
    /// When the call is stopped, unless a reader comes first.
    abandoned_at: Option<Instant>,
    timer: IdleTimer,
}

enum PumpPhase {
    /// The reply, and whether it must go on from delivered events.
    Reply(BoxFuture<'static, Reply>, bool),
    Body(EventBody),
    Over(Option<Failure>),
}

impl<'a> Pump<'a> {
    pub(crate) fn new(
        call: &'a NamedCall,
        settings: &'a Settings,
        upstream: Resend,
        writer: u64,
        (plan, Journaled { has_head, events }): (Takeover, Journaled),
    ) -> Self {
        let mut pump = Self {
            call,
            settings,
            upstream,
            journal: JournalWriter::new(writer, events.len() as u64),
            has_head,
            has_content: events.iter().any(|it| it.marks().contains(Marks::CONTENT)),
            is_opaque: false,
            last: events.last().map(Event::marks).unwrap_or_default(),
            source: PumpPhase::Over(None),
            abandoned_at: None,
            timer: IdleTimer::default(),
        };
        match plan {
            Takeover::Send => pump.send(None),
            Takeover::Continue => pump.send(Some(Delivered(events.into()))),
            Takeover::Close(events) => events.iter().for_each(|event| pump.journal.event(event)),
            Takeover::Fail(why) => {
                pump.source = PumpPhase::Over(Some(failures::lost(why).unsendable()))
            }
        }
        pump
    }

    fn send(&mut self, delivered: Option<Delivered>) {
        let (mut head, body) = self.upstream.request.clone().into_parts();
        self.call.lock().handle = head.extensions.get::<Call>().cloned();
        let continues = delivered.is_some();
        delivered.map(|delivered| head.extensions.insert(delivered));
        let body = Full::new(body.bytes().clone()).map_err(|never| match never {});
        let reply = (self.upstream.inner)(Request::from_parts(head, body.boxed_unsync()));
        self.source = PumpPhase::Reply(reply, continues);
    }

    /// Runs until the journal has its end, or the call is handed over.
    pub(crate) async fn run(mut self) -> WriterState {
        poll_fn(|cx| self.poll(cx)).await
    }

    /// Adds all that is ready in one step. Events that Continuation held and let go together
    /// are thus stored together, and no replica dies between them.
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<WriterState> {
        let ended = self.poll_source(cx);
        let mut state = self.call.lock();
        if let Err(failure) = state.charge(self.journal.len(), self.settings) {
            drop(state);
            self.journal.move_to(&mut Vec::new());
            self.last = Marks::empty();
            return Poll::Ready(self.cut_short(failure));
        }
        if let Poll::Ready(failure) = ended {
            drop(state);
            return Poll::Ready(self.end(failure));
        }
        state.append(&mut self.journal);
        if state.must_stop {
            drop(state);
            return Poll::Ready(self.cut_short(failures::stopped().unsendable()));
        }
        let leaves = state.hand_over.is_some_and(|calls| {
            let held = match &mut self.source {
                PumpPhase::Body(body) => body.held(),
                _ => Marks::empty(),
            };
            calls == HandOver::All
                || takeover::is_worth_handing_over(&self.upstream.request, self.last | held)
        });
        if leaves && state.stores_first {
            return Poll::Ready(WriterState::HandedOver);
        }
        state.register_task(cx);
        if state.has_readers() {
            self.abandoned_at = None;
            return Poll::Pending;
        }
        let was_read = std::mem::take(&mut state.was_read);
        drop(state);
        // A reader at another replica shows only when the lease is renewed.
        let unread_for = match self.settings.store.is_shared() {
            true => self.settings.unread_for.max(LEASE),
            false => self.settings.unread_for,
        };
        let abandoned_at = (self.abandoned_at.filter(|_| !was_read))
            .unwrap_or_else(|| later(Instant::now(), unread_for));
        self.abandoned_at = Some(abandoned_at);
        ready!(self.timer.poll(abandoned_at, cx));
        Poll::Ready(self.cut_short(failures::abandoned(unread_for)))
    }

    /// Writes what the response has ready. When it has ended, gives its failure if it has one.
    #[inline]
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Failure>> {
        // Past the limit all of it is refused, so there is no use in reading on.
        while self.journal.len() <= self.settings.call_bytes {
            match &mut self.source {
                PumpPhase::Body(body) => match ready!(body.poll_event(cx)) {
                    Some(Ok(event)) => {
                        self.has_content |= event.marks().contains(Marks::CONTENT);
                        self.last = event.marks() | (self.last & Marks::LAST);
                        match self.is_opaque {
                            true => self.journal.chunk(event.wire()),
                            false => self.journal.event(&event),
                        }
                    }
                    ended => return Poll::Ready(ended.and_then(Result::err)),
                },
                PumpPhase::Reply(reply, continues) => {
                    let continues = *continues;
                    self.source = match ready!(reply.as_mut().poll(cx)) {
                        Ok(response) => self.answered(response, continues),
                        Err(failure) => PumpPhase::Over(Some(failure)),
                    };
                }
                PumpPhase::Over(failure) => return Poll::Ready(failure.take()),
            }
        }
        Poll::Pending
    }

    fn answered(&mut self, response: Response<EventBody>, must_continue: bool) -> PumpPhase {
        let (mut head, body) = response.into_parts();
        if must_continue && head.extensions.get::<Continued>().is_none() {
            let why = "the stack has no `ContinuationLayer`";
            return PumpPhase::Over(Some(failures::lost(why)));
        }
        // A layer of the user's may have wrapped the body, which then cannot say.
        let by_request = || Dialect::named_by(self.upstream.request.head());
        let dialect = body.dialect().or_else(by_request);
        self.is_opaque = dialect.is_none();
        if !std::mem::replace(&mut self.has_head, true) {
            if dialect.is_some() {
                head.headers.remove(CONTENT_LENGTH);
            }
            let (format, request) = (dialect.map(Dialect::format), &self.upstream.request);
            self.journal.head(&Head {
                status: head.status.as_u16(),
                headers: Headers::of(&head.headers),
                dialect: dialect.map(|dialect| dialect.name().to_owned()),
                choices: format.map_or(1, |it| it.choices(request)),
                prefilled: format.is_some_and(|it| it.restates() && it.features(request).prefilled),
            });
        }
        PumpPhase::Body(body)
    }

    /// Ends the call for a reason of our own, unless only the end of its connection is missing.
    #[cold]
    fn cut_short(&mut self, failure: Failure) -> WriterState {
        let failure = match endpoint::is_repeatable(&self.upstream.request, None) {
            true => failure,
            false => failure.unsendable(),
        };
        self.end((!self.last.contains(Marks::LAST)).then_some(failure))
    }

    fn end(&mut self, failure: Option<Failure>) -> WriterState {
        // The response goes first, so that a reader who sees the end finds the report final.
        self.source = PumpPhase::Over(None);
        let is_resendable = failure.as_ref().is_some_and(|it| it.details().resendable);
        let may_retry = is_resendable && !self.has_content;
        // Under this name, the same request would only get the same failure.
        let failure = failure.map(|it| if may_retry { it } else { it.permanent() });
        self.journal
            .end(&JournalEnd::new(failure.as_ref(), may_retry));
        let mut state = self.call.lock();
        state.failure = failure;
        state.append(&mut self.journal);
        WriterState::Ended
    }
}
