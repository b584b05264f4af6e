//! Reads a refusal for what the route cannot take. There is no table of models: a model says what
//! it needs by refusing.

use super::adjustment::Adjustment::{self, *};
use super::adjustment::{betas, effort, hints, thinking};
use super::drops::HINTS;
use super::{limit, reasoning};
use crate::Dialect::{self, Anthropic, Chat, Gemini, Responses};
use crate::RawRequest;
use crate::errors::WireError;
use crate::json::Value;

/// How much of a refusal is read. Some servers go on to quote the whole request.
const LONGEST_MESSAGE: usize = 2000;

/// How many betas are remembered from one refusal, and how long each may be.
const MOST_BETAS: usize = 64;

/// A request that was refused.
struct Refused<'a> {
    /// In lowercase.
    message: &'a str,
    request: &'a RawRequest,
    body: Value<'a>,
    dialect: Dialect,
}

/// The dialects that a rule is for, the phrases that call for it, and its remedy. The message must
/// have, from each list of phrases, one of those between the bars.
struct RefusalRule(
    &'static [Dialect],
    &'static [&'static str],
    fn(&Refused<'_>) -> Option<Adjustment>,
);

const ANY: &[Dialect] = &crate::dialect::ALL;
const NOT_GEMINI: &[Dialect] = &[Anthropic, Chat, Responses];

/// How a server says that it does not take something at all.
const UNSUPPORTED: &str = "extra input|extra_forbidden|unknown|unrecognized|unexpected|unsupported|\
    not support|not permitted|not allowed|deprecated|is not enabled|does not match any";

/// Remedies are tried in this order, so a narrow rule must come before a broad one.
#[rustfmt::skip]
const RULES: &[RefusalRule] = &[
    RefusalRule(&[Anthropic], &["anthropic-beta|anthropic_beta|beta flag"], refused_betas),
    RefusalRule(&[Gemini, Chat], &["missing", "signature"], |_| Some(SignedCalls)),
    RefusalRule(ANY, &["signature|encrypted content|encrypted_content|redacted_thinking` block"], foreign_reasoning),
    RefusalRule(&[Responses], &["'rs_|'reasoning' item|type 'reasoning'"], foreign_reasoning),
    RefusalRule(ANY, &[], |it| limit::allowed(it.message, it.body)),
    RefusalRule(&[Chat], &["max_completion_tokens", UNSUPPORTED], other_name_of_limit),
    RefusalRule(&[Chat], &["reasoning_content", "must|missing|require"], |_| Some(BlankReasoning)),
    RefusalRule(&[Chat], &["reasoning_effort", "tool"], |_| Some(NoEffortWithTools)),
    RefusalRule(&[Gemini], &["unknown name \"id\"|unknown name \\\"id"], |_| Some(WithoutCallIds)),
    RefusalRule(NOT_GEMINI, &["call id|call_id|].id|tool_use.id|`tool_use` ids", "length|too long|pattern|unique|duplicate"], |_| Some(ShortCallIds)),
    RefusalRule(&[Chat], &["role 'user' after role 'tool'"], |_| Some(AssistantAfterTool)),
    RefusalRule(&[Chat], &["system role not supported|developer instruction is not"], |_| Some(NoSystemTurn)),
    RefusalRule(NOT_GEMINI, &["system|developer", "role|beginning|first|only one|leading"], |_| Some(OneSystemTurn)),
    RefusalRule(&[Anthropic], &["messages.", ".output_config"], |_| Some(OneSystemTurn)),
    RefusalRule(&[Chat], &["alternat|successive"], |_| Some(OneSystemTurn)),
    RefusalRule(&[Chat], &["alternat|successive"], |_| Some(JoinedUserTurns)),
    RefusalRule(NOT_GEMINI, &["anyof|oneof|allof|alternatives", "top level|root"], |_| Some(WithoutRootUnions)),
    RefusalRule(ANY, &["strict|validated|structured output|schema|grammar"], |_| Some(WithoutImpliedStrict)),
    RefusalRule(&[Chat], &["'stop'|`stop`|\"stop\"| stop ", UNSUPPORTED], |_| Some(Adjustment::EmulatedStops)),
    RefusalRule(ANY, &[UNSUPPORTED], named_hint),
    RefusalRule(&[Chat], &["reasoning", "messages", UNSUPPORTED], |_| Some(WithoutPastReasoning)),
    RefusalRule(ANY, &["cannot both|only be set"], named_hint),
    RefusalRule(ANY, &["temperature"], |_| Some(Without("temperature"))),
    RefusalRule(&[Anthropic], &["thinking", "must start with"], |_| Some(WithoutThinkingOnce)),
    RefusalRule(&[Anthropic], &["thinking"], |it| thinking(it.body).map(WithoutThinking)),
    RefusalRule(ANY, &["effort|reasoning|thinking|output_config"], |it| effort(it.body).map(WithoutEffort)),
];

