//! Whether a route gets another try.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind, Retry};
use tower_mend_core::call::later;
use tower_mend_core::request::{Patience, RouteTerms};

/// How often a route is tried.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TryLimit {
    /// Never more than this.
    AtMost(u32),
    /// This often if the call has somewhere else to go, and otherwise while its limits allow.
    BeforeFallback(u32),
}

/// The tries of one request on one route.
pub(crate) struct Tries {
    limit: TryLimit,
    failed: u32,
    /// Those that met a rate limit which said when to come back.
    told_to_wait: u32,
    stalled: u32,
    /// Whether the last one got as far as a response's head.
    had_head: bool,
}

impl Tries {
    /// The request has failed on the route this often in `earlier` rounds.
    pub(crate) fn new(limit: TryLimit, earlier: u32) -> Self {
        Self {
            limit,
            failed: earlier,
            told_to_wait: 0,
            stalled: 0,
            had_head: false,
        }
    }

    pub(crate) fn failed(&self) -> u32 {
        self.failed
    }

    pub(crate) fn count(&mut self, failure: &Failure, had_head: bool) {
        let is_hinted = failure.retry_after().is_some_and(|hint| !hint.is_zero());
        self.failed += 1;
        self.told_to_wait += u32::from(is_hinted && failure.kind() == FailureKind::RateLimited);
        self.stalled += u32::from(failure.kind() == FailureKind::Stalled);
        self.had_head = had_head;
    }

    /// What follows `failure`, which has been counted, if a retry would come after `delay`.
    pub(crate) fn next(
        &self,
        failure: &Failure,
        terms: &RouteTerms,
        delay: Duration,
        requests_left: u32,
        now: Instant,
    ) -> Retry {
        let (TryLimit::AtMost(tries) | TryLimit::BeforeFallback(tries)) = self.limit;
        let is_capped = matches!(self.limit, TryLimit::AtMost(_));
        // Each stall has cost minutes. The providers' SDKs wait for a head three times.
        let most_stalls = if self.had_head { 2 } else { 3 };
        if !failure.is_retryable()
            || (is_capped && self.failed - self.told_to_wait >= tries.max(1))
            || (failure.kind() == FailureKind::Stalled && self.stalled >= most_stalls)
        {
            return Retry::No;
        }
        let has_tries = self.failed < tries && requests_left > terms.spare_requests;
        let wait = delay.max(failure.retry_after().unwrap_or_default());
        match terms.patience(failure.kind()) {
            Patience::Unlimited => Retry::After(delay),
            Patience::Tries if has_tries => Retry::After(delay),
            Patience::Until(end) if has_tries && later(now, wait) <= end => Retry::After(delay),
            _ => Retry::Later,
        }
    }
}

#[cfg(test)]
mod tests {
    use FailureKind::{Auth, Overloaded, RateLimited, Server, Stalled};
    use Patience::{Once, Unlimited, Until};
    use Retry::{Later, No};
    use TryLimit::{AtMost, BeforeFallback};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn how_many_tries_fail_before_a_route_is_left() {
        let start = Instant::now();
        let soon = Until(start + 2 * SECOND);
        for (limit, kind, hint, patience, expected) in [
            (BeforeFallback(4), Server, 0, Unlimited, None),
            (
                BeforeFallback(4),
                Server,
                0,
                Patience::Tries,
                Some((4, Later)),
            ),
            (BeforeFallback(4), Server, 0, soon, Some((3, Later))),
            (BeforeFallback(4), Server, 9, soon, Some((1, Later))),
            (BeforeFallback(4), Server, 0, Once, Some((1, Later))),
            (BeforeFallback(4), Stalled, 0, Unlimited, Some((2, No))),
            (BeforeFallback(4), Auth, 0, Unlimited, Some((1, No))),
            (AtMost(4), Server, 0, Unlimited, Some((4, No))),
            (AtMost(4), Server, 0, soon, Some((3, Later))),
            (AtMost(0), Server, 0, Unlimited, Some((1, No))),
            (AtMost(2), Overloaded, 1, Unlimited, Some((2, No))),
            (AtMost(2), RateLimited, 0, Unlimited, Some((2, No))),
            (AtMost(2), RateLimited, 1, Unlimited, None),
            (AtMost(2), RateLimited, 1, Patience::Tries, Some((2, Later))),
        ] {
            let failure = Failure::new(kind, "").with_hint(hint * SECOND);
            let terms = RouteTerms {
                outage: patience,
                rate_limit: patience,
                ..RouteTerms::default()
            };
            let mut tries = Tries::new(limit, 0);
            let mut verdicts = (1..50).map(|count| {
                tries.count(&failure, true);
                let now = start + (count - 1) * SECOND;
                (count, tries.next(&failure, &terms, SECOND, 99, now))
            });
            let left = verdicts.find(|(_, verdict)| *verdict != Retry::After(SECOND));
            assert_eq!(left, expected, "{limit:?} {kind} {hint} {patience:?}");
        }
    }
}
