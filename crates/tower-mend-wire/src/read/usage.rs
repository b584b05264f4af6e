//! Token counts in OpenAI's two forms, with the variations of the servers that copy them.

use crate::json::Object;

/// The input, output, cache-read and cache-written tokens. `names` are those of the first two.
pub(crate) fn openai_usage(usage: &Object<'_>, names: [&str; 2]) -> [Option<u64>; 4] {
    let [mut input, mut output] = names.map(|name| usage.number(name));
    let [of_input, of_output] = names.map(|name| usage.object(&[name, "_details"].concat()));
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
    [input, output, read, written]
}
