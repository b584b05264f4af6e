//! Which call goes next on one key, and when. It is handed the time, and does no waiting itself.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind, Priority, Usage};
use tower_mend_core::call::later;
use tower_mend_core::replicas::Fact;
use tower_mend_core::request::StatedLimits;
use tower_mend_wire::RawRequest;
use tower_mend_wire::endpoint::rate_limits::{Readings, RequestSize};

use crate::cost::Amounts;
use crate::meter::MINUTE;
use crate::pacer::Pacer;
use crate::pause::{Candidate, Passage, Pause, Suspects};
use crate::queue::{Change, Entry, Flow, Queue};
use crate::reserve::RESERVE;
use crate::room::{Room, Sent};

/// The pause after a 429 that names none.
const ASSUMED_HINT: Duration = Duration::from_secs(1);
/// A limit by the minute accounts for no longer hint than this.
const LONGEST_METERED_HINT: Duration = Duration::from_secs(62);
/// How long a success shows that calls are passing, and a stated limit outlasts its last request.
const LATELY: Duration = Duration::from_secs(60);
/// A call that has been the oldest in the queue for this long goes next, whatever its priority.
const OVERDUE: Duration = Duration::from_secs(90);
/// How many flows are looked at for one that can go while the first cannot.
const LOOKAHEAD: usize = 16;
/// The small calls that pass a large one may add one part in this many to its wait.
const PASSING_DIVISOR: u64 = 8;
/// The weight of a call that takes a whole limit, and of one when no limit is known.
const WHOLE_LIMIT: f64 = 1e9;
const LEAST_WEIGHT: u64 = 10_000;
/// Calls of up to this many tokens are all one size.
const SMALLEST_SIZE: u64 = 128;

/// A request that wants to be sent.
#[derive(Clone)]
pub(crate) struct Demand {
    pub(crate) priority: Priority,
    pub(crate) tenant: u64,
    pub(crate) size: RequestSize,
    pub(crate) request: RawRequest,
}

/// Leave to send a request. It is charged from the time `at`.
pub(crate) struct Grant {
    pub(crate) at: Instant,
    pub(crate) cost: Amounts,
    /// Whether any limit was known, so that other replicas would want to hear of the cost.
    pub(crate) is_metered: bool,
    passage: Passage,
}

/// Why a request cannot go now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    /// As many streams are open as are allowed.
    Streams,
    /// A pause or its pace, until this time.
    Pause(Instant),
    /// Its cost does not fit for this long.
    Room(Duration),
    /// It would fit, but must leave the room to lighter flows for at least this long.
    Reserve(Duration),
    /// Only the calls that are ahead of it.
    Turn,
}

pub(crate) struct Scheduler {
    epoch: Instant,
    room: Room,
    pause: Option<Pause>,
    suspects: Suspects,
    last_success: Option<Instant>,
    open_streams: u32,
    most_streams: u32,
    /// A moving average of how long a call is open.
    stream_seconds: f64,
    stated_until: Instant,
    queue: Queue,
    waiting: BTreeMap<u64, Waiting>,
    tickets: u64,
    /// When the oldest waiting call became the oldest.
    oldest_since: Instant,
}

struct Waiting {
    demand: Demand,
    flow: Flow,
    entry: Entry,
    /// The weight of the calls that may still pass it while it saves up room.
    spare: u64,
}

impl Demand {
    /// The size goes by what the request says, so that it does not change as estimates do.
    fn flow(&self) -> Flow {
        Flow {
            priority: self.priority,
            tenant: self.tenant,
            size: (self.tokens() as u64).max(SMALLEST_SIZE).ilog2(),
        }
    }

    fn tokens(&self) -> f64 {
        self.size.input + self.size.reserved_output()
    }

    fn candidate(&self) -> Candidate<'_> {
        let (body, tokens) = (self.request.body(), self.tokens());
        Candidate { body, tokens }
    }
}

