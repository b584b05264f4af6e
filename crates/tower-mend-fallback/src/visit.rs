//! One request's use of one route and key, from sending to the end of its answer.

use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::uri::Parts;
use http::{HeaderValue, Response, Uri};
use tokio::time::Instant;
use tower_mend_core::api::{EventBody, FailedAttempt, Failure, FailureKind, RouteRole};
use tower_mend_core::call::{CallState, later};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::{Outgoing, Patience, RouteTerms};
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::stream::BodyEnd;
use tower_mend_wire::stored;

use crate::candidate::{Candidate, Setback, Status, refuses_key};
use crate::circuit::{CircuitState, is_evidence};
use crate::decide::{Decision, Occasion, Step, leaves_after_cut};
use crate::health::{Health, KeyWaiter};
use crate::pool::{ConversationId, Holds, LoadGuard};
use crate::route::Ineligible;
use crate::routes::CallRoutes;

/// Each stall costs minutes, so a route is not gone back to after this many.
const MOST_STALLS: u32 = 2;
/// A refusal with no delay hint keeps the call from a key or a queue for this long.
const ASSUMED_HINT: Duration = Duration::from_secs(1);

/// Dropping it frees the circuit's probe, if it has that.
pub(crate) struct Visit {
    pub(crate) routes: Arc<CallRoutes>,
    pub(crate) call: CallState,
    pub(crate) index: usize,
    pub(crate) member: usize,
    key: usize,
    /// As it was when the visit began.
    circuit: CircuitState,
    /// Let go with the response, since the visit then lives as long as the stream.
    terms: Option<Arc<RouteTerms>>,
    requests_before: u32,
    /// When the next call may probe the route, if this one is its probe.
    probe: Option<Instant>,
    waiter: Option<KeyWaiter>,
    open_call: Option<LoadGuard>,
    /// The route could not take the request at all.
    pub(crate) is_ineligible: bool,
}

impl Visit {
    pub(crate) fn begin(routes: &Arc<CallRoutes>, call: &CallState, step: Step) -> Self {
        let candidate = routes.position().candidates[step.to];
        let member = candidate.member;
        let health = routes.health(member, call);
        let is_probe = candidate.circuit == CircuitState::HalfOpen;
        let is_in_pool = routes.chain.is_in_pool(member);
        Self {
            routes: routes.clone(),
            call: call.clone(),
            index: step.to,
            member,
            key: candidate.key,
            circuit: candidate.circuit,
            terms: Some(Arc::new(RouteTerms {
                role: routes.chain.role(member),
                ..step.terms
            })),
            requests_before: call.requests(),
            probe: is_probe.then(|| health.begin_probe()).flatten(),
            waiter: health.wait_for(candidate.key),
            open_call: is_in_pool.then(|| health.tables.pools.open(&routes.chain, member)),
            is_ineligible: false,
        }
    }

    pub(crate) fn candidate(&self) -> Candidate {
        self.routes.position().candidates[self.index]
    }

