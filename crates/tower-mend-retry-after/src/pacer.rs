//! When the next call may go after a pause.
//!
//! The provider's limit is unknown, so the pace searches for it as TCP does for bandwidth: it
//! climbs fast at first, and after each new hint it drops back and climbs more gently. Every hint
//! costs a whole pause, so staying a little under the limit beats touching it often.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::call::later;

/// Calls a second when nothing is known.
const FIRST_RATE: f64 = 10.0;
const SLOWEST_RATE: f64 = 0.2;
/// Beyond this, pacing holds nothing back and is dropped.
const FASTEST_RATE: f64 = 10_000.0;
/// The share by which the rate grows each second: at first, and at least.
const FIRST_GAIN: f64 = 0.6;
const LEAST_GAIN: f64 = 0.003;
/// The share of the gain that is left after a hint.
const GAIN_KEPT: f64 = 0.04;
/// The gain doubles in this many seconds without a hint, so that a raised limit is found.
const GAIN_DOUBLING: f64 = 12.0;
/// The share of the rate that a hint takes: at least, at least in a short round, and at most.
const LEAST_CUT: f64 = 0.05;
const SHORT_ROUND_CUT: f64 = 0.12;
const DEEPEST_CUT: f64 = 0.4;
/// Hints of more seconds than this make the pace no more careful.
const MOST_CAUTION: f64 = 30.0;
/// A round that is refused within this many seconds began above the limit.
const SHORT_ROUND: f64 = 3.0;
/// If no more calls than this pass between two pauses, the limit is about that many a pause.
const HANDFUL: u32 = 3;
/// A pace that has held no call back for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(10);
/// Timers are late by a tick, so a fast pace makes up for this much.
const CATCH_UP: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Pacer {
    paused_until: Instant,
    /// When the last call that had to wait was let out.
    held_until: Instant,
    next: Instant,
    rate: f64,
    gain: f64,
    /// A round is the calls let out since the last pause.
    round_start: Instant,
    sent: u32,
}

/// How things stood when a call was let out. Its hint comes back later, when they have moved on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    round_start: Instant,
    /// How many went before it in its round, and in how many seconds.
    after: u32,
    seconds: f64,
    rate: f64,
    gain: f64,
}

impl Pace {
    /// The rate and gain to go on with, now that this call was refused with `hint`.
    fn adjusted(&self, hint: Duration) -> (f64, f64) {
        if self.after == 0 {
            // Not even one was accepted, so the pace was not the trouble.
            return (FIRST_RATE, FIRST_GAIN);
        }
        let twice_accepted = 2.0 * f64::from(self.after);
        let ceiling = if self.after <= HANDFUL {
            twice_accepted / (self.seconds + hint.as_secs_f64())
        } else {
            // With few callers the rate climbs far beyond what was really sent.
            (twice_accepted / self.seconds).max(FIRST_RATE)
        };
        let least_cut = if self.seconds < SHORT_ROUND {
            SHORT_ROUND_CUT
        } else {
            LEAST_CUT
        };
        // The longer a pause, the more it is worth staying clear of the next.
        let caution = hint.as_secs_f64().clamp(1.0, MOST_CAUTION);
        // The steeper the climb, the further it overshot.
        let cut = self.gain.max(least_cut * caution.sqrt()).min(DEEPEST_CUT);
        let rate = self.rate * (1.0 - cut);
        (
            rate.min(ceiling).max(SLOWEST_RATE),
            (self.gain * GAIN_KEPT).max(LEAST_GAIN) / caution,
        )
    }
}

impl Pacer {
    pub(crate) fn paused(now: Instant, hint: Duration) -> Self {
        let end = later(now, hint);
        Self {
            paused_until: end,
            held_until: end,
            next: end,
            rate: FIRST_RATE,
            gain: FIRST_GAIN,
            round_start: end,
            sent: 0,
        }
    }

    /// A call came back with a hint. `pace` is `None` if it went before any pause.
    pub(crate) fn hinted(&mut self, now: Instant, hint: Duration, pace: Option<Pace>) {
        self.paused_until = self.paused_until.max(later(now, hint));
        self.next = self.next.max(self.paused_until);
        self.held_until = self.next;
        // Calls that were already under way say nothing new about the pace.
        if let Some(pace) = pace.filter(|pace| pace.round_start == self.round_start) {
            (self.rate, self.gain) = pace.adjusted(hint);
            self.sent = 0;
        }
        if self.sent == 0 {
            self.round_start = self.paused_until;
        }
    }

