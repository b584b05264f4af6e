//! Answers, as the pieces in which a model sends them.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use std::iter;

/// One in eight needs a JSON escape or is not ASCII.
const WORDS: [&str; 32] = [
    " the",
    " of",
    " and",
    " a",
    " to",
    " in",
    " is",
    " that",
    " river",
    " stone",
    " carries",
    " slowly",
    " under",
    " bridge",
    " morning",
    " light",
    " towards",
    " sea",
    ",",
    ".",
    "ing",
    " 42",
    " which was",
    " old mill",
    " across the valley",
    " water",
    " north",
    "s",
    ".\n\n",
    " \"",
    " naïve",
    " —",
];

/// Endless prose, the same on every run.
pub fn prose() -> impl Iterator<Item = &'static str> {
    let mut random = SmallRng::seed_from_u64(1);
    iter::repeat_with(move || WORDS[random.random_range(0..WORDS.len())])
}

/// One table row for ever. No tail of it is unique, which is the worst case for a seam.
pub fn rows() -> impl Iterator<Item = &'static str> {
    ["| north", " | 0", " | 0", " | none", " |\n"]
        .into_iter()
        .cycle()
}

/// The first pieces that together hold at least `bytes`.
pub fn first_bytes<'a>(pieces: impl Iterator<Item = &'a str>, bytes: usize) -> Vec<&'a str> {
    let mut taken = 0;
    let wanted = pieces.take_while(|piece| {
        let before = taken;
        taken += piece.len();
        before < bytes
    });
    wanted.collect()
}

/// The first `count` pieces of [`prose`].
pub fn words(count: usize) -> Vec<&'static str> {
    prose().take(count).collect()
}
