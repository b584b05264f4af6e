//! Judges a joined answer against the unbroken one, with none of the library's own rules.

use std::collections::BTreeMap;

/// In lower case. None of the prompts calls for these words.
const TALK: [&str; 10] = [
    "apolog",
    "beginning of",
    "can't continue",
    "continuation",
    "cut off",
    "i'm sorry",
    "rest of the answer",
    "whole answer",
    "word for word",
    "your answer",
];
/// In bytes. A shorter line or sentence may well come twice.
const SHORTEST_DOUBLE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Whole,
    /// It ends at the output limit, and says so.
    Length,
    TypedFailure,
    /// It adds no words where the unbroken answer had some.
    Shortened,
    /// It says a line or a sentence from before the seam again.
    Doubled,
    /// It talks about the cut, leaves a code fence open, or puts blank lines between a table's rows.
    Broken,
}

/// Judges `joined`, whose first `offset` bytes are those of `unbroken`.
pub(crate) fn judge(unbroken: &str, joined: &str, offset: usize) -> Verdict {
    let (before, after) = joined.split_at(offset);
    let rest = unbroken.get(offset..).unwrap_or_default();
    let has_words = |text: &str| text.contains(char::is_alphanumeric);
    let is_new = |words: &str| after.contains(words) && !rest.contains(words);
    let mut sentences = before.split(['\n', '.']).map(str::trim);
    let talks = |text: &str| TALK.iter().any(|words| text.to_lowercase().contains(words));
    let has_open_fence = |text: &str| text.matches("```").count() % 2 == 1;
    let table_ends = |text: &str| text.matches("|\n\n").count();
    let is_split = table_ends(joined) > table_ends(unbroken) + 1;
    if has_words(rest) && !has_words(after) {
        Verdict::Shortened
    } else if sentences.any(|said| said.len() >= SHORTEST_DOUBLE && is_new(said)) {
        Verdict::Doubled
    } else if is_split
        || (talks(after) && !talks(rest))
        || has_open_fence(joined) != has_open_fence(unbroken)
    {
        Verdict::Broken
    } else {
        Verdict::Whole
    }
}

pub(crate) fn tally(verdicts: impl IntoIterator<Item = Verdict>) -> BTreeMap<Verdict, usize> {
    let mut counts = BTreeMap::new();
    for verdict in verdicts {
        *counts.entry(verdict).or_default() += 1;
    }
    counts
}
