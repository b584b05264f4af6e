//! Goes on with an answer that the provider pauses, by the token that it gives.
//!
//! This happens beneath translation and validation, which can only take a whole answer.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_mend_core::api::{
    Event, EventBody, Failure, FailureKind, Purpose, ResumeMethod, RouteRole,
};
use tower_mend_core::request::{Outgoing, Patience, RouteTerms};
use tower_mend_core::service::{BoxFuture, Next, Reply};
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::errors::too_large;
use tower_mend_wire::event::Marks;
use tower_mend_wire::pause::{self, Hops};

use crate::BackoffLayer;

/// Sends `request`, which does not stream, and again with each token. A pause that cannot be resumed
/// is a failure, so that another route can still give the whole answer. Only when the call has no
/// request left does a caller get its own provider's pause, with the token to go on by.
pub(crate) async fn whole(layer: &BackoffLayer, mut request: Outgoing, next: &Next) -> Reply {
    let mut response = layer.retry(request.clone(), next).await?;
    prepare_hops(&mut request);
    while let Some(paused) = pause_in(response.body()) {
        // Our own allowance must not stop an SDK that can go on by the token itself.
        if request.call.requests_left() == 0 && is_callers_own(&request) {
            break;
        }
        let limit = request.call.limits().output_bytes;
        if paused.wire().len() > limit {
            return Err(too_large("the answer", limit, "output_bytes").into());
        }
        pause::write_next_hop(&mut request, &paused).ok_or_else(unresumed)?;
        let reply = layer.retry(request.clone(), next).await;
        response = reply.map_err(hop_failed)?;
        let rest = response.body_mut().next_event().await;
        let joined = pause::join(&request, &paused, &rest.ok_or_else(unresumed)??)?;
        (request.call).resumed(ResumeMethod::Native, paused.text().len(), true);
        response.body_mut().put_back([joined].into());
        response.headers_mut().remove("content-length");
    }
    Ok(response)
}

/// Sends `request`, which streams. A pause that cannot be resumed ends the stream as a cut does.
pub(crate) async fn stream(layer: &BackoffLayer, mut request: Outgoing, next: &Next) -> Reply {
    let remember = !std::mem::replace(&mut request.directives.remembered_above, true);
    let response = layer.retry(request.clone(), next).await?;
    Ok(response.map(|body| {
        if !body.has_source() && pause_in(&body).is_none() {
            return body;
        }
        let limit = request.call.limits().output_bytes;
        prepare_hops(&mut request);
        let joined = EventBody::from_source(HoppingBody {
            hop: Hop::Open(body),
            hops: Hops::default(),
            layer: layer.clone(),
            next: next.clone(),
            request,
        });
        joined.remembered_in(remember.then_some(pause::DIALECT), limit)
    }))
}

/// Whether the caller's next request would go to the same server, in the same dialect.
fn is_callers_own(request: &Outgoing) -> bool {
    let directives = &request.directives;
    directives.translated_to.is_none() && directives.terms().role != RouteRole::Fallback
}

/// A hop may come minutes after the time for which its route was worth retrying.
fn prepare_hops(request: &mut Outgoing) {
    request.directives.purpose = Purpose::Continuation;
    let terms = request.directives.terms();
    if matches!(terms.outage, Patience::Until(_)) {
        let outage = Patience::Tries;
        request.directives.terms = Some(Arc::new(RouteTerms { outage, ..terms }));
    }
}

/// A token that is refused says nothing of the caller's own request.
fn hop_failed(failure: Failure) -> Failure {
    match failure.kind() {
        FailureKind::InvalidRequest | FailureKind::ContextOverflow => {
            unresumed().with_source(failure)
        }
        _ => failure,
    }
}

fn pause_in(body: &EventBody) -> Option<Event> {
    body.unread().find(|it| it.marks().contains(Marks::PAUSED))
}

fn unresumed() -> Failure {
    Failure::new(FailureKind::Truncated, "the provider paused the answer")
}

struct HoppingBody {
    hop: Hop,
    hops: Hops,
    layer: BackoffLayer,
    next: Next,
    /// That of the latest hop.
    request: Outgoing,
}

enum Hop {
    Open(EventBody),
    Sent(BoxFuture<'static, Result<EventBody, Failure>>),
}

impl HoppingBody {
    /// `offset` is how much text came before the pause.
    fn send_hop(&mut self, paused: &Event, offset: usize) -> Result<Hop, Failure> {
        pause::write_next_hop(&mut self.request, paused).ok_or_else(unresumed)?;
        let (layer, next, request) = (self.layer.clone(), self.next.clone(), self.request.clone());
        Ok(Hop::Sent(Box::pin(async move {
            let reply = layer.retry(request.clone(), &next).await;
            let response = reply.map_err(hop_failed)?;
            request.call.resumed(ResumeMethod::Native, offset, true);
            Ok(response.into_body())
        })))
    }
}

impl Source for HoppingBody {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let limit = self.request.call.limits().output_bytes;
        loop {
            if let Some(event) = self.hops.next_event()? {
                return Poll::Ready(Some(Ok(event)));
            }
            match &mut self.hop {
                Hop::Sent(reply) => self.hop = Hop::Open(ready!(reply.as_mut().poll(cx))?),
                Hop::Open(body) => match ready!(body.poll_event(cx)?) {
                    Some(event) => {
                        if let Some(event) = self.hops.push(event, limit)? {
                            return Poll::Ready(Some(Ok(event)));
                        }
                    }
                    None => match self.hops.end_hop() {
                        Some((paused, offset)) => self.hop = self.send_hop(&paused, offset)?,
                        None if self.hops.is_unfinished() => {
                            return Poll::Ready(Some(Err(unresumed())));
                        }
                        None => return Poll::Ready(None),
                    },
                },
            }
        }
    }
}
