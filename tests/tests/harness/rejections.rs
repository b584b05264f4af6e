use serde_json::{Value, json};
use tests::conversation_field;
use tower_mend_test::{Api, At, Provider, Step};

use crate::{TEXT, continuation, prompt, read, request, rich_answer, send};

async fn assert_rejected(provider: &Provider, api: Api, json: &Value, reason: &str) {
    let response = send(provider, request(api, json)).await;
    let body = String::from_utf8_lossy(response.body());
    assert!(
        response.status() == 400 && body.contains(reason),
        "{api:?}, {reason}: {body:.300}"
    );
}

#[tokio::test]
async fn a_prefill_is_rejected_by_default_and_takes_no_step() {
    for &api in Api::ALL {
        let provider = Provider::new(TEXT).steps([Step::server_error()]);
        assert_rejected(
            &provider,
            api,
            &continuation(api, &prompt(api), "The", None),
            "support",
        )
        .await;
        assert!(provider.received()[0].rejection().is_some());
        assert_eq!(send(&provider, api.request("Hello")).await.status(), 500);
    }
}

#[tokio::test]
async fn a_tool_call_needs_its_result() {
    for &api in Api::ALL {
        let provider = Provider::new(rich_answer()).prefill(true);
        let mut next = read(&provider, api, &prompt(api))
            .await
            .unwrap()
            .follow_up(&prompt(api));
        next[conversation_field(api)].as_array_mut().unwrap().pop();
        assert_rejected(
            &provider,
            api,
            &next,
            if api == Api::Gemini {
                "function"
            } else {
                "tool"
            },
        )
        .await;
    }
}

#[tokio::test]
async fn anthropic_rejects_bad_assistant_turns() {
    let api = Api::Anthropic;
    let provider = Provider::new(rich_answer()).prefill(true);
    let thinking =
        read(&provider, api, &prompt(api)).await.unwrap().history[0]["content"][0].clone();
    let with = |field: &str, value: &str| {
        let mut block = thinking.clone();
        block[field] = value.into();
        json!([block, {"type": "text", "text": "I"}])
    };
    for (content, reason) in [
        (json!("I will "), "trailing whitespace"),
        (
            json!([{"type": "text", "text": "\n"}, {"type": "text", "text": "I"}]),
            "non-whitespace",
        ),
        (json!([thinking]), "final block"),
        (with("signature", ""), "Invalid `signature`"),
        (with("thinking", "Let me think."), "Invalid `signature`"),
    ] {
        let mut json = continuation(api, &prompt(api), "", None);
        json["messages"][1]["content"] = content;
        assert_rejected(&provider, api, &json, reason).await;
    }
}

#[tokio::test]
async fn responses_rejects_orphan_reasoning_and_broken_previous_responses() {
    let api = Api::Responses;
    let provider = Provider::new(rich_answer());
    let first = read(&provider, api, &prompt(api)).await.unwrap();
    let orphan = json!({"input": [first.history[0], {"role": "user", "content": "Go on."}]});
    assert_rejected(&provider, api, &orphan, "required following item").await;

    let after = |id: &str| json!({"input": "More.", "stream": true, "previous_response_id": id});
    assert_rejected(&provider, api, &after(&first.id), "No tool output found").await;
    let mut results = after(&first.id);
    results["input"] = (first.tool_calls.iter())
        .map(|call| json!({"type": "function_call_output", "call_id": call.id, "output": "ok"}))
        .collect();
    read(&provider, api, &results).await.unwrap();
    provider.push(Step::ok().cut(At::Events(1)));
    let cut = send(&provider, request(api, &prompt(api)))
        .await
        .into_body();
    let created: Value =
        serde_json::from_str(String::from_utf8_lossy(&cut).split_once("data:").unwrap().1).unwrap();
    for id in [created["response"]["id"].as_str().unwrap(), "resp_1", ""] {
        assert_rejected(&provider, api, &after(id), "previous_response_not_found").await;
    }
}

#[tokio::test]
async fn a_body_must_be_json_of_the_declared_length() {
    let provider = Provider::new(TEXT);
    assert_rejected(&provider, Api::Chat, &json!("hello"), "not valid JSON").await;
    let stale = Api::Chat.request("Hello").map(|body| body + " ");
    assert_eq!(send(&provider, stale).await.status(), 400);
}

#[tokio::test]
async fn gemini_takes_a_turn_back_in_several_contents() {
    let api = Api::Gemini;
    let provider = Provider::new(rich_answer());
    let mut message = read(&provider, api, &prompt(api)).await.unwrap();
    let parts = message.history[0]["parts"].as_array().unwrap().iter();
    message.history = parts
        .map(|part| json!({"role": "model", "parts": [part]}))
        .collect();
    read(&provider, api, &message.follow_up(&prompt(api)))
        .await
        .unwrap();
}
