//! Token counts in the form that OpenAI's two dialects share, with the variations of the servers
//! that copy them.

use crate::answer::Usage;
use crate::json::{Encode, Object, object};

pub(crate) const TOTAL: &str = "total_tokens";
pub(crate) const REASONING: &str = "reasoning_tokens";
pub(super) const CACHED: &str = "cached_tokens";
const CACHE_WRITE: &str = "cache_write_tokens";

/// The names in which the two dialects differ.
pub(crate) struct Names {
    pub(crate) input: &'static str,
    pub(crate) input_details: &'static str,
    pub(crate) output: &'static str,
    pub(crate) output_details: &'static str,
}

impl Names {
    pub(crate) fn read(&self, usage: &Object<'_>) -> Usage {
        let (mut input, mut output) = (usage.number(self.input), usage.number(self.output));
        let input_details = usage.object(self.input_details);
        let output_details = usage.object(self.output_details);
        let most = |keys: &[&str]| {
            let counts = keys
                .iter()
                .map(|key| usage.number(key).max(input_details.number(key)));
            counts.max().flatten()
        };
        let reasoning = output_details.number(REASONING);
        let reasoning = reasoning.or(usage.number(REASONING));
        if let (Some(input), Some(output)) = (&mut input, &mut output) {
            // xAI and Gemini count reasoning in the total, but not in the output.
            let apart = match usage.number(TOTAL) {
                Some(total) => total.saturating_sub(*input).saturating_sub(*output),
                None => reasoning.filter(|tokens| tokens > output).unwrap_or(0),
            };
            let thought = reasoning.unwrap_or(apart).min(apart);
            *output = output.saturating_add(thought);
            *input = input.saturating_add(apart - thought);
        }
        let read = most(&[
            CACHED,
            "cache_read_input_tokens",
            "num_cached_tokens",
            "prompt_cache_hit_tokens",
        ]);
        let written = most(&[CACHE_WRITE, "cache_creation_input_tokens"]);
        Usage {
            input_tokens: input,
            output_tokens: output,
            cache_read_tokens: read,
            cache_write_tokens: written,
            reasoning_tokens: reasoning,
        }
    }

    pub(crate) fn write(self, usage: Usage) -> impl Encode {
        let Self {
            input,
            input_details,
            output,
            output_details,
        } = self;
        object! { move
            input: usage.input_tokens.unwrap_or(0),
            input_details: object! {
                CACHED: usage.cache_read_tokens.unwrap_or(0),
                CACHE_WRITE: usage.cache_write_tokens.unwrap_or(0),
            },
            output: usage.output_tokens.unwrap_or(0),
            output_details: object! { REASONING: usage.reasoning_tokens.unwrap_or(0) },
            TOTAL: usage.total(),
        }
    }
}
