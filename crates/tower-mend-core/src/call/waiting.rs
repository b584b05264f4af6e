//! Every wait of a call, held to its allowance and its deadline.

use std::time::Duration;

use rand::RngExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::{CallState, Notice, Schedule, WaitReason, later, telemetry};
use crate::failure::{Failure, FailureKind, GaveUp};

impl CallState {
    /// Waits before another try after `failure`, or says why there is none.
    pub async fn back_off(&self, schedule: &Schedule, failure: &Failure) -> Result<(), GaveUp> {
        if std::mem::take(&mut self.spent().next_route.is_switch) && self.requests_left() > 0 {
            return self.draw_on_budget();
        }
        self.wait_to_retry(self.next_delay(schedule, failure), failure)
            .await
    }

    /// Draws the call's next delay, which has grown with each that it has had in any layer.
    pub fn next_delay(&self, schedule: &Schedule, failure: &Failure) -> Duration {
        let (left, mut spent) = (self.waiting_left(), self.spent());
        let chance = (spent.chance.as_mut()).map_or_else(rand::random, RngExt::random);
        let delay = schedule.delay(spent.delays, chance);
        // A delay may shrink to the time that is left. A late one does not shrink by much, unless
        // the server has said when to come back.
        let may_shrink = spent.delays == 0 || left >= delay / 2 || failure.retry_after().is_some();
        match may_shrink && !left.is_zero() {
            true => delay.min(left),
            false => delay,
        }
    }

    /// Waits `delay`, or the hint of `failure` if that is longer, or says why there is no other try.
    pub async fn wait_to_retry(&self, delay: Duration, failure: &Failure) -> Result<(), GaveUp> {
        if self.requests_left() == 0 {
            return Err(GaveUp::Requests);
        }
        let hint = failure.retry_after().unwrap_or_default();
        self.may_wait(hint)?;
        if delay > self.waiting_left() {
            return Err(GaveUp::Waiting);
        }
        let (duration, reason) = match delay < hint {
            true => (hint, WaitReason::ServerHint),
            false => (delay, WaitReason::Backoff),
        };
        if self.outlasts_deadline(duration) {
            return Err(GaveUp::Deadline);
        }
        self.draw_on_budget()?;
        self.spent().delays += 1;
        let mut waiting = self.start_waiting(reason, failure.kind(), duration, duration);
        waiting.reserve(duration);
        sleep(duration).await;
        Ok(())
    }

    /// Whether the call can sit out a pause of `hint` that the server asked for.
    pub fn may_wait(&self, hint: Duration) -> Result<(), GaveUp> {
        if hint > self.limits().longest_hint {
            Err(GaveUp::LongHint)
        } else if hint > self.waiting_left() {
            Err(GaveUp::Waiting)
        } else if self.outlasts_deadline(hint) {
            Err(GaveUp::Deadline)
        } else {
            Ok(())
        }
    }

    /// The longest pause that [`may_wait`](Self::may_wait) would allow now.
    pub fn longest_wait_left(&self) -> Duration {
        let longest = self.limits().longest_hint.min(self.waiting_left());
        let left = self.0.deadline.map(|deadline| deadline - Instant::now());
        left.map_or(longest, |left| {
            longest.min(left.saturating_sub(Duration::from_nanos(1)))
        })
    }

    /// Waits for `turn` in a shared pause or queue, which is expected to take `estimate`.
    pub async fn queue<T>(
        &self,
        reason: WaitReason,
        cause: FailureKind,
        estimate: Duration,
        turn: impl Future<Output = T>,
    ) -> Result<T, GaveUp> {
        let allowed = later(Instant::now(), self.waiting_left());
        let (end, limit) = match self.0.deadline {
            Some(deadline) if deadline <= allowed => (deadline, GaveUp::Deadline),
            _ => (allowed, GaveUp::Waiting),
        };
        let _waiting = self.start_waiting(reason, cause, estimate, self.waiting_left());
        timeout_at(end, turn).await.map_err(|_| limit)
    }

    /// Runs `work` unless the deadline comes first.
    pub async fn before_deadline<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        match self.0.deadline {
            // Boxed, so that calls with no deadline do not carry a timer.
            Some(deadline) => Box::pin(timeout_at(deadline, work))
                .await
                .map_err(|_| self.deadline_failure()),
            None => Ok(work.await),
        }
    }

    /// When the call must be over.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline
    }

    /// The failure of a call whose deadline has come, with the last real failure as its cause.
    pub fn deadline_failure(&self) -> Failure {
        out_of_time(self.last_failure())
    }

    fn draw_on_budget(&self) -> Result<(), GaveUp> {
        match &self.0.budget {
            Some(budget) if !budget.withdraw() => Err(GaveUp::Budget),
            _ => Ok(()),
        }
    }

    fn waiting_left(&self) -> Duration {
        self.limits().waiting.saturating_sub(self.spent().waited)
    }

    fn outlasts_deadline(&self, wait: Duration) -> bool {
        let deadline = self.0.deadline;
        deadline.is_some_and(|deadline| later(Instant::now(), wait) >= deadline)
    }

    fn start_waiting(
        &self,
        reason: WaitReason,
        cause: FailureKind,
        duration: Duration,
        longest: Duration,
    ) -> Waiting<'_> {
        self.record(Notice::Waiting {
            reason,
            cause,
            duration,
        });
        Waiting {
            call: self,
            cause,
            since: Instant::now(),
            longest,
            reserved: Duration::ZERO,
        }
    }
}

pub(super) fn out_of_time(cause: Option<Failure>) -> Failure {
    let summary = "the call cannot finish within `Limits::deadline`";
    let mut failure = Failure::new(FailureKind::LimitExceeded, summary).given_up(GaveUp::Deadline);
    let Some(mut cause) = cause else {
        return failure;
    };
    failure.details_mut().hint = cause.retry_after();
    failure.details_mut().partial = cause.details_mut().partial.take();
    failure.with_source(cause)
}

/// Charges the time that was really waited, also when the wait is cancelled.
struct Waiting<'a> {
    call: &'a CallState,
    cause: FailureKind,
    since: Instant,
    /// Mid-stream a wait ends only when the caller reads on, and its slowness is no wait of ours.
    longest: Duration,
    reserved: Duration,
}

impl Waiting<'_> {
    /// Charges `time` ahead, so that a hedge which waits meanwhile cannot spend it too.
    fn reserve(&mut self, time: Duration) {
        let mut spent = self.call.spent();
        (spent.waited, self.reserved) = (spent.waited.saturating_add(time), time);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let charged = self.call.spent().waited;
        self.call.spent().waited = charged.saturating_sub(self.reserved);
        // A hedged call's waits can overlap.
        let longest = self.longest.min(self.call.waiting_left());
        let waited = self.since.elapsed().min(longest);
        telemetry::waited(self.cause, waited);
        self.call.report().waited += waited;
        let mut spent = self.call.spent();
        spent.waited += waited;
        spent.waited_since_request += waited;
    }
}
