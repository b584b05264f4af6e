//! A stream has its counts in the response that its last event restates.

use crate::usage::openai::{Names, REASONING, TOTAL};
use crate::usage::{Reasoning, UsageFields};

pub(super) const NAMES: Names = Names {
    input: "input_tokens",
    input_details: "input_tokens_details",
    output: "output_tokens",
    output_details: "output_tokens_details",
};

pub(super) const FIELDS: UsageFields = UsageFields {
    objects: &["response.usage"],
    input: NAMES.input,
    input_details: &[NAMES.input_details],
    output: NAMES.output,
    reasoning: Reasoning::InOutput {
        details: NAMES.output_details,
        name: REASONING,
    },
    total: Some(TOTAL),
};
