use serde_json::Value;

use super::{Verdict, is_name, list, only_fields, string};
use crate::Received;

const FIELDS: &str = "cachedContent cached_content contents generationConfig generation_config \
    labels model safetySettings safety_settings systemInstruction system_instruction toolConfig \
    tool_config tools";

pub(super) fn check(request: &Received) -> Verdict {
    let body = request.json();
    if request.uri().path().contains("/locations/") {
        check_vertex(body)?;
    }
    only_fields(body, FIELDS)?;
    let tools = list(&body["tools"]).iter();
    for function in tools.flat_map(|tool| list(&tool["functionDeclarations"])) {
        let name = string(&function["name"]);
        let starts_well = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
        demand!(
            starts_well && is_name(&name.replace(['.', ':'], "_"), 128),
            "Invalid function name: {name}"
        );
        for keyword in ["$schema", "additionalProperties", "exclusiveMinimum"] {
            demand!(
                !has_key(&function["parameters"], keyword),
                "Unknown name {keyword}"
            );
        }
    }
    let contents = list(&body["contents"]);
    demand!(!contents.is_empty(), "contents is not specified");
    // The names of the calls that the next content must answer.
    let mut awaited = Vec::new();
    let mut has_user_turn = false;
    for content in contents {
        let named = |field: &str| -> Vec<&str> {
            let found = list(&content["parts"])
                .iter()
                .filter_map(|it| it.get(field));
            found.map(|it| string(&it["name"])).collect()
        };
        match content["role"].as_str().unwrap_or("user") {
            "model" => {
                awaited.extend(named("functionCall"));
                demand!(
                    awaited.is_empty() || has_user_turn,
                    "Please ensure that function call turn comes immediately after a user turn"
                );
            }
            "user" => {
                has_user_turn = true;
                demand!(
                    named("functionResponse") == std::mem::take(&mut awaited),
                    "Please ensure that one turn has a function response for each call, in order"
                );
            }
            other => return Err(format!("Role '{other}' is not supported")),
        }
        for response in list(&content["parts"])
            .iter()
            .filter_map(|it| it.get("functionResponse"))
        {
            demand!(
                response["response"].is_object(),
                "function_response.response is no object"
            );
            demand!(
                !has_key(&response["response"], "$ref"),
                "The referenced name is unknown"
            );
        }
    }
    Ok(())
}

fn check_vertex(body: &Value) -> Verdict {
    for part in list(&body["contents"])
        .iter()
        .flat_map(|it| list(&it["parts"]))
    {
        demand!(
            part["functionCall"]["id"].is_null() && part["functionResponse"]["id"].is_null(),
            "Invalid JSON payload received. Unknown name \"id\": Cannot find field."
        );
        // That is how the placeholder begins in base64.
        demand!(
            !string(&part["thoughtSignature"]).starts_with("c2tpcF90aG91Z2h0"),
            "Thought signature is not valid."
        );
    }
    Ok(())
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(object) => object
            .iter()
            .any(|(it, inner)| it == key || has_key(inner, key)),
        other => list(other).iter().any(|inner| has_key(inner, key)),
    }
}
