use std::sync::Arc;
use std::time::Duration;

use tower_mend_core::BoxError;
use tower_mend_core::outage::Outages;
use tower_mend_core::service::macro_support::{Body, Bytes, Full, Request, Response};
use tower_mend_core::service::{AnyStack, BoxedBody, ClassifiedData, Layer, Service, Shell};

use crate::{
    BackoffLayer, CallLayer, ClassifyLayer, ContinuationLayer, FallbackLayer, Hold, InvalidRoute,
    Limits, Notice, Policy, Replicas, RetryAfterLayer, RetryBudget, Route, WatchdogLayer,
};

/// The whole stack in one layer: continuation, fallback, backoff, the rate-limit queue, the
/// watchdog and classification.
///
/// Each part is changed by a closure that gets it as the preset has it.
///
/// ```
/// use std::time::Duration;
/// use tower_mend::MendLayer;
///
/// let layer = MendLayer::interactive()
///     .fallback(|fallback| fallback.to("backup-model"))
///     .watchdog(|watchdog| watchdog.idle(Duration::from_secs(30)))
///     .limits(|limits| limits.deadline(Duration::from_secs(600)))
///     .observe(|notice| eprintln!("{notice}"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct MendLayer {
    call: CallLayer,
    continuation: ContinuationLayer,
    fallback: FallbackLayer,
    #[cfg(feature = "validate")]
    validate: Option<crate::ValidateLayer>,
    backoff: BackoffLayer,
    retry_after: RetryAfterLayer,
    watchdog: WatchdogLayer,
    classify: ClassifyLayer,
}

impl MendLayer {
    /// Every part with its defaults: up to 24 requests and 2 minutes of waiting.
    pub fn new() -> Self {
        Self::default()
    }

    /// For a person who is watching: three tries on a route, and up to 14 requests and 20 seconds
    /// of waiting.
    pub fn interactive() -> Self {
        let seconds = Duration::from_secs;
        Self::new()
            .limits(|limits| {
                limits
                    .requests(14)
                    .waiting(seconds(20))
                    .longest_hint(seconds(20))
            })
            .delays(Duration::from_millis(500), seconds(4))
            .backoff(|backoff| backoff.tries(3))
            .watchdog(|watchdog| watchdog.first_token(seconds(90)).idle(seconds(90)))
    }

    /// For work that can wait: up to 40 requests and an hour of waiting, with answers held whole.
    pub fn batch() -> Self {
        let seconds = Duration::from_secs;
        Self::new()
            .limits(|limits| {
                limits
                    .requests(40)
                    .waiting(seconds(3600))
                    .longest_hint(seconds(900))
            })
            .delays(seconds(1), seconds(60))
            .backoff(|backoff| backoff.tries_before_fallback(8).hold(Hold::Whole))
            .watchdog(|watchdog| {
                watchdog
                    .first_token(seconds(600))
                    .idle(seconds(300))
                    .progress(seconds(600))
            })
    }

    /// The first delay and the longest, before retries, new rounds of routes and continuations alike.
    #[must_use]
    pub fn delays(self, first: Duration, longest: Duration) -> Self {
        self.backoff(|backoff| backoff.delays(first, longest))
            .fallback(|fallback| fallback.delays(first, longest))
            .continuation(|continuation| continuation.delays(first, longest))
    }

    /// Adds a route to fall back to. It is short for [`FallbackLayer::to`].
    #[must_use]
    pub fn route(self, route: impl Into<Route>) -> Self {
        self.fallback(|fallback| fallback.to(route))
    }

    /// Has a [`Policy`] of your own decide whether to retry, how long to wait and when to move.
    #[must_use]
    pub fn policy(self, policy: impl Policy) -> Self {
        let policy = Arc::new(policy);
        self.backoff(|backoff| backoff.policy(policy.clone()))
            .fallback(|fallback| fallback.policy(policy))
    }

    /// The time between two probes, of an open circuit and of a pause that is too long to wait out.
    #[must_use]
    pub fn cooldown(self, cooldown: Duration) -> Self {
        self.fallback(|fallback| fallback.cooldown(cooldown))
            .retry_after(|retry_after| retry_after.cooldown(cooldown))
    }

    /// See [`FallbackLayer::check`].
    pub fn check(&self) -> Result<(), InvalidRoute> {
        self.fallback.check()
    }

    /// Sends one tiny request through `client` to each route and key, and says how each took it.
    /// See [`FallbackLayer::probe`].
    pub async fn probe<S>(&self, address: &Route, client: S) -> Vec<crate::Probe>
    where
        ClassifyLayer: Layer<S, Service = crate::Classify>,
    {
        self.fallback
            .probe(address, self.classify.layer(client))
            .await
    }

    /// See [`FallbackLayer::readiness`].
    pub fn readiness(&self) -> Vec<crate::Readiness> {
        self.fallback.readiness()
    }

