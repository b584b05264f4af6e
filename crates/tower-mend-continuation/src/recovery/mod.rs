//! One call's continuations: learning from how each went, and sending the next.

mod model_faults;

use std::error::Error;

use tower_mend_core::api::{Answer, Failure, FailureKind, Notice};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Next, Reply};
use tower_mend_wire::event::Marks;
use tower_mend_wire::{Dialect, Transcript};

use crate::error::ReplyError;
use crate::join::Join;
use crate::plan::{Method, has_blocks};
use crate::planner::Planner;
use crate::seam::Misfit;
use crate::{ContinuationLayer, probe};

pub(crate) struct Recovery {
    pub(crate) planner: Planner,
    next: Next,
    /// The continuation under way.
    method: Option<Method>,
    /// The last real failure, which a misfit or a refused continuation must not hide.
    cause: Option<Failure>,
    /// How much text had been delivered when the continuation under way was sent.
    text_before: usize,
    /// How many of the call's requests retries must leave for later continuations.
    reserved: u32,
}

/// A request on its way.
pub(crate) enum Reconnection {
    Continuation(BoxFuture<'static, Reply>, Box<Join>),
    Probe(BoxFuture<'static, Result<bool, Failure>>),
}

/// What was lost with a response that broke or was rejected.
pub(crate) struct BrokenReply {
    /// Every mark of the events that were held, and are now dropped.
    pub(crate) dropped: Marks,
    /// Whether the response was to a continuation, and had begun.
    pub(crate) was_answered: bool,
    /// Whether it had been accepted, too.
    pub(crate) joined: bool,
    /// Whether it ended at its output limit.
    pub(crate) hit_limit: bool,
}

/// The wait before a request. Only a request that waits counts as one of the call's continuations.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// The request only takes the place of one that could not be used.
    None,
    /// The server has just answered, so the wait need not grow.
    Shortest,
    Growing,
}

impl Recovery {
    pub(crate) fn new(
        layer: ContinuationLayer,
        next: Next,
        request: Outgoing,
        dialect: Dialect,
    ) -> Self {
        Self {
            reserved: layer.0.reserved_requests(&request),
            planner: Planner::new(layer, request, dialect),
            next,
            method: None,
            cause: None,
            text_before: 0,
        }
    }

    /// Starts a call that goes on from a stored partial answer. That is not one of its continuations.
    pub(crate) fn resume(&mut self, transcript: &Transcript) -> Result<Reconnection, Failure> {
        let summary = "the stored answer is incomplete";
        self.cause = Some(Failure::new(FailureKind::Truncated, summary));
        self.reconnect(transcript, Wait::None)
    }

    /// Plans what follows `error`.
    pub(crate) fn after(
        &mut self,
        error: ReplyError,
        transcript: &Transcript,
        mut broken: BrokenReply,
    ) -> Result<Reconnection, Failure> {
        let cuts_call = broken.dropped.contains(Marks::CLIENT_TOOL);
        if broken.hit_limit && !cuts_call {
            // The provider closed the text only because it had to stop.
            broken.dropped -= Marks::TEXT_ENDED;
        }
        let has_grown = transcript.so_far().text().len() > self.text_before;
        let progressed = broken.joined && (has_grown || self.method == Some(Method::Native));
        self.note_dropped(transcript, &broken, progressed);
        let unproductive = self.method.filter(|_| !progressed);
        let is_unproven = matches!(error, ReplyError::Misfit(_) | ReplyError::EarlyStop { .. });
        if is_unproven && broken.hit_limit && self.raise_limit(transcript) {
            // The reply had no room to get past its echo.
            return self.reconnect(transcript, Wait::None);
        }
        let planner = &mut self.planner;
        let wait = match error {
            ReplyError::Length => self.extend(transcript, cuts_call || !has_grown)?,
            ReplyError::InvalidCalls => self.correct(transcript)?,
            ReplyError::Unfinished { .. } if self.method == Some(Method::Correct) => {
                self.correct(transcript)?
            }
            ReplyError::Failed(failure) => {
                planner.tried.was_cut_again |= broken.was_answered;
                planner.tried.echo_was_cut |= broken.was_answered && !broken.joined;
                match self.failed(failure, transcript, &broken) {
                    Ok(Wait::Growing) if progressed => Wait::Shortest,
                    Ok(wait) => wait,
                    Err(failure) => return Err(failure.with_partial(self.partial(transcript))),
                }
            }
            ReplyError::Unfinished { text_ended } => {
                planner.dropped.text_ended |= text_ended;
                planner.tried.rejected.extend(unproductive);
                Wait::Shortest
            }
            ReplyError::CitationsMissing => {
                planner.dropped.citations = true;
                self.reject(true)
            }
            ReplyError::Misfit(misfit) => {
                // A server that starts the answer again does not know prefill.
                let ignored = unproductive.filter(|method| matches!(method, Method::Prefill(_)));
                planner.tried.refused.extend(ignored);
                self.reject(misfit == Misfit::Ambiguous)
            }
            ReplyError::EarlyStop {
                is_plausible,
                calls,
            } => {
                planner.dropped.call |= calls && is_plausible;
                let stopped = unproductive.filter(|_| is_plausible);
                planner.tried.stopped.extend(stopped);
                self.reject(true)
            }
        };
        self.reconnect(transcript, wait)
    }

