//! A crowd at a limit on requests that only a 429 reveals.

use std::time::Duration;

use clap::Args;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::BoxError;
use tower_mend::{BackoffLayer, Jitter, RetryAfterLayer};
use tower_mend_test::{Api, Provider, RateLimit};

use crate::rig::{Rig, Tally, with_jitter};

#[derive(Args)]
pub(crate) struct Crowd {
    /// How many callers start at once.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(crate) callers: u32,
    /// The requests a second that the provider accepts. The rest get `Retry-After: 1`.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) limit: u32,
    /// The seed of the jitter.
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
}

/// What the provider saw of one strategy.
pub(crate) struct Run {
    pub(crate) name: &'static str,
    pub(crate) seconds: Vec<Tally>,
    pub(crate) time: Duration,
}

impl Run {
    pub(crate) fn requests(&self) -> u32 {
        self.seconds.iter().map(|second| second.sent).sum()
    }

    /// Leaves out the first second, which is the same for all.
    pub(crate) fn peak(&self) -> u32 {
        let later = self.seconds.iter().skip(1);
        later.map(|second| second.sent).max().unwrap_or(0)
    }
}

impl Crowd {
    pub(crate) async fn compare(&self) -> Result<[Run; 4], BoxError> {
        let (second, jittered) = (Duration::from_secs(1), with_jitter());
        let exponential = jittered.clone().jitter(Jitter::None);
        let fixed = exponential.clone().delays(second, second);
        let pause = Some(RetryAfterLayer::new());
        Ok([
            self.run("Fixed interval", fixed, None).await?,
            self.run("Exponential backoff", exponential, None).await?,
            self.run("Backoff with jitter", jittered.clone(), None)
                .await?,
            self.run("Jitter and shared pause", jittered, pause).await?,
        ])
    }

    async fn run(
        &self,
        name: &'static str,
        backoff: BackoffLayer,
        pause: Option<RetryAfterLayer>,
    ) -> Result<Run, BoxError> {
        let provider = Provider::new("Hello.")
            .keep_requests(false)
            .rate_limit(RateLimit::Bucket(self.limit));
        let (start, rig) = (
            Instant::now(),
            Rig::new(provider, backoff, pause, self.seed),
        );
        let mut calls = JoinSet::new();
        for _ in 0..self.callers {
            let response = rig.client.send(Api::Chat.request("Hi"));
            calls.spawn(async { response.await?.into_body().answer().await });
        }
        while let Some(answer) = calls.join_next().await {
            answer??;
        }
        let (time, seconds) = (start.elapsed(), rig.seconds());
        Ok(Run {
            name,
            seconds,
            time,
        })
    }
}
