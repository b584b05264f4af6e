//! Chat has its counts beside the choices. Groq and Moonshot each have a place of their own.

use crate::usage::openai::{Names, REASONING, TOTAL};
use crate::usage::{Reasoning, UsageFields};

pub(super) const NAMES: Names = Names {
    input: "prompt_tokens",
    input_details: "prompt_tokens_details",
    output: "completion_tokens",
    output_details: "completion_tokens_details",
};

pub(super) const FIELDS: UsageFields = UsageFields {
    objects: &["usage", "x_groq.usage", "choices.0.usage"],
    input: NAMES.input,
    input_details: &[NAMES.input_details],
    output: NAMES.output,
    reasoning: Reasoning::InOutput {
        details: NAMES.output_details,
        name: REASONING,
    },
    total: Some(TOTAL),
};