    /// The circuits that are open and the keys that are paused, in all services made by the layer.
    #[doc(hidden)]
    pub fn outages(&self) -> Outages {
        Outages {
            circuits: self.fallback.outages(),
            pauses: self.retry_after.outages(),
        }
    }

    /// These settings, with the circuits, pauses and stored responses of `other`. The gateway
    /// reloads with this.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_state_with(self, other: &Self) -> Self {
        self.fallback(|fallback| fallback.sharing_state_with(&other.fallback))
            .retry_after(|retry_after| retry_after.sharing_state_with(&other.retry_after))
            .continuation(|continuation| continuation.sharing_state_with(&other.continuation))
    }

    /// Changes what each call may spend.
    #[must_use]
    pub fn limits(mut self, change: impl FnOnce(Limits) -> Limits) -> Self {
        self.call = self.call.limits(change);
        self
    }

    /// See [`CallLayer::observe`].
    #[must_use]
    pub fn observe(mut self, observer: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        self.call = self.call.observe(observer);
        self
    }

    /// See [`CallLayer::retry_budget`].
    #[must_use]
    pub fn retry_budget(mut self, budget: RetryBudget) -> Self {
        self.call = self.call.retry_budget(budget);
        self
    }

    /// See [`CallLayer::replicas`].
    #[must_use]
    pub fn replicas(mut self, replicas: Replicas) -> Self {
        self.call = self.call.replicas(replicas);
        self
    }

    /// See [`CallLayer::seed`].
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.call = self.call.seed(seed);
        self
    }

    /// Changes how cut streams are continued.
    #[must_use]
    pub fn continuation(
        mut self,
        change: impl FnOnce(ContinuationLayer) -> ContinuationLayer,
    ) -> Self {
        self.continuation = change(self.continuation);
        self
    }

    /// Changes the fallback routes, of which there are none at first.
    #[must_use]
    pub fn fallback(mut self, change: impl FnOnce(FallbackLayer) -> FallbackLayer) -> Self {
        self.fallback = change(self.fallback);
        self
    }

    /// Adds validation, between fallback and backoff, or changes it.
    #[cfg(feature = "validate")]
    #[must_use]
    pub fn validate(
        mut self,
        change: impl FnOnce(crate::ValidateLayer) -> crate::ValidateLayer,
    ) -> Self {
        self.validate = Some(change(self.validate.unwrap_or_default()));
        self
    }

    /// Changes how failures are retried.
    #[must_use]
    pub fn backoff(mut self, change: impl FnOnce(BackoffLayer) -> BackoffLayer) -> Self {
        self.backoff = change(self.backoff);
        self
    }

    /// Changes the rate-limit queue.
    #[must_use]
    pub fn retry_after(mut self, change: impl FnOnce(RetryAfterLayer) -> RetryAfterLayer) -> Self {
        self.retry_after = change(self.retry_after);
        self
    }

    /// Changes the limits on silence.
    #[must_use]
    pub fn watchdog(mut self, change: impl FnOnce(WatchdogLayer) -> WatchdogLayer) -> Self {
        self.watchdog = change(self.watchdog);
        self
    }

    /// Changes how responses are classified.
    #[must_use]
    pub fn classify(mut self, change: impl FnOnce(ClassifyLayer) -> ClassifyLayer) -> Self {
        self.classify = change(self.classify);
        self
    }
}

impl<S, B> Layer<S> for MendLayer
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Service = Mend;

    fn layer(&self, client: S) -> Mend {
        let stack = self.classify.layer(client).into_stack();
        let stack = stack
            .under(self.watchdog.clone())
            .under(self.retry_after.clone())
            .under(self.backoff.clone());
        #[cfg(feature = "validate")]
        let stack = match &self.validate {
            Some(validate) => stack.under(validate.clone()),
            None => stack,
        };
        let stack = stack
            .under(self.fallback.clone())
            .under(self.continuation.clone());
        Mend(AnyStack::Handlers(stack.under(self.call.clone())))
    }
}

/// The service of [`MendLayer`], or any stack that you have built by hand.
#[derive(Clone, Debug)]
pub struct Mend(AnyStack);

impl Mend {
    /// Gives a hand-built `stack` this type, which is easy to name and has [`send`](Self::send).
    ///
    /// Any Tower layers may be on top. A `Timeout` there fails as `LimitExceeded`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower::ServiceBuilder;
    /// use tower_mend::{BackoffLayer, ClassifyLayer, Mend};
    ///
    /// # let http_client = tower_mend_test::Provider::new("Hi");
    /// let stack = ServiceBuilder::new()
    ///     .timeout(Duration::from_secs(30))
    ///     .layer(BackoffLayer::new())
    ///     .layer(ClassifyLayer::new())
    ///     .service(http_client);
    /// let client = Mend::new(stack);
    /// ```
    pub fn new<S, B>(stack: S) -> Self
    where
        S: Service<Request<BoxedBody>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
    {
        Self(AnyStack::from_service(stack))
    }
}

tower_mend_core::shell!(@service Mend);
