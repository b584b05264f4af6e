//! Whether a route is worth trying, going by what other calls have met.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::FailureKind;
use tower_mend_core::call::later;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tripping {
    /// Failed requests in a row that open a circuit.
    pub(crate) failures: u32,
    pub(crate) cooldown: Duration,
}

/// A route that has failed lately. A healthy one has no circuit at all.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Circuit {
    Closed {
        failures: u32,
    },
    Open {
        cause: FailureKind,
        until: Instant,
        probing: bool,
    },
}

/// What a call may do with a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Use,
    /// Try it once, for all; it failed like this.
    Probe(FailureKind),
    /// Pass it over; it failed like this.
    Skip(FailureKind),
}

impl Circuit {
    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub(crate) fn admit(&mut self, now: Instant) -> Admission {
        match self {
            Self::Closed { .. } => Admission::Use,
            Self::Open {
                cause,
                until,
                probing,
            } if *probing || now < *until => Admission::Skip(*cause),
            Self::Open { cause, probing, .. } => {
                *probing = true;
                Admission::Probe(*cause)
            }
        }
    }

    /// Counts `requests` more that have failed since the last success.
    pub(crate) fn count(&mut self, requests: u32) {
        if let Self::Closed { failures } = self {
            *failures = failures.saturating_add(requests);
        }
    }

    /// A call has given the route up. Once open, only a probe says anything new.
    pub(crate) fn given_up(
        &mut self,
        cause: FailureKind,
        probe: bool,
        now: Instant,
        rule: Tripping,
    ) {
        let opens = match self {
            Self::Closed { failures } => *failures >= rule.failures,
            Self::Open { .. } => probe,
        };
        if opens {
            *self = Self::Open {
                cause,
                until: later(now, rule.cooldown),
                probing: false,
            };
        }
    }

    /// The probe ended without showing whether the route is well.
    pub(crate) fn probe_left(&mut self) {
        if let Self::Open { probing, .. } = self {
            *probing = false;
        }
    }
}

/// Whether a failure is about the route, and not about one request or one account.
pub(crate) fn shows_ill_health(kind: FailureKind) -> bool {
    kind.is_transient() && kind != FailureKind::RateLimited
}
