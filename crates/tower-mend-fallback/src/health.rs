//! What calls have learnt of routes and keys, for the calls after them.
//!
//! The tables of circuits and cooldowns are empty while all is well, and then nothing is hashed or
//! locked.

use std::hash::Hash;
use std::sync::Arc;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::{CallState, later};
use tower_mend_core::outage::Outage;
use tower_mend_core::replicas::{Fact, Topic};
use tower_mend_core::request::Sender;
use tower_mend_core::table::Table;
use tower_mend_wire::endpoint;

use crate::candidate::Candidate;
use crate::chain::Chain;
use crate::circuit::{Circuit, CircuitSettings};
use crate::cooldown::Cooldown;
use crate::pool::Pools;
use crate::route::Refusals;

/// Each call that is waiting for a key holds a clone of this, which is how they are counted.
pub(crate) type KeyWaiter = Arc<()>;

#[derive(Default)]
pub(crate) struct HealthTables {
    circuits: Table<u64, Circuit>,
    cooldowns: Table<u64, (Cooldown, KeyWaiter)>,
    pub(crate) pools: Pools,
    pub(crate) refusals: Refusals,
}

impl HealthTables {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            circuits: Table::new(capacity),
            cooldowns: Table::new(capacity),
            pools: Pools::new(capacity),
            refusals: Refusals::default(),
        }
    }

    pub(crate) fn outages(&self) -> Vec<Outage> {
        let now = Instant::now();
        self.circuits.change(|circuits| {
            let outages = circuits.iter().filter_map(|(_, circuit)| {
                let (cause, until) = circuit.open.filter(|_| !circuit.is_stale(now))?;
                Some(circuit.label.outage(cause, until - now))
            });
            outages.collect()
        })
    }
}

/// What the tables hold on one member of a call's chain.
pub(crate) struct Health<'a> {
    pub(crate) tables: &'a HealthTables,
    pub(crate) settings: CircuitSettings,
    pub(crate) chain: &'a Chain,
    pub(crate) member: usize,
    pub(crate) call: &'a CallState,
}

