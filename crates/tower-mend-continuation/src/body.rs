//! The caller's stream, across all the responses that make it up.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use http::Response;
use tower_mend_core::api::{Event, EventBody, Failure};
use tower_mend_core::service::Reply;
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::Transcript;
use tower_mend_wire::event::Marks;

use crate::delivery::Delivery;
use crate::error::ReplyError;
use crate::join::Join;
use crate::recovery::{BrokenReply, Reconnection, Recovery};

pub(crate) struct ContinuedBody {
    phase: Phase,
    delivery: Delivery,
    recovery: Recovery,
}

enum Phase {
    /// The first response, which passes as it is.
    First(EventBody),
    Reconnecting(Reconnection),
    Later(EventBody, Box<Join>),
    Over(Option<Failure>),
}

impl ContinuedBody {
    pub(crate) fn first(body: EventBody, delivery: Delivery, recovery: Recovery) -> EventBody {
        let phase = Phase::First(body);
        EventBody::from_source(Self {
            phase,
            delivery,
            recovery,
        })
    }

    /// Answers with the rest of a stored partial answer.
    pub(crate) async fn resumed(delivery: Delivery, mut recovery: Recovery) -> Reply {
        let phase = Phase::Reconnecting(recovery.resume(&delivery.transcript)?);
        let mut mended = Self {
            phase,
            delivery,
            recovery,
        };
        loop {
            if let Phase::Over(Some(failure)) = mended.phase {
                return Err(failure);
            }
            if let Some(head) = poll_fn(|cx| mended.poll_reconnection(cx)).await {
                return Ok(head.map(|()| EventBody::from_source(mended)));
            }
        }
    }

    /// Moves on from [`Phase::Reconnecting`], and gives the new response's head if there is one.
    fn poll_reconnection(&mut self, cx: &mut Context<'_>) -> Poll<Option<Response<()>>> {
        let failure = match &mut self.phase {
            Phase::Reconnecting(Reconnection::Probe(probe)) => {
                match ready!(probe.as_mut().poll(cx)) {
                    Ok(prefills) => {
                        let next = self.recovery.probed(prefills, &self.delivery.transcript);
                        self.go_on(next);
                        return Poll::Ready(None);
                    }
                    Err(failure) => failure,
                }
            }
            Phase::Reconnecting(Reconnection::Continuation(reply, _)) => {
                match ready!(reply.as_mut().poll(cx)) {
                    Ok(response) => return Poll::Ready(Some(self.reconnected(response))),
                    Err(failure) => failure,
                }
            }
            _ => return Poll::Ready(None),
        };
        self.recover(failure.into());
        Poll::Ready(None)
    }

    fn reconnected(&mut self, response: Response<EventBody>) -> Response<()> {
        self.recovery.planner.answered(response.headers());
        response.map(|body| {
            let phase = std::mem::replace(&mut self.phase, Phase::Over(None));
            if let Phase::Reconnecting(Reconnection::Continuation(_, join)) = phase {
                self.phase = Phase::Later(body, join);
            }
        })
    }

    /// Takes what the response in use gave: an event, a failure or its end.
    #[inline(never)]
    fn take(&mut self, next: Option<Result<Event, Failure>>) -> Result<(), ReplyError> {
        let (call, delivery) = (&self.recovery.planner.request.call, &mut self.delivery);
        if let (Phase::Later(_, join), Some(Err(_))) = (&mut self.phase, &next) {
            join.salvage(delivery, call);
        }
        match (&mut self.phase, next.transpose()?) {
            (Phase::Later(_, join), Some(event)) => return join.push(event, delivery, call),
            (_, Some(event)) => return Ok(delivery.push(event, call)?),
            (Phase::Later(_, join), None) => join.end(delivery, call)?,
            (_, None) => {}
        }
        if let Some(ending) = self.delivery.ending() {
            let reviewed = self.recovery.review(&self.delivery.transcript, ending);
            if matches!(reviewed, Err(ReplyError::InvalidCalls)) {
                self.delivery.deliver_text_before_calls()?;
            }
            reviewed?;
        }
        self.delivery.release();
        self.phase = Phase::Over(None);
        Ok(())
    }

    #[cold]
    fn recover(&mut self, error: ReplyError) {
        let (hit_limit, call) = (
            matches!(error, ReplyError::Length),
            &self.recovery.planner.request.call,
        );
        let mut broken = BrokenReply {
            dropped: self.delivery.drop_held(hit_limit, call),
            was_answered: false,
            joined: false,
            hit_limit,
        };
        if let ReplyError::Failed(failure) = &error {
            if let Some(name) = &failure.details().unwritten_call {
                broken.dropped |= Marks::CLIENT_TOOL | Marks::TEXT_ENDED;
                let call = &self.recovery.planner.request.call;
                call.tool_call_dropped(0, name.clone());
            }
        }
        // Dropping the response closes its connection before any wait.
        if let Phase::Later(_, join) = std::mem::replace(&mut self.phase, Phase::Over(None)) {
            (broken.was_answered, broken.joined) = (true, join.joined);
            broken.hit_limit |= join.hit_limit;
            if join.hides_side_effects() {
                broken.dropped |= Marks::SIDE_EFFECTS;
            }
        }
        let next = self
            .recovery
            .after(error, &self.delivery.transcript, broken);
        self.go_on(next);
    }

    fn go_on(&mut self, next: Result<Reconnection, Failure>) {
        self.phase = match next {
            Ok(reconnection) => Phase::Reconnecting(reconnection),
            Err(_) if self.delivery.restore_ending() => Phase::Over(None),
            Err(failure) => Phase::Over(Some(failure)),
        };
    }
}

impl Source for ContinuedBody {
    fn transcript(&mut self) -> Option<&mut Transcript> {
        Some(&mut self.delivery.transcript)
    }

    fn held(&mut self) -> Marks {
        let beneath = match &mut self.phase {
            Phase::First(body) | Phase::Later(body, _) => body.held(),
            _ => Marks::empty(),
        };
        self.delivery.held_marks() | beneath
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        while !self.delivery.has_ready() {
            let is_first = matches!(self.phase, Phase::First(_));
            let polled = match &mut self.phase {
                Phase::First(body) | Phase::Later(body, _) => body.poll_event(cx),
                Phase::Reconnecting(_) => {
                    ready!(self.poll_reconnection(cx));
                    continue;
                }
                Phase::Over(failure) => return Poll::Ready(failure.take().map(Err)),
            };
            let outcome = match &polled {
                Poll::Ready(Some(Ok(event))) if is_first && self.delivery.lets_through(event) => {
                    match self.delivery.record(event) {
                        Ok(()) => return polled,
                        Err(failure) => Err(failure.into()),
                    }
                }
                _ => self.take(ready!(polled)),
            };
            outcome.unwrap_or_else(|error| self.recover(error));
        }
        Poll::Ready(self.delivery.pop().map(Ok))
    }
}
