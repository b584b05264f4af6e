//! The calls that could not go at once, and which of them goes next.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::Priority;
use tower_mend_core::call::later;

use super::{Blocker, Demand, Grant, Scheduler, duration};
use crate::meter::MINUTE;
use crate::queue::{Change, Flow, QueuedCall};
use crate::reserve::RESERVE;

/// A call that has been the oldest in the queue for this long goes next, whatever its priority.
const OVERDUE: Duration = Duration::from_secs(90);
/// How many flows are looked at for one that can go while the first cannot.
const LOOKAHEAD: usize = 16;
/// The small calls that pass a large one may add one part in this many to its wait.
const PASSING_DIVISOR: u64 = 8;
/// The weight of a call that takes a whole limit.
const WHOLE_LIMIT: f64 = 1e9;
/// The weight of the smallest call, and of every call while no limit is known.
const LEAST_WEIGHT: u64 = 10_000;

/// A call in the queue.
pub(super) struct WaitingCall {
    demand: Demand,
    flow: Flow,
    entry: QueuedCall,
    /// The weight of the calls that may still pass it while it saves up room.
    spare: u64,
}

impl Scheduler {
    /// Puts `demand` in the queue, and gives its ticket.
    pub(crate) fn join(&mut self, now: Instant, demand: Demand) -> u64 {
        if self.waiting.is_empty() {
            self.oldest_since = now;
        }
        self.tickets += 1;
        let share = self.room.share(&self.room.cost(&demand.size)).min(1.0);
        let entry = QueuedCall {
            ticket: self.tickets,
            weight: ((share * WHOLE_LIMIT) as u64).max(LEAST_WEIGHT),
        };
        let flow = demand.flow();
        self.queue.change(flow, entry, Change::Joins);
        let call = WaitingCall {
            demand,
            flow,
            entry,
            spare: entry.weight / PASSING_DIVISOR,
        };
        self.waiting.insert(entry.ticket, call);
        entry.ticket
    }

    pub(crate) fn leave(&mut self, now: Instant, ticket: u64) {
        self.remove(now, ticket, Change::Leaves);
    }

    /// Grants the next waiting call, or gives the time when one may be due, if time will tell.
    pub(crate) fn next(&mut self, now: Instant) -> Result<(u64, Grant), Option<Instant>> {
        let (ticket, passed) = self.choose(now)?;
        let weight = self.waiting.get(&ticket).ok_or(None)?.entry.weight;
        if let Some(saver) = passed.and_then(|ticket| self.waiting.get_mut(&ticket)) {
            saver.spare -= weight;
        }
        Ok((ticket, self.serve(now, ticket).ok_or(None)?))
    }

    /// Grants a call that can wait no longer, if the provider may well take it. Our own estimate
    /// and the reserve are reasons to delay a call, but not to fail it. Nor is the pace after a
    /// pause, for a call that `is_new` because it may not wait at all.
    pub(crate) fn last_chance(&mut self, now: Instant, ticket: u64, is_new: bool) -> Option<Grant> {
        let demand = &self.waiting.get(&ticket)?.demand;
        let cost = self.room.cost(&demand.size);
        let is_only_paced = self.pause(now).is_some_and(|(_, left)| left.is_zero());
        let hold = match is_new && is_only_paced {
            true => self.hold_by_limits(now, demand),
            false => self.hold(now, demand),
        };
        let may_fit = match hold {
            Blocker::Reserve(_) | Blocker::Turn => true,
            // A crowd that runs out of time together would all be refused.
            Blocker::Room(_) => is_new && self.room.is_lack_estimated(self.seconds(now), &cost),
            Blocker::Streams | Blocker::Pause(_) => false,
        };
        may_fit.then(|| self.serve(now, ticket))?
    }

    /// Roughly how long the newest call of its flow waits, with `hold` on it.
    pub(crate) fn estimate(&self, now: Instant, demand: &Demand, hold: Blocker) -> Duration {
        let turns = self.queue.turns(demand.flow()).min(self.waiting.len());
        let ahead = turns.saturating_sub(1);
        let each = self.room.share(&self.room.cost(&demand.size)) * MINUTE;
        let metered = duration(each * ahead as f64);
        match (hold, &self.pause) {
            (Blocker::Pause(_), Some(pause)) => pause.pacer.estimate(now, ahead).max(metered),
            (Blocker::Room(own) | Blocker::Reserve(own), _) => own.saturating_add(metered),
            (Blocker::Streams, _) => {
                let rounds = turns as f64 / f64::from(self.most_streams);
                duration(rounds * self.stream_seconds).max(metered)
            }
            _ => metered,
        }
    }

    /// The call that goes next, and the one that it passes, if that is saving up room.
    fn choose(&self, now: Instant) -> Result<(u64, Option<u64>), Option<Instant>> {
        let oldest = self.waiting.keys().next().copied();
        let overdue = oldest.filter(|_| now >= self.oldest_since + OVERDUE);
        let fronts = self.queue.fronts().take(LOOKAHEAD);
        let (mut soonest, mut held, mut saver) = (None::<Instant>, None, None::<&WaitingCall>);
        for ticket in overdue.into_iter().chain(fronts.map(|entry| entry.ticket)) {
            let call = self.waiting.get(&ticket).ok_or(None)?;
            if saver.is_some_and(|saver| call.entry.weight > saver.spare) {
                continue;
            }
            // Only a light flow may pass a call that is held, and passing makes it heavy.
            let priority = call.flow.priority;
            let taken = self.room.share_taken(self.seconds(now), call.flow);
            if held.is_some_and(|(least, most)| priority < least || taken >= most) {
                continue;
            }
            let chosen = (ticket, saver.map(|saver| saver.entry.ticket));
            let due = match self.hold(now, &call.demand) {
                Blocker::Turn => return Ok(chosen),
                Blocker::Reserve(_) if overdue == Some(ticket) => return Ok(chosen),
                Blocker::Pause(due) => due,
                Blocker::Reserve(wait) => {
                    held = Some((priority, taken.min(RESERVE)));
                    later(now, wait)
                }
                Blocker::Room(wait) => {
                    held = Some((priority.min(Priority::Normal), RESERVE));
                    saver.get_or_insert(call);
                    later(now, wait)
                }
                Blocker::Streams => continue,
            };
            soonest = Some(soonest.map_or(due, |other| other.min(due)));
        }
        Err(soonest)
    }

    fn serve(&mut self, now: Instant, ticket: u64) -> Option<Grant> {
        let demand = self.remove(now, ticket, Change::IsServed)?;
        Some(self.grant(now, &demand, true))
    }

    fn remove(&mut self, now: Instant, ticket: u64, change: Change) -> Option<Demand> {
        if self.waiting.keys().next() == Some(&ticket) {
            self.oldest_since = now;
        }
        let call = self.waiting.remove(&ticket)?;
        self.queue.change(call.flow, call.entry, change);
        Some(call.demand)
    }
}
