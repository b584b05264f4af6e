//! Keeps an answer before its closing event goes out, so that the caller's next request finds it.
//!
//! That event must keep the id that the stream opened with: OpenAI's SDKs raise if it changes.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use http::Response;
use http::uri::Authority;
use tower_mend_core::api::{Attempt, Event, EventBody, Failure, Purpose, Report, RouteRole};
use tower_mend_core::request::{Outgoing, Sender};
use tower_mend_core::service::{BoxFuture, Next};
use tower_mend_core::stored::StoredAttempt;
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::Transcript;
use tower_mend_wire::event::Marks;
use tower_mend_wire::stored::{KeptResponse, is_closing};

use super::StoredResponses;
use super::withdraw::{Via, Withdrawals};

/// Left with a call whose answer is made of several responses.
pub(crate) struct Spliced;

/// `response`, whose answer is kept unless the caller's own provider holds it.
pub(super) fn keep_if_needed(
    response: Response<EventBody>,
    request: Outgoing,
    stored: &Arc<StoredResponses>,
    next: &Next,
) -> Response<EventBody> {
    let (stored, next) = (stored.clone(), next.clone());
    let keeper = Keeper {
        request,
        stored,
        next,
    };
    if !response.body().has_source() && provider_holds(&keeper.report()) {
        return response;
    }
    response.map(|body| {
        EventBody::from_source(KeepingBody {
            body,
            keeper: Some(keeper),
            keeping: None,
            transcript: None,
        })
    })
}

struct KeepingBody {
    body: EventBody,
    /// Taken for the work at the closing event, or after it.
    keeper: Option<Keeper>,
    /// That work. It gives the closing event, if that waits for it.
    keeping: Option<BoxFuture<'static, Option<Result<Event, Failure>>>>,
    /// That of `body`, from the closing event on.
    transcript: Option<Box<Transcript>>,
}

impl Source for KeepingBody {
    fn transcript(&mut self) -> Option<&mut Transcript> {
        self.transcript.as_deref_mut().or(self.body.transcript())
    }

    fn held(&mut self) -> Marks {
        match self.keeping {
            Some(_) => Marks::FINISHED,
            None => self.body.held(),
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            if let Some(keeping) = &mut self.keeping {
                let closing = ready!(keeping.as_mut().poll(cx));
                self.keeping = None;
                return Poll::Ready(closing);
            }
            match ready!(self.body.poll_event(cx)?) {
                Some(event) if is_closing(&event) && self.transcript.is_none() => {
                    self.transcript = self.body.transcript().map(std::mem::take).map(Box::new);
                    let Some(keeper) = self.keeper.take_if(|it| !provider_holds(&it.report()))
                    else {
                        return Poll::Ready(Some(Ok(event)));
                    };
                    let kept = keeper.keep(event, std::mem::take(&mut self.body));
                    self.keeping = Some(Box::pin(kept.map(Some)));
                }
                Some(event) => return Poll::Ready(Some(Ok(event))),
                None => match self.keeper.take_if(|it| !it.withdrawals().is_empty()) {
                    Some(keeper) => self.keeping = Some(Box::pin(keeper.catch_up().map(|()| None))),
                    None => return Poll::Ready(None),
                },
            }
        }
    }
}

/// Whether the answer is one response of the caller's own provider, to the caller's own request.
fn provider_holds(report: &Report) -> bool {
    let is_plain = |last: &Attempt| last.purpose == Purpose::Answer;
    // A continuation that adds no content is not yet the last response at its closing event.
    let was_continued = (report.attempts.iter()).any(|it| it.purpose == Purpose::Continuation);
    ended_at_home(report) && !was_continued && report.last_response().is_none_or(is_plain)
}

/// Whether the last response came from the route that the caller's next request will take first.
fn ended_at_home(report: &Report) -> bool {
    let last = report.last_response();
    last.is_none_or(|last| last.route != RouteRole::Fallback && last.dialect == report.dialect)
}

struct Keeper {
    request: Outgoing,
    stored: Arc<StoredResponses>,
    next: Next,
}

impl Keeper {
    fn report(&self) -> Report {
        self.request.call.handle().report()
    }

    fn withdrawals(&self) -> &Withdrawals {
        &self.stored.memory.withdrawals
    }

    fn via(&self) -> Via<'_> {
        let (next, call) = (&self.next, &self.request.call);
        Via { next, call }
    }

    async fn keep(self, closing: Event, mut rest: EventBody) -> Result<Event, Failure> {
        // Nothing follows a closing event, but an attempt's id is known only once its body ends.
        while rest.next_event().await.transpose()?.is_some() {}
        let (call, stored) = (&self.request.call, &self.stored);
        let attempts = call.locals();
        if let Some(kept) = self.answer_to_keep(&closing, &attempts) {
            stored.keep(&self.request, &kept).await;
            if call.local::<Spliced>().is_some() {
                self.withdrawals().withdraw(&attempts, self.via()).await;
            }
        }
        Ok(closing)
    }

    /// The provider has given a whole answer, so deletions that it failed before may now pass.
    async fn catch_up(self) {
        if let Some(last) = self.request.call.locals::<StoredAttempt>().pop() {
            self.withdrawals().catch_up(&last.head, self.via()).await;
        }
    }

    fn answer_to_keep(&self, closing: &Event, own: &[Arc<StoredAttempt>]) -> Option<KeptResponse> {
        let report = &self.report();
        // Only these can be deleted at the caller's provider, which is to learn no other's ids.
        let home = Sender::of(self.request.head()).server;
        let is_at_home = |it: &&Attempt| {
            let has_same_host = it.host.as_deref() == home.as_ref().map(Authority::host);
            it.dialect == report.dialect && (it.route != RouteRole::Fallback || has_same_host)
        };
        let at_home = report.attempts.iter().filter(is_at_home);
        let mut attempts: Vec<_> = at_home.filter_map(|it| it.response_id.clone()).collect();
        // A handle that goes into several requests has all their attempts in its report.
        attempts.retain(|id| own.iter().any(|own| own.id == *id));
        attempts.dedup();
        // A provider that resumes its own response holds all of it.
        let is_resumed =
            |kept: &KeptResponse| kept.attempts == [&*kept.id] && ended_at_home(report);
        KeptResponse::new(&self.request, closing, attempts).filter(|kept| !is_resumed(kept))
    }
}