    /// Lets out one call that is [due](Self::due).
    pub(crate) fn let_out(&mut self, now: Instant, has_waited: bool) -> Pace {
        if has_waited {
            self.held_until = now;
        }
        let pace = Pace {
            round_start: self.round_start,
            after: self.sent,
            seconds: (now - self.round_start).as_secs_f64(),
            rate: self.rate,
            gain: self.gain,
        };
        let interval = self.rate.recip();
        let from = now
            .checked_sub(CATCH_UP)
            .map_or(self.next, |recent| recent.max(self.next));
        self.next = from + self.interval();
        self.rate += self.gain;
        self.gain = (self.gain * (interval / GAIN_DOUBLING).exp2()).min(FIRST_GAIN);
        self.sent = self.sent.saturating_add(1);
        pace
    }

    /// When the next call may go.
    pub(crate) fn due(&self) -> Instant {
        self.next
    }

    /// The time between two calls.
    fn interval(&self) -> Duration {
        Duration::from_secs_f64(self.rate.recip())
    }

    /// What is left of the pause that the server asked for.
    pub(crate) fn pause_left(&self, now: Instant) -> Duration {
        self.paused_until.saturating_duration_since(now)
    }

    /// Roughly how long a call waits with `ahead` others before it.
    pub(crate) fn estimate(&self, now: Instant, ahead: usize) -> Duration {
        let climbing = (ahead as f64 * self.gain / self.rate).ln_1p() / self.gain;
        self.next.saturating_duration_since(now) + Duration::from_secs_f64(climbing)
    }

    /// Whether there is nothing left to hold back.
    pub(crate) fn is_over(&self, now: Instant) -> bool {
        now >= self.held_until + MEMORY || (self.rate > FASTEST_RATE && now >= self.paused_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Lets `count` calls out as early as they may go, and gives the last one's time and pace.
    fn drain(pacer: &mut Pacer, count: u32) -> (Instant, Pace) {
        let mut next = || (pacer.due(), pacer.let_out(pacer.due(), true));
        (0..count).map(|_| next()).reduce(|_, last| last).unwrap()
    }

    #[test]
    fn nothing_goes_during_a_pause_and_then_one_at_a_time() {
        let start = Instant::now();
        let mut pacer = Pacer::paused(start, SECOND);
        assert_eq!(pacer.due(), start + SECOND);
        pacer.let_out(start + SECOND, true);
        let next = start + SECOND + SECOND.div_f64(FIRST_RATE);
        assert_eq!(pacer.due(), next);
    }

    #[test]
    fn the_rate_climbs_until_a_hint_cuts_it_once() {
        let mut pacer = Pacer::paused(Instant::now(), SECOND);
        let (_, earlier) = drain(&mut pacer, 99);
        let (now, pace) = drain(&mut pacer, 1);
        let fast = pacer.interval();
        assert!(fast < SECOND.div_f64(5.0 * FIRST_RATE));
        pacer.hinted(now, SECOND, Some(pace));
        let cut = pacer.interval();
        assert!(cut > fast && cut < 2 * fast);
        pacer.hinted(now, SECOND, Some(earlier));
        assert_eq!(pacer.interval(), cut);
    }

    #[test]
    fn a_refusal_of_the_first_call_does_not_blame_the_pace() {
        let mut pacer = Pacer::paused(Instant::now(), SECOND);
        let (now, pace) = drain(&mut pacer, 1);
        pacer.hinted(now, SECOND, Some(pace));
        assert_eq!(pacer.interval(), SECOND.div_f64(FIRST_RATE));
    }

    #[test]
    fn a_shorter_hint_never_shortens_a_pause_and_an_idle_pacer_is_forgotten() {
        let start = Instant::now();
        let mut pacer = Pacer::paused(start, 9 * SECOND);
        pacer.hinted(start, SECOND, None);
        assert_eq!(pacer.pause_left(start), 9 * SECOND);
        assert!(!pacer.is_over(start + 9 * SECOND));
        assert!(pacer.is_over(start + 9 * SECOND + MEMORY));
    }
}
