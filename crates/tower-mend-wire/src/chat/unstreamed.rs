//! A whole completion, as the chunks that would have streamed it.

use bytes::Bytes;
use tower_mend_sse::encode;

use crate::json;

pub(super) fn as_stream(completion: &str) -> Option<Vec<Bytes>> {
    let choices = json::list(completion, "choices");
    let shell = json::set(completion, "choices", "[]");
    let shell = json::set(&shell, "object", "\"chat.completion.chunk\"");
    let (mut messages, mut finishes) = (Vec::new(), Vec::new());
    for (place, choice) in choices.iter().enumerate() {
        let index = json::number(choice, "index").unwrap_or(place as u64);
        let choice = json::set(choice, "index", &index.to_string());
        let message = json::get(&choice, "message")?;
        let logprobs = json::get(&choice, "logprobs").unwrap_or("null");
        messages.push(format!(
            r#"{{"index":{index},"delta":{},"logprobs":{logprobs},"finish_reason":null}}"#,
            delta(message)
        ));
        let mut finish = json::remove(&json::remove(&choice, "message"), "logprobs");
        if json::string(&finish, "finish_reason").is_none_or(|reason| reason.is_empty()) {
            let calls = !json::list(message, "tool_calls").is_empty();
            let reason = if calls { "tool_calls" } else { "stop" };
            finish = json::set(&finish, "finish_reason", &json::quote(reason));
        }
        finishes.push(json::set(&finish, "delta", "{}"));
    }
    let chunk =
        |shell: &str, choices| encode(None, &json::set(shell, "choices", &json::array(choices)));
    (!choices.is_empty()).then(|| {
        let first = chunk(&json::remove(&shell, "usage"), messages);
        vec![first, chunk(&shell, finishes), encode(None, "[DONE]")]
    })
}

fn delta(message: &str) -> String {
    let delta = json::set(message, "role", "\"assistant\"");
    let calls = json::list(message, "tool_calls");
    if calls.is_empty() {
        return delta;
    }
    let numbered = |(index, call): (usize, &&str)| json::set(call, "index", &index.to_string());
    let calls = json::array(calls.iter().enumerate().map(numbered));
    json::set(&delta, "tool_calls", &calls)
}
