//! Gemini counts thoughts apart from the answer, and tools' prompts apart from the caller's.

use crate::answer::Usage;
use crate::json::{Encode, Object, object};

pub(super) fn read(usage: &Object<'_>) -> Usage {
    let sum = |names: [&str; 2]| {
        let counts = names.into_iter().filter_map(|name| usage.number(name));
        counts.reduce(u64::saturating_add)
    };
    Usage {
        input_tokens: sum(["promptTokenCount", "toolUsePromptTokenCount"]),
        output_tokens: sum(["candidatesTokenCount", "thoughtsTokenCount"]),
        cache_read_tokens: usage.number("cachedContentTokenCount"),
        cache_write_tokens: None,
        reasoning_tokens: usage.number("thoughtsTokenCount"),
    }
}

pub(super) fn write(usage: Usage) -> impl Encode {
    let output = usage.output_tokens.unwrap_or(0);
    let thoughts = usage.reasoning_tokens.unwrap_or(0).min(output);
    object! { move
        "promptTokenCount": usage.input_tokens.unwrap_or(0),
        "cachedContentTokenCount": usage.cache_read_tokens.unwrap_or(0),
        "candidatesTokenCount": output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage.total(),
    }
}
