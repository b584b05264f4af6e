//! Keeps an answer before its closing event goes out, so that the caller's next request finds it.

use std::task::{Context, Poll, ready};

use http::Response;
use http::header::CONTENT_LENGTH;
use tower_mend_core::api::{
    Event, EventBody, Failure, Notice, Outcome, Purpose, Report, ResumeMethod, RouteRole,
};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::BoxFuture;
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::stored::{Closing, KeptResponse, ResponseId};
use tower_mend_wire::{Dialect, Transcript};

use super::StoredResponses;

/// `response`, whose answer is kept unless the caller's own provider holds it.
pub(super) fn keep_if_needed(
    mut response: Response<EventBody>,
    request: Outgoing,
    stored: &StoredResponses,
) -> Response<EventBody> {
    if !response.body().has_source() {
        if provider_holds(&request.call.handle().report()) {
            return response;
        }
        // The id may change.
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    response.map(|body| {
        EventBody::from_source(KeepingBody {
            body,
            call: Some((request, stored.clone())),
            keeping: None,
            transcript: None,
        })
    })
}

struct KeepingBody {
    body: EventBody,
    /// Taken at the closing event.
    call: Option<(Outgoing, StoredResponses)>,
    /// Gives the closing event, once the answer has been kept.
    keeping: Option<BoxFuture<'static, Result<Event, Failure>>>,
    /// That of `body`, taken at the closing event, since a body lets go of it when it ends.
    transcript: Option<Transcript>,
}

impl Source for KeepingBody {
    fn transcript(&mut self) -> Option<&mut Transcript> {
        self.transcript.as_mut().or(self.body.transcript())
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            if let Some(keeping) = &mut self.keeping {
                let closing = ready!(keeping.as_mut().poll(cx));
                self.keeping = None;
                return Poll::Ready(Some(closing));
            }
            let event = match ready!(self.body.poll_event(cx)) {
                Some(Ok(event)) if Closing::is(&event) => event,
                other => return Poll::Ready(other),
            };
            let Some((request, stored)) = self.call.take() else {
                return Poll::Ready(Some(Ok(event)));
            };
            self.transcript = self.body.transcript().map(std::mem::take);
            if provider_holds(&request.call.handle().report()) {
                return Poll::Ready(Some(Ok(event)));
            }
            let rest = std::mem::take(&mut self.body);
            self.keeping = Some(Box::pin(keep(event, rest, request, stored)));
        }
    }
}

/// Whether the answer is one response of the route that the caller's next request will take first.
fn provider_holds(report: &Report) -> bool {
    report.last_response().is_none_or(|last| {
        last.purpose != Purpose::Continuation
            && last.route != RouteRole::Fallback
            && last.dialect == report.dialect
    })
}

async fn keep(
    event: Event,
    mut rest: EventBody,
    request: Outgoing,
    stored: StoredResponses,
) -> Result<Event, Failure> {
    // Nothing follows a closing event, but the report has an attempt's id only once its body ends.
    while rest.next_event().await.transpose()?.is_some() {}
    let report = request.call.handle().report();
    let Some((mut closing, first_id)) = Closing::of(&event) else {
        return Ok(event);
    };
    let last_route = report.last_response().map(|last| last.route);
    let is_moved = last_route == Some(RouteRole::Fallback);
    match closing_id(&report, &first_id) {
        // The provider resumed its own response, or the caller got only the continuation.
        Some(ResponseId::Plain(id) | ResponseId::Mended(id)) if id == first_id && !is_moved => {
            return Ok(event);
        }
        Some(ResponseId::Plain(id) | ResponseId::Mended(id)) if id == first_id => {}
        Some(id) => closing = closing.with_id(id),
        None => {}
    }
    let stored_attempts = report
        .attempts
        .iter()
        .filter(|it| it.dialect == report.dialect);
    let mut attempts: Vec<_> = stored_attempts
        .filter_map(|it| it.response_id.clone())
        .collect();
    attempts.dedup();
    let kept = KeptResponse::new(&request, first_id, &closing, attempts);
    stored.of(&request).keep(&kept).await;
    Ok(closing.into_event())
}

/// The id for the closing event of a continued answer. The first id names a cut response, which
/// the provider might serve in the answer's place if we ever forgot it.
fn closing_id<'a>(report: &'a Report, first_id: &'a str) -> Option<ResponseId<'a>> {
    let last = report
        .last_response()
        .filter(|last| last.purpose == Purpose::Continuation)?;
    let is_stored =
        last.outcome == Outcome::Completed && last.dialect == Some(Dialect::Responses.name());
    let last_method = report.notices.iter().rev().find_map(|notice| match notice {
        Notice::Resumed { method, .. } => Some(*method),
        _ => None,
    });
    Some(
        match (
            last.response_id.as_deref().filter(|_| is_stored),
            last_method,
        ) {
            (Some(id), Some(ResumeMethod::Replay)) => ResponseId::Plain(id),
            (Some(id), _) => ResponseId::Mended(id),
            (None, _) => ResponseId::Kept(first_id),
        },
    )
}