impl Health<'_> {
    /// Brings the candidate's circuit and cooldown up to date.
    pub(crate) fn refresh(&self, candidate: &mut Candidate, now: Instant) {
        if self.call.has_facts(Topic::Circuit) {
            self.take_facts(now);
        }
        candidate.circuit = self.with_circuit(|it| it.state(now)).unwrap_or_default();
        let cooldown = self.tables.cooldowns.consult(|cooldowns| {
            let (cooldown, waiters) = cooldowns.get(&self.cooldown_key(candidate.key))?;
            Some((Some(*cooldown), Arc::strong_count(waiters) - 1))
        });
        (candidate.cooldown, candidate.waiting_calls) = cooldown.unwrap_or_default();
        candidate.cooldown =
            (candidate.cooldown).map(|it| it.as_seen_by(|| self.suspect(it.cause), now));
    }

    /// Gives `None` if the circuit has changed since the last look: another call may be probing.
    pub(crate) fn begin_probe(&self) -> Option<Instant> {
        self.with_circuit(|it| it.begin_probe(Instant::now(), self.settings.cooldown))?
    }

    pub(crate) fn abandon_probe(&self, limit: Instant) {
        self.with_circuit(|it| it.abandon_probe(limit, Instant::now()));
    }

    /// Counts the call's request against the member, and says whether that opened its circuit.
    pub(crate) fn failed(&self, cause: FailureKind, is_probe: bool) -> bool {
        let (now, key) = (Instant::now(), self.circuit_key());
        let (caller, request) = (self.caller_key(), self.request());
        let (has_opened, is_own) = self.tables.circuits.change(|circuits| {
            let known = circuits.remove(&key).filter(|it| !it.is_stale(now));
            let new = || Circuit::new(self.chain.label(self.member), now, Some(caller));
            let mut circuit = known.unwrap_or_else(new);
            let has_opened = circuit.fail((caller, request), cause, is_probe, now, self.settings);
            let is_own = circuit.only_caller.is_some();
            circuits.insert(key, circuit);
            (has_opened, is_own)
        });
        if has_opened {
            self.publish(is_own, Fact::Unavailable(cause, self.settings.cooldown));
        }
        has_opened
    }

    /// An answer from before the circuit opened does not close it.
    pub(crate) fn succeeded(&self, key: usize, began_while_open: bool) {
        let removed = self.tables.circuits.consult(|circuits| {
            let key = self.circuit_key();
            let circuit = circuits.peek(&key)?;
            let is_open = circuit.open.is_some() && circuit.holds_for(|| self.caller_key());
            (began_while_open || !is_open).then(|| circuits.remove(&key))?
        });
        if removed.is_some_and(|circuit| circuit.open.is_some()) {
            self.publish(true, Fact::Available);
            self.publish(false, Fact::Available);
        }
        self.tables.cooldowns.consult(|cooldowns| {
            let key = self.cooldown_key(key);
            let (cooldown, waiters) = cooldowns.get_mut(&key)?;
            let is_over = cooldown.succeeded(Instant::now()) && Arc::strong_count(waiters) == 1;
            is_over.then(|| cooldowns.remove(&key))
        });
    }

    /// Has other calls leave the member's `key` alone for a while.
    pub(crate) fn refused(&self, key: usize, failure: &Failure) {
        let key = self.cooldown_key(key);
        let (now, longest) = (Instant::now(), self.call.limits().longest_wait());
        self.tables.cooldowns.change(|cooldowns| {
            let (earlier, waiters) = cooldowns.remove(&key).unzip();
            let mut cooldown =
                Cooldown::after(failure, earlier, now, longest, self.settings.cooldown);
            // A longer cooldown that had another cause stays as it is.
            if cooldown.cause == failure.kind() {
                cooldown = cooldown.met_by(self.suspect(cooldown.cause), earlier);
            }
            cooldowns.insert(key, (cooldown, waiters.unwrap_or_default()));
        });
    }

    /// Counts the call among those that wait for the key, for as long as it keeps the result.
    pub(crate) fn wait_for(&self, key: usize) -> Option<KeyWaiter> {
        let cooldowns = &self.tables.cooldowns;
        cooldowns.consult(|all| Some(all.get(&self.cooldown_key(key))?.1.clone()))
    }

    fn publish(&self, is_own: bool, fact: Fact) {
        let subject = self.subject(is_own);
        self.call.publish(Topic::Circuit, subject, fact);
    }

    fn take_facts(&self, now: Instant) {
        let (circuits, key) = (&self.tables.circuits, self.circuit_key());
        for is_own in [true, false] {
            match self.call.take_fact(Topic::Circuit, self.subject(is_own)) {
                Some(Fact::Unavailable(cause, left)) => {
                    let only_caller = is_own.then(|| self.caller_key());
                    let mut circuit = Circuit::new(self.chain.label(self.member), now, only_caller);
                    circuit.open = Some((cause, later(now, left)));
                    circuits.change(|all| all.insert(key, circuit));
                }
                Some(Fact::Available) => _ = circuits.change(|all| all.remove(&key)),
                _ => {}
            }
        }
    }

    /// What replicas call the member's circuit: one that holds only for this caller, or for all.
    fn subject(&self, is_own: bool) -> impl Hash {
        (self.endpoint(), is_own.then(|| self.caller()))
    }

    fn with_circuit<T>(&self, action: impl FnOnce(&mut Circuit) -> T) -> Option<T> {
        self.tables.circuits.consult(|circuits| {
            let key = self.circuit_key();
            let circuit = circuits.get_mut(&key)?;
            if circuit.is_stale(Instant::now()) {
                return circuits.remove(&key).and(None);
            }
            let holds = circuit.holds_for(|| self.caller_key());
            holds.then(|| action(circuit))
        })
    }

    fn caller(&self) -> impl Hash {
        (Sender::of(&self.chain.head).caller, self.call.tenant())
    }

    fn caller_key(&self) -> u64 {
        self.tables.circuits.digest(self.caller())
    }

    /// What tells the call's request from others.
    fn request(&self) -> u64 {
        self.tables.circuits.digest(&self.chain.body)
    }

    /// What in the call may be to blame, and not the key, for a refusal with this `cause`. A caller
    /// can name an organisation that the key is not in.
    fn suspect(&self, cause: FailureKind) -> Option<u64> {
        let caller = || (endpoint::caller(&self.chain.head), self.call.tenant());
        match cause {
            FailureKind::RateLimited => Some(self.request()),
            FailureKind::Auth => Some(self.tables.circuits.digest(caller())),
            _ => None,
        }
    }

    /// What a circuit is for: one of the member's endpoints may be down while the others work.
    fn endpoint(&self) -> impl Hash {
        (self.chain.identity(self.member), self.chain.head.uri.path())
    }

    fn circuit_key(&self) -> u64 {
        self.tables.circuits.digest(self.endpoint())
    }

    /// What tells one of the member's keys, for its model, from any other.
    fn cooldown_key(&self, key: usize) -> u64 {
        let (chain, route) = (self.chain, self.chain.route(self.member));
        let callers = (!route.has_own_key()).then(|| endpoint::caller(&chain.head));
        let identity = (
            chain.identity(self.member),
            route.key_identity(key),
            callers,
        );
        self.tables.cooldowns.digest(identity)
    }
}
