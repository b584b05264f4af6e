//! One request's way along its call's routes: decide, wait, send, and note what happened.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep};
use tower_mend_core::api::{Failure, FailureKind, Purpose, WaitReason};
use tower_mend_core::call::CallState;
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::{Affinity, Outgoing, RouteTerms};
use tower_mend_core::service::{Next, Reply};

use crate::candidate::{Setback, Status, refuses_key};
use crate::decide::{Decision, Occasion, Step};
use crate::hedge;
use crate::routes::CallRoutes;
use crate::visit::Visit;

pub(crate) async fn dispatch(routes: Arc<CallRoutes>, request: Outgoing, next: &Next) -> Reply {
    let call = &request.call;
    let mut step = first_step(&routes, &request)?;
    loop {
        let mut visit = Visit::begin(&routes, call, step);
        if visit.lost_probe() {
            step = first_step(&routes, &request)?;
            continue;
        }
        if !step.wait.is_zero() {
            Box::pin(wait_for_key(&visit, step.wait)).await?;
        }
        routes.arrive(step.to, call);
        let reply = match hedge::delay(&routes, &request) {
            Some(delay) => {
                let race = hedge::race(&routes, visit, delay, &request, next);
                let reply;
                (visit, reply) = Box::pin(race).await;
                reply
            }
            None => {
                let sent = visit.send(&routes, request.clone(), next).await;
                visit.reply(sent)
            }
        };
        match reply {
            Ok(mut response) => {
                if is_healthy(&visit, &request) {
                    let (settings, chain) = (&routes.settings, &routes.chain);
                    (settings.sampler).sample(chain, &request, &settings.tables.refusals);
                }
                visit.answered(&mut response);
                return Ok(response);
            }
            Err(failure) => step = Box::pin(step_after(visit, failure, &request)).await?,
        }
    }
}

/// Whether the call's first route has taken the caller's own request, which could have moved.
fn is_healthy(visit: &Visit, request: &Outgoing) -> bool {
    let members = &visit.routes.chain.members;
    members[visit.member].rank == 0
        && members.last().is_some_and(|last| last.rank > 0)
        && request.directives.purpose != Purpose::Continuation
        && request.call.dialect().is_some()
}

fn first_step(routes: &CallRoutes, request: &Outgoing) -> Result<Step, Failure> {
    let (call, directives) = (&request.call, &request.directives);
    let at = routes.position().at;
    let stay = Step {
        to: match directives.affinity {
            Affinity::Call => routes.position().answered_at,
            _ => at.unwrap_or(0),
        },
        wait: Duration::ZERO,
        terms: RouteTerms::default(),
    };
    routes.position().begin_request();
    let occasion = match (directives.leave.zip(at), directives.affinity) {
        (Some((kind, at)), _) => {
            let history = Setback::new(kind, Status::Spent, Instant::now());
            routes.position().record(at, history);
            Occasion::Failure
        }
        (None, Affinity::None) => Occasion::Request,
        (None, _) => Occasion::BoundRequest,
    };
    let decision = match routes.decide(call, occasion) {
        // The layer above has waited before this request.
        Decision::NewRound => routes.new_round(call, occasion),
        decision => decision,
    };
    match (decision, directives.leave) {
        _ if directives.affinity == Affinity::Call => Ok(stay),
        (Decision::Send(step), _) => Ok(step),
        (_, Some(kind)) => Err(Failure::new(kind, "no other route can take the call")),
        (_, None) => Ok(stay),
    }
}

async fn wait_for_key(visit: &Visit, wait: Duration) -> Result<(), Failure> {
    let (call, mut causes) = (&visit.call, visit.candidate().causes(Instant::now()));
    let cause = causes.next().unwrap_or(FailureKind::RateLimited);
    let waited = call.queue(WaitReason::SharedPause, cause, wait, sleep(wait));
    waited.await.map_err(|reason| {
        let unsent = || Failure::new(cause, "no key of the route is free");
        call.last_failure().unwrap_or_else(unsent).given_up(reason)
    })
}

