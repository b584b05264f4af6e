//! What follows when a route is given up: a move, or the call's failure.

use std::time::Duration;

use http::StatusCode;
use tower_mend_core::api::{Failure, FailureKind, Purpose};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::Affinity;

use crate::chain::Reach;
use crate::lease::Lease;
use crate::plan::Move;
use crate::rest::refuses_key;

/// Gives the move that follows `failure`, or the failure that goes up.
pub(crate) fn leave(lease: &Lease, failure: Failure, purpose: Purpose) -> Result<Move, Failure> {
    if !may_move(lease, &failure, purpose) {
        return Err(with_tries_spent(failure));
    }
    let cannot_serve = note(lease, &failure);
    let step = next_move(lease, &failure, cannot_serve);
    let stays_on_route = step.is_some_and(|step| step.to.route == lease.target.route);
    if cannot_serve && !stays_on_route {
        report_passed_over(lease, &failure);
    }
    let (routes, call) = (&lease.routes, &lease.call);
    let real = routes.progress().failure.clone();
    match step {
        Some(step) if lease.affinity == Affinity::Request && !stays_on_route => {
            routes.defer(step, call);
            let failure = real.map_or(failure, |(real, _)| real);
            Err(failure.given_up(GaveUp::Tries))
        }
        Some(step) if call.requests_left() > 0 => Ok(step),
        _ => {
            let failure = match real.filter(|_| cannot_serve) {
                Some((real, target)) => {
                    // If a continuation tries again, it is not to be here.
                    let back = Move::at_once(target, real.kind());
                    routes.progress().due = Some(Box::new(back));
                    real
                }
                None => failure,
            };
            Err(explained(lease, with_tries_spent(failure), step))
        }
    }
}

/// Notes that the call has left the route, and says whether the route simply cannot serve it.
pub(crate) fn note(lease: &Lease, failure: &Failure) -> bool {
    let kind = lease.counts_as(failure.kind());
    let is_moving = failure.details().gave_up == Some(GaveUp::Moving);
    lease.give_up(kind);
    // The key may have been found paused, with no attempt made.
    if kind == FailureKind::RateLimited && failure.retry_after().is_some() {
        lease.rest_key(failure);
    }
    let passes_first_route = passes_first_route(lease);
    let reach = if passes_first_route {
        Reach::Any
    } else {
        lease.reach(kind)
    };
    lease.exit(kind, reach, is_moving);

    let is_about_the_route = matches!(
        kind,
        FailureKind::InvalidRequest | FailureKind::ContextOverflow
    ) || (refuses_key(kind) && !is_moving);
    let cannot_serve = is_about_the_route && (is_new_fallback(lease) || passes_first_route);
    let mut progress = lease.routes.progress();
    match &progress.failure {
        Some((real, _)) if cannot_serve => lease.call.restore_failure(real.clone()),
        // A continuation can go on from a cut, but not from a key that was refused after it.
        Some(_) if refuses_key(kind) && !kind.is_transient() => {}
        None if cannot_serve => {}
        _ => progress.failure = Some((failure.clone(), lease.target)),
    }
    cannot_serve
}

pub(crate) fn report_passed_over(lease: &Lease, failure: &Failure) {
    let reason = match failure.status() {
        Some(_) => format!("{} ({})", failure.details().summary, failure.kind()),
        None => failure.details().summary.to_string(),
    };
    lease.routes.progress().passed_over = Some(reason.as_str().into());
    let model = lease.routes.chain.owned_model(lease.target.route);
    lease.call.passed_over(model, reason);
}

/// Whether the request can go anywhere again without doing its work twice.
pub(crate) fn is_resendable(failure: &Failure) -> bool {
    let details = failure.details();
    details.resendable || (refuses_key(details.kind) && !details.in_stream)
}

fn may_move(lease: &Lease, failure: &Failure, purpose: Purpose) -> bool {
    // The continuation layer has other ways to ask, but none of them brings back a retired model.
    let is_gone = failure.status() == Some(StatusCode::NOT_FOUND) || lease.state().is_ineligible;
    let is_badly_asked = purpose == Purpose::Continuation
        && failure.kind() == FailureKind::InvalidRequest
        && !(is_gone && is_new_fallback(lease));
    lease.affinity != Affinity::Call && is_resendable(failure) && !is_badly_asked
}

fn next_move(lease: &Lease, failure: &Failure, cannot_serve: bool) -> Option<Move> {
    let (from, kind) = (lease.target, lease.counts_as(failure.kind()));
    // A refusal to answer, or one of the call's own limits, is no reason to look further.
    let looks_further = cannot_serve || kind.is_transient() || refuses_key(kind);
    let may_retry = matches!(
        failure.details().gave_up,
        None | Some(GaveUp::Moving | GaveUp::Tries | GaveUp::LongHint)
    );
    let passes_first_route = passes_first_route(lease);
    lease.routes.plan(&lease.call, |planner| {
        if passes_first_route {
            return planner.later_route(from.route, kind, Reach::Any, from.route);
        }
        let further = || {
            planner
                .onward(from)
                .or_else(|| planner.back(kind).filter(|_| may_retry))
        };
        let forward = planner.forward(from, kind, Duration::ZERO);
        forward.or_else(|| looks_further.then(further)?)
    })
}

/// Whether this is a fallback that has not answered the call so far.
fn is_new_fallback(lease: &Lease) -> bool {
    let route = lease.target.route;
    route > 0 && lease.routes.progress().served != Some(route)
}

/// A first route that cannot carry this request gives way. One that no request could follow is a
/// mistake in the settings, which a fallback would hide.
fn passes_first_route(lease: &Lease) -> bool {
    let is_sound = || lease.routes.chain.route(0).check().is_ok();
    lease.target.route == 0 && lease.state().is_ineligible && is_sound()
}

fn with_tries_spent(failure: Failure) -> Failure {
    match failure.details().gave_up {
        Some(GaveUp::Moving) => failure.given_up(GaveUp::Tries),
        _ => failure,
    }
}

/// Says why the fallback routes were no help.
fn explained(lease: &Lease, failure: Failure, step: Option<Move>) -> Failure {
    let (chain, from, kind) = (&lease.routes.chain, lease.target.route, failure.kind());
    let has_later = (from + 1..chain.len()).any(|to| chain.allows(from, to, Reach::Any));
    let passed_over = lease.routes.progress().passed_over.clone();
    match passed_over.filter(|reason| **reason != *failure.details().summary) {
        Some(reason) => failure.remarking(format!("a route was passed over: {reason}")),
        None if step.is_some() => failure.given_up(GaveUp::Requests),
        None if has_later && kind.is_transient() && lease.call.dialect().is_some() => {
            failure.remarking("no fallback route is taken on this kind (`FallbackLayer::on`)")
        }
        None => failure,
    }
}