    /// Plans what follows a probe that has shown whether the server `prefills`.
    pub(crate) fn probed(
        &mut self,
        prefills: bool,
        transcript: &Transcript,
    ) -> Result<Reconnection, Failure> {
        let Planner { layer, request, .. } = &self.planner;
        layer.0.probes.insert(request, prefills);
        self.reconnect(transcript, Wait::None)
    }

    fn note_dropped(&mut self, transcript: &Transcript, broken: &BrokenReply, progressed: bool) {
        let (dropped, marks) = (&mut self.planner.dropped, broken.dropped);
        let resumable = transcript.marks().contains(Marks::RESUMABLE);
        dropped.side_effects |= marks.contains(Marks::SIDE_EFFECTS) && !resumable;
        if progressed {
            self.planner.tried.progressed();
            self.planner.left = self.planner.layer.0.continuations;
            (dropped.text_ended, dropped.reasoning) = (false, false);
        }
        if broken.joined || self.method.is_none() {
            let has_text = !transcript.so_far().text().trim().is_empty() || self.method.is_some();
            dropped.text_ended |= marks.contains(Marks::TEXT_ENDED);
            dropped.call |= marks.contains(Marks::CLIENT_TOOL) && has_text;
            dropped.provider_tool = marks.contains(Marks::PROVIDER_TOOL);
            dropped.reasoning |= marks.contains(Marks::REASONING);
            if self.planner.dialect.format().lacks_signature(transcript) && !resumable {
                self.planner.request.call.record(Notice::ReasoningCut);
            }
        }
    }

    fn reject(&mut self, leaves_doubt: bool) -> Wait {
        self.planner.request.call.record(Notice::SeamRejected);
        self.planner.tried.rejected.extend(self.method);
        self.planner.tried.left_doubt |= leaves_doubt;
        Wait::Shortest
    }

    /// Says how the next request waits, or gives the failure that ends the call.
    fn failed(
        &mut self,
        failure: Failure,
        transcript: &Transcript,
        broken: &BrokenReply,
    ) -> Result<Wait, Failure> {
        let continuing = self.method.filter(|_| !broken.joined);
        let was_held = broken
            .dropped
            .intersects(Marks::CLIENT_TOOL | Marks::REASONING);
        if failure.kind() == FailureKind::InvalidOutput && continuing.is_none() && !was_held {
            // The caller has had part of a loop, which no continuation can take back.
            return Err(failure);
        }
        let details = failure.details();
        let resumable = transcript.marks().contains(Marks::RESUMABLE);
        // The plan weighs the side effects that it can see, but backoff may have held some back,
        // and a response that broke before its first event has shown none.
        let is_unseen = continuing.is_some() || transcript.entries().next().is_none();
        let hides_effects = !details.resendable && is_unseen && !resumable;
        let generation_failed = details.in_stream && resumable;
        let call_is_spent = !matches!(
            details.gave_up,
            None | Some(GaveUp::Tries | GaveUp::Requests)
        );
        self.planner.dropped.side_effects |= hides_effects;
        if details.retryable && !hides_effects && !generation_failed && !call_is_spent {
            self.cause = Some(failure);
            return Ok(Wait::Growing);
        }
        let is_our_request = matches!(
            failure.kind(),
            FailureKind::InvalidRequest | FailureKind::ContextOverflow
        );
        match continuing.zip(self.cause.clone()) {
            None => Err(failure),
            Some((method, cause)) if is_our_request => {
                if self.lower_limit(&failure)
                    || self.has_other_form(method, &self.partial(transcript))
                {
                    return Ok(Wait::None);
                }
                let reason = format!("the continuation was turned down ({failure})");
                Err(with_cause(cause, failure).given_up(GaveUp::Unmendable(reason.into())))
            }
            Some((_, cause)) => Err(with_cause(failure, cause)),
        }
    }

