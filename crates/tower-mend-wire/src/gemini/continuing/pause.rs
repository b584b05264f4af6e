//! A long generation stops with `CONTINUATION` and a token. The same request with that token added
//! gets exactly what follows.

use crate::format::Pauses;
use crate::gemini::usage::FIELDS;
use crate::gemini::{Gemini, PARTS};
use crate::{UsageCorrection, json};

pub(crate) const REASON: &str = "CONTINUATION";
pub(crate) const TOKEN: &str = "candidates.0.continuationToken";

impl Pauses for Gemini {
    fn token(&self, data: &str) -> Option<String> {
        json::get(data, TOKEN).map(str::to_owned)
    }

    fn with_token(&self, request: &str, token: &str) -> String {
        let request = json::remove(request, "continuation_token");
        json::set(&request, "continuationToken", token)
    }

    fn join_answers(&self, paused: &str, rest: &str) -> String {
        let parts = [paused, rest].into_iter();
        let parts = json::array(parts.flat_map(|answer| json::list(answer, PARTS)));
        let content = json::set(r#"{"role":"model"}"#, "parts", &parts);
        let correction = UsageCorrection {
            first_usage: FIELDS.find(paused).map(str::to_owned),
            first_is_final: true,
            ..UsageCorrection::default()
        };
        FIELDS.correct(
            json::set(rest, "candidates.0.content", &content),
            &correction,
        )
    }
}
