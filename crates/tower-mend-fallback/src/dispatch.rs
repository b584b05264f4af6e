//! One request's way along its call's routes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::CallState;
use tower_mend_core::request::{Affinity, Failover, NextRoute, Outgoing, Routing};
use tower_mend_core::service::{BoxFuture, Next, Reply};

use crate::chain::{Reach, Target};
use crate::circuit::Admission;
use crate::hedge;
use crate::lease::Lease;
use crate::leave::leave;
use crate::plan::{Exit, Move};
use crate::routes::CallRoutes;

impl Routing for CallRoutes {
    fn next_route(&self, call: &CallState) -> NextRoute {
        let progress = self.progress();
        let index = progress
            .due
            .as_ref()
            .map_or(progress.at, |step| step.to)
            .route;
        let caller = call.dialect();
        let prefill = self.chain.route(index).prefill_policy(caller);
        NextRoute { index, prefill }
    }

    fn send(self: Arc<Self>, request: Outgoing, next: &Next) -> BoxFuture<'_, Reply> {
        Box::pin(async move {
            let mut step = first_move(&self, &request).map(Box::new);
            loop {
                let is_return = match step.take() {
                    Some(step) => Box::pin(take(&self, *step, &request.call)).await?,
                    None => false,
                };
                let lease = match acquire(&self, &request, is_return) {
                    Ok(lease) => lease,
                    Err(past_open_circuit) => {
                        step = Some(Box::new(past_open_circuit));
                        continue;
                    }
                };
                let (reply, lease) = match hedge::delay(&self, &request) {
                    Some(delay) => Box::pin(hedge::race(lease, delay, &request, next)).await,
                    None => (lease.send(&request, next).await, lease),
                };
                match reply {
                    Ok(mut response) => {
                        lease.hand_over(&mut response);
                        return Ok(response);
                    }
                    Err(failure) => {
                        step = Some(Box::new(leave(
                            &lease,
                            failure,
                            request.directives.purpose,
                        )?));
                    }
                }
            }
        })
    }
}

/// The move that an earlier request left to make, or one away from a key that is resting.
fn first_move(routes: &CallRoutes, request: &Outgoing) -> Option<Move> {
    let (call, affinity) = (&request.call, request.directives.affinity);
    if affinity == Affinity::Call {
        return None;
    }
    let at = {
        let mut progress = routes.progress();
        if let Some(due) = progress.due.take() {
            return Some(*due);
        }
        progress.at
    };
    let cause = routes.health(call).rest(at)?.cause;
    let step = routes.plan(call, |planner| {
        planner.other_key(at, cause, Duration::ZERO, 0)
    })?;
    let is_allowed = affinity == Affinity::None || step.to.route == at.route;
    is_allowed.then(|| skip(routes, at, cause, step))
}

/// Makes a move once it is due, and says whether it goes back.
async fn take(routes: &CallRoutes, step: Move, call: &CallState) -> Result<bool, Failure> {
    if let Some(due) = step.not_before.filter(|due| *due > Instant::now()) {
        let _waiter = routes.health(call).wait_for(step.to);
        let waited = call.queue(step.cause, due - Instant::now(), sleep_until(due));
        waited.await.map_err(|reason| {
            let unsent = || Failure::new(step.cause, "no key of the route is free");
            call.last_failure().unwrap_or_else(unsent).given_up(reason)
        })?;
    }
    routes.switch(&step, call);
    Ok(matches!(step.failover, Failover::Back { .. }))
}

/// Takes the route that the call is at, or gives the move past its open circuit.
fn acquire(
    routes: &Arc<CallRoutes>,
    request: &Outgoing,
    is_return: bool,
) -> Result<Arc<Lease>, Move> {
    let (call, at) = (&request.call, routes.progress().at);
    let is_free = request.directives.affinity == Affinity::None;
    let admission = routes.health(call).admit(at.route, is_free);
    if let (Admission::Skip(cause), true) = (admission, is_free && !is_return) {
        if let Some(step) = routes.plan(call, |planner| planner.forward(at, cause, Duration::ZERO))
        {
            let circuit_open = true;
            return Err(skip(
                routes,
                at,
                cause,
                Move {
                    circuit_open,
                    ..step
                },
            ));
        }
    }
    Ok(Lease::new(routes, request, at, admission))
}

/// Leaves `target` untried, for `step`. The call may come back if nothing else serves.
fn skip(routes: &CallRoutes, target: Target, cause: FailureKind, step: Move) -> Move {
    routes.progress().exits.push(Exit {
        target,
        cause,
        reach: Reach::of(cause, &routes.policy.widened),
        back_at: Some(Instant::now()),
        was_tried: false,
    });
    step
}
