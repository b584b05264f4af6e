//! The one source of chance.

use std::time::Duration;

pub(crate) use fastrand::Rng;

pub(crate) trait Dice {
    fn one_in(&mut self, times: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
    /// Up to `most` seconds, with short times as common as long ones.
    fn time(&mut self, most: u64) -> Duration;
}

impl Dice for Rng {
    fn one_in(&mut self, times: u32) -> bool {
        self.u32(..times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }

    fn time(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.u64(1..=most * 1000).div_ceil(1 << self.u32(..6)))
    }
}
