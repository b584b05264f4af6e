//! Timing for the benchmarks that print plain lines.

use std::time::{Duration, Instant};

/// Does its work once, checks the result, and gives the time that the work took.
pub type Side<'a> = Box<dyn FnMut() -> Duration + 'a>;

/// Times `work`. It is never inlined, so that callgrind can count it alone.
#[inline(never)]
pub fn measured<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    let result = work();
    (result, start.elapsed())
}

/// The median nanoseconds of each side. The sides take turns, and a different one starts each
/// round, so that a change in the machine's speed reaches them all.
pub fn interleaved(sides: &mut [Side<'_>], rounds: usize) -> Vec<f64> {
    let mut times = vec![Vec::with_capacity(rounds); sides.len()];
    for round in 0..rounds {
        for turn in 0..sides.len() {
            let side = (round + turn) % sides.len();
            times[side].push(sides[side]());
        }
    }
    let median = |times: &mut Vec<Duration>| percentile(times, 50).as_nanos() as f64;
    times.iter_mut().map(median).collect()
}

/// The time that `percent` of `times` do not exceed.
pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    *times
        .select_nth_unstable((times.len() - 1) * percent / 100)
        .1
}
