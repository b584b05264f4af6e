use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, Jitter};
use tower_mend_core::call::Schedule;
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::{Failover, Outgoing};
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};

use crate::Hold;
use crate::tries::{Step, Tries, TryLimit};

/// Retries transient failures, with exponential backoff and jitter.
///
/// A delay is never shorter than the server's hint, and delays go on growing from one layer of the
/// stack to another. A call with nowhere else to go keeps trying for as long as its `Limits` allow.
/// One with a fallback route leaves after four tries, or within about 3 s for another origin.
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
}

impl BackoffLayer {
    /// Delays from 1 to 30 seconds, with full jitter.
    pub fn new() -> Self {
        Self {
            tries: TryLimit::BeforeFallback(4),
            schedule: Schedule::default(),
            hold: Hold::default(),
        }
    }

    /// How often one route is tried, the first try included; at least once.
    ///
    /// A wait that the server asks for uses a try only if the call has another route to go to.
    #[must_use]
    pub fn tries(mut self, tries: u32) -> Self {
        self.tries = TryLimit::Exactly(tries.max(1));
        self
    }

    /// A preset's tries, which another origin cuts short, and which a `patient` call that has
    /// nowhere else to go may pass.
    #[doc(hidden)]
    #[must_use]
    pub fn preset_tries(mut self, tries: u32, patient: bool) -> Self {
        self.tries = match patient {
            true => TryLimit::BeforeFallback(tries),
            false => TryLimit::AtMost(tries),
        };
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

    async fn retry(&self, request: Outgoing, next: &Next) -> Reply {
        let (mut tries, started) = (Tries::new(self.tries), Instant::now());
        loop {
            let mut had_head = false;
            let failure = match self.try_once(&request, next, &mut had_head).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            if !failure.is_retryable() || failure.details().gave_up.is_some() {
                return Err(failure);
            }
            let failover = request.directives.failover(failure.kind(), Duration::ZERO);
            let step = tries.after(&failure, had_head, failover, started.elapsed());
            if let Err(reason) = Box::pin(self.wait(step, &request, &failure)).await {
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

    /// Waits for the next try, or says why there is none on this route.
    async fn wait(&self, step: Step, request: &Outgoing, failure: &Failure) -> Result<(), GaveUp> {
        let (call, directives) = (&request.call, &request.directives);
        match step {
            Step::Leave(reason) => Err(reason),
            Step::WaitAndLeave => {
                call.back_off(&self.schedule, failure).await?;
                Err(GaveUp::Moving)
            }
            Step::Retry { within } => {
                call.back_off_within(within, &self.schedule, failure)
                    .await?;
                // Other calls may have opened the route's circuit meanwhile.
                match directives.failover(failure.kind(), Duration::ZERO) {
                    Failover::Now => Err(GaveUp::Moving),
                    _ => Ok(()),
                }
            }
        }
    }
}

impl Default for BackoffLayer {
    fn default() -> Self {
        Self::new()
    }
}

#[doc(hidden)]
impl Handler for BackoffLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::Backoff);

    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        Box::pin(self.retry(request, next))
    }
}

/// The service of [`BackoffLayer`].
#[derive(Clone, Debug)]
pub struct Backoff(Next);

tower_mend_core::shell!(Backoff from BackoffLayer);
