//! How much of a call its present route is worth. Fallback sends this down with each request.

use std::time::Duration;

use tokio::time::Instant;

use crate::call::RouteRole;
use crate::failure::{Failure, FailureKind};

/// A call that has somewhere else to go spends about this long on an origin that is failing, or in
/// a queue that an outage holds up.
pub const FAILOVER_TIME: Duration = Duration::from_secs(3);

/// The terms on which a request is sent to a route. By default it has nowhere else to go.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RouteTerms {
    /// How the route came to be used.
    pub role: RouteRole,
    /// How long the route is retried when it fails.
    pub outage: Patience,
    /// How long it is retried when the caller's rate limit is reached.
    pub rate_limit: Patience,
    /// The kinds of failure that are worth neither a retry nor any time in a queue.
    pub leave_on: KindSet,
    /// The tries that the request has had on this route in earlier rounds.
    pub tries_made: u32,
    /// The requests that retries must leave for the routes that are still untried.
    pub spare_requests: u32,
}

/// How long a route that fails is retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Patience {
    /// For as long as the call's limits allow.
    #[default]
    Unlimited,
    /// For the usual number of tries.
    Tries,
    /// The same, but no later than this.
    Until(Instant),
    /// Not at all.
    Once,
}

impl RouteTerms {
    /// How long the route is retried after a failure of `kind`.
    pub fn patience(&self, kind: FailureKind) -> Patience {
        match kind {
            _ if self.leave_on.contains(kind) => Patience::Once,
            FailureKind::RateLimited => self.rate_limit,
            _ => self.outage,
        }
    }

    /// The longest that the request should wait in a shared queue that `cause` holds up.
    pub fn queue_limit(&self, cause: FailureKind) -> Duration {
        match (cause, self.outage) {
            _ if self.leave_on.contains(cause) => Duration::ZERO,
            (FailureKind::RateLimited, _) | (_, Patience::Unlimited) => Duration::MAX,
            (_, Patience::Until(end)) => end - Instant::now(),
            (_, Patience::Tries | Patience::Once) => FAILOVER_TIME,
        }
    }
}

/// A set of failure kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KindSet(u64);

impl KindSet {
    /// The set with `kind` in it.
    #[must_use]
    pub fn with(self, kind: FailureKind) -> Self {
        Self(self.0 | (1 << kind as u32))
    }

    /// The set with no `kind` in it.
    #[must_use]
    pub fn without(self, kind: FailureKind) -> Self {
        Self(self.0 & !(1 << kind as u32))
    }

    /// Whether `kind` is in the set.
    pub fn contains(self, kind: FailureKind) -> bool {
        self.with(kind) == self
    }
}

/// How far a request's attempts have got. A hedge reads this, since the layers between may be
/// holding the response back or retrying it.
#[derive(Debug, Default)]
pub struct Progress {
    /// Since when content has been awaited, unless a rate limit is what holds it up.
    pub silent_since: Option<Instant>,
    /// Whether any attempt has given content.
    pub has_content: bool,
    /// The last attempt's failure.
    pub failure: Option<Failure>,
    /// When the delay hint of that failure runs out.
    pub hint_ends: Option<Instant>,
}
