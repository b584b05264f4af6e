//! When the next waiting call may go.
//!
//! The provider's limit is unknown, so the pace searches for it as TCP does for bandwidth: it
//! climbs fast at first, and after each new hint it drops back and climbs more gently.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::call::later;

/// Calls a second when nothing is known.
const FIRST_RATE: f64 = 5.0;
const SLOWEST_RATE: f64 = 0.2;
/// Beyond this, pacing holds nothing back and is dropped.
const FASTEST_RATE: f64 = 10_000.0;
/// The share by which the rate grows each second: at first, and at least.
const FIRST_GAIN: f64 = 1.0;
const LEAST_GAIN: f64 = 0.015;
/// The gain doubles in this time without a hint, so that a raised limit is found.
const GAIN_DOUBLING: f64 = 10.0;
/// A key with no calls for this long starts afresh.
const MEMORY: Duration = Duration::from_secs(10);
/// Timers are late by a tick, so a fast pace makes up for this much.
const CATCH_UP: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Pace {
    paused_until: Instant,
    next: Instant,
    rate: f64,
    gain: f64,
    /// The calls let out since the last pause.
    round: Turn,
}

/// A call's place among those that were let out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// Tells rounds apart.
    round_start: Instant,
    /// How many went before it in its round.
    after: u32,
}

impl Pace {
    pub(crate) fn paused(now: Instant, hint: Duration) -> Self {
        let end = later(now, hint);
        Self {
            paused_until: end,
            next: end,
            rate: FIRST_RATE,
            gain: FIRST_GAIN,
            round: Turn {
                round_start: end,
                after: 0,
            },
        }
    }

    /// A call came back with a hint. `turn` is `None` if it went before any pause.
    pub(crate) fn hinted(&mut self, now: Instant, hint: Duration, turn: Option<Turn>) {
        self.paused_until = self.paused_until.max(later(now, hint));
        self.next = self.next.max(self.paused_until);
        // Calls that were already under way say nothing new about the pace.
        let Some(turn) = turn.filter(|turn| turn.round_start == self.round.round_start) else {
            return;
        };
        if turn.after == 0 {
            // Not even one was accepted, so the pace was not the trouble.
            (self.rate, self.gain) = (FIRST_RATE, FIRST_GAIN);
        } else {
            let round = self
                .paused_until
                .saturating_duration_since(turn.round_start);
            let accepted = f64::from(turn.after) / round.as_secs_f64().max(0.001);
            // The steeper the climb, the further it overshot.
            let kept = 1.0 - self.gain.clamp(0.1, 0.4);
            self.rate = (self.rate * kept).min(accepted * 2.0).max(SLOWEST_RATE);
            self.gain = (self.gain / 8.0).max(LEAST_GAIN);
        }
        self.round = Turn {
            round_start: self.paused_until,
            after: 0,
        };
    }

    /// Lets one call out, or says when to ask again.
    pub(crate) fn admit(&mut self, now: Instant) -> Result<Turn, Instant> {
        if now < self.next {
            return Err(self.next);
        }
        let interval = self.rate.recip();
        let from = now
            .checked_sub(CATCH_UP)
            .map_or(self.next, |recent| recent.max(self.next));
        self.next = from + Duration::from_secs_f64(interval);
        self.rate += self.gain;
        self.gain = (self.gain * (interval / GAIN_DOUBLING).exp2()).min(FIRST_GAIN);
        let turn = self.round;
        self.round.after = turn.after.saturating_add(1);
        Ok(turn)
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
        now >= self.next + MEMORY || (self.rate > FASTEST_RATE && now >= self.paused_until)
    }
}
