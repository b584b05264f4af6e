//! A client that never gives up, in front of a provider whose requests are counted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Request;
use tokio::time::{Instant, sleep};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_mend::{
    BackoffLayer, CallLayer, CallService, ClassifyLayer, Jitter, Limits, RetryAfterLayer,
};
use tower_mend_test::Provider;

/// Of refusals too, so that every caller has sent before any hears of the limit.
pub(crate) const LATENCY: Duration = Duration::from_millis(100);

/// The requests of one second.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) sent: u32,
    pub(crate) accepted: u32,
}

pub(crate) struct Rig {
    pub(crate) client: CallService,
    seconds: Arc<Mutex<Vec<Tally>>>,
}

pub(crate) fn with_jitter() -> BackoffLayer {
    BackoffLayer::new().jitter(Jitter::Full)
}

impl Rig {
    pub(crate) fn new(
        provider: Provider,
        backoff: BackoffLayer,
        queue: Option<RetryAfterLayer>,
        seed: u64,
    ) -> Self {
        let (start, seconds) = (Instant::now(), Arc::<Mutex<Vec<Tally>>>::default());
        let tallies = seconds.clone();
        let counted = service_fn(move |request: Request<_>| {
            let (provider, tallies) = (provider.clone(), tallies.clone());
            async move {
                let second = start.elapsed().as_secs() as usize;
                let response = provider.oneshot(request).await?;
                count(
                    &mut tallies.lock().unwrap(),
                    second,
                    response.status().is_success(),
                );
                sleep(LATENCY).await;
                Ok::<_, BoxError>(response)
            }
        });

        // No strategy gives up, so that all do the same work.
        let patient = Limits::new().requests(u32::MAX).waiting(Duration::MAX);
        let upper = ServiceBuilder::new()
            .layer(CallLayer::new().limits(patient).seed(seed))
            .layer(backoff);
        let base = ServiceBuilder::new()
            .layer(ClassifyLayer::new())
            .service(counted);
        let client = match queue {
            Some(queue) => upper.layer(queue).service(base),
            None => upper.service(base),
        };
        Self { client, seconds }
    }

    pub(crate) fn seconds(&self) -> Vec<Tally> {
        self.seconds.lock().unwrap().clone()
    }
}

fn count(seconds: &mut Vec<Tally>, second: usize, is_accepted: bool) {
    seconds.resize(seconds.len().max(second + 1), Tally::default());
    seconds[second].sent += 1;
    seconds[second].accepted += u32::from(is_accepted);
}
