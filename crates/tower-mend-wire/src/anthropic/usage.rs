//! Anthropic counts cached input apart from the rest, and a compaction or an advisor apart again.

use crate::answer::Usage;
use crate::json::{Encode, Object, object};

/// The counts after `usage`. A later event may leave out any that came `before`.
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
    let given = [
        "input_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    ]
    .map(tokens);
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
        output_tokens: tokens("output_tokens"),
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: usage
            .object("output_tokens_details")
            .number("thinking_tokens"),
    }
}

/// Every count is written, since clients keep an earlier event's for any that is left out.
pub(super) fn write(usage: Usage) -> impl Encode {
    object! { move
        "input_tokens": uncached(usage).unwrap_or(0),
        "cache_creation_input_tokens": usage.cache_write_tokens.unwrap_or(0),
        "cache_read_input_tokens": usage.cache_read_tokens.unwrap_or(0),
        "output_tokens": usage.output_tokens.unwrap_or(0),
        "output_tokens_details": object! { "thinking_tokens": usage.reasoning_tokens.unwrap_or(0) },
    }
}

fn uncached(usage: Usage) -> Option<u64> {
    let cached = usage
        .cache_read_tokens
        .into_iter()
        .chain(usage.cache_write_tokens);
    Some(cached.fold(usage.input_tokens?, u64::saturating_sub))
}
