//! Sends crowds at rate limits with several strategies, and draws what the provider saw.
//!
//! The layers are the real ones. The provider is scripted and the clock is Tokio's paused one, so
//! hours of waiting take a moment. Every figure but the last is the same in every run.

mod batch;
mod chart;
mod crowd;
mod long_queue;
mod pool;
mod rig;

use std::path::{Path, PathBuf};

use clap::Parser;
use tower::BoxError;

use self::batch::{Batch, Strategy};
use self::crowd::Crowd;

/// Sends a crowd at a limit on requests, and a batch at a limit on tokens.
#[derive(Parser)]
struct Storm {
    #[command(flatten)]
    crowd: Crowd,
    #[command(flatten)]
    batch: Batch,
    /// How many calls wait in the long queue.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    waiting: u32,
    /// Where the crowd's chart goes. The batch's goes beside it.
    #[arg(long, default_value = "storm.svg")]
    svg: PathBuf,
}

impl Storm {
    async fn show_crowd(&self) -> Result<(), BoxError> {
        let runs = self.crowd.compare().await?;
        println!(
            "{:<24} {:>9} {:>14} {:>15}",
            "strategy", "requests", "peak a second", "time to finish"
        );
        for run in &runs {
            let (name, time) = (run.name, run.time.as_secs_f64());
            let (requests, peak) = (run.requests(), run.peak());
            println!("{name:<24} {requests:>9} {peak:>14} {time:>13.1} s");
        }
        let callers = self.crowd.callers;
        println!("The peak leaves out the first second, when all {callers} callers arrive.");
        save(&self.svg, &chart::draw_crowd(&self.crowd, &runs)?)
    }

    async fn show_batch(&self) -> Result<(), BoxError> {
        let runs = self.batch.compare(&Strategy::ALL, self.crowd.seed).await?;
        println!(
            "\n{:<15} {:<20} {:>11} {:>13} {:>8} {:>8} {:>8}",
            "limit", "strategy", "429s a call", "time of least", "small", "tenant", "high"
        );
        for run in &runs {
            let [small, tenant, urgent] = run.waits.map(|wait| wait.as_secs_f64());
            println!(
                "{:<15} {:<20} {:>11.2} {:>13.2} {small:>6.1} s {tenant:>6.1} s {urgent:>6.1} s",
                run.shape, run.strategy, run.refusals_a_call, run.slowness
            );
        }
        println!("The last three are the longest waits of live calls beside the batch.");

        let notes = self.other_figures().await?;
        notes.iter().for_each(|note| println!("{note}"));
        let name = self.svg.file_stem().unwrap_or_default().to_string_lossy();
        let path = self.svg.with_file_name(format!("{name}-batch.svg"));
        save(&path, &chart::draw_batch(&self.batch, &runs, &notes)?)
    }

    async fn other_figures(&self) -> Result<[String; 3], BoxError> {
        let with_room = self.batch.longest_wait_with_room(self.crowd.seed).await?;
        let (with_room, share) = (
            with_room.as_secs_f64(),
            pool::share_of_slow_replica().await?,
        );
        let (few, many) = (self.waiting / 100, self.waiting);
        let short = long_queue::time_a_call(few).await?;
        let ratio = long_queue::time_a_call(many).await?.div_duration_f64(short);
        Ok([
            format!("At half the limit, or with no headers, the longest wait is {with_room:.1} s."),
            format!("Of three replicas, one that is five times slower gets {share:.0}% of calls."),
            format!(
                "With {many} calls waiting, one takes {ratio:.1} times the real time that it \
                 takes with {few}."
            ),
        ])
    }
}

fn save(path: &Path, svg: &str) -> Result<(), BoxError> {
    let shown = path.display();
    std::fs::write(path, svg).map_err(|error| format!("cannot write {shown}: {error}"))?;
    println!("The chart is in {shown}.");
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let storm = Storm::parse();
    storm.show_crowd().await?;
    storm.show_batch().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_shared_pause_sends_the_fewest_requests() {
        let crowd = Storm::parse_from(["storm", "--callers", "200"]).crowd;
        let runs = crowd.compare().await.unwrap();
        let [others @ .., paused] = &runs;
        for run in others {
            assert!(run.requests() > paused.requests() && run.peak() > paused.peak());
        }
        let svg = chart::draw_crowd(&crowd, &runs).unwrap();
        for run in &runs {
            let accepted = run.seconds.iter().map(|second| second.accepted);
            assert_eq!(accepted.sum::<u32>(), 200);
            assert!(svg.contains(run.name));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_queue_meets_no_429_and_keeps_live_calls_quick() {
        let batch = Storm::parse_from(["storm"]).batch;
        let queues = [Strategy::Learnt, Strategy::Stated];
        let runs = batch.compare(&queues, 1).await.unwrap();
        for run in &runs {
            let [small, tenant, urgent] = run.waits.map(|wait| wait.as_secs_f64());
            let figures = format!("{}: {:.3}, {:?}", run.shape, run.slowness, run.waits);
            println!("{figures}");
            assert!(
                run.refusals_a_call == 0.0 && run.slowness <= 1.15,
                "{figures}"
            );
            // The limit gives the urgent call's 20,000 tokens in three seconds.
            assert!(small < 1.0 && tenant < 1.0 && urgent <= 3.0, "{figures}");
        }
        assert!(batch.longest_wait_with_room(1).await.unwrap().is_zero());
        let svg = chart::draw_batch(&batch, &runs, &[]).unwrap();
        assert!(svg.contains("Sliding window: queue, limit stated"));
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_alone_does_neither() {
        let batch = Storm::parse_from(["storm", "--calls", "600"]).batch;
        for run in batch.compare(&[Strategy::Jitter], 1).await.unwrap() {
            assert!(run.refusals_a_call > 0.1 && run.waits[1].as_secs() >= 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_slow_replica_gets_few_calls() {
        assert!(pool::share_of_slow_replica().await.unwrap() < 15.0);
    }
}
