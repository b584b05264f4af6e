use std::sync::Arc;
use std::time::Duration;

use tower::retry::budget::{Budget, TpsBudget};

/// A cap on retries and continuations that many calls share, so that an outage is not multiplied.
///
/// Clones draw on the same budget.
#[derive(Clone, Debug)]
pub struct RetryBudget(Arc<TpsBudget>);

impl RetryBudget {
    /// Allows `ratio` retries for each call of the last ten seconds, and `per_second` more
    /// whatever the traffic. A `ratio` under 1 is rounded up to one retry in a whole number of
    /// calls. It is kept between 0 and 1,000, and `per_second` under 100,000.
    pub fn new(ratio: f32, per_second: u32) -> Self {
        // tower's budget panics outside these ranges, and overflows on a tiny ratio.
        let ratio = if ratio >= 0.001 {
            ratio.min(1000.0)
        } else {
            0.0
        };
        let window = Duration::from_secs(10);
        Self(Arc::new(TpsBudget::new(
            window,
            per_second.min(100_000),
            ratio,
        )))
    }

    pub(super) fn deposit(&self) {
        self.0.deposit();
    }

    pub(super) fn withdraw(&self) -> bool {
        self.0.withdraw()
    }
}
