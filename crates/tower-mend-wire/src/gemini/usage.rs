//! Gemini counts thoughts apart from the answer, and tools' prompts apart from the caller's.

use crate::answer::Usage;
use crate::json::{Encode, Object, object};
use crate::usage::{Reasoning, UsageFields};

const INPUT: &str = "promptTokenCount";
const CACHE_READ: &str = "cachedContentTokenCount";
const OUTPUT: &str = "candidatesTokenCount";
const THOUGHTS: &str = "thoughtsTokenCount";
const TOTAL: &str = "totalTokenCount";

pub(super) const FIELDS: UsageFields = UsageFields {
    objects: &["usageMetadata"],
    input: INPUT,
    input_details: &["promptTokensDetails"],
    output: OUTPUT,
    reasoning: Reasoning::Separate(THOUGHTS),
    total: Some(TOTAL),
};

pub(super) fn read(usage: &Object<'_>) -> Usage {
    let sum = |names: [&str; 2]| {
        let counts = names.into_iter().filter_map(|name| usage.number(name));
        counts.reduce(u64::saturating_add)
    };
    Usage {
        input_tokens: sum([INPUT, "toolUsePromptTokenCount"]),
        output_tokens: sum([OUTPUT, THOUGHTS]),
        cache_read_tokens: usage.number(CACHE_READ),
        cache_write_tokens: None,
        reasoning_tokens: usage.number(THOUGHTS),
    }
}

pub(super) fn write(usage: Usage) -> impl Encode {
    let output = usage.output_tokens.unwrap_or(0);
    let thoughts = usage.reasoning_tokens.unwrap_or(0).min(output);
    object! { move
        INPUT: usage.input_tokens.unwrap_or(0),
        CACHE_READ: usage.cache_read_tokens.unwrap_or(0),
        OUTPUT: output - thoughts,
        THOUGHTS: thoughts,
        TOTAL: usage.total(),
    }
}