    /// Notes that the provider turned `method` down. Says whether to send another request instead.
    fn has_other_form(&mut self, method: Method, delivered: &Answer) -> bool {
        match method {
            Method::Prefill(_) | Method::AskRewound | Method::Rewrite => {
                self.planner.tried.refused.push(method);
                true
            }
            Method::Ask if has_blocks(delivered) && !delivered.history().side_effects => {
                !std::mem::replace(&mut self.planner.text_only, true)
            }
            _ => false,
        }
    }

    fn reconnect(&mut self, transcript: &Transcript, wait: Wait) -> Result<Reconnection, Failure> {
        let broke = || Failure::new(FailureKind::Truncated, "the stream broke");
        let cause = self.cause.clone().unwrap_or_else(broke);
        let delivered = self.partial(transcript);
        let (kind, is_charged) = (cause.kind(), wait != Wait::None);
        let planned = match self.planner.plan(&delivered, transcript, kind, is_charged) {
            Ok(planned) => planned,
            Err(reason) => {
                let failure = cause.given_up(GaveUp::Unmendable(reason));
                return Err(failure.with_partial(delivered));
            }
        };
        (self.method, self.text_before) = (Some(planned.method), transcript.so_far().text().len());
        self.reserved = self.reserved.saturating_sub(u32::from(is_charged));
        planned.request.call.reserve(self.reserved);
        if let Some(faults) = &mut self.planner.faults {
            faults.sent = Some(planned.request.clone());
        }
        let reply = self.send(planned.request, wait, cause);
        Ok(match planned.join {
            Some(join) => Reconnection::Continuation(Box::pin(reply), Box::new(join)),
            None => Reconnection::Probe(Box::pin(async { probe::read(reply.await).await })),
        })
    }

    fn send(
        &self,
        request: Outgoing,
        wait: Wait,
        cause: Failure,
    ) -> impl Future<Output = Reply> + use<> {
        let (next, mut schedule) = (self.next.clone(), self.planner.layer.0.schedule);
        if wait == Wait::Shortest {
            schedule.longest = schedule.longest.min(schedule.first);
        }
        // The failure's hint has been obeyed once a reply has come after it.
        let is_answered = wait == Wait::Shortest && !self.planner.tried.rejected.is_empty();
        let unhinted = is_answered.then(|| Failure::new(cause.kind(), ""));
        async move {
            if wait != Wait::None {
                let failure = unhinted.as_ref().unwrap_or(&cause);
                if let Err(reason) = request.call.back_off(&schedule, failure).await {
                    return Err(cause.given_up(reason));
                }
            }
            next.send(request).await
        }
    }

    /// All that the caller has had, from this call and from the one that it resumes.
    fn partial(&self, transcript: &Transcript) -> Answer {
        let (planner, dropped) = (&self.planner, &self.planner.dropped);
        let mut partial = transcript.partial(planner.dialect);
        if let Some(earlier) = planner.earlier() {
            partial.prepend(earlier);
        }
        let has_text = !partial.text().trim().is_empty();
        let history = partial.history_mut();
        history.text_ended |= dropped.text_ended;
        history.tool_in_doubt |= dropped.side_effects;
        history.call_dropped |= dropped.call && has_text;
        partial
    }
}

fn with_cause(failure: Failure, cause: Failure) -> Failure {
    match failure.source() {
        None => failure.with_source(cause),
        Some(_) => failure,
    }
}
