use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{FailedAttempt, Failure, Jitter, Policy, Retry};
use tower_mend_core::call::Schedule;
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};
use tower_mend_wire::endpoint;

use crate::Hold;
use crate::pause;
use crate::tries::{Tries, TryLimit};

/// Retries transient failures, with exponential backoff and jitter.
///
/// A delay is never shorter than the server's hint, and delays go on growing from one layer of the
/// stack to another. A call with nowhere else to go keeps trying for as long as its `Limits` allow.
/// One with a fallback route leaves after four tries, or within about 3 s for another origin.
///
/// Gemini's `CONTINUATION` stop is no failure. The request is sent again at once with the stop's
/// token, and the layers above get one answer.
///
/// ```
/// use std::time::Duration;
/// use tower_mend_backoff::{BackoffLayer, Hold};
///
/// let layer = BackoffLayer::new()
///     .tries(6)
///     .delays(Duration::from_millis(250), Duration::from_secs(10))
///     .hold(Hold::Bytes(200));
/// ```
#[derive(Clone, Debug)]
pub struct BackoffLayer {
    tries: TryLimit,
    schedule: Schedule,
    hold: Hold,
    policy: Option<Arc<dyn Policy>>,
}

impl BackoffLayer {
    /// Delays from 1 to 30 seconds, with jitter.
    pub fn new() -> Self {
        Self {
            tries: TryLimit::BeforeFallback(4),
            policy: None,
            schedule: Schedule::default(),
            hold: Hold::default(),
        }
    }

    /// The most tries on one route, the first included; at least one. A call makes fewer if it can
    /// move to another provider.
    ///
    /// Waiting out a rate limit for as long as the server asks uses no try.
    #[must_use]
    pub fn tries(mut self, tries: u32) -> Self {
        self.tries = TryLimit::AtMost(tries);
        self
    }

    /// The tries on a route before a call moves to another: 4 by default. A call makes fewer if it
    /// can move to another provider, and more if it cannot move at all.
    ///
    /// It takes the place of [`tries`](Self::tries).
    #[must_use]
    pub fn tries_before_fallback(mut self, tries: u32) -> Self {
        self.tries = TryLimit::BeforeFallback(tries);
        self
    }

    /// Has [`Policy::retry`] decide whether a route is tried again, and when.
    #[must_use]
    pub fn policy(mut self, policy: impl Policy) -> Self {
        self.policy = Some(Arc::new(policy));
        self
    }

    /// The first delay and the longest, before jitter. Make them equal for a fixed interval.
    #[must_use]
    pub fn delays(mut self, first: Duration, longest: Duration) -> Self {
        (self.schedule.first, self.schedule.longest) = (first, longest);
        self
    }

    /// How much of each delay is left to chance.
    #[must_use]
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.schedule.jitter = jitter;
        self
    }

    /// How much of a streamed response is kept back. A non-streaming one is always held whole.
    #[must_use]
    pub fn hold(mut self, hold: Hold) -> Self {
        self.hold = hold;
        self
    }

    pub(crate) async fn retry(&self, request: Outgoing, next: &Next) -> Reply {
        let mut tries = Tries::new(self.tries, request.directives.terms().tries_made);
        loop {
            let mut had_head = false;
            let failure = match self.try_once(&request, next, &mut had_head).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            if !failure.details().resendable || failure.details().gave_up.is_some() {
                return Err(failure);
            }
            tries.count(&failure, had_head);
            let waited = match self.decide(&tries, &request, &failure) {
                Retry::After(delay) => Box::pin(request.call.wait_to_retry(delay, &failure)).await,
                Retry::No if failure.is_retryable() => Err(GaveUp::Tries),
                _ => return Err(failure),
            };
            if let Err(reason) = waited {
                return Err(failure.given_up(reason));
            }
        }
    }

    async fn try_once(&self, request: &Outgoing, next: &Next, had_head: &mut bool) -> Reply {
        let mut response = next.send(request.clone()).await?;
        *had_head = true;
        let hold = match request.dialect() {
            None => return Ok(response),
            Some(_) if request.directives.hold_whole => Hold::Whole,
            Some(_) => self.hold,
        };
        let limit = request.call.limits().output_bytes;
        hold.apply(response.body_mut(), limit).await?;
        Ok(response)
    }

    fn decide(&self, tries: &Tries, request: &Outgoing, failure: &Failure) -> Retry {
        if request.head().extensions.get::<NoRetries>().is_some() {
            return Retry::No;
        }
        let (call, terms) = (&request.call, &request.directives.terms());
        let delay = call.next_delay(&self.schedule, failure);
        let default = tries.next(failure, terms, delay, call.requests_left(), Instant::now());
        let Some(policy) = &self.policy else {
            return default;
        };
        let (head, model) = (request.head(), endpoint::model(request));
        let attempt = FailedAttempt::new(failure, tries.failed(), &head.extensions);
        let attempt = attempt.on_route(terms.role, head.uri.host(), model.as_deref());
        policy.retry(&attempt, default)
    }
}

/// A request extension that gives each route one try, for a request that is itself a retry.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct NoRetries;

impl Default for BackoffLayer {
    fn default() -> Self {
        Self::new()
    }
}

#[doc(hidden)]
impl Handler for BackoffLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::Backoff);

    fn handle<'a>(&'a self, mut request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        if request.dialect() != Some(tower_mend_wire::pause::DIALECT) {
            return Box::pin(self.retry(request, next));
        }
        request.directives.follows_pauses = true;
        match endpoint::is_streaming(&request) {
            true => Box::pin(pause::stream(self, request, next)),
            false => Box::pin(pause::whole(self, request, next)),
        }
    }
}

/// The service of [`BackoffLayer`].
#[derive(Clone, Debug)]
pub struct Backoff(Next);

tower_mend_core::shell!(Backoff from BackoffLayer);
