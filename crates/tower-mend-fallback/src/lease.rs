//! One request's use of one route and key: sending there, and hearing how each attempt went.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::{HeaderValue, Response};
use tokio::time::Instant;
use tower_mend_core::api::{EventBody, Failure, FailureKind, RouteRole};
use tower_mend_core::call::{CallState, later, lock};
use tower_mend_core::request::{Affinity, AttemptEvent, Failover, Outgoing, RouteLease};
use tower_mend_core::service::{Next, Reply};

use crate::chain::{Reach, Target};
use crate::circuit::{Admission, shows_ill_health};
use crate::health::Health;
use crate::plan::{Exit, Move};
use crate::rest::{Waiters, refuses_key};
use crate::routes::CallRoutes;

/// Requests that a route leaves for the next, however many tries it has left.
const KEPT_FOR_NEXT_ROUTE: u32 = 2;

/// Dropping it frees the circuit's probe, if it has that.
pub(crate) struct Lease {
    pub(crate) routes: Arc<CallRoutes>,
    pub(crate) call: CallState,
    pub(crate) target: Target,
    pub(crate) affinity: Affinity,
    admission: Admission,
    /// Whether the call has already tried the route, and come round to it again.
    is_revisit: bool,
    state: Mutex<LeaseState>,
}

#[derive(Default)]
pub(crate) struct LeaseState {
    pub(crate) has_sent: bool,
    pub(crate) has_content: bool,
    /// Since when content has been awaited, unless a rate limit is what holds it up.
    pub(crate) silent_since: Option<Instant>,
    /// A hedge is running beside it, so it is not tried again.
    pub(crate) is_hedged: bool,
    /// The route could not take the request at all.
    pub(crate) is_ineligible: bool,
    /// When the last delay hint runs out.
    hinted_until: Option<Instant>,
    /// Its place among the key's waiters, whenever it has no attempt under way.
    waiter: Option<Waiters>,
    holds_probe: bool,
    /// The response has gone up, so a failure now is one in mid-stream.
    is_handed_over: bool,
}

impl Lease {
    pub(crate) fn new(
        routes: &Arc<CallRoutes>,
        request: &Outgoing,
        target: Target,
        admission: Admission,
    ) -> Arc<Self> {
        let mut is_revisit = false;
        routes.progress().exits.retain(|exit| {
            is_revisit |= exit.covers(target) && exit.was_tried && !refuses_key(exit.cause);
            !exit.covers(target)
        });
        let health = routes.health(&request.call);
        health.set_current_key(target);
        Arc::new(Self {
            routes: routes.clone(),
            call: request.call.clone(),
            target,
            affinity: request.directives.affinity,
            admission,
            is_revisit,
            state: Mutex::new(LeaseState {
                holds_probe: matches!(admission, Admission::Probe(_)),
                waiter: health.wait_for(target),
                ..LeaseState::default()
            }),
        })
    }

    pub(crate) async fn send(self: &Arc<Self>, request: &Outgoing, next: &Next) -> Reply {
        let (chain, Target { route, key }) = (&self.routes.chain, self.target);
        let with_keys = chain.borrows_keys(route);
        let with_keys = with_keys.then(|| Box::new(chain.route(route).with_keys_of(&chain.own)));
        let route = with_keys.as_deref().unwrap_or(chain.route(route));
        let sent = route.send(self.attached_to(request), key, next).await;
        sent.unwrap_or_else(|reason| {
            self.state().is_ineligible = true;
            Err(Failure::new(
                FailureKind::InvalidRequest,
                reason.to_string(),
            ))
        })
    }

    fn attached_to(self: &Arc<Self>, request: &Outgoing) -> Outgoing {
        let mut request = request.clone();
        request.directives.lease = Some(self.clone());
        request
    }

