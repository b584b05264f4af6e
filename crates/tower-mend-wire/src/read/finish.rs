//! What finish reasons mean. One table serves all dialects, since relays pass on the reasons of
//! the provider behind them.

use std::collections::HashMap;
use std::sync::LazyLock;

use self::Meaning::{Ends, Fails, NotYet};
use super::{ParseError, Parsed};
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

/// Letter case and separators do not count. Where a reason has several parts, the earliest row that
/// fits one counts.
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
    (Ends(Finish::Stop), &[
        "complete", "end_turn", "eos", "eos_token", "normal", "stop", "stop_sequence",
    ]),
    (Ends(Finish::Other), &["compaction", "interrupted", "other", "pause_turn", "server_timeout"]),
    (NotYet, &["", "continuation", "finish_reason_unspecified", "none", "null"]),
];

/// A reason that is not in the table names a failure if it has one of these in it.
#[rustfmt::skip]
const FAILURE_WORDS: &[&str] = &[
    "abort", "cancel", "crash", "disconnect", "error", "exception", "fail", "invalid", "killed",
    "malformed", "overload", "ratelimit", "throttl", "timedout", "timeout", "unavailable",
];

/// The finish, or `None` if the answer goes on.
type ParsedFinish = Parsed<'static, Option<Finish>>;

/// What `reason` stands for, if it is in the table.
pub(super) fn known(reason: &str) -> Option<ParsedFinish> {
    static ROWS: LazyLock<HashMap<Vec<u8>, usize>> = LazyLock::new(|| {
        let rows = REASONS.iter().enumerate();
        rows.flat_map(|(row, (_, names))| {
            names.iter().map(move |name| (letters(name).collect(), row))
        })
        .collect()
    });
    let row_of = |part| ROWS.get(&Vec::from_iter(letters(part))).copied();
    // Gemini's Chat endpoint says `function_call_filter: MALFORMED_FUNCTION_CALL`.
    let row = reason.split(':').filter_map(row_of).min()?;
    Some(match REASONS.get(row)?.0 {
        NotYet => Ok(None),
        Ends(finish) => Ok(Some(finish)),
        Fails(kind, summary) => Err(ParseError::Means(kind, summary)),
    })
}

/// What a `reason` that is not in the table stands for, going by its words.
pub(super) fn guessed(reason: &str) -> ParsedFinish {
    let reason: String = letters(reason).map(char::from).collect();
    match FAILURE_WORDS.iter().any(|word| reason.contains(word)) {
        true => Err(ParseError::Means(FailureKind::Server, BROKE)),
        false => Ok(Some(Finish::Other)),
    }
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    let bytes = name
        .bytes()
        .filter(|byte| !matches!(byte, b'_' | b'-' | b' '));
    bytes.map(|byte| byte.to_ascii_lowercase())
}

/// Servers mix up the two normal finishes, so the answer's own calls decide between them.
pub(crate) fn given_calls(finish: Finish, has_calls: bool) -> Finish {
    match finish {
        Finish::Stop | Finish::ToolUse if has_calls => Finish::ToolUse,
        Finish::ToolUse => Finish::Stop,
        other => other,
    }
}

/// Whether a client would act on an answer that ends so. It does under any reason that it does not
/// know to mean a limit or a refusal.
pub(crate) fn claims_whole(finish: Finish) -> bool {
    !matches!(finish, Finish::Length | Finish::Refused)
}
