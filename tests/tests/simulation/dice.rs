//! The one source of chance.

use rand::RngExt;
use std::time::Duration;

pub(crate) use rand::rngs::SmallRng as Rng;

pub(crate) trait Dice {
    fn one_in(&mut self, times: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
    /// Up to `most` seconds, with short times as common as long ones.
    fn time(&mut self, most: u64) -> Duration;
}

impl Dice for Rng {
    fn one_in(&mut self, times: u32) -> bool {
        self.random_range(0u32..times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random_range(0..choices.len())].clone()
    }

    fn time(&mut self, most: u64) -> Duration {
        Duration::from_millis(
            self.random_range(1..=most * 1000)
                .div_ceil(1 << self.random_range(0u32..6)),
        )
    }
}
