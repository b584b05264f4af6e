//! Keeps an answer before its closing event goes out, so that the caller's next request finds it.
//!
//! That event must keep the id that the stream opened with: OpenAI's SDKs raise if it changes.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;
use http::uri::Authority;
use tower_mend_core::api::{
    Attempt, Event, EventBody, Failure, Notice, Purpose, Report, RouteRole,
};
use tower_mend_core::request::{Outgoing, Sender};
use tower_mend_core::service::{BoxFuture, Next};
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::Transcript;
use tower_mend_wire::stored::{KeptResponse, is_closing};

use super::StoredResponses;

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
    if !response.body().has_source() && keeper.has_nothing_to_do() {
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
    /// Taken at the closing event.
    keeper: Option<Keeper>,
    /// Gives the closing event, once the answer has been kept.
    keeping: Option<BoxFuture<'static, Result<Event, Failure>>>,
    /// That of `body`, which goes to `keeping` at the closing event.
    transcript: Option<Box<Transcript>>,
}

impl Source for KeepingBody {
    fn transcript(&mut self) -> Option<&mut Transcript> {
        self.transcript.as_deref_mut().or(self.body.transcript())
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            if let Some(keeping) = &mut self.keeping {
                let closing = ready!(keeping.as_mut().poll(cx));
                self.keeping = None;
                return Poll::Ready(Some(closing));
            }
            let event = match ready!(self.body.poll_event(cx)) {
                Some(Ok(event)) if is_closing(&event) => event,
                other => return Poll::Ready(other),
            };
            let Some(keeper) = self.keeper.take() else {
                return Poll::Ready(Some(Ok(event)));
            };
            self.transcript = self.body.transcript().map(std::mem::take).map(Box::new);
            if keeper.has_nothing_to_do() {
                return Poll::Ready(Some(Ok(event)));
            }
            let rest = std::mem::take(&mut self.body);
            self.keeping = Some(Box::pin(keeper.close(event, rest)));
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
    fn has_nothing_to_do(&self) -> bool {
        provider_holds(&self.request.call.handle().report())
            && !self.stored.memory.withdrawals.are_owed(&self.request)
    }

    async fn close(self, event: Event, mut rest: EventBody) -> Result<Event, Failure> {
        // Nothing follows a closing event, but the report has an attempt's id only once its body ends.
        while rest.next_event().await.transpose()?.is_some() {}
        let Self {
            request,
            stored,
            next,
        } = &self;
        let report = request.call.handle().report();
        let kept = self.answer_to_keep(&event, &report);
        if let Some(kept) = &kept {
            stored.keep(request, kept).await;
        }
        let has_seam = (report.notices.iter()).any(|it| matches!(it, Notice::Resumed { .. }));
        let parts = kept.filter(|_| has_seam).map(|kept| kept.attempts);
        let (parts, is_up) = (parts.unwrap_or_default(), ended_at_home(&report));
        stored
            .memory
            .withdrawals
            .send(&parts, is_up, request, next)
            .await;
        Ok(event)
    }

    fn answer_to_keep(&self, closing: &Event, report: &Report) -> Option<KeptResponse> {
        if provider_holds(report) {
            return None;
        }
        // Only these can be deleted at the caller's provider, which is to learn no other's ids.
        let home = Sender::of(self.request.head()).server;
        let is_at_home = |it: &&Attempt| {
            let has_same_host = it.host.as_deref() == home.as_ref().map(Authority::host);
            it.dialect == report.dialect && (it.route != RouteRole::Fallback || has_same_host)
        };
        let at_home = report.attempts.iter().filter(is_at_home);
        let mut attempts: Vec<_> = at_home.filter_map(|it| it.response_id.clone()).collect();
        attempts.dedup();
        // A provider that resumes its own response holds all of it.
        let is_resumed =
            |kept: &KeptResponse| kept.attempts == [&*kept.id] && ended_at_home(report);
        KeptResponse::new(&self.request, closing, attempts).filter(|kept| !is_resumed(kept))
    }
}
