//! Whether a route is worth trying, going by what other calls have met.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::later;
use tower_mend_core::failure::is_local;
use tower_mend_core::outage::RouteLabel;

use crate::candidate::is_outage;

/// A circuit is forgotten this long after its last failure or cooldown.
const MEMORY: Duration = Duration::from_secs(600);
/// How many failed requests a circuit can tell from a new one.
const MOST_REQUESTS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CircuitSettings {
    /// How many different requests must fail in a row.
    pub(crate) open_after: u32,
    pub(crate) cooldown: Duration,
}

impl Default for CircuitSettings {
    fn default() -> Self {
        Self {
            open_after: 3,
            cooldown: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CircuitState {
    #[default]
    Closed,
    /// The cooldown is over, and the next call probes the route.
    HalfOpen,
    Open(FailureKind),
}

impl CircuitState {
    pub(crate) fn open_for(self) -> Option<FailureKind> {
        match self {
            Self::Open(cause) => Some(cause),
            Self::Closed | Self::HalfOpen => None,
        }
    }
}

/// A route that has failed since it last answered. A healthy one has no circuit at all.
#[derive(Debug)]
pub(crate) struct Circuit {
    pub(crate) label: RouteLabel,
    /// Digests of the latest requests that failed.
    requests: VecDeque<u64>,
    /// The digest of the caller that sent them, if that was only one. Its key or its prompts may be
    /// what is wrong, so the circuit holds for nobody else.
    pub(crate) only_caller: Option<u64>,
    failures: u32,
    last_failure: Instant,
    /// Why it opened, and when the next probe is due.
    pub(crate) open: Option<(FailureKind, Instant)>,
}

impl Circuit {
    pub(crate) fn new(label: RouteLabel, now: Instant, only_caller: Option<u64>) -> Self {
        Self {
            label,
            only_caller,
            requests: VecDeque::new(),
            failures: 0,
            last_failure: now,
            open: None,
        }
    }

    pub(crate) fn state(&self, now: Instant) -> CircuitState {
        match self.open {
            None => CircuitState::Closed,
            Some((cause, until)) if now < until => CircuitState::Open(cause),
            Some(_) => CircuitState::HalfOpen,
        }
    }

    pub(crate) fn holds_for(&self, caller: impl FnOnce() -> u64) -> bool {
        self.only_caller.is_none_or(|only| only == caller())
    }

    pub(crate) fn is_stale(&self, now: Instant) -> bool {
        let latest = self.open.map_or(self.last_failure, |(_, until)| until);
        now > later(latest, MEMORY)
    }

    /// Counts a `request` that was given up, and says whether that starts a cooldown. Once the
    /// circuit is open, only a probe says anything new.
    pub(crate) fn fail(
        &mut self,
        (caller, request): (u64, u64),
        cause: FailureKind,
        is_probe: bool,
        now: Instant,
        settings: CircuitSettings,
    ) -> bool {
        // A request that fails again may be what is wrong.
        if self.requests.contains(&request) {
            return false;
        }
        self.only_caller.take_if(|only| *only != caller);
        self.requests.truncate(MOST_REQUESTS - 1);
        self.requests.push_front(request);
        (self.failures, self.last_failure) = (self.failures.saturating_add(1), now);
        let opens = match self.open {
            None => self.failures >= settings.open_after,
            Some(_) => is_probe,
        };
        if opens {
            self.open = Some((cause, later(now, settings.cooldown)));
        }
        opens
    }

    /// Lets one call probe the route, and gives the time when the next may. So a probe whose reader
    /// stalls keeps the other calls away for one cooldown at most.
    pub(crate) fn begin_probe(&mut self, now: Instant, cooldown: Duration) -> Option<Instant> {
        let (_, until) = self.open.as_mut().filter(|(_, until)| *until <= now)?;
        *until = later(now, cooldown);
        Some(*until)
    }

    /// The probe that was to last until `limit` has ended without showing anything.
    pub(crate) fn abandon_probe(&mut self, limit: Instant, now: Instant) {
        if let Some((_, until)) = self.open.as_mut().filter(|(_, until)| *until == limit) {
            *until = now;
        }
    }
}

/// Whether `failure` says that the route is down, for other calls too.
pub(crate) fn is_evidence(failure: &Failure) -> bool {
    let details = failure.details();
    is_outage(failure.kind())
        && details.retryable
        && !details.is_about_request
        && !is_local(failure)
}