/// Whether the provider found fault with the request itself.
pub fn is_refusal(error: &WireError) -> bool {
    let is_about_request = |status: http::StatusCode| matches!(status.as_u16(), 400 | 404 | 422);
    let is_invalid = error.kind == crate::errors::FailureKind::InvalidRequest;
    is_invalid || (!error.retryable && error.status.is_some_and(is_about_request))
}

/// An adjustment that a refusal asks for.
#[derive(Debug)]
pub struct Remedy {
    /// The edit.
    pub adjustment: Adjustment,
    /// Whether the refusal shows that the route will need it for other requests too.
    pub is_lasting: bool,
}

/// The adjustments that may mend `request`, which `error` refused, the likeliest first.
pub fn remedies(error: &WireError, request: &RawRequest, dialect: Dialect) -> Vec<Remedy> {
    let Some(tree) = is_refusal(error).then(|| request.tree()).flatten() else {
        return Vec::new();
    };
    let body = || String::from_utf8_lossy(&error.body).into_owned();
    let message = error.message.clone().unwrap_or_else(body);
    // Some name the field only beside the message.
    let param = std::str::from_utf8(&error.body).ok();
    let param = param.and_then(|body| crate::json::string(body, "error.param"));
    let said = message.chars().take(LONGEST_MESSAGE).chain([' ']);
    let said: String = said
        .chain(param.iter().flat_map(|it| it.chars().take(64)))
        .collect();
    let refused = Refused {
        message: &said.to_ascii_lowercase(),
        request,
        body: tree.root(),
        dialect,
    };
    let has_any = |phrases: &&str| phrases.split('|').any(|it| refused.message.contains(it));
    let remedy = |RefusalRule(dialects, phrases, remedy): &RefusalRule| {
        let applies = dialects.contains(&dialect) && phrases.iter().all(has_any);
        let adjustment = applies.then(|| remedy(&refused))??;
        let is_lasting = match adjustment {
            RoomInWindow(_) | WithoutThinkingOnce => false,
            // The number that was taken for the model's limit may be the prompt's length.
            OutputLimit(_) => !has_any(&"prompt|input|messages"),
            // One request's bad value or combination must not cost the next its reasoning.
            Without(_) | WithoutEffort(_) | WithoutThinking(_) | WithoutImpliedStrict => {
                has_any(&UNSUPPORTED) && !has_any(&"tool_choice| when ")
            }
            _ => true,
        };
        Some(Remedy {
            adjustment,
            is_lasting,
        })
    };
    RULES.iter().filter_map(remedy).collect()
}

/// The betas to leave out. Vertex names those that it refuses. Bedrock does not, so all of them go.
fn refused_betas(refused: &Refused<'_>) -> Option<Adjustment> {
    let sent = betas(refused.request).into_iter();
    let sent = sent.filter(|beta| beta.len() <= MOST_BETAS);
    let is_named = |beta: &&str| refused.message.contains(&beta.to_ascii_lowercase());
    let names_any = sent.clone().any(|beta| is_named(&beta));
    let gone = sent.filter(|beta| !names_any || is_named(beta));
    let gone = gone.take(MOST_BETAS).map(String::from);
    Some(WithoutBetas(gone.collect()))
}

fn foreign_reasoning(refused: &Refused<'_>) -> Option<Adjustment> {
    reasoning::last(refused.body, refused.dialect).map(WithoutReasoningUpTo)
}

fn other_name_of_limit(refused: &Refused<'_>) -> Option<Adjustment> {
    Some(match refused.body.get("max_tokens") {
        Some(_) => Rename("max_tokens", "max_completion_tokens"),
        None => Rename("max_completion_tokens", "max_tokens"),
    })
}

fn named_hint(refused: &Refused<'_>) -> Option<Adjustment> {
    // Leaving out `store` asks Chat to keep nothing, and Responses to keep everything.
    let of_chat = ["store", "stream_options"].iter();
    let of_chat = of_chat.filter(|_| refused.dialect == Chat);
    let words = (refused.message).split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_named = |name: &str| words.clone().any(|word| word.eq_ignore_ascii_case(name));
    let is_refused = |name: &&str| is_named(name) && !hints(refused.body, name).is_empty();
    let refused = HINTS.iter().chain(of_chat).copied().find(is_refused);
    refused.map(Without)
}
