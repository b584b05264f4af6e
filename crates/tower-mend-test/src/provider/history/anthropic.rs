use serde_json::Value;

use super::{Calls, Verdict, check_function, is_name, list, only_fields, schema, string};
use crate::Received;

const FIELDS: &str = "anthropic_version cache_control container context_management inference_geo \
    max_tokens mcp_servers messages metadata model output_config service_tier stop_sequences \
    stream system temperature thinking tool_choice tools top_k top_p";

pub(super) fn check(request: &Received) -> Verdict {
    let (body, version) = (request.json(), request.headers().get("anthropic-version"));
    only_fields(body, FIELDS)?;
    demand!(
        version.is_some() || body["anthropic_version"].is_string(),
        "anthropic-version: header is required"
    );
    demand!(body["max_tokens"].is_u64(), "max_tokens: Field required");
    for setting in ["temperature", "top_p", "top_k"] {
        let is_refused = version.is_some_and(|version| version != "2023-06-01");
        demand!(
            body[setting].is_null() || !is_refused,
            "{setting} is not supported"
        );
    }
    for tool in list(&body["tools"])
        .iter()
        .filter(|it| it["type"].is_null())
    {
        demand!(
            tool["input_schema"].is_object(),
            "input_schema: Field required"
        );
        check_function(&tool["name"], &tool["input_schema"])?;
        if tool["strict"] == true {
            schema::check_anthropic(&tool["input_schema"])?;
        }
    }
    schema::check_anthropic(&body["output_config"]["format"]["schema"])?;
    let mut calls = Calls::default();
    let messages = list(&body["messages"]);
    demand!(
        !messages.is_empty(),
        "messages: at least one message is required"
    );
    for message in messages {
        let role = string(&message["role"]);
        demand!(
            ["user", "assistant", "system"].contains(&role),
            "Unexpected role {role}"
        );
        let blocks = list(&message["content"]);
        let results = blocks.iter().take_while(|it| it["type"] == "tool_result");
        for result in results.clone() {
            calls.result(string(&result["tool_use_id"]))?;
            list(&result["content"])
                .iter()
                .try_for_each(check_content)?;
        }
        calls.all_answered()?;
        for block in &blocks[results.count()..] {
            demand!(
                block["type"] != "tool_result",
                "tool_result blocks must come first"
            );
            if block["type"] == "tool_use" {
                demand!(
                    is_name(string(&block["id"]), 256),
                    "tool_use.id has other characters"
                );
                demand!(
                    block["input"].is_object(),
                    "tool_use.input must be an object"
                );
                calls.call(string(&block["id"]))?;
            } else if role == "user" {
                check_content(block)?;
            }
        }
    }
    calls.all_answered()
}

fn check_content(block: &Value) -> Verdict {
    let source = &block["source"];
    let types: &[&str] = match string(&block["type"]) {
        "image" => &["image/jpeg", "image/png", "image/gif", "image/webp"],
        "document" => &["application/pdf"],
        kind => {
            let is_blank = kind == "text" && string(&block["text"]).trim().is_empty();
            let is_foreign =
                kind.starts_with("input_") || ["image_url", "file", ""].contains(&kind);
            demand!(
                !is_blank && !is_foreign,
                "Invalid or blank content block: {kind}"
            );
            return Ok(());
        }
    };
    if source["type"] == "base64" {
        demand!(
            types.contains(&string(&source["media_type"])),
            "Unsupported media_type"
        );
        demand!(
            !string(&source["data"]).contains(['-', '_']),
            "Invalid base64 data"
        );
    }
    Ok(())
}
