//! Sends a crowd at a rate limit with four retry strategies, and draws what the provider saw.
//!
//! The layers are the real ones. The provider is scripted and the clock is Tokio's paused one, so
//! half an hour of waiting takes a moment, and every run gives the same figures.

mod chart;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use http::{Request, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_mend::{BackoffLayer, CallLayer, ClassifyLayer, Jitter, Limits, RetryAfterLayer};
use tower_mend_test::{Api, Provider, RateLimit};

/// Of refusals too, so that every caller has sent before any hears of the limit.
const LATENCY: Duration = Duration::from_millis(100);

/// Sends simultaneous callers at a rate limit with four retry strategies.
#[derive(Parser)]
struct Storm {
    /// How many callers start at once.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    callers: u32,
    /// The requests a second that the provider accepts. The rest get `Retry-After: 1`.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// The seed of the jitter.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Where the chart goes.
    #[arg(long, default_value = "storm.svg")]
    svg: PathBuf,
}

/// The requests of one second.
#[derive(Clone, Copy, Default)]
struct Second {
    sent: u32,
    accepted: u32,
}

/// What the provider saw of one strategy.
struct Run {
    name: &'static str,
    seconds: Vec<Second>,
    time: Duration,
}

impl Run {
    fn requests(&self) -> u32 {
        self.seconds.iter().map(|second| second.sent).sum()
    }

    /// Leaves out the first second, which is the same for all.
    fn peak(&self) -> u32 {
        let later = self.seconds.iter().skip(1);
        later.map(|second| second.sent).max().unwrap_or(0)
    }
}

impl Storm {
    async fn compare(&self) -> Result<[Run; 4], BoxError> {
        let (second, jittered) = (Duration::from_secs(1), BackoffLayer::new());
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
        let (start, seconds) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let provider = Provider::new("Hello.")
            .keep_requests(false)
            .rate_limit(RateLimit::Bucket(self.limit));
        let tally = seconds.clone();
        let watched = service_fn(move |request: Request<_>| {
            let (provider, tally) = (provider.clone(), tally.clone());
            async move {
                let second = start.elapsed().as_secs() as usize;
                let response = provider.oneshot(request).await?;
                count(&mut tally.lock().unwrap(), second, response.status());
                sleep(LATENCY).await;
                Ok::<_, BoxError>(response)
            }
        });

        // No strategy gives up, so that all four do the same work.
        let patient = Limits::new().requests(u32::MAX).waiting(Duration::MAX);
        let upper = ServiceBuilder::new()
            .layer(CallLayer::new().limits(patient).seed(self.seed))
            .layer(backoff);
        let base = ServiceBuilder::new()
            .layer(ClassifyLayer::new())
            .service(watched);
        let client = match pause {
            Some(pause) => upper.layer(pause).service(base),
            None => upper.service(base),
        };

        let mut calls = JoinSet::new();
        for _ in 0..self.callers {
            let response = client.send(Api::Chat.request("Hi"));
            calls.spawn(async { response.await?.into_body().answer().await });
        }
        while let Some(answer) = calls.join_next().await {
            answer??;
        }
        let (time, seconds) = (start.elapsed(), seconds.lock().unwrap().clone());
        Ok(Run {
            name,
            seconds,
            time,
        })
    }
}

fn count(seconds: &mut Vec<Second>, second: usize, status: StatusCode) {
    seconds.resize(seconds.len().max(second + 1), Second::default());
    seconds[second].sent += 1;
    seconds[second].accepted += u32::from(status.is_success());
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let storm = Storm::parse();
    let runs = storm.compare().await?;
    println!(
        "{:<24} {:>9} {:>14} {:>15}",
        "strategy", "requests", "peak a second", "time to finish"
    );
    for run in &runs {
        let (name, time) = (run.name, run.time.as_secs_f64());
        println!(
            "{name:<24} {:>9} {:>14} {time:>13.1} s",
            run.requests(),
            run.peak()
        );
    }
    println!(
        "The peak leaves out the first second, when all {} callers arrive.",
        storm.callers
    );
    let path = storm.svg.display();
    std::fs::write(&storm.svg, chart::draw(&storm, &runs)?)
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    println!("The chart is in {path}.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_shared_pause_sends_the_fewest_requests() {
        let storm = Storm::parse_from(["storm", "--callers", "200"]);
        let runs = storm.compare().await.unwrap();
        let [others @ .., paused] = &runs;
        assert!(
            others
                .iter()
                .all(|run| run.requests() > paused.requests() && run.peak() > paused.peak())
        );
        let svg = chart::draw(&storm, &runs).unwrap();
        for run in &runs {
            assert_eq!(
                run.seconds
                    .iter()
                    .map(|second| second.accepted)
                    .sum::<u32>(),
                200
            );
            assert!(svg.contains(run.name));
        }
    }
}
