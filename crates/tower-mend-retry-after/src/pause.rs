//! The pause of one key, and the calls that wait for it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tower_mend_core::api::{Failure, FailureKind, WaitReason};
use tower_mend_core::call::{CallState, later, lock};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::outage::{Outage, RouteLabel};
use tower_mend_core::request::Outgoing;

use crate::pacer::{Pacer, Permit};
use crate::queue::{Queue, Ticket};

pub(crate) struct Pause {
    label: RouteLabel,
    state: Mutex<State>,
}

struct State {
    pacer: Pacer,
    queue: Queue,
    cause: FailureKind,
    /// When the present pause began, or was last probed.
    checked: Instant,
}

/// How a request got past a pause.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Admission {
    /// In its turn.
    Paced(Permit),
    /// Into the pause, to see whether it still holds.
    Probe,
}

impl Pause {
    pub(crate) fn new(label: RouteLabel, cause: FailureKind, length: Duration) -> Self {
        let now = Instant::now();
        let state = Mutex::new(State {
            pacer: Pacer::paused(now, length),
            queue: Queue::new(now),
            cause,
            checked: now,
        });
        Self { label, state }
    }

    /// A request that got past in this way, if it met the pause at all, was told to wait.
    pub(crate) fn extend(&self, cause: FailureKind, length: Duration, sent: Option<Admission>) {
        let (state, now) = (&mut *lock(&self.state), Instant::now());
        if state.pacer.pause_left(now).is_zero() {
            state.checked = now;
        }
        match sent {
            Some(Admission::Probe) => state.replace(now, length),
            Some(Admission::Paced(permit)) => state.pacer.hinted(now, length, Some(permit)),
            None => state.pacer.hinted(now, length, None),
        }
        state.cause = cause;
    }

    /// Ends the pause, and says whether no call is left to be let out.
    pub(crate) fn end(&self) -> bool {
        let mut state = lock(&self.state);
        state.replace(Instant::now(), Duration::ZERO);
        state.queue.holders() == 0
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        let state = lock(&self.state);
        state.queue.holders() == 0 && state.pacer.is_over(now)
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        let (cause, left) = self.cause_and_time_left();
        (!left.is_zero()).then(|| self.label.outage(cause, left))
    }

    /// Waits for the call's turn, or fails if the call cannot or should not wait that long.
    /// `refresh` brings in what other replicas have learnt meanwhile.
    pub(crate) async fn pass(
        &self,
        request: &Outgoing,
        cooldown: Duration,
        refresh: impl Fn(),
    ) -> Result<Admission, Failure> {
        let call = &request.call;
        let (waiter, cause, estimate) = {
            let (state, now) = (&mut *lock(&self.state), Instant::now());
            if let Some(Ok(permit)) = state.queue.is_clear().then(|| state.pacer.admit(now)) {
                return Ok(Admission::Paced(permit));
            }
            let is_endless = state.pacer.pause_left(now) > call.limits().longest_wait();
            if is_endless && now >= later(state.checked, cooldown) {
                state.checked = now;
                return Ok(Admission::Probe);
            }
            let estimate = state.pacer.estimate(now, state.queue.holders());
            let waiter = Waiter {
                pause: self,
                ticket: state.queue.join(),
                since: now,
            };
            (waiter, state.cause, estimate)
        };
        let queued = async {
            waiter.should_stay(request)?;
            call.queue(
                WaitReason::SharedPause,
                cause,
                estimate,
                waiter.wait(request, refresh),
            )
            .await?
        };
        let permit = queued.await.map_err(|why| self.refusal(why, call))?;
        Ok(Admission::Paced(permit))
    }

    fn cause_and_time_left(&self) -> (FailureKind, Duration) {
        let state = lock(&self.state);
        (state.cause, state.pacer.pause_left(Instant::now()))
    }

    /// The provider's own words to this call, if it has had any of the kind that paused the key.
    fn refusal(&self, reason: GaveUp, call: &CallState) -> Failure {
        let (cause, left) = self.cause_and_time_left();
        let unsent = Failure::new(
            cause,
            "calls with this key are paused, so this one was not sent",
        );
        let failure = match call.last_failure() {
            Some(last) if last.kind() == cause => last,
            Some(last) => unsent.with_source(last),
            None => unsent,
        };
        let failure = failure.given_up(reason);
        match left {
            Duration::ZERO => failure,
            left => failure.with_hint(left),
        }
    }
}

impl State {
    /// What a probe finds is newer than the hint that began the pause, so it may shorten it.
    fn replace(&mut self, now: Instant, length: Duration) {
        self.pacer = Pacer::paused(now, length);
        self.queue.wake_front();
    }
}

/// Keeps a call in the queue until it leaves or is dropped.
struct Waiter<'a> {
    pause: &'a Pause,
    ticket: Ticket,
    since: Instant,
}

impl Waiter<'_> {
    async fn wait(&self, request: &Outgoing, refresh: impl Fn()) -> Result<Permit, GaveUp> {
        loop {
            // A key may have come free, or the route's circuit opened, since the last look.
            let leave_at = self.should_stay(request)?;
            let again = match self.admit() {
                Ok(permit) => return Ok(permit),
                Err(again) => leave_at.map_or(again, |leave_at| leave_at.min(again)),
            };
            _ = timeout_at(again, self.ticket.waker.notified()).await;
            refresh();
        }
    }

    /// Fails if the call is to leave the queue. Otherwise gives when it will, if that is known.
    fn should_stay(&self, request: &Outgoing) -> Result<Option<Instant>, GaveUp> {
        let (cause, left) = self.pause.cause_and_time_left();
        if !left.is_zero() {
            request.call.may_wait(left)?;
        }
        let limit = request.directives.queue_limit(cause);
        match later(Instant::now(), left) >= later(self.since, limit) {
            true => Err(GaveUp::Waiting),
            false => Ok(Some(later(self.since, limit))),
        }
    }

    /// Lets the call out, or says when it should look again.
    fn admit(&self) -> Result<Permit, Instant> {
        let State { pacer, queue, .. } = &mut *lock(&self.pause.state);
        let now = Instant::now();
        match queue.stand(&self.ticket, now, pacer.due(), pacer.interval()) {
            Some(again) => Err(again),
            None => pacer.admit(now),
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.pause.state);
        state.queue.leave(&self.ticket, Instant::now());
    }
}