    fn health(&self) -> Health<'_> {
        self.routes.health(self.member, &self.call)
    }

    fn role(&self) -> RouteRole {
        self.routes.chain.role(self.member)
    }

    /// Whether another call has begun to probe the route since it was decided on.
    pub(crate) fn lost_probe(&self) -> bool {
        self.circuit == CircuitState::HalfOpen && self.probe.is_none()
    }

    /// The work of sending, which does not borrow the visit, so that several can race.
    pub(crate) fn send<'a>(
        &self,
        routes: &'a CallRoutes,
        mut request: Outgoing,
        next: &'a Next,
    ) -> impl Future<Output = Result<Reply, Ineligible>> + use<'a> {
        let member = &routes.chain.members[self.member];
        request.directives.terms = self.terms.clone();
        request.directives.stated = member.route.stated.clone();
        if let Some(replica) = &member.replica {
            let head = request.head_mut();
            let mut uri = Parts::from(Uri::clone(replica));
            uri.path_and_query = head.uri.path_and_query().cloned();
            head.uri = Uri::from_parts(uri).unwrap_or_default();
            head.headers.remove(HOST);
        }
        let first = (member.rank > 0).then(|| routes.chain.route(0));
        let refusals = &routes.settings.tables.refusals;
        member.route.send(request, self.key, first, refusals, next)
    }

    pub(crate) fn reply(&mut self, sent: Result<Reply, Ineligible>) -> Reply {
        self.is_ineligible = sent.is_err();
        sent.map_err(|reason| Failure::new(FailureKind::InvalidRequest, reason.to_string()))?
    }

    /// The route has answered. How that answer ends is still to be seen.
    pub(crate) fn answered(mut self, response: &mut Response<EventBody>) {
        let (member, routes) = (self.member, self.routes.clone());
        (self.waiter, self.terms) = (None, None);
        routes.leave_at(self.index, &self.call, false);
        routes.position().answered(self.index);
        if self.role() == RouteRole::Fallback {
            let model = routes.chain.model(member).unwrap_or_default();
            // The name may be the caller's, and clients refuse a header that is too long.
            let label = String::from_iter(model.escape_default().take(128));
            if let Ok(label) = HeaderValue::try_from(label) {
                response.headers_mut().insert("tower-mend-fallback", label);
            }
        }
        match response.body().has_source() {
            false => self.completed(),
            true => response.body_mut().on_end(move |end| match end {
                BodyEnd::Complete => self.completed(),
                BodyEnd::Failed(failure) => self.stream_broke(failure),
                BodyEnd::Dropped => {}
            }),
        }
    }

    fn completed(&mut self) {
        let began_while_open = self.circuit != CircuitState::Closed;
        self.health().succeeded(self.key, began_while_open);
        self.probe = None;
        let Some(open_call) = &self.open_call else {
            return;
        };
        open_call.completed();
        let pools = &self.routes.settings.tables.pools;
        let format = self.call.dialect().map(|dialect| dialect.format());
        let is_stored = format.is_some_and(|format| format.previous_response_field().is_some());
        let report = is_stored.then(|| self.call.handle().report());
        let stored = report.and_then(|report| Some(pools.stored_response(report.response_id()?)));
        for conversation in self.routes.conversation.into_iter().chain(stored) {
            pools.answered(&self.routes.chain, self.member, conversation);
        }
    }

    /// Chooses where the call's next request goes, in case a layer above continues the answer.
    fn stream_broke(&mut self, failure: &Failure) {
        self.tell_other_calls(failure);
        let (routes, call, kind) = (&self.routes, &self.call, failure.kind());
        let cuts = {
            let mut position = routes.position();
            position.failure = Some((failure.clone(), self.index));
            let (_, cuts) = position.served.get_or_insert_default();
            *cuts += 1;
            *cuts
        };
        if !failure.details().retryable {
            return;
        }
        let leaves = routes.ask(call, |now| leaves_after_cut(now, self.index, kind, cuts));
        if !self.policy_says(failure, cuts, leaves) {
            return;
        }
        let history = Setback {
            leads_anywhere: !leaves,
            ..Setback::new(kind, Status::Tried, due(failure, true))
        };
        routes.position().record(self.index, history);
        let mut decision = routes.decide(call, Occasion::Failure);
        // In a new round the delay before the continuation is the delay between the rounds.
        let is_new_round = decision == Decision::NewRound;
        if is_new_round {
            decision = routes.new_round(call, Occasion::Failure);
        }
        if let Decision::Send(step) = decision {
            let is_switch = step.to != self.index && step.wait.is_zero() && !is_new_round;
            routes.leave_at(step.to, call, is_switch);
        }
    }

    /// Whether the call moves after its failure `number` here: `default`, or what the user says.
    pub(crate) fn policy_says(&self, failure: &Failure, number: u32, default: bool) -> bool {
        let (chain, member) = (&self.routes.chain, self.member);
        let Some(policy) = &self.routes.settings.policy else {
            return default;
        };
        let attempt = FailedAttempt::new(failure, number, &chain.head.extensions);
        let host = chain.host(member).map(|authority| authority.host());
        let attempt = attempt.on_route(self.role(), host, chain.model(member));
        policy.fall_back(&attempt, default)
    }

    /// How many requests have gone upstream during the visit.
    pub(crate) fn requests(&self) -> u32 {
        self.call.requests() - self.requests_before
    }

    /// Counts `failure` towards the route's circuit or the key's cooldown, if it is evidence.
    pub(crate) fn tell_other_calls(&mut self, failure: &Failure) {
        let (routes, candidate, kind) = (&self.routes, &self.candidate(), failure.kind());
        if is_evidence(failure) && routes.chain.members.len() > 1 && self.call.dialect().is_some() {
            let has_opened = self.health().failed(kind, self.probe.is_some());
            self.probe.take_if(|_| has_opened);
        }
        // A request that is too large for a limit says nothing of the next one.
        let is_lasting = kind != FailureKind::RateLimited
            || failure.details().retryable
            || failure.retry_after().is_some();
        let is_alternative = |other: &Candidate| match other.rank.cmp(&candidate.rank) {
            std::cmp::Ordering::Less => other.has_other_account_at(candidate),
            std::cmp::Ordering::Equal => !candidate.shares_failure_with(other, kind),
            std::cmp::Ordering::Greater => candidate.leads_to(other, kind, routes.settings.added),
        };
        if refuses_key(kind)
            && is_lasting
            && routes.position().candidates.iter().any(is_alternative)
        {
            self.health().refused(self.key, failure);
        }
    }

    /// Notes how the visit has failed, for this call and for others.
    pub(crate) fn failed(&mut self, failure: &Failure) -> Setback {
        let (kind, details, requests) = (failure.kind(), failure.details(), self.requests());
        let was_sent = requests > 0;
        if was_sent || !kind.is_transient() {
            self.tell_other_calls(failure);
        }
        let mut history = Setback::new(kind, Status::Tried, due(failure, was_sent));
        let earlier = self.candidate().history.unwrap_or(history);
        history.was_sent = was_sent;
        history.tries = earlier.tries + requests * u32::from(kind != FailureKind::RateLimited);
        history.stalls = earlier.stalls + u32::from(kind == FailureKind::Stalled);
        let terms = self.terms.as_deref().copied().unwrap_or_default();
        let had_all_its_time = match was_sent {
            true => terms.patience(kind) == Patience::Unlimited,
            false => terms.queue_limit(kind) == Duration::MAX,
        };
        if had_all_its_time
            || !details.retryable
            || matches!(details.gave_up, Some(GaveUp::Tries | GaveUp::Unmendable(_)))
            || history.stalls >= MOST_STALLS
        {
            history.status = Status::Spent;
        }
        let is_useless = history.status == Status::Spent
            || history.due - Instant::now() > self.call.longest_wait_left();
        let cannot_serve = match kind {
            FailureKind::InvalidRequest | FailureKind::ContextOverflow => true,
            _ => refuses_key(kind) && is_useless,
        };
        // A first route that cannot carry this request gives way. One that no request could follow
        // is a mistake in the settings, which a fallback would hide.
        let route = self.routes.chain.route(self.member);
        history.leads_anywhere =
            self.role() != RouteRole::Fallback && self.is_ineligible && route.check().is_ok();
        history.lacks_response = self.lacks_response(failure);
        // A key that was asked only because another lacks the response must not hide that.
        let is_dead_end = is_dead_key(kind)
            && self.candidate().load.holds != Some(Holds::Response)
            && (self.routes.position().candidates.iter())
                .any(|other| other.history.is_some_and(|it| it.lacks_response));
        if cannot_serve
            && (history.leads_anywhere
                || self.is_new_fallback()
                || history.lacks_response
                || is_dead_end)
        {
            history.status = Status::PassedOver;
        }
        let mut position = self.routes.position();
        position.record(self.index, history);
        match (&position.failure, history.status) {
            (Some((real, _)), Status::PassedOver) => self.call.restore_failure(real.clone()),
            (None, Status::PassedOver) if !history.lacks_response => {}
            // A continuation can go on from a cut, but not from a key that was refused after it.
            (Some(_), _) if is_dead_key(kind) => {}
            _ => position.failure = Some((failure.clone(), self.index)),
        }
        history
    }

    /// Whether this is a fallback that has not answered the call so far.
    pub(crate) fn is_new_fallback(&self) -> bool {
        let served = self.routes.position().served.map(|(member, _)| member);
        self.role() == RouteRole::Fallback && served != Some(self.member)
    }

    /// Whether the request names a stored response that another server of a pool or another key
    /// may hold, so that this one's `refusal` is not the call's failure. The server that is
    /// remembered can be the wrong one, since two conversations can open alike, and a restart
    /// forgets them all.
    pub(crate) fn lacks_response(&self, refusal: &Failure) -> bool {
        let own = self.candidate();
        let is_missing = (self.routes.conversation).is_some_and(ConversationId::names_response)
            && stored::is_not_found(refusal.details());
        let holds = |candidate: &Candidate| candidate.load.holds == Some(Holds::Response);
        let may_hold = |other: &Candidate| {
            // Another route can be at this same server, and then holds no more than this one does.
            let is_remembered = holds(other) && !holds(&own);
            !(other.history).is_some_and(|it| {
                it.status == Status::PassedOver || (is_dead_key(it.cause) && !holds(other))
            }) && (is_remembered || (is_missing && other.rank == own.rank))
        };
        let position = self.routes.position();
        let mut others = (position.candidates.iter())
            .filter(|other| (other.member, other.key) != (own.member, own.key));
        others.any(may_hold)
    }

    pub(crate) fn report_passed_over(&self, failure: &Failure) {
        let reason = match failure.status() {
            Some(_) => format!("{} ({})", failure.details().summary, failure.kind()),
            None => failure.details().summary.to_string(),
        };
        self.routes.position().passed_over = Some(reason.as_str().into());
        let model = self.routes.chain.owned_model(self.member);
        self.call.passed_over(model, reason);
    }
}

/// Whether a failure is about the account, and no wait will mend it.
fn is_dead_key(kind: FailureKind) -> bool {
    refuses_key(kind) && !kind.is_transient()
}

/// When the call may go back to where it met `failure`.
fn due(failure: &Failure, was_sent: bool) -> Instant {
    let hint = failure.retry_after().filter(|hint| !hint.is_zero());
    // A request that the call's own allowance held back has met no queue.
    let met_queue = !was_sent && failure.details().gave_up != Some(GaveUp::Requests);
    let must_wait = failure.kind() == FailureKind::RateLimited || met_queue;
    let wait = hint.or(must_wait.then_some(ASSUMED_HINT));
    later(Instant::now(), wait.unwrap_or_default())
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(limit) = self.probe {
            self.health().abandon_probe(limit);
        }
    }
}
