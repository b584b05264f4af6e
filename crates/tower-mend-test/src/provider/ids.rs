//! Ids, padding and signatures: fresh for each attempt, and the same on every run.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::{Engine, engine::general_purpose::STANDARD};
use rand::distr::Alphanumeric;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub(super) struct Ids(SmallRng);

impl Ids {
    pub(super) fn new(seed: impl Hash) -> Self {
        Self(SmallRng::seed_from_u64(digest(seed)))
    }

    pub(super) fn id(&mut self, prefix: &str) -> String {
        prefix.to_owned() + &self.alphanumeric(24)
    }

    /// Up to 15 spaces, which Anthropic adds to hide the length of a delta.
    pub(super) fn padding(&mut self) -> String {
        " ".repeat(self.0.random_range(0..16))
    }

    /// Up to 15 characters, which OpenAI adds for the same reason.
    pub(super) fn obfuscation(&mut self) -> String {
        let length = self.0.random_range(0..16);
        self.alphanumeric(length)
    }

    fn alphanumeric(&mut self, length: u32) -> String {
        let next = |_| char::from(self.0.sample(Alphanumeric));
        (0..length).map(next).collect()
    }
}

/// Checking a signature needs no memory of having issued it.
pub(super) fn sign(text: &str) -> String {
    let bytes: Vec<_> = (0..6)
        .flat_map(|round| digest((round, text)).to_le_bytes())
        .collect();
    STANDARD.encode(bytes)
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
