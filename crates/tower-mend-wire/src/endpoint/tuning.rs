//! Edits that fit a request to one model. Each keeps every other byte.

use crate::Dialect;
use crate::json::{self, Encode, object, quote};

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
                _ => object! { "thinkingLevel": level.to_uppercase() }.to_json(),
            };
            let body = json::remove(body, &format!("{config}.thinking_config"));
            json::set(&body, &format!("{config}.thinkingConfig"), &thinking)
        }
    }
}
