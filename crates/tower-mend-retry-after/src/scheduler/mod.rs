//! Which call goes next on one key, and when. It is handed the time, and does no waiting itself.
//!
//! This file says whether one request can go now. `waiting` orders those that cannot, and
//! `outcomes` updates the limits and the pause from each response.

mod outcomes;
mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{FailureKind, Priority};
use tower_mend_core::request::StatedLimits;
use tower_mend_wire::RawRequest;
use tower_mend_wire::endpoint::rate_limits::RequestSize;

use self::waiting::WaitingCall;
use crate::cost::Amounts;
use crate::pause::{Applicant, Passage, Pause, Suspects};
use crate::queue::{Flow, Queue};
use crate::reserve::RESERVE;
use crate::room::Room;

/// How long a success shows that calls are passing, and a stated limit outlasts its last request.
const LATELY: Duration = Duration::from_secs(60);
/// How long an idle key's spending is remembered, and how long its limits are.
const SPENDING_MEMORY: Duration = Duration::from_secs(2 * 60);
const LIMIT_MEMORY: Duration = Duration::from_secs(60 * 60);
/// Calls of up to this many tokens are all one size.
const SMALLEST_SIZE: u64 = 128;

/// A request that wants to be sent.
#[derive(Clone)]
pub(crate) struct Demand {
    pub(crate) priority: Priority,
    /// A hash of the tenant's name.
    pub(crate) tenant: Option<u64>,
    pub(crate) size: RequestSize,
    pub(crate) request: RawRequest,
}

/// Permission to send a request. It is charged from the time `at`.
pub(crate) struct Grant {
    pub(crate) at: Instant,
    pub(crate) cost: Amounts,
    /// Whether any limit was known, so that other replicas would want to hear of the cost.
    pub(crate) is_metered: bool,
    passage: Passage,
}

/// Why a request cannot go now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blocker {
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
    waiting: BTreeMap<u64, WaitingCall>,
    tickets: u64,
    /// When the oldest waiting call became the oldest.
    oldest_since: Instant,
}

impl Demand {
    /// The size goes by what the request says, so that it does not change as estimates do.
    fn flow(&self) -> Flow {
        Flow {
            priority: self.priority,
            tenant: self.tenant.unwrap_or_default(),
            size: (self.tokens() as u64).max(SMALLEST_SIZE).ilog2(),
        }
    }

    fn tokens(&self) -> f64 {
        let size = &self.size;
        let up_front = size.with_output_limit(size.input);
        (up_front.filter(|_| size.is_charged_up_front())).unwrap_or(size.input)
    }

    fn candidate(&self) -> Applicant<'_> {
        Applicant {
            body: self.request.body(),
            tokens: self.tokens(),
            tenant: self.tenant,
        }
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

    /// Whether the key has been idle so long that a new scheduler would do as well.
    pub(crate) fn is_stale(&self, now: Instant) -> bool {
        let memory = match self.room.is_limited() {
            true => LIMIT_MEMORY,
            false => SPENDING_MEMORY,
        };
        now > self.last_success.unwrap_or(self.epoch) + memory
            && (self.pause.as_ref()).is_none_or(|pause| pause.pacer.is_over(now))
    }

    /// Takes the limits that come with a request. One key can be reached by a route that states
    /// limits and by one that does not, so they are lifted only when none has stated them lately.
    pub(crate) fn configure(&mut self, now: Instant, stated: &StatedLimits, peers: usize) {
        self.room.peers = peers;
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
            Blocker::Turn => true,
            Blocker::Reserve(_) => is_alone && !self.room.has_other_claims(time, demand.flow()),
            Blocker::Room(_) => is_alone && self.room.is_lack_unproven(time, &demand.size),
            Blocker::Streams | Blocker::Pause(_) => false,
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

    /// What keeps `demand` from going now, apart from other waiting calls.
    pub(crate) fn hold(&self, now: Instant, demand: &Demand) -> Blocker {
        let pause = self.pause.as_ref();
        let due = pause.map(|pause| pause.due(demand.candidate()));
        match due.filter(|due| now < *due) {
            Some(due) => Blocker::Pause(due),
            None => self.hold_by_limits(now, demand),
        }
    }

    /// The same, apart from any pause.
    fn hold_by_limits(&self, now: Instant, demand: &Demand) -> Blocker {
        if self.open_streams >= self.streams_for(demand.priority) {
            return Blocker::Streams;
        }
        if !self.room.is_limited() {
            return Blocker::Turn;
        }
        let cost = self.room.cost(&demand.size);
        let wait = self.room.wait(self.seconds(now), demand.flow(), &cost);
        if wait.for_room > 0.0 {
            Blocker::Room(duration(wait.for_room))
        } else if wait.for_reserve > 0.0 {
            Blocker::Reserve(duration(wait.for_reserve))
        } else {
            Blocker::Turn
        }
    }

    /// The cause of the pause, if there is one, and what is left of the time that the server named.
    pub(crate) fn pause(&self, now: Instant) -> Option<(FailureKind, Duration)> {
        let pause = self.pause.as_ref()?;
        Some((pause.cause, pause.pacer.pause_left(now)))
    }

    /// A batch leaves some streams to live calls, as it leaves some tokens.
    fn streams_for(&self, priority: Priority) -> u32 {
        match priority {
            Priority::Low => ((f64::from(self.most_streams) * (1.0 - RESERVE)) as u32).max(1),
            Priority::Normal | Priority::High => self.most_streams,
        }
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

    fn seconds(&self, time: Instant) -> f64 {
        time.saturating_duration_since(self.epoch).as_secs_f64()
    }
}

/// Rounded up to a timer's millisecond, so that the wait is over when the timer fires.
fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).ceil() as u64)
}
