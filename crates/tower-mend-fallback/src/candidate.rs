//! What is known of each place that a call could go, and the table of which failure leads where.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::FailureKind;
use tower_mend_core::request::KindSet;

use crate::circuit::CircuitState;
use crate::cooldown::Cooldown;
use crate::pool::Load;

/// One key at one server of one route.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Candidate {
    /// The route's position in the call's list, from 0. The members of a pool share it.
    pub(crate) rank: usize,
    /// The index in the call's `Chain`. The keys of a route share it.
    pub(crate) member: usize,
    pub(crate) key: usize,
    /// Candidates at the same origin have the same number.
    pub(crate) origin: usize,
    /// Candidates with the same model have the same number.
    pub(crate) model: usize,
    pub(crate) has_own_key: bool,
    /// Whether the route changes nothing in the caller's request but, perhaps, the model.
    pub(crate) is_bare: bool,

    pub(crate) circuit: CircuitState,
    /// The key's last refusal, to any call. It is kept for a while after it has run out.
    pub(crate) cooldown: Option<Cooldown>,
    /// How many calls are waiting for a key that has a cooldown.
    pub(crate) waiting_calls: usize,
    pub(crate) load: Load,

    /// How this call last failed here, unless it has been answered here since.
    pub(crate) history: Option<Setback>,
}

/// How a call has failed at a candidate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setback {
    pub(crate) cause: FailureKind,
    pub(crate) status: Status,
    /// When the server's delay hint runs out.
    pub(crate) due: Instant,
    /// False if the request only waited in a queue there.
    pub(crate) was_sent: bool,
    /// Whether any later route may be taken, whatever the table says of `cause`.
    pub(crate) leads_anywhere: bool,
    /// Whether the request names a stored response that is not here, and may be elsewhere.
    pub(crate) lacks_response: bool,
    /// The failed requests, apart from those that met a rate limit.
    pub(crate) tries: u32,
    pub(crate) stalls: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// It has had its turn in this round, and may have another in the next.
    Tried,
    /// A new round has begun since.
    Due,
    /// It is not tried again.
    Spent,
    /// It cannot serve this call at all, which says nothing of the other routes.
    PassedOver,
}

impl Setback {
    pub(crate) fn new(cause: FailureKind, status: Status, due: Instant) -> Self {
        Self {
            cause,
            status,
            due,
            was_sent: true,
            leads_anywhere: false,
            lacks_response: false,
            tries: 0,
            stalls: 0,
        }
    }
}

/// Whether a failure is about the server, and not about one request or one account.
pub(crate) fn is_outage(kind: FailureKind) -> bool {
    kind.is_transient() && kind != FailureKind::RateLimited
}

/// Whether a failure is about the account, so that another key may do better.
pub(crate) fn refuses_key(kind: FailureKind) -> bool {
    use FailureKind::{Auth, Quota, RateLimited};
    matches!(kind, RateLimited | Quota | Auth)
}

impl Candidate {
    /// The table of routes: whether a failure of `kind` here lets a call take the `later` route.
    pub(crate) fn leads_to(&self, later: &Self, kind: FailureKind, added: KindSet) -> bool {
        let is_same_request = self.model == later.model && self.is_bare && later.is_bare;
        let leads_anywhere =
            added.contains(kind) || (self.history).is_some_and(|history| history.leads_anywhere);
        match kind {
            _ if refuses_key(kind) && self.has_other_account_at(later) => true,
            _ if leads_anywhere || is_outage(kind) => !is_same_request,
            FailureKind::InvalidOutput => !is_same_request,
            FailureKind::Quota => self.origin != later.origin,
            _ => false,
        }
    }

    /// Whether the `later` route offers the same model under a key of its own.
    pub(crate) fn has_other_account_at(&self, later: &Self) -> bool {
        self.rank < later.rank && self.model == later.model && later.has_own_key
    }

    /// Whether a failure of `kind` here is a failure of `other` as well.
    pub(crate) fn shares_failure_with(&self, other: &Self, kind: FailureKind) -> bool {
        match kind {
            _ if refuses_key(kind) => (self.member, self.key) == (other.member, other.key),
            _ if is_outage(kind) => self.member == other.member,
            _ => self.rank == other.rank,
        }
    }

    /// The failures that stand against the candidate: this call's own, and then other calls'.
    pub(crate) fn causes(&self, now: Instant) -> impl Iterator<Item = FailureKind> + use<> {
        let own = self.history.map(|history| history.cause);
        let key = self.running_cooldown(now).map(|cooldown| cooldown.cause);
        own.into_iter().chain(self.circuit.open_for()).chain(key)
    }

    /// How long until a request may be sent here, or `None` if no wait would help.
    pub(crate) fn wait(&self, now: Instant) -> Option<Duration> {
        let own = match self.history {
            Some(history) if matches!(history.status, Status::Spent | Status::PassedOver) => None,
            history => Some(history.map_or(now, |history| history.due)),
        };
        let key = match self.running_cooldown(now) {
            Some(cooldown) => cooldown.is_worth_waiting.then_some(cooldown.until),
            None => Some(now),
        };
        Some(own?.max(key?) - now)
    }

    pub(crate) fn status(&self) -> Option<Status> {
        self.history.map(|history| history.status)
    }

    /// Whether the call has failed here in a way that takes a new round, and not just a free key.
    pub(crate) fn has_failed(&self) -> bool {
        (self.history).is_some_and(|history| !refuses_key(history.cause))
    }

    /// Whether the call has only looked at the key's queue. That queue judges how long it can wait.
    pub(crate) fn was_queued(&self) -> bool {
        (self.history).is_some_and(|history| !history.was_sent) && !self.has_failed()
    }

    fn running_cooldown(&self, now: Instant) -> Option<Cooldown> {
        self.cooldown.filter(|cooldown| cooldown.until > now)
    }
}
