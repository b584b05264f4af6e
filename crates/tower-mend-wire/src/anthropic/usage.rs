//! Anthropic counts cached input apart from the rest, and a compaction or an advisor apart again.

use crate::answer::Usage;
use crate::json::{Encode, Object, object};
use crate::usage::{Reasoning, UsageFields};

const INPUT: &str = "input_tokens";
const CACHE_READ: &str = "cache_read_input_tokens";
const CACHE_WRITE: &str = "cache_creation_input_tokens";
const OUTPUT: &str = "output_tokens";
const OUTPUT_DETAILS: &str = "output_tokens_details";
const THINKING: &str = "thinking_tokens";

pub(super) const FIELDS: UsageFields = UsageFields {
    objects: &["usage", "message.usage"],
    input: INPUT,
    input_details: &[CACHE_READ, CACHE_WRITE, "cache_creation"],
    output: OUTPUT,
    reasoning: Reasoning::InOutput {
        details: OUTPUT_DETAILS,
        name: THINKING,
    },
    total: None,
};

/// Reads one event's `usage`. An input count that it leaves out is taken from the counts `before`.
/// With `message_only`, the tokens of compactions and advisors are not counted.
pub(super) fn read(usage: &Object<'_>, before: Usage, message_only: bool) -> Usage {
    let tokens = |name| {
        let iterations = usage
            .objects("iterations")
            .filter(|_| !message_only)
            .filter_map(|one| one.number(name));
        usage
            .number(name)
            .max(iterations.reduce(u64::saturating_add))
    };
    let given = [INPUT, CACHE_READ, CACHE_WRITE].map(tokens);
    let known = [
        uncached(before),
        before.cache_read_tokens,
        before.cache_write_tokens,
    ];
    // No request has no input: proxies fill in zeros for what they do not repeat.
    let is_filler = given.iter().all(|tokens| tokens.unwrap_or(0) == 0);
    let [fresh, read, written] = [0, 1, 2].map(|at| match is_filler {
        true => known[at].or(given[at]),
        false => given[at].or(known[at]),
    });
    let cached = read.unwrap_or(0).saturating_add(written.unwrap_or(0));
    Usage {
        input_tokens: fresh.map(|fresh| fresh.saturating_add(cached)),
        output_tokens: tokens(OUTPUT),
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: usage.object(OUTPUT_DETAILS).number(THINKING),
    }
}

/// Every count is written, since clients keep an earlier event's for any that is left out.
pub(super) fn write(usage: Usage) -> impl Encode {
    object! { move
        INPUT: uncached(usage).unwrap_or(0),
        CACHE_WRITE: usage.cache_write_tokens.unwrap_or(0),
        CACHE_READ: usage.cache_read_tokens.unwrap_or(0),
        OUTPUT: usage.output_tokens.unwrap_or(0),
        OUTPUT_DETAILS: object! { THINKING: usage.reasoning_tokens.unwrap_or(0) },
    }
}

fn uncached(usage: Usage) -> Option<u64> {
    let cached = usage
        .cache_read_tokens
        .into_iter()
        .chain(usage.cache_write_tokens);
    Some(cached.fold(usage.input_tokens?, u64::saturating_sub))
}
