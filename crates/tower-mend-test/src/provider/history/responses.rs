use serde_json::Value;

use super::{
    Calls, Verdict, check_function, is_name, list, only_fields, only_parts, schema, string,
};

const FIELDS: &str = "background client_metadata conversation include input instructions \
    max_output_tokens max_tool_calls metadata model parallel_tool_calls previous_response_id \
    prompt prompt_cache_key reasoning safety_identifier service_tier store stream stream_options \
    temperature text tool_choice tools top_logprobs top_p truncation user";

pub(super) fn check(body: &Value, input: &[Value]) -> Verdict {
    only_fields(body, FIELDS)?;
    let limit = body["max_output_tokens"].as_u64();
    demand!(
        limit.is_none_or(|limit| limit >= 16),
        "max_output_tokens must be at least 16"
    );
    for tool in list(&body["tools"])
        .iter()
        .filter(|it| it["type"] == "function")
    {
        check_function(&tool["name"], &tool["parameters"])?;
        schema::check_openai(tool, "parameters")?;
    }
    schema::check_openai(&body["text"]["format"], "schema")?;
    let mut calls = Calls::default();
    // The calls of a stored conversation are not in the request.
    let has_all_calls = body["conversation"].is_null();
    for item in input {
        let call_id = string(&item["call_id"]);
        match item["type"].as_str().unwrap_or("message") {
            "message" => {
                calls.all_answered()?;
                check_id(item, "msg_")?;
                check_content(item)?;
            }
            kind @ ("function_call" | "custom_tool_call") => {
                let is_function = kind == "function_call";
                check_id(item, if is_function { "fc_" } else { "ctc_" })?;
                demand!(
                    (1..=64).contains(&call_id.len()),
                    "Invalid call_id: {call_id}"
                );
                demand!(is_name(string(&item["name"]), 64), "Invalid function name");
                calls.call(call_id)?;
            }
            "function_call_output" | "custom_tool_call_output" if has_all_calls => {
                calls.result(call_id)?;
            }
            "reasoning" => demand!(
                body["store"] != false || item["encrypted_content"].is_string(),
                "Item with id {} not found",
                item["id"]
            ),
            _ => {}
        }
    }
    calls.all_answered()
}

fn check_id(item: &Value, prefix: &str) -> Verdict {
    let fits = |id: &str| id.starts_with(prefix) && id.len() <= 64;
    demand!(
        item["id"].as_str().is_none_or(fits),
        "Expected an id that begins with {prefix}"
    );
    Ok(())
}

fn check_content(message: &Value) -> Verdict {
    let kinds: &[&str] = match string(&message["role"]) {
        "assistant" => &["output_text", "refusal"],
        "user" | "system" | "developer" => &["input_text", "input_image", "input_file"],
        other => return Err(format!("Invalid role {other}")),
    };
    only_parts(message, kinds)
}
