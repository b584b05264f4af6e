//! Chat servers differ in how they tell one tool call from the next.

use serde_json::{Value, json};
use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Step};

fn piece(mut identity: Value, name: &str, arguments: &str) -> Value {
    identity["function"] = json!({"name": name, "arguments": arguments});
    identity
}

async fn calls_read(request: http::Request<String>, body: String) -> Vec<String> {
    let provider = Provider::new("").steps([Step::raw(200, body)]);
    let response = MendLayer::new().layer(provider).send(request).await;
    let answer = response.unwrap().into_body().answer().await.unwrap();
    let calls = answer.tool_calls().iter();
    calls
        .map(|call| format!("{} {}", call.name, call.arguments))
        .collect()
}

async fn streamed(pieces: &[Value]) -> Vec<String> {
    let choices = pieces
        .iter()
        .map(|piece| json!({"delta": {"tool_calls": [piece]}}));
    let choices = choices.chain([json!({"delta": {}, "finish_reason": "tool_calls"})]);
    let events = choices.map(|choice| format!("data: {}\n\n", json!({"choices": [choice]})));
    calls_read(Api::Chat.streaming_request("Hi"), events.collect()).await
}

#[tokio::test(start_paused = true)]
async fn a_name_may_come_late_in_pieces_or_again_and_again() {
    let names = [
        ["", "order", ""],
        ["", "", "order"],
        ["or", "der", ""],
        ["order", "order", "order"],
    ];
    for [first, second, third] in names {
        let pieces = [
            piece(json!({"index": 0, "id": "a"}), first, "["),
            piece(json!({"index": 0}), second, "1"),
            piece(json!({"index": 0}), third, "]"),
        ];
        assert_eq!(streamed(&pieces).await, ["order [1]"]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_with_no_index_and_no_id_stay_apart() {
    let calls = ["[1]", "[2]"].map(|arguments| piece(json!({"id": ""}), "order", arguments));
    assert_eq!(streamed(&calls).await, ["order [1]", "order [2]"]);

    let in_pieces = [piece(json!({}), "order", "["), piece(json!({}), "", "1]")];
    assert_eq!(streamed(&in_pieces).await, ["order [1]"]);
}

#[tokio::test(start_paused = true)]
async fn each_call_of_a_whole_message_is_its_own() {
    for identity in [json!({"id": ""}), json!({"id": "same", "index": 0})] {
        let calls = ["[1]", "[2]"].map(|arguments| piece(identity.clone(), "order", arguments));
        let choice = json!({"message": {"tool_calls": calls}, "finish_reason": "tool_calls"});
        let body = json!({"choices": [choice]}).to_string();
        assert_eq!(
            calls_read(Api::Chat.request("Hi"), body).await,
            ["order [1]", "order [2]"]
        );
    }
}
