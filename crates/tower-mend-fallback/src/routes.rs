//! One call's routes, and where it stands among them from one of its requests to the next.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::{CallState, lock};
use tower_mend_core::request::{NextRoute, Outgoing};
use tower_mend_wire::{Dialect, stored};

use crate::candidate::{Candidate, Setback, Status};
use crate::chain::Chain;
use crate::decide::{Decision, Occasion, Situation, decide};
use crate::health::Health;
use crate::pool::ConversationId;
use crate::settings::Settings;

pub(crate) struct CallRoutes {
    pub(crate) settings: Arc<Settings>,
    pub(crate) chain: Chain,
    /// Known only if the chain has a pool, or keys that may each hold other responses.
    pub(crate) conversation: Option<ConversationId>,
    position: Mutex<Position>,
}

#[derive(Default)]
pub(crate) struct Position {
    /// Let go while a stream runs, unless the call has failed somewhere.
    pub(crate) candidates: Vec<Candidate>,
    /// The candidate that the call's next request starts from.
    pub(crate) at: Option<usize>,
    /// The candidate that the report last put the call at.
    reported: Option<usize>,
    /// The candidate that answered last, which alone can go on with its own generation.
    pub(crate) answered_at: usize,
    /// The member that answered last, and how many of its streams have broken since it took over.
    pub(crate) served: Option<(usize, u32)>,
    /// The last real failure, which a route that cannot serve must not hide, and its candidate.
    pub(crate) failure: Option<(Failure, usize)>,
    /// Why the last such route could not.
    pub(crate) passed_over: Option<Box<str>>,
}

impl CallRoutes {
    pub(crate) fn new(settings: Arc<Settings>, chain: Chain, request: &Outgoing) -> Self {
        if chain.is_chosen {
            request.call.routed(chain.owned_model(0));
        }
        let has_pool = (0..chain.members.len()).any(|member| chain.is_in_pool(member));
        let names_responses =
            |dialect: Dialect| dialect.format().previous_response_field().is_some();
        let has_stores = chain.route(0).key_count() > 1
            && (request.dialect().is_some_and(names_responses)
                || stored::addressed(request.head()).is_some());
        let conversation =
            (has_pool || has_stores).then(|| settings.tables.pools.conversation(request));
        Self {
            position: Mutex::default(),
            conversation: conversation.flatten(),
            settings,
            chain,
        }
    }

