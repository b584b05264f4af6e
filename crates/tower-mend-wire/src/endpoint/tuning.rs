//! Edits that fit a request to one model. Each keeps every other byte.

use crate::json::{self, Object, quote};
use crate::rewrite::edit_each;
use crate::{Dialect, RawRequest};

/// What Gemini takes in place of a call's signature: `skip_thought_signature_validator`, in base64.
pub const PLACEHOLDER_SIGNATURE: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

/// The least reasoning budget that Anthropic accepts.
const LEAST_BUDGET: u64 = 1024;

/// `body` with its output limit lowered to `most`, if it is higher.
pub fn cap_output(body: &str, dialect: Dialect, most: u64) -> String {
    let mut body = body.to_owned();
    for path in dialect.format().output_limit_paths() {
        if json::number(&body, path).is_some_and(|limit| limit > most) {
            body = json::set(&body, path, &most.to_string());
        }
    }
    // The budget must stay below the limit.
    match json::number(&body, "thinking.budget_tokens") {
        Some(budget) if budget >= most && most <= LEAST_BUDGET => json::remove(&body, "thinking"),
        Some(budget) if budget >= most => {
            let budget = LEAST_BUDGET.max(most / 2).to_string();
            json::set(&body, "thinking.budget_tokens", &budget)
        }
        _ => body,
    }
}

/// `body` asking for the reasoning effort `level`.
pub fn set_effort(body: &str, dialect: Dialect, level: &str) -> String {
    match dialect {
        Dialect::Anthropic if level == "none" => {
            let body = json::remove(body, "output_config.effort");
            json::set(&body, "thinking", r#"{"type":"disabled"}"#)
        }
        Dialect::Anthropic => json::set(body, "output_config.effort", &quote(level)),
        Dialect::Chat => json::set(body, "reasoning_effort", &quote(level)),
        Dialect::Responses => json::set(body, "reasoning.effort", &quote(level)),
        Dialect::Gemini => {
            let config = match json::get(body, "generation_config") {
                Some(_) => "generation_config",
                None => "generationConfig",
            };
            let thinking = match level {
                "none" => r#"{"thinkingBudget":0}"#.to_owned(),
                _ => format!(r#"{{"thinkingLevel":{}}}"#, quote(&level.to_uppercase())),
            };
            let body = json::remove(body, &format!("{config}.thinking_config"));
            json::set(&body, &format!("{config}.thinkingConfig"), &thinking)
        }
    }
}

/// Fits a request's history to another model than the one that wrote it.
///
/// Gemini 3 wants a signature on each turn's first call, and earlier models give none.
pub fn fit_history(request: &mut RawRequest, dialect: Dialect) {
    if dialect == Dialect::Gemini {
        let each = |content: &str| with_signed_call(content).or_else(|| Some(content.to_owned()));
        request.rewrite(|body| edit_each(body, "contents", each));
    }
}

fn with_signed_call(content: &str) -> Option<String> {
    let has = |part: &str, names: [&str; 2]| {
        Object::parse(part).is_some_and(|part| names.iter().any(|name| part.get(name).is_some()))
    };
    let parts = json::list(content, "parts");
    let first = parts
        .iter()
        .position(|part| has(part, ["functionCall", "function_call"]))?;
    let path = format!("parts.{first}.thoughtSignature");
    let is_signed = has(parts[first], ["thoughtSignature", "thought_signature"]);
    (!is_signed).then(|| json::set(content, &path, &quote(PLACEHOLDER_SIGNATURE)))
}
