//! A batch at a limit on tokens, with live calls on the same key.

use std::time::Duration;

use clap::Args;
use http::Request;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;
use tower_mend::{Call, CallService, Priority, RetryAfterLayer, Tenant};
use tower_mend_test::{Api, MinuteLimit, Provider, Refill};

use crate::rig::{Rig, Tally, with_jitter};

/// What each call of the batch is charged.
pub(crate) const TOKENS: u32 = 2000;

pub(crate) const SHAPES: [(&str, Refill); 3] = [
    ("Bucket", Refill::Bucket),
    ("Fixed window", Refill::FixedWindow),
    ("Sliding window", Refill::SlidingWindow),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Strategy {
    Jitter,
    /// The queue, after one answer has shown the limit.
    Learnt,
    /// The queue, from a cold start.
    Stated,
}

impl Strategy {
    pub(crate) const ALL: [Self; 3] = [Self::Jitter, Self::Learnt, Self::Stated];

    fn name(self) -> &'static str {
        match self {
            Self::Jitter => "backoff with jitter",
            Self::Learnt => "queue, from headers",
            Self::Stated => "queue, limit stated",
        }
    }
}

#[derive(Args)]
pub(crate) struct Batch {
    /// How many calls the batch has.
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(crate) calls: u32,
    /// The tokens a minute that the provider accepts.
    #[arg(long, default_value_t = 400_000, value_parser = clap::value_parser!(u32).range(100_000..))]
    pub(crate) tokens_per_minute: u32,
}

/// How one strategy did against one shape of limit.
pub(crate) struct Run {
    pub(crate) shape: &'static str,
    pub(crate) strategy: &'static str,
    pub(crate) seconds: Vec<Tally>,
    pub(crate) refusals_a_call: f64,
    /// The batch's time, over the least in which the limit lets all the run's tokens through.
    pub(crate) slowness: f64,
    /// The longest wait of a small call, of a second tenant's and of a large one of high priority.
    pub(crate) waits: [Duration; 3],
}

impl Batch {
    pub(crate) async fn compare(
        &self,
        strategies: &[Strategy],
        seed: u64,
    ) -> Result<Vec<Run>, BoxError> {
        let mut runs = Vec::new();
        for (shape, refill) in SHAPES {
            for &strategy in strategies {
                let queue = match (strategy, RetryAfterLayer::new()) {
                    (Strategy::Jitter, _) => None,
                    (Strategy::Learnt, queue) => Some(queue),
                    (Strategy::Stated, it) => Some(it.tokens_per_minute(self.tokens_per_minute)),
                };
                let rig = Rig::new(self.provider(refill), with_jitter(), queue, seed);
                if strategy != Strategy::Stated {
                    waited(&rig.client, charged(200)).await?;
                }
                runs.push(self.run(shape, strategy.name(), refill, &rig).await?);
            }
        }
        Ok(runs)
    }

    /// The longest that a call waits at half the limit, under any shape or with no headers.
    pub(crate) async fn longest_wait_with_room(&self, seed: u64) -> Result<Duration, BoxError> {
        let limited = SHAPES.map(|(_, refill)| self.provider(refill));
        let mut longest = Duration::ZERO;
        for provider in limited.into_iter().chain([Provider::new("Hello.")]) {
            let rig = Rig::new(provider, with_jitter(), Some(RetryAfterLayer::new()), seed);
            let mut calls = JoinSet::new();
            for _ in 0..12 {
                for _ in 0..self.tokens_per_minute / TOKENS / 8 {
                    calls.spawn(waited(&rig.client, charged(TOKENS)));
                }
                sleep(Duration::from_secs(15)).await;
            }
            while let Some(wait) = calls.join_next().await {
                longest = longest.max(wait??);
            }
        }
        Ok(longest)
    }

    fn provider(&self, refill: Refill) -> Provider {
        let mut limit = MinuteLimit::new(refill).tokens(self.tokens_per_minute);
        let provider = Provider::new("Hello.").keep_requests(false);
        provider.script(move |request| limit.step(request))
    }

    async fn run(
        &self,
        shape: &'static str,
        strategy: &'static str,
        refill: Refill,
        rig: &Rig,
    ) -> Result<Run, BoxError> {
        let (start, client) = (Instant::now(), &rig.client);
        let batch = JoinSet::from_iter((0..self.calls).map(|_| waited(client, charged(TOKENS))));
        let mut batch = Box::pin(batch.join_all());

        // Each sort of live call: its tokens, the seconds between two, and its request.
        let (mut tenant, mut urgent) = (charged(TOKENS), charged(20_000));
        tenant.extensions_mut().insert(Tenant::new("second"));
        urgent.extensions_mut().insert(Priority::High);
        let sorts = [
            (200, 7, charged(200)),
            (TOKENS, 19, tenant),
            (20_000, 53, urgent),
        ];
        let mut live = [(); 3].map(|()| JoinSet::new());
        for second in 1.. {
            if let Ok(ended) = timeout(Duration::from_secs(1), &mut batch).await {
                ended.into_iter().try_for_each(|wait| wait.map(drop))?;
                break;
            }
            for ((_, interval, request), calls) in sorts.iter().zip(&mut live) {
                if second % interval == 0 {
                    calls.spawn(waited(client, request.clone()));
                }
            }
        }
        let time = start.elapsed().as_secs_f64();

        // The live calls that were served before the batch ended drew on the same limit.
        let (mut tokens, mut waits) = (f64::from(self.calls * TOKENS), [Duration::ZERO; 3]);
        for (((cost, ..), calls), longest) in sorts.iter().zip(&mut live).zip(&mut waits) {
            while let Some(wait) = calls.try_join_next() {
                tokens += f64::from(*cost);
                *longest = wait??.max(*longest);
            }
        }
        for (longest, calls) in waits.iter_mut().zip(live) {
            for wait in calls.join_all().await {
                *longest = wait?.max(*longest);
            }
        }
        let minutes = tokens / f64::from(self.tokens_per_minute);
        let minutes = if refill == Refill::Bucket {
            minutes
        } else {
            minutes.ceil()
        };
        let seconds = rig.seconds();
        let refused: u32 = seconds
            .iter()
            .map(|tally| tally.sent - tally.accepted)
            .sum();
        Ok(Run {
            shape,
            strategy,
            seconds,
            refusals_a_call: f64::from(refused) / f64::from(self.calls),
            slowness: time / ((minutes - 1.0) * 60.0).max(crate::rig::LATENCY.as_secs_f64()),
            waits,
        })
    }
}

/// A request that is charged `tokens`, which is its output limit.
fn charged(tokens: u32) -> Request<String> {
    let limited = |body: String| format!(r#"{{"max_tokens":{tokens},{}"#, &body[1..]);
    let mut request = Api::Chat.request("Hi").map(limited);
    request.headers_mut().remove("content-length");
    request
}

/// Makes a call, and gives the time that it spent in queues and between tries.
fn waited(
    client: &CallService,
    mut request: Request<String>,
) -> impl Future<Output = Result<Duration, BoxError>> + use<> {
    let call = Call::new();
    request.extensions_mut().insert(call.clone());
    let response = client.send(request);
    async move {
        response.await?.into_body().answer().await?;
        Ok(call.report().waited)
    }
}