impl Scheduler {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            epoch: now,
            room: Room::default(),
            pause: None,
            suspects: Suspects::default(),
            last_success: None,
            open_streams: 0,
            most_streams: u32::MAX,
            stream_seconds: 1.0,
            stated_until: now,
            queue: Queue::default(),
            waiting: BTreeMap::new(),
            tickets: 0,
            oldest_since: now,
        }
    }

    /// Takes the limits that come with a request. One key can be reached by a route that states
    /// limits and by one that does not, so they are lifted only when none has stated them lately.
    pub(crate) fn configure(&mut self, now: Instant, stated: &StatedLimits, peers: usize) {
        self.room.set_peers(peers);
        if *stated != StatedLimits::default() {
            self.stated_until = now + LATELY;
        } else if now < self.stated_until || !self.waiting.is_empty() {
            return;
        }
        self.most_streams = stated.open_streams.unwrap_or(u32::MAX).max(1);
        self.room.set_stated(stated);
    }

    /// Grants `demand` at once if nothing holds it and no call is waiting.
    pub(crate) fn try_grant(&mut self, now: Instant, demand: &Demand) -> Option<Grant> {
        self.pause.take_if(|pause| pause.pacer.is_over(now));
        if !self.waiting.is_empty() {
            return None;
        }
        // A lone call risks one 429 at most, which is better than a wait that it does not need.
        let (is_alone, time) = (self.open_streams == 0, self.seconds(now));
        let is_free = match self.hold(now, demand) {
            Hold::Turn => true,
            Hold::Reserve(_) => is_alone && !self.room.has_other_claims(time, demand.flow()),
            Hold::Room(_) => is_alone && self.room.is_lack_unproven(time, &demand.size),
            Hold::Streams | Hold::Pause(_) => false,
        };
        is_free.then(|| self.grant(now, demand, false))
    }

    /// Grants `demand` as the probe of a pause that it cannot wait out, if one is due.
    pub(crate) fn try_probe(
        &mut self,
        now: Instant,
        demand: &Demand,
        longest_wait: Duration,
        cooldown: Duration,
    ) -> Option<Grant> {
        let has_stream = self.open_streams < self.most_streams;
        let is_probe = has_stream && self.pause.as_mut()?.take_probe(now, longest_wait, cooldown);
        is_probe.then(|| self.charge(now, demand, Passage::Probe))
    }

    /// Puts `demand` in the queue, and gives its ticket.
    pub(crate) fn join(&mut self, now: Instant, demand: Demand) -> u64 {
        if self.waiting.is_empty() {
            self.oldest_since = now;
        }
        self.tickets += 1;
        let share = self.room.share(&self.room.cost(&demand.size)).min(1.0);
        let entry = Entry {
            ticket: self.tickets,
            weight: ((share * WHOLE_LIMIT) as u64).max(LEAST_WEIGHT),
        };
        let flow = demand.flow();
        self.queue.change(flow, entry, Change::Joins);
        let call = Waiting {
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
    /// and the reserve are reasons to delay a call, but not to fail it.
    pub(crate) fn last_chance(&mut self, now: Instant, ticket: u64, is_new: bool) -> Option<Grant> {
        let demand = &self.waiting.get(&ticket)?.demand;
        let cost = self.room.cost(&demand.size);
        let may_fit = match self.hold(now, demand) {
            Hold::Reserve(_) | Hold::Turn => true,
            // A crowd that runs out of time together would all be refused.
            Hold::Room(_) => is_new && self.room.is_lack_estimated(self.seconds(now), &cost),
            Hold::Streams | Hold::Pause(_) => false,
        };
        may_fit.then(|| self.serve(now, ticket))?
    }

    /// What keeps `demand` from going now, apart from other waiting calls.
    pub(crate) fn hold(&self, now: Instant, demand: &Demand) -> Hold {
        let due = self
            .pause
            .as_ref()
            .map(|pause| pause.due(demand.candidate()));
        if let Some(due) = due.filter(|due| now < *due) {
            return Hold::Pause(due);
        }
        if self.open_streams >= self.most_streams {
            return Hold::Streams;
        }
        let cost = self.room.cost(&demand.size);
        let wait = self.room.wait(self.seconds(now), demand.flow(), &cost);
        if wait.for_room > 0.0 {
            Hold::Room(duration(wait.for_room))
        } else if wait.for_reserve > 0.0 {
            Hold::Reserve(duration(wait.for_reserve))
        } else {
            Hold::Turn
        }
    }

    /// Roughly how long the newest call of its flow waits, with `hold` on it.
    pub(crate) fn estimate(&self, now: Instant, demand: &Demand, hold: Hold) -> Duration {
        let turns = self.queue.turns(demand.flow()).min(self.waiting.len());
        let ahead = turns.saturating_sub(1);
        let each = self.room.share(&self.room.cost(&demand.size)) * MINUTE;
        let metered = duration(each * ahead as f64);
        match (hold, &self.pause) {
            (Hold::Pause(_), Some(pause)) => pause.pacer.estimate(now, ahead).max(metered),
            (Hold::Room(own) | Hold::Reserve(own), _) => own.saturating_add(metered),
            (Hold::Streams, _) => {
                let rounds = turns as f64 / f64::from(self.most_streams);
                duration(rounds * self.stream_seconds).max(metered)
            }
            _ => metered,
        }
    }

    /// The cause of the pause, if there is one, and what is left of the time that the server named.
    pub(crate) fn pause(&self, now: Instant) -> Option<(FailureKind, Duration)> {
        let pause = self.pause.as_ref()?;
        Some((pause.cause, pause.pacer.pause_left(now)))
    }

    /// Takes in the head of a successful response. Gives what other replicas should hear.
    pub(crate) fn answered(
        &mut self,
        now: Instant,
        demand: &Demand,
        grant: &Grant,
        readings: &Readings,
    ) -> Option<Fact> {
        let sent = self.sent(demand, grant);
        self.room.answered(self.seconds(now), &sent, readings);
        self.suspects.passed(now, demand.request.body(), grant.at);
        self.last_success = Some(now);
        self.pause
            .take_if(|pause| pause.is_disproved_by(demand.request.body(), grant.at));
        matches!(grant.passage, Passage::Probe).then(|| {
            self.resume(now);
            Fact::Available
        })
    }

    /// Takes in a failure, which has `readings` if it came in place of a head. Gives what other
    /// replicas should hear.
    pub(crate) fn failed(
        &mut self,
        now: Instant,
        demand: &Demand,
        grant: &Grant,
        failure: &Failure,
        readings: Option<&Readings>,
    ) -> Option<Fact> {
        let kind = failure.kind();
        let hint = failure.retry_after().filter(|hint| !hint.is_zero());
        let is_limit = kind == FailureKind::RateLimited && failure.details().retryable;
        let (sent, time) = (self.sent(demand, grant), self.seconds(now));
        match readings {
            Some(readings) if is_limit => {
                let seconds = hint.map(|hint| hint.as_secs_f64());
                let is_explained = self.room.refused(time, &sent, readings, seconds);
                if is_explained && hint.is_none_or(|hint| hint <= LONGEST_METERED_HINT) {
                    return None;
                }
            }
            // Otherwise an outage's retries would use up the limit. If the provider has charged
            // for this one after all, its next reading shows that.
            Some(readings) => {
                self.room.refund(&sent);
                self.room.read(time, &sent, readings);
            }
            None => {}
        }
        // A guess does not overturn what the server has said.
        let assumes = is_limit && !matches!(grant.passage, Passage::Probe);
        let length = hint.or(assumes.then_some(ASSUMED_HINT));
        let length =
            length.filter(|_| kind.is_transient() && !failure.details().is_about_request)?;
        if self.suspects.refused(now, demand.request.body(), grant.at) {
            return None;
        }
        let request = demand.candidate();
        self.pause.take_if(|pause| pause.pacer.is_over(now));
        let pause = match &mut self.pause {
            Some(pause) => {
                pause.extend(now, kind, length, Some((request, &grant.passage)));
                pause
            }
            none => {
                let were_passing = self.last_success.is_some_and(|last| now < last + LATELY);
                none.insert(Pause::new(now, kind, length).after(request, were_passing))
            }
        };
        (!pause.is_in_doubt()).then_some(Fact::Unavailable(kind, length))
    }

    /// The request's response has ended, in any way.
    pub(crate) fn finished(&mut self, now: Instant, demand: &Demand, grant: &Grant, usage: &Usage) {
        self.open_streams -= 1;
        self.stream_seconds += ((now - grant.at).as_secs_f64() - self.stream_seconds) / 8.0;
        let sent = self.sent(demand, grant);
        self.room.settle(self.seconds(now), &sent, usage);
    }

    /// The request was granted, but will not be sent.
    pub(crate) fn unsent(&mut self, now: Instant, demand: &Demand, grant: &Grant) {
        self.room.refund(&self.sent(demand, grant));
        self.finished(now, demand, grant, &Usage::default());
    }

    /// Takes in what another replica has found out.
    pub(crate) fn hear(&mut self, now: Instant, fact: &Fact) {
        match (fact, &mut self.pause) {
            (&Fact::Unavailable(cause, left), Some(pause)) => pause.extend(now, cause, left, None),
            (&Fact::Unavailable(cause, left), none) => *none = Some(Pause::new(now, cause, left)),
            (Fact::Available, _) => self.resume(now),
        }
    }

    /// Counts what another replica spent at the time `at`.
    pub(crate) fn hear_spending(&mut self, at: Instant, amounts: &Amounts) {
        let before_epoch = self.epoch.saturating_duration_since(at).as_secs_f64();
        self.room.charge(self.seconds(at) - before_epoch, amounts);
    }

    /// Ends the pause. Calls that it has held back still leave at a pace.
    fn resume(&mut self, now: Instant) {
        match &mut self.pause {
            Some(pause) if !self.waiting.is_empty() => {
                pause.pacer = Pacer::paused(now, Duration::ZERO)
            }
            pause => *pause = None,
        }
    }

    /// The call that goes next, and the one that it passes, if that is saving up room.
    fn choose(&self, now: Instant) -> Result<(u64, Option<u64>), Option<Instant>> {
        let oldest = self.waiting.keys().next().copied();
        let overdue = oldest.filter(|_| now >= self.oldest_since + OVERDUE);
        let fronts = self.queue.fronts().take(LOOKAHEAD);
        let (mut soonest, mut held, mut saver) = (None::<Instant>, None, None::<&Waiting>);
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
                Hold::Turn => return Ok(chosen),
                Hold::Reserve(_) if overdue == Some(ticket) => return Ok(chosen),
                Hold::Pause(due) => due,
                Hold::Reserve(wait) => {
                    held = Some((priority, taken.min(RESERVE)));
                    later(now, wait)
                }
                Hold::Room(wait) => {
                    held = Some((priority.min(Priority::Normal), RESERVE));
                    saver.get_or_insert(call);
                    later(now, wait)
                }
                Hold::Streams => break,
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

    fn grant(&mut self, now: Instant, demand: &Demand, has_waited: bool) -> Grant {
        let pause = self.pause.as_mut();
        let passage = pause.map_or(Passage::Free, |pause| pause.pass(now, has_waited));
        self.charge(now, demand, passage)
    }

    fn charge(&mut self, now: Instant, demand: &Demand, passage: Passage) -> Grant {
        let cost = self.room.cost(&demand.size);
        self.room.spend(self.seconds(now), demand.flow(), &cost);
        self.open_streams += 1;
        Grant {
            at: now,
            cost,
            is_metered: self.room.is_limited(),
            passage,
        }
    }

    fn sent<'a>(&self, demand: &'a Demand, grant: &Grant) -> Sent<'a> {
        Sent {
            at: self.seconds(grant.at),
            size: &demand.size,
            cost: grant.cost,
        }
    }

    fn seconds(&self, time: Instant) -> f64 {
        time.saturating_duration_since(self.epoch).as_secs_f64()
    }
}

/// Rounded up to a timer's millisecond, so that the wait is over when the timer fires.
fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).ceil() as u64)
}
