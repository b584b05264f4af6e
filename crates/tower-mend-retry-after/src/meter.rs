//! How much of one limit is in use: our own spending, corrected by the provider's readings.
//!
//! Times are seconds since the key was first used.

use std::collections::VecDeque;

use tower_mend_wire::endpoint::rate_limits::Reading;

/// Limits are by the minute. A longer one is left to its 429 and the pause that follows.
pub(crate) const MINUTE: f64 = 60.0;
/// Requests that are sent within this time of each other may reach the provider in any order.
const REORDERING: f64 = 0.5;
/// How long spending counts in a window. The request may have arrived later than it was sent.
const WINDOW: f64 = MINUTE + REORDERING;
/// Spending within this time shares one entry, which bounds the log.
const GRAIN: f64 = 0.25;
/// How far a provider's reset time may be from the one that its other headers imply.
const RESET_TOLERANCE: f64 = 1.0;
/// Until the provider has refused a call for lack of room, a reading is believed only up to this
/// many times our own spending. A header that is stuck at zero then holds nobody.
const PLAUSIBLE_USE: f64 = 4.0;
/// How long a refusal vouches for readings, and how long a limit outlives its last reading.
const MEMORY: f64 = 5.0 * MINUTE;
/// The most minutes' worth by which a bucket is taken to be overdrawn.
const DEEPEST_DEBT: f64 = 10.0;

/// How room comes back.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Refill {
    /// Steadily, the whole limit in a minute.
    Bucket,
    /// A minute after it was spent, or at the reset time if that is sooner. This never overruns a
    /// limit of any shape, so it is assumed unless the readings fit a bucket.
    Window,
}

/// What was spent between two times.
struct Spending {
    first: f64,
    last: f64,
    /// When a window gives it back.
    returns_at: f64,
    amount: f64,
    /// The part whose requests have had no reading yet.
    unread: f64,
}

pub(crate) struct Meter {
    pub(crate) limit: Option<f64>,
    refill: Refill,
    log: VecDeque<Spending>,
    /// What open calls are expected to be charged as they go.
    promised: f64,
    recent: Decaying,
    /// When the first reading came.
    known_since: f64,
    /// When the request of the newest reading was sent.
    read_at: f64,
    /// The time and the highest use of the newest readings whose order is unknown.
    peak: (f64, f64),
    believed_until: f64,
    /// Some servers name the time when their oldest request expires, and not when all have.
    reset_frees_all: bool,
    refusal: Option<RefusedCost>,
}

/// The provider has said when a request of this cost will fit.
#[derive(Clone, Copy)]
struct RefusedCost {
    cost: f64,
    retry_at: f64,
}

/// How many seconds a call has to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RoomWait {
    /// Until its cost fits.
    pub(crate) for_room: f64,
    /// At least this long until it fits and leaves the reserve too.
    pub(crate) for_reserve: f64,
}

/// A sum that fades with time, so that steady spending makes it about a minute's worth.
#[derive(Clone, Copy, Default)]
pub(crate) struct Decaying {
    sum: f64,
    at: f64,
}

impl Decaying {
    pub(crate) fn value(&self, now: f64) -> f64 {
        self.sum * ((self.at - now).min(0.0) / MINUTE).exp()
    }

    pub(crate) fn add(&mut self, now: f64, amount: f64) {
        (self.sum, self.at) = ((self.value(now) + amount).max(0.0), now.max(self.at));
    }
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            limit: None,
            refill: Refill::Window,
            log: VecDeque::new(),
            promised: 0.0,
            recent: Decaying::default(),
            known_since: 0.0,
            read_at: f64::NEG_INFINITY,
            peak: (f64::NEG_INFINITY, 0.0),
            believed_until: f64::NEG_INFINITY,
            reset_frees_all: true,
            refusal: None,
        }
    }
}

impl Meter {
    pub(crate) fn is_window(&self) -> bool {
        self.refill == Refill::Window
    }

    /// Whether the provider has lately refused a call for lack of room.
    pub(crate) fn is_confirmed(&self, now: f64) -> bool {
        now <= self.believed_until
    }

    /// Whether the provider has said that a request of about `cost` does not fit yet.
    pub(crate) fn has_refused(&self, now: f64, cost: f64) -> bool {
        let refusal = self.refusal.filter(|refusal| now < refusal.retry_at);
        refusal.is_some_and(|refusal| cost >= refusal.cost / 2.0)
    }

    /// How long until `cost` fits, and until it fits with `reserve` left for other calls.
    pub(crate) fn wait(&self, now: f64, cost: f64, reserve: f64) -> RoomWait {
        let Some(limit) = self.limit else {
            return RoomWait::default();
        };
        let reserve = reserve.min(limit - cost);
        // A millionth of a request is a rounding error.
        let lacking = cost + self.promised + self.used(now, now) - limit - 1e-6;
        let mut wait = match self.refill {
            Refill::Bucket => RoomWait {
                for_room: lacking.max(0.0) * MINUTE / limit,
                for_reserve: (lacking + reserve).max(0.0) * MINUTE / limit,
            },
            Refill::Window => self.wait_in_window(now, limit, lacking, reserve),
        };
        if let Some(refusal) = self.refusal {
            let left = (refusal.retry_at - now).max(0.0);
            if cost <= refusal.cost * 1.5 {
                wait.for_room = wait.for_room.min(left);
                wait.for_reserve = wait.for_reserve.min(left);
            }
            if self.has_refused(now, cost) {
                wait.for_room = wait.for_room.max(left);
            }
        }
        wait
    }

