//! How long a key is left alone after the provider has refused it.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::later;

/// The cooldown after a 429 with no hint. It doubles with each one that follows a cooldown.
const FIRST_COOLDOWN: Duration = Duration::from_secs(1);
const MOST_DOUBLINGS: u32 = 5;
/// For this long after a cooldown, calls may still be queueing for the key.
const MEMORY: Duration = Duration::from_secs(60);
/// A few calls that are about to be sent are no queue. Each one more is taken to cost this much.
const NO_QUEUE: usize = 4;
const QUEUED_CALL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cooldown {
    pub(crate) cause: FailureKind,
    pub(crate) until: Instant,
    /// Whether the key should work by then. If not, it is only due for another look.
    pub(crate) is_worth_waiting: bool,
    /// `None` once the key has worked again.
    doublings: Option<u32>,
    /// A digest of the only request or caller that was refused, whose own fault it may be.
    suspect: Option<u64>,
}

impl Cooldown {
    /// The cooldown of a key that was refused with `failure`, perhaps during or after an `earlier` one.
    pub(crate) fn after(
        failure: &Failure,
        earlier: Option<Self>,
        now: Instant,
        longest_wait: Duration,
        revoked_for: Duration,
    ) -> Self {
        let doublings = earlier
            .and_then(|cooldown| Some(cooldown.doublings? + u32::from(cooldown.until <= now)));
        let doublings = doublings.unwrap_or(0).min(MOST_DOUBLINGS);
        let hint = failure.retry_after().filter(|hint| !hint.is_zero());
        let is_worth_waiting = failure.kind() == FailureKind::RateLimited
            && hint.is_none_or(|hint| hint <= longest_wait);
        let length = match is_worth_waiting {
            true => hint.unwrap_or(FIRST_COOLDOWN * (1 << doublings)),
            false => revoked_for,
        };
        let cooldown = Self {
            cause: failure.kind(),
            until: later(now, length),
            is_worth_waiting,
            doublings: Some(doublings),
            suspect: None,
        };
        let longer = earlier.filter(|earlier| earlier.until > cooldown.until);
        longer.unwrap_or(cooldown)
    }

    /// Notes the `suspect` of this refusal, unless another has had the same since the key last
    /// worked.
    pub(crate) fn met_by(mut self, suspect: Option<u64>, earlier: Option<Self>) -> Self {
        let same = earlier.filter(|it| it.cause == self.cause && it.doublings.is_some());
        let others = same.filter(|it| it.suspect != suspect);
        self.suspect = suspect.filter(|_| others.is_none());
        self
    }

    /// A lone suspect's refusal makes others prefer another key, but never do without this one.
    pub(crate) fn as_seen_by(mut self, own: impl FnOnce() -> Option<u64>, now: Instant) -> Self {
        if self.suspect.is_some() && self.suspect != own() {
            self.until = self.until.min(now);
        }
        self
    }

    /// The key has answered. Says whether there is nothing left to remember.
    pub(crate) fn succeeded(&mut self, now: Instant) -> bool {
        if self.until <= now {
            self.doublings = None;
        }
        later(self.until, MEMORY) <= now
    }
}

/// Roughly how long one more call takes to be let out, behind `waiting_calls` others.
pub(crate) fn backlog(waiting_calls: usize) -> Duration {
    let queued = (waiting_calls + 1).saturating_sub(NO_QUEUE);
    QUEUED_CALL * u32::try_from(queued).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after(failure: &Failure, earlier: Option<Cooldown>, now: Instant) -> Cooldown {
        Cooldown::after(failure, earlier, now, 60 * SECOND, 30 * SECOND)
    }

    #[test]
    fn a_hint_is_obeyed_unless_no_call_could_wait_for_it() {
        let now = Instant::now();
        for (hint, length, is_worth_waiting) in [(50, 50, true), (86_400, 30, false)] {
            let failure = Failure::new(FailureKind::RateLimited, "").with_hint(hint * SECOND);
            let cooldown = after(&failure, None, now);
            assert_eq!(cooldown.until - now, length * SECOND);
            assert_eq!(cooldown.is_worth_waiting, is_worth_waiting);
        }
    }

    #[test]
    fn with_no_hint_a_crowd_counts_once_and_the_next_refusal_doubles_the_cooldown() {
        let (failure, now) = (Failure::new(FailureKind::RateLimited, ""), Instant::now());
        let first = after(&failure, None, now);
        assert_eq!(after(&failure, Some(first), now), first);
        let second = after(&failure, Some(first), first.until);
        assert_eq!(second.until - first.until, 2 * SECOND);
    }
}
