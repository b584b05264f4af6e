//! Token counts in the form that OpenAI's two dialects share, with the variations of the servers
//! that copy them.

use super::{Reasoning, UsageFields};
use crate::answer::Usage;
use crate::json::{Encode, Object, object};

const TOTAL: &str = "total_tokens";
const REASONING: &str = "reasoning_tokens";
pub(super) const CACHED: &str = "cached_tokens";
const CACHE_WRITE: &str = "cache_write_tokens";

pub(crate) const CHAT: Names = Names {
    input: "prompt_tokens",
    input_details: "prompt_tokens_details",
    output: "completion_tokens",
    output_details: "completion_tokens_details",
};

pub(crate) const RESPONSES: Names = Names {
    input: "input_tokens",
    input_details: "input_tokens_details",
    output: "output_tokens",
    output_details: "output_tokens_details",
};

/// The names in which the two dialects differ.
pub(crate) struct Names {
    input: &'static str,
    input_details: &'static str,
    output: &'static str,
    output_details: &'static str,
}

impl Names {
    /// The fields of events that have their counts in these `objects`.
    pub(crate) const fn fields(&'static self, objects: &'static [&'static str]) -> UsageFields {
        UsageFields {
            objects,
            input: self.input,
            input_details: std::slice::from_ref(&self.input_details),
            output: self.output,
            reasoning: Reasoning::InOutput {
                details: self.output_details,
                name: REASONING,
            },
            total: Some(TOTAL),
        }
    }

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
        let (input, input_details) = (self.input, self.input_details);
        let (output, output_details) = (self.output, self.output_details);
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