    /// Room that lies idle in a window is lost. So the reserve is kept only as far as what the window
    /// gives back in the next half minute falls short of an even supply.
    fn wait_in_window(&self, now: f64, limit: f64, lacking: f64, reserve: f64) -> RoomWait {
        let mut wait = RoomWait::default();
        if lacking + reserve <= 0.0 {
            return wait;
        }
        let rate = limit / WINDOW;
        let (mut returned, mut shortfall, mut next_return) = (0.0, 0.0_f64, WINDOW);
        for entry in self.log.iter().filter(|entry| entry.returns_at > now) {
            let time = entry.returns_at - now;
            if returned < lacking {
                wait.for_room = wait.for_room.max(time);
            }
            shortfall = shortfall.max(rate * time.min(MINUTE / 2.0) - returned);
            next_return = next_return.min(time);
            returned += entry.amount;
        }
        if returned < lacking {
            // The rest is promised to open calls.
            wait.for_room = wait.for_room.max(lacking / rate);
        }
        wait.for_reserve = ((lacking + shortfall).max(0.0) / rate).min(next_return);
        wait
    }

    /// Notes that `amount` was spent at the time `at`.
    pub(crate) fn spend(&mut self, at: f64, amount: f64) {
        self.refusal.take_if(|refusal| at >= refusal.retry_at);
        self.recent.add(at, amount);
        // What another replica spent can be heard of late. Counting it from now is on the safe side.
        let at = self.log.back().map_or(at, |entry| entry.last.max(at));
        let returns_at = at + WINDOW;
        match self.log.back_mut() {
            Some(entry) if at < entry.first + GRAIN && at < entry.returns_at => {
                (entry.last, entry.returns_at) = (at, returns_at);
                entry.amount += amount;
                entry.unread += amount;
            }
            _ => self.log.push_back(Spending {
                first: at,
                last: at,
                returns_at,
                amount,
                unread: amount,
            }),
        }
        // A reading that is slow to come is compared with the log as it was when its request left.
        let is_old = |entry: &Spending| at > entry.last + 2.0 * WINDOW;
        while self.log.front().is_some_and(is_old) {
            self.log.pop_front();
        }
    }

    /// Holds room for what an open call will be charged as it goes.
    pub(crate) fn promise(&mut self, amount: f64) {
        self.promised += amount;
    }

    /// The call that was sent at `sent` has ended, and was charged `amount` in all.
    pub(crate) fn fulfil(&mut self, now: f64, sent: f64, promised: f64, amount: f64) {
        self.promised = (self.promised - promised).max(0.0);
        // What was charged before the newest reading is in that reading.
        let unread = amount * ((now - self.read_at) / (now - sent)).min(1.0);
        self.recent.add(now, amount - unread);
        self.spend(now, unread);
    }

    /// Changes what the request that was sent at `sent` is taken to have cost.
    pub(crate) fn adjust(&mut self, sent: f64, change: f64) {
        self.recent.add(sent, change);
        if let Some(entry) = self.entry_at(sent) {
            entry.amount = (entry.amount + change).max(0.0);
        }
    }

    /// Takes in the answer to a request of `cost` that was sent at `sent`.
    pub(crate) fn answered(&mut self, now: f64, sent: f64, cost: f64, reading: Option<&Reading>) {
        if let Some(entry) = self.entry_at(sent) {
            entry.unread = (entry.unread - cost).max(0.0);
        }
        match reading {
            Some(reading) if sent + REORDERING >= self.read_at && now < sent + WINDOW => {
                if self.limit.is_none() {
                    self.known_since = now;
                }
                self.read_at = self.read_at.max(sent);
                self.correct(now, sent, reading);
            }
            // An old reading says nothing of the room now, but it still names the limit.
            Some(reading) if self.read_at == f64::NEG_INFINITY => self.limit = Some(reading.limit),
            None if sent > self.read_at + MEMORY => self.limit = None,
            _ => {}
        }
    }

    /// Notes that the provider has refused a request of `cost` for lack of room under this limit.
    pub(crate) fn refused(&mut self, now: f64, sent: f64, cost: f64, hint: Option<f64>) {
        self.believed_until = now + MEMORY;
        if self.limit.is_some() && self.is_window() && sent > self.known_since {
            self.reset_frees_all = false;
        }
        self.refusal = hint.map(|hint| RefusedCost {
            cost,
            retry_at: now + hint,
        });
    }

