//! Reads the requests that providers got, in any dialect.

use serde_json::Value;
use tower_mend_test::{Api, Received};

use crate::settings::HOMES;

pub(crate) fn route(request: &Received) -> (&str, Option<&str>) {
    (request.model(), request.uri().host())
}

pub(crate) fn key(request: &Received) -> Option<&str> {
    let names = ["x-api-key", "authorization", "x-goog-api-key"];
    let value = names.iter().find_map(|name| request.headers().get(*name))?;
    Some(value.to_str().ok()?.trim_start_matches("Bearer "))
}

pub(crate) fn is_at_home(request: &Received) -> bool {
    HOMES.contains(&request.uri().host().unwrap_or_default())
}

/// Whether it went to the server, model and dialect that a caller in `api` wrote it for.
pub(crate) fn is_callers_own(request: &Received, api: Api) -> bool {
    is_at_home(request) && request.model() == "primary" && request.api() == Some(api)
}

pub(crate) fn option<'a>(request: &'a Received, name: &str) -> &'a Value {
    let body = request.json();
    &body.get("generationConfig").unwrap_or(body)[name]
}

pub(crate) fn output_limit(request: &Received) -> Option<u64> {
    let names = "max_tokens max_completion_tokens max_output_tokens maxOutputTokens".split(' ');
    names.filter_map(|it| option(request, it).as_u64()).max()
}

/// Whether it names something that its provider has stored.
pub(crate) fn names_stored(request: &Received) -> bool {
    let input = list(&request.json()["input"]);
    request.json()["previous_response_id"].is_string()
        || input.iter().any(|item| item["type"] == "item_reference")
}

/// The conversation that the model reads, with all that the request names by id written out.
pub(crate) fn turns(request: &Received) -> &[Value] {
    match request.api() {
        Some(Api::Responses) | None => request.input(),
        Some(api) => list(&request.json()[tests::conversation_field(api)]),
    }
}

/// The text that the model reads as its own.
pub(crate) fn assistants_text(request: &Received) -> String {
    let is_models = |turn: &&Value| turn["role"] == "assistant" || turn["role"] == "model";
    let texts = turns(request).iter().filter(is_models).flat_map(|turn| {
        let parts = list(&turn["content"]).iter().chain(list(&turn["parts"]));
        let parts = parts.filter(|part| part["thought"] != true);
        parts.map(|part| &part["text"]).chain([&turn["content"]])
    });
    texts.filter_map(Value::as_str).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
