use serde_json::Value;

use super::{
    Calls, Verdict, check_function, is_name, list, only_fields, only_parts, schema, string,
};

const FIELDS: &str = "audio frequency_penalty logit_bias logprobs max_completion_tokens max_tokens \
    messages metadata modalities model moderation n parallel_tool_calls prediction \
    presence_penalty prompt_cache_key reasoning_effort response_format safety_identifier seed \
    service_tier stop store stream stream_options temperature tool_choice tools top_logprobs \
    top_p user verbosity web_search_options";

pub(super) fn check(body: &Value) -> Verdict {
    only_fields(body, FIELDS)?;
    demand!(
        list(&body["stop"]).len() <= 4,
        "Invalid 'stop': array too long"
    );
    demand!(
        body["stream_options"].is_null() || body["stream"] == true,
        "'stream_options' is only allowed when 'stream' is enabled"
    );
    for tool in list(&body["tools"]) {
        check_function(&tool["function"]["name"], &tool["function"]["parameters"])?;
        schema::check_openai(&tool["function"], "parameters")?;
    }
    schema::check_openai(&body["response_format"]["json_schema"], "schema")?;
    let messages = list(&body["messages"]);
    let leading = messages.iter().take_while(|it| it["role"] == "system");
    demand!(
        leading.count() <= 1,
        "Only one leading system message is allowed"
    );
    let mut calls = Calls::default();
    for message in messages {
        let kinds: &[&str] = match string(&message["role"]) {
            "user" => &["text", "image_url", "file", "input_audio"],
            "system" | "developer" | "assistant" | "tool" => &["text", "refusal"],
            other => return Err(format!("Invalid role {other}")),
        };
        only_parts(message, kinds)?;
        if message["role"] == "tool" {
            calls.result(string(&message["tool_call_id"]))?;
            continue;
        }
        calls.all_answered()?;
        for call in list(&message["tool_calls"]) {
            let (id, function) = (string(&call["id"]), &call["function"]);
            demand!((1..=40).contains(&id.len()), "Invalid tool call id: {id}");
            demand!(
                is_name(string(&function["name"]), 64),
                "Invalid function name"
            );
            demand!(
                function["arguments"].is_string(),
                "arguments must be a string"
            );
            calls.call(id)?;
        }
    }
    calls.all_answered()
}