    fn correct(&mut self, now: f64, sent: f64, reading: &Reading) {
        let Some(mut used) = self.learn_shape(reading) else {
            self.limit = None;
            return;
        };
        self.limit = Some(reading.limit);
        if !self.is_confirmed(now) {
            used = used.min(PLAUSIBLE_USE * self.recent.value(now));
        }
        if sent > self.peak.0 + REORDERING {
            self.peak = (sent, used);
        }
        self.peak.1 = self.peak.1.max(used);

        // The reading may or may not include the requests that were sent at about the same time. So
        // it gives a range, and the log is changed only as far as it lies outside that.
        let (from, to) = (sent - REORDERING, sent + REORDERING);
        let nearby = (self.log.iter()).filter(|entry| entry.last >= from && entry.first <= to);
        let unread: f64 = nearby.map(|entry| entry.unread).sum();
        let most = (self.peak.1 + unread + reading.rounding).min(reading.limit.max(used));
        let believed = self.used(sent, to);
        let corrected = believed.min(most).max(used - reading.rounding);

        if self.is_window() {
            let reset = reading.reset.as_ref().filter(|_| self.reset_frees_all);
            let reset_at = reset.map_or(f64::INFINITY, |reset| to + reset.end());
            self.correct_window(sent, corrected - believed, reset_at);
        } else {
            self.correct_bucket(sent, corrected);
        }
    }

    /// Gives the use that `reading` shows, unless its limit is not by the minute.
    fn learn_shape(&mut self, reading: &Reading) -> Option<f64> {
        let used = reading.limit - reading.remaining;
        let Some(reset) = &reading.reset else {
            self.refill = Refill::Window;
            return Some(used);
        };
        let (earliest, latest) = (*reset.start(), *reset.end());
        let could_be_bucket = self.limit.is_none() || !self.is_window();
        if earliest > MINUTE + RESET_TOLERANCE {
            let is_overdrawn = reading.remaining == 0.0 && self.limit.is_some() && could_be_bucket;
            return is_overdrawn.then(|| reading.limit * (earliest / MINUTE).min(DEEPEST_DEBT));
        }
        // A bucket's reset time is the time that it takes to refill what is used.
        let seconds = |amount: f64| amount / reading.limit * MINUTE;
        let tolerance = RESET_TOLERANCE + seconds(reading.rounding);
        let fits = (earliest - tolerance..=latest + tolerance).contains(&seconds(used));
        // A window that has just been filled fits too, so only light use overturns that finding.
        self.refill = match fits && (could_be_bucket || used < reading.limit / 2.0) {
            true => Refill::Bucket,
            false => Refill::Window,
        };
        Some(used)
    }

    /// A surplus is taken from the oldest entries, so that no room is expected back too early.
    fn correct_window(&mut self, sent: f64, change: f64, reset_at: f64) {
        if let Some(entry) = self.entry_at(sent) {
            entry.amount += change.max(0.0);
        }
        let mut surplus = (-change).max(0.0);
        let was_counted = |entry: &&mut Spending| {
            entry.returns_at > sent && entry.first <= sent + REORDERING && entry.last < reset_at
        };
        for entry in self.log.iter_mut().filter(was_counted) {
            let taken = surplus.min(entry.amount);
            (entry.amount, surplus) = (entry.amount - taken, surplus - taken);
            entry.returns_at = entry.returns_at.min(reset_at);
        }
    }

    /// A bucket has no memory of when it was drawn on, so all use until `sent` goes in one entry.
    fn correct_bucket(&mut self, sent: f64, used: f64) {
        let is_past = |entry: &Spending| entry.last < sent - 2.0 * REORDERING;
        while self.log.front().is_some_and(is_past) {
            self.log.pop_front();
        }
        let is_counted = |entry: &&mut Spending| entry.first <= sent + REORDERING;
        let counted = self.log.iter_mut().take_while(is_counted);
        counted.for_each(|entry| entry.amount = 0.0);
        if let Some(entry) = self.entry_at(sent) {
            entry.amount = used;
        }
    }

    /// What is in use at the time `at`, of all that was spent until `spent_by`.
    fn used(&self, at: f64, spent_by: f64) -> f64 {
        let entries = self.log.iter().take_while(|entry| entry.first <= spent_by);
        if self.is_window() {
            let counted = entries.filter(|entry| entry.returns_at > at);
            return counted.map(|entry| entry.amount).sum();
        }
        let rate = self.limit.unwrap_or_default() / MINUTE;
        let drained = |used: f64, seconds: f64| (used - rate * seconds.max(0.0)).max(0.0);
        let (used, last) = entries.fold((0.0, 0.0), |(used, last), entry| {
            let time = entry.last.min(at);
            (drained(used, time - last) + entry.amount, time)
        });
        drained(used, at - last)
    }

    fn entry_at(&mut self, time: f64) -> Option<&mut Spending> {
        let after = self.log.partition_point(|entry| entry.first <= time);
        self.log.get_mut(after.checked_sub(1)?)
    }
}