/// Gives the step that follows `failure`, or the failure that goes up.
async fn step_after(
    mut visit: Visit,
    failure: Failure,
    request: &Outgoing,
) -> Result<Step, Failure> {
    let (routes, call) = (visit.routes.clone(), &request.call);
    if !may_move(&visit, &failure, request) {
        if visit.requests() > 0 {
            visit.tell_other_calls(&failure);
        }
        routes.leave_at(visit.index, call, false);
        return Err(failure);
    }
    let history = visit.failed(&failure);
    let is_passed_over = history.status == Status::PassedOver;
    let (from, member) = (visit.index, visit.member);
    let stays = |step: Step| routes.position().candidates[step.to].member == member;
    let mut decision = routes.decide(call, Occasion::Failure);
    if history.was_sent && !is_passed_over {
        let moves = matches!(decision, Decision::Send(step) if !stays(step));
        if visit.policy_says(&failure, history.tries.max(visit.requests()), moves) != moves {
            overrule(&routes, member, history, !moves);
            decision = routes.decide(call, Occasion::Failure);
        }
    }
    if is_passed_over && !matches!(decision, Decision::Send(step) if stays(step)) {
        visit.report_passed_over(&failure);
    }
    drop(visit);
    // A route that cannot serve does not hide the failure that brought the call there.
    let real = routes.position().failure.clone().filter(|_| is_passed_over);
    let (failure, failed_at) = real.unwrap_or((failure, from));
    let reason = loop {
        match decision {
            // A request that is written for one server cannot go to another, but the next one can.
            Decision::Send(step)
                if request.directives.affinity == Affinity::Request && !stays(step) =>
            {
                routes.leave_at(step.to, call, true);
                return Err(failure.given_up(GaveUp::Tries));
            }
            Decision::Fail => break None,
            _ if call.requests_left() == 0 => break Some(GaveUp::Requests),
            Decision::Send(step) => return Ok(step),
            Decision::NewRound => {
                // Each route's own hint is kept in its history.
                let unhinted = Failure::new(failure.kind(), "");
                if let Err(reason) = call.back_off(&routes.settings.schedule, &unhinted).await {
                    break Some(reason);
                }
                decision = routes.new_round(call, Occasion::Failure);
            }
        }
    };
    routes.leave_at(failed_at, call, false);
    Err(explained(&routes, call, failure, reason))
}

fn may_move(visit: &Visit, failure: &Failure, request: &Outgoing) -> bool {
    // The continuation layer has other ways to ask, but none of them brings back a retired model.
    let is_gone = failure.status() == Some(StatusCode::NOT_FOUND) || visit.is_ineligible;
    let is_badly_asked = request.directives.purpose == Purpose::Continuation
        && failure.kind() == FailureKind::InvalidRequest
        && !(is_gone && visit.is_new_fallback())
        && !visit.lacks_response(failure);
    request.directives.affinity != Affinity::Call && is_resendable(failure) && !is_badly_asked
}

/// Whether the request can go anywhere again without doing its work twice.
pub(crate) fn is_resendable(failure: &Failure) -> bool {
    let details = failure.details();
    details.resendable || (refuses_key(details.kind) && !details.in_stream)
}

/// Makes the call leave `member`, or stay with it, because the user's policy says so.
fn overrule(routes: &CallRoutes, member: usize, history: Setback, leaves: bool) {
    for candidate in &mut routes.position().candidates {
        if (candidate.member == member) == leaves {
            candidate.history = Some(Setback {
                status: Status::Spent,
                leads_anywhere: leaves,
                ..history
            });
        }
    }
}

/// Says why the call ends with `failure`, and why the other routes were no help.
fn explained(
    routes: &CallRoutes,
    call: &CallState,
    mut failure: Failure,
    mut reason: Option<GaveUp>,
) -> Failure {
    let kind = failure.kind();
    // The layers beneath may have stopped only because another route seemed worth a try.
    let is_unexplained = matches!(failure.details().gave_up, None | Some(GaveUp::Waiting));
    if failure.is_retryable() && is_unexplained {
        let hinted = failure.retry_after().and_then(|it| call.may_wait(it).err());
        let stalled = (kind == FailureKind::Stalled).then_some(GaveUp::Tries);
        reason = reason.or(hinted).or(stalled);
    }
    if let Some(reason) = reason {
        failure = failure.given_up(reason);
    }
    let position = routes.position();
    let mut fallbacks = position.candidates.iter().filter(|other| other.rank > 0);
    let has_untried = fallbacks.any(|other| other.history.is_none()) && call.dialect().is_some();
    match &position.passed_over {
        Some(reason) if **reason != *failure.details().summary => {
            failure.remarking(format!("a route was passed over: {reason}"))
        }
        None if has_untried && kind == FailureKind::RateLimited => {
            failure.remarking("no fallback route is taken on this kind (`FallbackLayer::on`)")
        }
        _ => failure,
    }
}
