//! Reads an answer that did not stream.

use serde_json::{Value, json};
use tower_mend_test::Api;

use super::{Checked, Message, list, required, string};

/// Reads a body in one piece for its id, text, calls, finish and history, and for nothing else.
pub fn read_whole(api: Api, body: &[u8]) -> Result<Message, String> {
    let json: Value = serde_json::from_slice(body).map_err(|it| format!("not JSON ({it})"))?;
    ensure!(json["error"].is_null(), "an error");
    let mut message = Message::new(api);
    string(&json["id"]).clone_into(&mut message.id);
    let finish = match api {
        Api::Anthropic => anthropic(&json, &mut message),
        Api::Chat => chat(&json["choices"][0], &mut message),
        Api::Responses => responses(&json, &mut message),
        Api::Gemini => gemini(&json["candidates"][0], &mut message),
        _ => Err(format!("there is no reader for {api:?}")),
    };
    finish?.clone_into(&mut message.finish);
    message.check_tool_calls()?;
    Ok(message)
}

fn anthropic<'a>(json: &'a Value, message: &mut Message) -> Checked<&'a str> {
    for block in list(&json["content"]) {
        message.add_text(string(&block["text"]));
        if block["type"] == "tool_use" {
            let (id, name) = (required(block, "id")?, required(block, "name")?);
            message.add_call(id, name, &block["input"].to_string());
        }
    }
    message.history = vec![json!({"role": json["role"], "content": json["content"]})];
    required(json, "stop_reason")
}

fn chat<'a>(choice: &'a Value, message: &mut Message) -> Checked<&'a str> {
    message.add_text(string(&choice["message"]["content"]));
    for call in list(&choice["message"]["tool_calls"]) {
        let (id, function) = (required(call, "id")?, &call["function"]);
        let arguments = required(function, "arguments")?;
        message.add_call(id, required(function, "name")?, arguments);
    }
    message.history = vec![choice["message"].clone()];
    required(choice, "finish_reason")
}

fn responses<'a>(json: &'a Value, message: &mut Message) -> Checked<&'a str> {
    for item in list(&json["output"]) {
        if item["type"] == "message" {
            for part in list(&item["content"]) {
                message.add_text(string(&part["text"]));
            }
        } else if item["type"] == "function_call" {
            let (id, name) = (required(item, "call_id")?, required(item, "name")?);
            message.add_call(id, name, required(item, "arguments")?);
        }
    }
    message.history = list(&json["output"]).to_vec();
    required(&json["incomplete_details"], "reason").or(required(json, "status"))
}

fn gemini<'a>(candidate: &'a Value, message: &mut Message) -> Checked<&'a str> {
    for part in list(&candidate["content"]["parts"]) {
        if let Some(call) = part.get("functionCall") {
            let (id, name) = (string(&call["id"]), required(call, "name")?);
            message.add_call(id, name, &call["args"].to_string());
        } else if part["thought"] != true {
            message.add_text(string(&part["text"]));
        }
    }
    message.history = vec![candidate["content"].clone()];
    required(candidate, "finishReason")
}
