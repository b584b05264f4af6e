use std::time::Duration;

use tokio::time::Instant;

/// How much of each delay is left to chance, so that callers who failed together spread out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jitter {
    /// [`Full`](Self::Full) for the first delay, and [`Equal`](Self::Equal) once delays have grown,
    /// so that a late one is never short.
    #[default]
    Rising,
    /// Anything from nothing to the whole delay.
    Full,
    /// Anything from half the delay to the whole.
    Equal,
    /// Exactly the delay.
    None,
}

/// Delays that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// The first delay, before jitter.
    pub first: Duration,
    /// The longest delay, before jitter.
    pub longest: Duration,
    /// How much is left to chance.
    pub jitter: Jitter,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            first: Duration::from_secs(1),
            longest: Duration::from_secs(30),
            jitter: Jitter::default(),
        }
    }
}

impl Schedule {
    /// The delay after `earlier` others, for a `chance` between 0 and 1.
    pub fn delay(&self, earlier: u32, chance: f64) -> Duration {
        let doubled = self.first.saturating_mul(2_u32.saturating_pow(earlier));
        let whole = doubled.min(self.longest);
        let share = match self.jitter {
            Jitter::Full => chance,
            Jitter::Rising if whole <= self.first => chance,
            Jitter::Rising | Jitter::Equal => 0.5 + chance / 2.0,
            Jitter::None => return whole,
        };
        Duration::try_from_secs_f64(whole.as_secs_f64() * share).unwrap_or(whole)
    }
}

/// `wait` after `start`, or as good as never if the clock cannot count that far.
pub fn later(start: Instant, wait: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 86_400);
    start + wait.min(THIRTY_YEARS)
}
