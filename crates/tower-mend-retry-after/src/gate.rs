//! Where the calls of one key wait for its scheduler.
//!
//! There is no task. Any call that touches the gate hands out all the grants that are due, and the
//! two oldest waiters keep the timer. A continuation is polled only while its caller reads,
//! so every other waiter has a later timer of its own, in case those two never look.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tower_mend_core::api::{Failure, FailureKind, WaitReason};
use tower_mend_core::call::{CallState, later, lock};
use tower_mend_core::failure::GaveUp;
use tower_mend_core::outage::{Outage, RouteLabel};
use tower_mend_core::request::Outgoing;

use crate::scheduler::{Blocker, Demand, Grant, Scheduler};

/// The spacing of the waiters' own timers.
const BACKUP_INTERVAL: Duration = Duration::from_millis(100);
/// When to look again if only the end of a stream can help.
const IDLE_LOOK: Duration = Duration::from_secs(5);
/// A grant that its call has left unused for this long is out of date.
const GRANT_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct Gate {
    label: RouteLabel,
    state: Mutex<State>,
}

struct State {
    scheduler: Scheduler,
    /// By ticket, the calls that are waiting and those that have yet to pick up their grants.
    sleepers: BTreeMap<u64, Arc<Notify>>,
    granted: BTreeMap<u64, Grant>,
    /// When the next call may be due, and the waiters that keep that time.
    timer: Instant,
    keepers: [u64; 2],
}

impl State {
    fn dispatch(&mut self, now: Instant) {
        let due = loop {
            match self.scheduler.next(now) {
                Ok((ticket, grant)) => {
                    self.granted.insert(ticket, grant);
                    self.sleepers
                        .remove(&ticket)
                        .inspect(|waker| waker.notify_one());
                }
                Err(due) => break due.unwrap_or(now + IDLE_LOOK),
            }
        };
        // The margin keeps two keepers from waking each other over the rounding of a time.
        let is_sooner = due + Duration::from_millis(2) < self.timer;
        self.timer = due;
        for (keeper, (ticket, waker)) in self.keepers.iter_mut().zip(&self.sleepers) {
            if std::mem::replace(keeper, *ticket) != *ticket || is_sooner {
                waker.notify_one();
            }
        }
    }

    fn timer_of(&self, ticket: u64) -> Instant {
        if self.keepers.contains(&ticket) {
            return self.timer;
        }
        let place = (ticket.saturating_sub(self.keepers[0])).min(self.sleepers.len() as u64);
        let delay = BACKUP_INTERVAL.saturating_mul(place.try_into().unwrap_or(u32::MAX));
        later(self.timer, delay)
    }
}

impl Gate {
    pub(crate) fn new(label: RouteLabel) -> Self {
        let now = Instant::now();
        let state = Mutex::new(State {
            scheduler: Scheduler::new(now),
            sleepers: BTreeMap::new(),
            granted: BTreeMap::new(),
            timer: now,
            keepers: [0; 2],
        });
        Self { label, state }
    }

    /// Runs `action` on the scheduler, and then lets out the calls that can go.
    pub(crate) fn update<T>(&self, action: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        self.with_state(|state, now| action(&mut state.scheduler, now))
    }

    pub(crate) fn is_stale(&self) -> bool {
        lock(&self.state).scheduler.is_stale(Instant::now())
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        let (cause, left) = lock(&self.state).scheduler.pause(Instant::now())?;
        (!left.is_zero()).then(|| self.label.outage(cause, left))
    }

    /// Waits for the call's turn, or fails if the call cannot or should not wait that long.
    /// `refresh` brings in what other replicas have learnt meanwhile.
    pub(crate) async fn queue(
        &self,
        request: &Outgoing,
        demand: &Demand,
        refresh: impl Fn(),
    ) -> Result<Grant, Failure> {
        loop {
            let waiter = Waiter::join(self, request, demand);
            let grant = waiter.wait(&refresh).await?;
            if grant.at.elapsed() < GRANT_LIFETIME {
                return Ok(grant);
            }
            self.update(|scheduler, now| scheduler.unsent(now, demand, &grant));
        }
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State, Instant) -> T) -> T {
        let (state, now) = (&mut *lock(&self.state), Instant::now());
        let result = action(state, now);
        if !state.sleepers.is_empty() {
            state.dispatch(now);
        }
        result
    }
}

/// Keeps a call in the queue until it is granted, leaves or is dropped.
struct Waiter<'a> {
    gate: &'a Gate,
    request: &'a Outgoing,
    demand: &'a Demand,
    ticket: u64,
    waker: Arc<Notify>,
}

/// How things stand for a call that is still waiting.
struct Outlook {
    hold: Blocker,
    cause: FailureKind,
    /// The wait that is certain: what is left of a pause, or the time until its cost fits.
    at_least: Duration,
    estimate: Duration,
    look_again: Instant,
}

impl<'a> Waiter<'a> {
    fn join(gate: &'a Gate, request: &'a Outgoing, demand: &'a Demand) -> Self {
        let waker = Arc::new(Notify::new());
        let ticket = gate.with_state(|state, now| {
            let ticket = state.scheduler.join(now, demand.clone());
            state.sleepers.insert(ticket, waker.clone());
            ticket
        });
        Self {
            gate,
            request,
            demand,
            ticket,
            waker,
        }
    }

