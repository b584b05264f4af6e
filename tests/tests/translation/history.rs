//! The strict provider, which the other tests trust, refuses what the hosted APIs do.

use serde_json::{Value, json};
use tests::calls::through;
use tower_mend::MendLayer;
use tower_mend_test::Api::{Anthropic, Chat, Gemini, Responses};
use tower_mend_test::Provider;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn what_only_the_strict_provider_refuses() {
    let user = json!({"role": "user", "content": "Hi"});
    let anthropic = |id: &str, before: Option<Value>| {
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": "ok"});
        json!({"messages": [user,
            {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "f", "input": {}}]},
            {"role": "user", "content": before.into_iter().chain([result]).collect::<Vec<_>>()}]})
    };
    let chat = |id: &str, content: Value| {
        let call =
            json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}});
        json!({"messages": [user, {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": content}]})
    };
    let call = json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"});
    let output = json!({"type": "function_call_output", "call_id": "a", "output": "ok"});
    let asked = json!({"functionCall": {"name": "f", "args": {}}, "thoughtSignature": "s"});
    let answered = |response: Value| json!({"role": "user", "parts": [{"functionResponse": {"name": "f", "response": response}}]});
    let gemini = |calls: usize, rest: Vec<Value>| {
        let start = [
            json!({"role": "user", "parts": [{"text": "Hi"}]}),
            json!({"role": "model", "parts": vec![&asked; calls]}),
        ];
        json!({"contents": start.into_iter().chain(rest).collect::<Vec<_>>()})
    };
    for (api, fields, why) in [
        (Anthropic, anthropic("a.b", None), "other characters"),
        (
            Anthropic,
            anthropic("a", Some(json!({"type": "text", "text": "So"}))),
            "directly follow",
        ),
        (Anthropic, json!({"max_tokens": null}), "max_tokens"),
        (Anthropic, json!({"temperature": 1}), "temperature"),
        (Chat, chat(&"a".repeat(41), "ok".into()), "tool call id"),
        (
            Chat,
            chat("a", json!([{"type": "image_url"}])),
            "content type",
        ),
        (Chat, json!({"cache_control": {}}), "Unknown field"),
        (
            Anthropic,
            json!({"output_config": {"format": {"schema": {"type": "integer", "minimum": 1}}}}),
            "'minimum' is not supported",
        ),
        (
            Responses,
            json!({"text": {"format": {"strict": true, "schema": {"format": "uri"}}}}),
            "not a valid format",
        ),
        (
            Responses,
            json!({"input": [user, call, user, output]}),
            "directly follow",
        ),
        (Responses, json!({"max_output_tokens": 1}), "at least 16"),
        (Gemini, gemini(2, vec![answered(json!({})); 2]), "one turn"),
        (
            Gemini,
            gemini(1, vec![answered(json!({"a": {"$ref": "x"}}))]),
            "referenced",
        ),
    ] {
        let body = question(api, fields);
        for is_strict in [false, true] {
            let provider = Provider::new("Sunny.").strict(is_strict);
            through(MendLayer::new(), &provider, request(api, true, &body)).await;
            let rejection = provider.received()[0].rejection().map(String::from);
            assert_eq!(rejection.is_some(), is_strict, "{why}: {rejection:?}");
            assert!(
                rejection.as_ref().is_none_or(|it| it.contains(why)),
                "{rejection:?}"
            );
        }
    }
}