    pub(crate) fn position(&self) -> MutexGuard<'_, Position> {
        let mut position = lock(&self.position);
        if position.candidates.is_empty() {
            position.candidates = self.chain.candidates();
        }
        position
    }

    pub(crate) fn health<'a>(&'a self, member: usize, call: &'a CallState) -> Health<'a> {
        Health {
            tables: &self.settings.tables,
            settings: self.settings.circuits,
            chain: &self.chain,
            member,
            call,
        }
    }

    /// Puts a question to the call's situation as it is now.
    pub(crate) fn ask<T>(&self, call: &CallState, question: impl FnOnce(&Situation<'_>) -> T) -> T {
        let (pools, now) = (&self.settings.tables.pools, Instant::now());
        let mut position = self.position();
        for candidate in &mut position.candidates {
            self.health(candidate.member, call).refresh(candidate, now);
            if self.chain.is_in_pool(candidate.member) {
                candidate.load = pools.load(&self.chain, candidate.member, self.conversation);
            }
        }
        question(&Situation {
            candidates: &position.candidates,
            at: position.at,
            added: self.settings.added,
            is_for_answer: call.dialect().is_some(),
            longest_wait: call.longest_wait_left(),
            now,
        })
    }

    pub(crate) fn decide(&self, call: &CallState, occasion: Occasion) -> Decision {
        self.ask(call, |now| decide(now, occasion))
    }

    /// Gives the candidates that have had their turn another, and decides again.
    pub(crate) fn new_round(&self, call: &CallState, occasion: Occasion) -> Decision {
        for candidate in &mut self.position().candidates {
            if candidate.has_failed() && candidate.status() == Some(Status::Tried) {
                let status = Status::Due;
                candidate.history = candidate.history.map(|old| Setback { status, ..old });
            }
        }
        self.decide(call, occasion)
    }

    /// Puts the call at the candidate `to`, and reports that if it is a change.
    pub(crate) fn arrive(&self, to: usize, call: &CallState) {
        let mut position = self.position();
        position.at = Some(to);
        let reported = position.reported.replace(to);
        let from = position.candidates[reported.unwrap_or(0)];
        let to = position.candidates[to];
        let is_first_choice = reported.is_none() && to.rank == 0;
        if is_first_choice || (from.member, from.key) == (to.member, to.key) {
            return;
        }
        let now = Instant::now();
        let real = position.failure.as_ref().map(|(real, _)| real.kind());
        let cause = match from.status() {
            Some(Status::PassedOver) => real.or(position.candidates[0].causes(now).next()),
            _ => from.causes(now).next().or(real),
        };
        let cause = cause.unwrap_or(FailureKind::RateLimited);
        drop(position);
        if from.member == to.member {
            call.switched_key(to.key, cause);
        } else {
            let circuit_open = from.history.is_none() && from.circuit.open_for().is_some();
            call.switched(self.chain.owned_model(to.member), cause, circuit_open);
        }
    }

    /// Leaves the call at `index` for its next request, and tells the layer that will write that.
    pub(crate) fn leave_at(&self, index: usize, call: &CallState, is_switch: bool) {
        let mut position = self.position();
        position.at = Some(index);
        let Candidate { member, rank, .. } = position.candidates[index];
        let mut others = position.candidates.iter();
        call.set_next_route(NextRoute {
            index: member,
            prefill: self.chain.route(member).prefill_policy(call.dialect()),
            has_later: others.any(|other| other.rank > rank),
            is_switch,
        });
    }
}

impl Position {
    /// The candidate at `index` has answered, so its failures are over.
    pub(crate) fn answered(&mut self, index: usize) {
        let member = self.candidates[index].member;
        self.answered_at = index;
        self.served = (self.served.filter(|(served, _)| *served == member)).or(Some((member, 0)));
        for (at, other) in self.candidates.iter_mut().enumerate() {
            if at == index || (other.member == member && other.has_failed()) {
                other.history = None;
            }
        }
        if self.candidates.iter().all(|other| other.history.is_none()) {
            self.candidates = Vec::new();
        }
    }

    /// Gives `history` to the candidate at `index`, and to those that share such a failure.
    pub(crate) fn record(&mut self, index: usize, history: Setback) {
        let failed = self.candidates[index];
        let is_shared = |other: &Candidate| match history.status {
            // Another member of a pool, or another key's account, may have what this one lacks.
            Status::PassedOver if other.member != failed.member => false,
            Status::PassedOver if history.lacks_response => other.key == failed.key,
            _ => failed.shares_failure_with(other, history.cause),
        };
        for (at, candidate) in self.candidates.iter_mut().enumerate() {
            // A key that is spent stays so, whatever happens to its server.
            let is_final = at != index && candidate.status() == Some(Status::Spent);
            if is_shared(candidate) && !is_final {
                // What another member shares with it does not shorten a server's own hint.
                let hinted = candidate.history.filter(|_| at != index).map(|old| old.due);
                let due = hinted.map_or(history.due, |hinted| hinted.max(history.due));
                candidate.history = Some(Setback { due, ..history });
            }
        }
    }

    /// A continuation is a new request, so the route that it starts from gets new tries.
    pub(crate) fn begin_request(&mut self) {
        let history = self.at.and_then(|at| self.candidates[at].history.as_mut());
        if let Some(history) = history {
            (history.status, history.tries, history.stalls) = (Status::Due, 0, 0);
        }
    }
}
