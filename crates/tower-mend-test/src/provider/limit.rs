//! The provider's rate limit.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;

/// A limit on requests a second. A request over it is answered 429 with a hint of one second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateLimit {
    /// A bucket of this many tokens, which starts full and refills evenly over a second.
    Bucket(u32),
    /// This many requests in each whole second since the provider was made.
    Window(u32),
}

#[derive(Debug)]
pub(super) struct Limiter {
    limit: RateLimit,
    /// In billionths of a request, so that refills are exact.
    used: u128,
    updated: Duration,
}

impl Limiter {
    pub(super) fn new(limit: RateLimit) -> Self {
        Self {
            limit,
            used: 0,
            updated: Duration::ZERO,
        }
    }

    pub(super) fn admits(&mut self, now: Duration) -> bool {
        let (rate, freed) = match self.limit {
            RateLimit::Bucket(rate) => (
                rate,
                now.saturating_sub(self.updated)
                    .as_nanos()
                    .saturating_mul(rate.into()),
            ),
            RateLimit::Window(rate) if now.as_secs() > self.updated.as_secs() => (rate, self.used),
            RateLimit::Window(rate) => (rate, 0),
        };
        self.used = self.used.saturating_sub(freed);
        self.updated = now;
        let admitted = self.used + SECOND <= u128::from(rate) * SECOND;
        if admitted {
            self.used += SECOND;
        }
        admitted
    }
}
