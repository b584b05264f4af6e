//! The queue of one key.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::{Ledger, lock};
use tower_mend_core::failure::{FailureExt, GaveUp};
use tower_mend_core::request::Outgoing;

use crate::pace::{Pace, Turn};

pub(crate) struct Gate {
    state: Mutex<State>,
    /// Fair, so calls leave in the order that they came. Its holder watches the clock for all.
    front: tokio::sync::Mutex<()>,
    waiting: AtomicUsize,
}

struct State {
    pace: Pace,
    cause: FailureKind,
}

impl Gate {
    pub(crate) fn paused(cause: FailureKind, hint: Duration) -> Self {
        let pace = Pace::paused(Instant::now(), hint);
        Self {
            state: Mutex::new(State { pace, cause }),
            front: tokio::sync::Mutex::new(()),
            waiting: AtomicUsize::new(0),
        }
    }

    pub(crate) fn hinted(&self, cause: FailureKind, hint: Duration, turn: Option<Turn>) {
        let mut state = lock(&self.state);
        state.pace.hinted(Instant::now(), hint, turn);
        state.cause = cause;
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        self.waiting.load(Ordering::Relaxed) == 0 && lock(&self.state).pace.is_over(now)
    }

    /// Waits for the call's turn, or fails if the call cannot wait that long.
    pub(crate) async fn pass(&self, request: &Outgoing) -> Result<Turn, Failure> {
        let ledger = &request.ledger;
        let now = Instant::now();
        if let Some(turn) = self
            .front
            .try_lock()
            .ok()
            .and_then(|_front| self.admit(now).ok())
        {
            return Ok(turn);
        }
        let (_place, ahead) = Place::take(&self.waiting);
        let (cause, estimate) = {
            let state = lock(&self.state);
            (state.cause, state.pace.estimate(now, ahead))
        };
        let queued = async {
            ledger.may_wait(self.pause_left())?;
            ledger.queue(cause, estimate, self.wait(request)).await?
        };
        queued.await.map_err(|reason| self.refusal(reason, ledger))
    }

    async fn wait(&self, request: &Outgoing) -> Result<Turn, GaveUp> {
        let _front = self.front.lock().await;
        loop {
            // The route's circuit may have opened while the call stood in line.
            let (cause, leash) = (self.cause(), request.directives.leash.as_ref());
            if leash.is_some_and(|leash| !leash.0(cause)) {
                return Err(GaveUp::Tries);
            }
            match self.admit(Instant::now()) {
                Ok(turn) => return Ok(turn),
                Err(next) => {
                    request.ledger.may_wait(self.pause_left())?;
                    sleep_until(next).await;
                }
            }
        }
    }

    fn admit(&self, now: Instant) -> Result<Turn, Instant> {
        lock(&self.state).pace.admit(now)
    }

    fn pause_left(&self) -> Duration {
        lock(&self.state).pace.pause_left(Instant::now())
    }

    fn cause(&self) -> FailureKind {
        lock(&self.state).cause
    }

    /// The provider's own words to this call, if it has had any of the kind that paused the key.
    fn refusal(&self, reason: GaveUp, ledger: &Ledger) -> Failure {
        let cause = self.cause();
        let unsent = Failure::new(
            cause,
            "calls with this key are paused, so this one was not sent",
        );
        let mut failure = match ledger.last_failure() {
            Some(last) if last.kind() == cause => last,
            Some(last) => unsent.with_source(last),
            None => unsent,
        };
        let left = Some(self.pause_left()).filter(|left| !left.is_zero());
        failure.details_mut().hint = left.or(failure.retry_after());
        failure.given_up(reason)
    }
}

/// Counts a call as waiting until it leaves or is dropped.
struct Place<'a>(&'a AtomicUsize);

impl<'a> Place<'a> {
    fn take(waiting: &'a AtomicUsize) -> (Self, usize) {
        (Self(waiting), waiting.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