    async fn wait(&self, refresh: &impl Fn()) -> Result<Grant, Failure> {
        let call = &self.request.call;
        let status = match self.look() {
            Ok(grant) => return Ok(grant),
            Err(status) => status,
        };
        if status.estimate > self.request.directives.terms().queue_limit(status.cause) {
            // With this hint, a call that finds every key's queue in use can join the shortest.
            let failure = status.failure(GaveUp::Waiting, call);
            return Err(match status.hold {
                Blocker::Pause(_) => failure,
                _ => failure.with_hint(status.estimate),
            });
        }
        if let Err(reason) = status.is_affordable(call) {
            return self.last_chance(reason, true);
        }
        let reason = match status.hold {
            Blocker::Pause(_) => WaitReason::SharedPause,
            _ => WaitReason::Queue,
        };
        let turn = self.turn(refresh);
        match call
            .queue(reason, status.cause, status.estimate, turn)
            .await
        {
            Ok(result) => result,
            Err(reason) => self.last_chance(reason, false),
        }
    }

    async fn turn(&self, refresh: &impl Fn()) -> Result<Grant, Failure> {
        let (call, mut leaving) = (&self.request.call, None);
        loop {
            let status = match self.look() {
                Ok(grant) => return Ok(grant),
                Err(status) => status,
            };
            // A new pause may have begun since the last look.
            if let (Blocker::Pause(_), Err(reason)) = (status.hold, status.is_affordable(call)) {
                return Err(status.failure(reason, call));
            }
            // How long the route is worth waiting for depends on what holds it up.
            leaving.take_if(|(cause, _)| *cause != status.cause);
            let (_, leave_at) = *leaving.get_or_insert_with(|| {
                let limit = self.request.directives.terms().queue_limit(status.cause);
                (status.cause, later(Instant::now(), limit))
            });
            if later(Instant::now(), status.at_least) >= leave_at {
                return Err(status.failure(GaveUp::Waiting, call));
            }
            _ = timeout_at(status.look_again.min(leave_at), self.waker.notified()).await;
            refresh();
        }
    }

    fn look(&self) -> Result<Grant, Outlook> {
        let (state, now) = (&mut *lock(&self.gate.state), Instant::now());
        state.dispatch(now);
        if let Some(grant) = state.granted.remove(&self.ticket) {
            return Ok(grant);
        }
        let hold = state.scheduler.hold(now, self.demand);
        let (cause, at_least) = match (hold, state.scheduler.pause(now)) {
            (Blocker::Pause(due), Some((cause, left))) => (cause, left.min(due - now)),
            (Blocker::Room(wait), _) => (FailureKind::RateLimited, wait),
            _ => (FailureKind::RateLimited, Duration::ZERO),
        };
        Err(Outlook {
            hold,
            cause,
            at_least,
            estimate: state.scheduler.estimate(now, self.demand, hold),
            look_again: state.timer_of(self.ticket),
        })
    }

    fn last_chance(&self, reason: GaveUp, is_new: bool) -> Result<Grant, Failure> {
        let status = match self.look() {
            Ok(grant) => return Ok(grant),
            Err(status) => status,
        };
        let ticket = self.ticket;
        let grant = (self.gate).update(|scheduler, now| scheduler.last_chance(now, ticket, is_new));
        grant.ok_or_else(|| status.failure(reason, &self.request.call))
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.gate.with_state(|state, now| {
            state.sleepers.remove(&self.ticket);
            state.scheduler.leave(now, self.ticket);
            if let Some(grant) = state.granted.remove(&self.ticket) {
                state.scheduler.unsent(now, self.demand, &grant);
            }
        });
    }
}

impl Outlook {
    fn is_affordable(&self, call: &CallState) -> Result<(), GaveUp> {
        match self.hold {
            _ if self.at_least.is_zero() && call.limits().waiting.is_zero() => Err(GaveUp::Waiting),
            _ if self.at_least.is_zero() => Ok(()),
            Blocker::Pause(_) => call.may_wait(self.at_least),
            _ if self.at_least > call.limits().waiting => Err(GaveUp::Waiting),
            // A wait for room is no hint of the server's, so the limit on hints does not apply.
            _ => call.may_wait(self.at_least.min(call.limits().longest_hint)),
        }
    }

    /// The provider's own words to this call, if it has had any of the kind that holds it.
    fn failure(&self, reason: GaveUp, call: &CallState) -> Failure {
        let summary = match self.hold {
            Blocker::Pause(_) => "calls with this key are paused, so this one was not sent",
            Blocker::Streams => {
                "as many streams are open as are allowed, so this call was not sent"
            }
            _ => "the rate limit has no room for this call, so it was not sent",
        };
        let unsent = Failure::new(self.cause, summary);
        let failure = match call.last_failure() {
            Some(last) if last.kind() == self.cause => last,
            Some(last) => unsent.with_source(last),
            None => unsent,
        };
        let failure = failure.given_up(reason);
        match self.at_least {
            Duration::ZERO => failure,
            left => failure.with_hint(left),
        }
    }
}
