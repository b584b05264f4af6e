//! What finish reasons mean. One table serves all dialects, since relays pass on the reasons of
//! the provider behind them.

use self::Meaning::{Ends, Fails, NotYet};
use super::ParseError;
use crate::answer::Finish;
use crate::errors::FailureKind;

#[derive(Clone, Copy)]
enum Meaning {
    /// The answer goes on.
    NotYet,
    Ends(Finish),
    Fails(FailureKind, &'static str),
}

const BAD_SAMPLE: &str = "the finish reason says that the model's output was malformed";
const BROKE: &str = "the finish reason says that the generation failed";
const UNSIGNED: &str = "the finish reason says that a thought signature is missing";

/// In any letter case. Where a reason has several parts, the earliest row that fits one counts.
/// Any other reason is [`Finish::Other`].
#[rustfmt::skip]
const REASONS: &[(Meaning, &[&str])] = &[
    (Fails(FailureKind::Server, BAD_SAMPLE), &[
        "malformed_function_call", "malformed_model_output", "malformed_response",
        "malformed_tool_use", "schema_enforcement_failed", "unexpected_tool_call",
    ]),
    (Ends(Finish::Refused), &[
        "blocklist", "content_filter", "content_filtered", "escalation", "guardrail_intervened",
        "image_prohibited_content", "image_recitation", "image_safety", "language", "model_armor",
        "prohibited_content", "pup_limited_disabled", "recitation", "refusal", "safety",
        "sensitive", "spii",
    ]),
    (Fails(FailureKind::InvalidRequest, UNSIGNED), &["missing_thought_signature"]),
    (Fails(FailureKind::Overloaded, BROKE), &["insufficient_system_resource"]),
    (Fails(FailureKind::Server, BROKE), &[
        "abort", "aborted", "engine_error", "error", "internal_error", "network_error",
        "server_error", "timeout",
    ]),
    (Ends(Finish::Length), &[
        "length", "max_output_tokens", "max_tokens", "model_context_window_exceeded",
        "model_length",
    ]),
    (Ends(Finish::ToolUse), &["function_call", "tool_call", "tool_calls", "tool_use"]),
    (Ends(Finish::Stop), &["complete", "end_turn", "eos", "eos_token", "stop", "stop_sequence"]),
    (NotYet, &["", "continuation", "finish_reason_unspecified", "none", "null"]),
];

/// The finish that `reason` stands for, if the answer has finished.
pub(crate) fn finish_of(reason: Option<&str>) -> Result<Option<Finish>, ParseError<'static>> {
    let Some(reason) = reason else {
        return Ok(None);
    };
    // Gemini's Chat endpoint says `function_call_filter: MALFORMED_FUNCTION_CALL`.
    let row_of = |part: &str| {
        let part = part.trim();
        let is_named = |name: &&str| part.eq_ignore_ascii_case(name);
        REASONS
            .iter()
            .position(|(_, names)| names.iter().any(is_named))
    };
    let row = reason.split(':').filter_map(row_of).min();
    let row = row.and_then(|row| REASONS.get(row));
    match row.map_or(Ends(Finish::Other), |(meaning, _)| *meaning) {
        NotYet => Ok(None),
        Ends(finish) => Ok(Some(finish)),
        Fails(kind, summary) => Err(ParseError::Means(kind, summary)),
    }
}

/// Servers mix up the two normal finishes, so the answer's own `calls` decide between them.
pub(crate) fn given_calls(finish: Finish, calls: usize) -> Finish {
    match finish {
        Finish::Stop | Finish::ToolUse if calls > 0 => Finish::ToolUse,
        Finish::ToolUse => Finish::Stop,
        other => other,
    }
}
