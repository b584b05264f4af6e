//! Sends crowds at rate limits with several strategies, and draws what the provider saw.
//!
//! The layers are the real ones. The provider is scripted and the clock is Tokio's paused one, so
//! hours of waiting take a moment. Every figure but the last is the same in every run.

mod batch;
mod chart;
mod crowd;
mod long_queue;
mod rig;

use std::path::{Path, PathBuf};

use clap::Parser;
use tower::BoxError;

use self::batch::Batch;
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
        let runs = self.batch.compare(self.crowd.seed).await?;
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

        let with_room = self.batch.longest_wait_with_room(self.crowd.seed).await?;
        let notes = [format!(
            "At half the limit, or with no headers, the longest wait of any call is {:.1} s.",
            with_room.as_secs_f64()
        )];
        notes.iter().for_each(|note| println!("{note}"));
        let name = self.svg.file_stem().unwrap_or_default().to_string_lossy();
        let path = self.svg.with_file_name(format!("{name}-batch.svg"));
        save(&path, &chart::draw_batch(&self.batch, &runs, &notes)?)
    }

    async fn show_long_queue(&self) -> Result<(), BoxError> {
        println!();
        for waiting in [self.waiting / 100, self.waiting] {
            let time = long_queue::time_a_call(waiting).await?;
            println!("With {waiting} calls waiting, one call takes {time:.0?} of real time.");
        }
        Ok(())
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
    storm.show_batch().await?;
    storm.show_long_queue().await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
    async fn the_queue_meets_no_429_and_keeps_live_calls_quick_where_backoff_does_neither() {
        let batch = Storm::parse_from(["storm", "--calls", "450"]).batch;
        let runs = batch.compare(1).await.unwrap();
        for run in &runs {
            let is_quick = run.waits.iter().all(|wait| *wait < Duration::from_secs(1));
            let is_queue = run.strategy.starts_with("queue");
            assert_eq!(
                [run.refusals_a_call == 0.0, is_quick],
                [is_queue; 2],
                "{}",
                run.shape
            );
        }
        assert!(batch.longest_wait_with_room(1).await.unwrap().is_zero());
        let svg = chart::draw_batch(&batch, &runs, &[]).unwrap();
        assert!(svg.contains("Sliding window: queue, limit stated"));
    }
}
