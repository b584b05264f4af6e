//! Token counts in OpenAI's two forms, with the variations of the servers that copy them.

use crate::answer::Usage;
use crate::json::{Encode, FromFn, Object, ObjectWriter, object};

/// A dialect's names for input tokens, their details, output tokens and theirs.
pub(crate) type Names = [&'static str; 4];

pub(crate) const CHAT: Names = [
    "prompt_tokens",
    "prompt_tokens_details",
    "completion_tokens",
    "completion_tokens_details",
];
pub(crate) const RESPONSES: Names = [
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
];

pub(crate) fn read(usage: &Object<'_>, [input, of_input, output, of_output]: Names) -> Usage {
    let [mut input, mut output] = [input, output].map(|name| usage.number(name));
    let [of_input, of_output] = [of_input, of_output].map(|name| usage.object(name));
    let most = |keys: &[&str]| {
        let counts = keys
            .iter()
            .map(|key| usage.number(key).max(of_input.number(key)));
        counts.max().flatten()
    };
    let reasoning = of_output.number("reasoning_tokens");
    let reasoning = reasoning.or(usage.number("reasoning_tokens"));
    if let (Some(input), Some(output)) = (&mut input, &mut output) {
        // xAI and Gemini count reasoning in the total, but not in the output.
        let apart = match usage.number("total_tokens") {
            Some(total) => total.saturating_sub(*input).saturating_sub(*output),
            None => reasoning.filter(|tokens| tokens > output).unwrap_or(0),
        };
        let thought = reasoning.unwrap_or(apart).min(apart);
        *output = output.saturating_add(thought);
        *input = input.saturating_add(apart - thought);
    }
    let read = most(&[
        "cached_tokens",
        "cache_read_input_tokens",
        "num_cached_tokens",
        "prompt_cache_hit_tokens",
    ]);
    let written = most(&["cache_write_tokens", "cache_creation_input_tokens"]);
    Usage {
        input_tokens: input,
        output_tokens: output,
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: reasoning,
    }
}

pub(crate) fn write(usage: Usage, [input, of_input, output, of_output]: Names) -> impl Encode {
    let count = Option::<u64>::unwrap_or_default;
    FromFn(move |out: &mut String| {
        let cached = object! {
            "cached_tokens": count(usage.cache_read_tokens),
            "cache_write_tokens": count(usage.cache_write_tokens),
        };
        ObjectWriter::new(out)
            .member(input, count(usage.input_tokens))
            .member(of_input, cached)
            .member(output, count(usage.output_tokens))
            .member(
                of_output,
                object! { "reasoning_tokens": count(usage.reasoning_tokens) },
            )
            .member("total_tokens", usage.total());
    })
}