    /// The route has answered.
    pub(crate) fn hand_over(&self, response: &mut Response<EventBody>) {
        self.state().is_handed_over = true;
        let route = self.target.route;
        self.routes.progress().served = Some(route);
        if route > 0 {
            let model = self.routes.chain.model(route).unwrap_or_default();
            if let Ok(label) = HeaderValue::try_from(model.escape_default().to_string()) {
                response.headers_mut().insert("tower-mend-fallback", label);
            }
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, LeaseState> {
        lock(&self.state)
    }

    pub(crate) fn health(&self) -> Health<'_> {
        self.routes.health(&self.call)
    }

    /// A probe that finds the route still ill, in whatever way, goes where the other calls go.
    pub(crate) fn counts_as(&self, kind: FailureKind) -> FailureKind {
        match self.admission {
            Admission::Probe(cause) if shows_ill_health(kind) && !self.has_circuit(kind) => cause,
            _ => kind,
        }
    }

    /// Tells the route's circuit that the call has given it up.
    pub(crate) fn give_up(&self, kind: FailureKind) {
        if self.has_circuit(kind) {
            let is_probe = {
                let mut state = self.state();
                state.has_sent && std::mem::take(&mut state.holds_probe)
            };
            self.health().give_up(self.target.route, kind, is_probe);
        }
    }

    /// Notes that the call has left, for good unless it `may_return`.
    pub(crate) fn exit(&self, cause: FailureKind, reach: Reach, may_return: bool) {
        let exit = {
            let state = self.state();
            Exit {
                target: self.target,
                cause,
                reach,
                back_at: may_return.then(|| state.hinted_until.unwrap_or_else(Instant::now)),
                was_tried: state.has_sent,
            }
        };
        self.routes.progress().exits.push(exit);
    }

    pub(crate) fn reach(&self, kind: FailureKind) -> Reach {
        Reach::of(kind, &self.routes.policy.widened)
    }

    /// Whether such failures bear on a circuit: only if calls could go elsewhere for them.
    fn has_circuit(&self, kind: FailureKind) -> bool {
        let (chain, from) = (&self.routes.chain, self.target.route);
        shows_ill_health(kind)
            && self.call.dialect().is_some()
            && (from + 1..chain.len()).any(|to| chain.allows(from, to, self.reach(kind)))
    }

    fn is_down(&self, kind: FailureKind) -> bool {
        shows_ill_health(kind) && self.health().is_open(self.target.route)
    }

    fn attempt_failed(&self, failure: &Failure) {
        let kind = self.counts_as(failure.kind());
        let is_handed_over = {
            let mut state = self.state();
            state.hinted_until = failure
                .retry_after()
                .map(|hint| later(Instant::now(), hint));
            state
                .silent_since
                .take_if(|_| kind == FailureKind::RateLimited);
            state.is_handed_over
        };
        if refuses_key(kind) {
            self.rest_key(failure);
        } else if self.has_circuit(kind) {
            self.health().count_failure(self.target.route);
        }
        if is_handed_over {
            self.stream_broke(failure, kind);
        }
    }

    pub(crate) fn rest_key(&self, failure: &Failure) {
        // A request that is too large for a limit says nothing of the next one.
        let is_lasting = failure.details().retryable || failure.retry_after().is_some();
        if is_lasting || failure.kind() != FailureKind::RateLimited {
            self.health().refused(self.target, failure);
            let waiter = self.health().wait_for(self.target);
            self.state().waiter = waiter;
        }
    }

    /// The rest of a cut answer is first asked for where it began, unless that is no use.
    fn stream_broke(&self, failure: &Failure, kind: FailureKind) {
        self.give_up(kind);
        self.routes.progress().failure = Some((failure.clone(), self.target));
        let step = self.routes.plan(&self.call, |planner| {
            planner.forward(self.target, kind, Duration::ZERO)
        });
        let is_urgent = |step: &Move| step.failover == Failover::Now || self.is_down(kind);
        if let Some(step) = step.filter(|step| self.affinity != Affinity::Call && is_urgent(step)) {
            self.exit(kind, self.reach(kind), kind.is_transient());
            self.routes.defer(step, &self.call);
        }
    }
}

impl RouteLease for Lease {
    fn role(&self) -> RouteRole {
        self.routes.chain.role(self.target.route)
    }

    fn record(&self, event: AttemptEvent<'_>) {
        match event {
            AttemptEvent::Sent => {
                let mut state = self.state();
                (state.has_sent, state.waiter) = (true, None);
                if self.routes.policy.hedge.is_some() {
                    state.silent_since.get_or_insert_with(Instant::now);
                }
            }
            AttemptEvent::Content => self.state().has_content = true,
            AttemptEvent::Completed => {
                self.state().holds_probe = false;
                let began_while_open = self.admission != Admission::Use;
                self.health().succeeded(self.target, began_while_open);
            }
            AttemptEvent::Failed(failure) => self.attempt_failed(failure),
        }
    }

    fn failover(&self, kind: FailureKind, pause: Duration) -> Failover {
        let (is_hedged, awaits_probe) = {
            let state = self.state();
            let is_unsent_probe = state.holds_probe && !state.has_sent;
            (
                state.is_hedged && !state.has_content,
                is_unsent_probe && pause.is_zero(),
            )
        };
        if self.affinity == Affinity::Call || awaits_probe {
            return Failover::Never;
        }
        if is_hedged {
            return Failover::Now;
        }
        let (from, kind) = (self.target, self.counts_as(kind));
        let step = self.routes.plan(&self.call, |planner| {
            let back = || planner.back(kind).filter(|step| step.to.route < from.route);
            let forward = planner.forward(from, kind, pause);
            forward.or_else(|| planner.onward(from)).or_else(back)
        });
        let is_short = self.call.requests_left() <= KEPT_FOR_NEXT_ROUTE;
        match step.map(|step| step.failover) {
            None => Failover::Never,
            Some(Failover::Back { .. }) => Failover::Back {
                after_tries: !self.is_revisit,
            },
            Some(_) if self.is_revisit || is_short || self.is_down(kind) => Failover::Now,
            Some(failover) => failover,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.state().holds_probe {
            self.health().release_probe(self.target.route);
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.target).finish()
    }
}
