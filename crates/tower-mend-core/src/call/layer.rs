use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::handle::Observer;
use super::{ChangeLimits, Limits, Notice, RetryBudget};
use crate::replicas::Replicas;
use crate::request::Outgoing;
use crate::service::{BoxFuture, Handler, Next, Reply};

/// Sets the limits, observers and retry budget of every call through a stack.
///
/// The outermost tower-mend layer opens each call, so this one goes above the others. Without it,
/// calls have the default [`Limits`].
///
/// ```
/// # use tower_mend_core::api::{CallLayer, Limits};
/// use std::time::Duration;
///
/// let layer = CallLayer::new()
///     .limits(|limits: Limits| limits.deadline(Duration::from_secs(300)))
///     .observe(|notice| eprintln!("{notice}"));
/// ```
#[derive(Clone, Default)]
pub struct CallLayer {
    pub(super) limits: Limits,
    pub(super) observers: Vec<Observer>,
    pub(super) budget: Option<RetryBudget>,
    pub(super) replicas: Option<Replicas>,
    next_seed: Option<Arc<AtomicU64>>,
}

impl CallLayer {
    /// The default limits, with no observer and no budget.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes what each call may spend.
    #[must_use]
    pub fn limits(mut self, change: impl ChangeLimits) -> Self {
        self.limits = change.change(self.limits);
        self
    }

    /// Tells `observer` of each step of every call as it happens. It must not block.
    #[must_use]
    pub fn observe(mut self, observer: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// Makes every retry and continuation draw on `budget`.
    #[must_use]
    pub fn retry_budget(mut self, budget: RetryBudget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Shares the stack's pauses, circuits and response ids with other replicas of the service.
    #[must_use]
    pub fn replicas(mut self, replicas: Replicas) -> Self {
        self.replicas = Some(replicas);
        self
    }

    /// Makes jitter repeatable. Each call still gets a sequence of its own.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        let first = SmallRng::seed_from_u64(seed).random();
        self.next_seed = Some(Arc::new(AtomicU64::new(first)));
        self
    }

    pub(super) fn next_seed(&self) -> Option<u64> {
        Some(self.next_seed.as_ref()?.fetch_add(1, Ordering::Relaxed))
    }
}

#[doc(hidden)]
impl Handler for CallLayer {
    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        next.send(request)
    }

    fn call_settings(&self) -> Option<&CallLayer> {
        Some(self)
    }
}

crate::opaque_debug!(CallLayer, limits, budget);

/// The service of [`CallLayer`].
#[derive(Clone, Debug)]
pub struct CallService(Next);

crate::shell!(CallService from CallLayer);
