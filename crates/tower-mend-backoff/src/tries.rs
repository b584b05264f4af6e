//! Whether a route gets another try.

use std::time::Duration;

use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::{FAILOVER_TIME, Failover};

/// How often a route is tried.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TryLimit {
    /// As the user has set it, whatever other routes there are.
    Exactly(u32),
    /// Fewer if another origin is waiting.
    AtMost(u32),
    /// Like that, but with no limit while there is nowhere else to go.
    BeforeFallback(u32),
}

/// What follows a retryable failure.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Another try, unless its delay is longer than this.
    Retry { within: Duration },
    /// A delay, and then an earlier route.
    WaitAndLeave,
    /// No more tries here.
    Leave(GaveUp),
}

/// The tries of one request on one route.
pub(crate) struct Tries {
    limit: TryLimit,
    failed: u32,
    /// Those that came with no delay hint.
    unhinted: u32,
    stalled: u32,
}

impl Tries {
    pub(crate) fn new(limit: TryLimit) -> Self {
        Self {
            limit,
            failed: 0,
            unhinted: 0,
            stalled: 0,
        }
    }

    /// Counts `failure`, which came `elapsed` after the first try began.
    pub(crate) fn after(
        &mut self,
        failure: &Failure,
        had_head: bool,
        failover: Failover,
        elapsed: Duration,
    ) -> Step {
        let is_hinted = failure.retry_after().is_some_and(|hint| !hint.is_zero());
        self.failed += 1;
        self.unhinted += u32::from(!is_hinted);
        if failure.kind() == FailureKind::Stalled {
            self.stalled += 1;
            // Each has cost minutes. The providers' SDKs wait for a head three times.
            if self.stalled >= if had_head { 2 } else { 3 } {
                return Step::Leave(GaveUp::Tries);
            }
        }
        let (tries, is_capped) = match self.limit {
            TryLimit::Exactly(tries) | TryLimit::AtMost(tries) => (tries, true),
            TryLimit::BeforeFallback(tries) => (tries, false),
        };
        // With nowhere to go, only the call's allowance bounds the waits that a server asks for.
        if is_capped && self.unhinted >= tries {
            return Step::Leave(GaveUp::Tries);
        }
        let (is_spent, within) = (self.failed >= tries, Duration::MAX);
        let is_owed_tries = matches!(self.limit, TryLimit::Exactly(_)) && !is_hinted;
        match failover {
            Failover::Now => Step::Leave(GaveUp::Moving),
            Failover::Soon | Failover::AfterTries if is_spent => Step::Leave(GaveUp::Moving),
            Failover::Soon if !is_owed_tries => match FAILOVER_TIME.checked_sub(elapsed) {
                Some(within) => Step::Retry { within },
                None => Step::Leave(GaveUp::Moving),
            },
            Failover::Back { after_tries } if !is_capped && (is_spent || !after_tries) => {
                Step::WaitAndLeave
            }
            _ => Step::Retry { within },
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    /// How many tries fail before the route is left, and how, if that is within 50.
    fn left(limit: TryLimit, failure: &Failure, failover: Failover) -> Option<(u32, Step)> {
        let mut tries = Tries::new(limit);
        (1..50)
            .map(|count| (count, tries.after(failure, true, failover, Duration::ZERO)))
            .find(|(_, step)| !matches!(step, Step::Retry { .. }))
    }

    #[test]
    fn only_a_set_limit_ends_the_tries_of_a_route_that_is_alone() {
        let failure = Failure::new(FailureKind::Server, "");
        let alone = |limit| left(limit, &failure, Failover::Never);
        assert_eq!(alone(TryLimit::BeforeFallback(4)), None);
        let spent = Some((4, Step::Leave(GaveUp::Tries)));
        assert_eq!(alone(TryLimit::Exactly(4)), spent);
    }

    #[test]
    fn a_hinted_wait_is_a_try_only_if_there_is_somewhere_to_go() {
        let failure = Failure::new(FailureKind::Overloaded, "").with_hint(Duration::from_secs(1));
        let limit = TryLimit::Exactly(2);
        assert_eq!(left(limit, &failure, Failover::Never), None);
        let moved = Some((2, Step::Leave(GaveUp::Moving)));
        assert_eq!(left(limit, &failure, Failover::AfterTries), moved);
    }

    #[test]
    fn another_origin_shortens_all_but_the_tries_that_the_user_set() {
        let failure = Failure::new(FailureKind::Server, "");
        let after = |limit, seconds| {
            Tries::new(limit).after(&failure, true, Failover::Soon, Duration::from_secs(seconds))
        };
        let retry = |within| Step::Retry { within };
        assert_eq!(after(TryLimit::AtMost(4), 1), retry(Duration::from_secs(2)));
        assert_eq!(after(TryLimit::AtMost(4), 4), Step::Leave(GaveUp::Moving));
        assert_eq!(after(TryLimit::Exactly(4), 4), retry(Duration::MAX));
    }
}
