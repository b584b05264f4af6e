//! Streams whose pieces are not where they should be, or do not add up to the whole.

use serde_json::{Value, json};
use tests::calls::{request_with, through};
use tower::Layer;
use tower_mend::{CallName, FailureKind, Finish, MendLayer, ResumableLayer};
use tower_mend_test::Api;

use crate::support::*;

fn call(arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments})
}

fn arguments(index: usize, piece: &str) -> String {
    let kind = "response.function_call_arguments.delta";
    event(json!({"type": kind, "output_index": index, "delta": piece}))
}

fn message(pieces: &[&str], whole: &str) -> String {
    let pieces: String = pieces.iter().map(|piece| output_text(0, piece)).collect();
    item("added", 0, &message_item("")) + &pieces + &item("done", 0, &message_item(whole))
}

fn completed(output: Value) -> String {
    response("completed", json!({"output": output}))
}

fn choice(index: usize, delta: Value, finish: Value) -> String {
    event(json!({"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}))
}

#[tokio::test(start_paused = true)]
async fn a_call_that_comes_only_in_the_closing_events_is_read() {
    let (text, whole) = (message(&["Writing."], "Writing."), call(r#"{"a":1}"#));
    let end = completed(json!([message_item("Writing."), whole]));
    for between in [
        String::new(),
        item("done", 1, &whole),
        item("added", 1, &call("")),
    ] {
        let answer = passes(Api::Responses, &[&*text, &between, &end].concat()).await;
        assert_eq!(calls_of(&answer), [r#"c f {"a":1}"#], "{between}");
        assert_eq!(
            (answer.text(), answer.finish()),
            ("Writing.", Some(Finish::ToolUse))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefill_may_be_restated_with_the_text_that_follows_it() {
    let wire = message(&["opot", "amus"], "A hippopotamus") + &completed(json!([]));
    let turns = [("user", "Name an animal."), ("assistant", "A hipp")];
    let input = turns.map(|(role, text)| json!({"role": role, "content": text}));
    for name in [None, Some(CallName::new("name"))] {
        let mut request = request_with(Api::Responses, json!({"input": input})).await;
        name.map(|name| request.extensions_mut().insert(name));
        let client = MendLayer::new().layer(after(stream(&wire)).prefill(true));
        let response = ResumableLayer::new().layer(client).send(request).await;
        let answer = response.unwrap().into_body().answer().await;
        assert_eq!(answer.unwrap().text(), "opotamus");
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_call_in_the_closing_events_fails() {
    let opening = item("added", 0, &call("")) + &arguments(0, r#"{"a":1}"#);
    let half = call(r#"{"a":"#);
    for wire in [
        opening + &item("done", 0, &half) + &completed(json!([])),
        message(&["Hi."], "Hi.") + &completed(json!([message_item("Hi."), half])),
    ] {
        let failure = read(Api::Responses, stream(&wire)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Server, "{wire}");
    }
}

#[tokio::test(start_paused = true)]
async fn pieces_that_are_not_the_answer_pass_as_bytes_and_are_not_read_as_one() {
    let short_call = item("added", 0, &call("")) + &arguments(0, r#"{"a":"#);
    let text = |index, text, finish| choice(index, json!({"content": text}), finish);
    for (api, wire) in [
        (
            Api::Responses,
            message(&["Take it", " only"], "Take it only after a meal.") + &completed(json!([])),
        ),
        (
            Api::Responses,
            short_call + &item("done", 0, &call(r#"{"a":1}"#)) + &completed(json!([])),
        ),
        (
            Api::Chat,
            text(0, "Hello", Value::Null) + &text(1, " you", "stop".into()) + DONE,
        ),
    ] {
        let (seen, requests) = mended(api, stream(&wire)).await;
        assert!(seen.failure.is_none(), "{wire}");
        assert_eq!(
            (&*String::from_utf8_lossy(&seen.body), requests),
            (&*wire, 1)
        );
        let failure = read(api, stream(&wire)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Malformed, "{wire}");
    }
    let spaced =
        message(&["Caf\u{e9}", " au lait"], "\nCaf\u{e9} au lait\n") + &completed(json!([]));
    assert_eq!(
        passes(Api::Responses, &spaced).await.text(),
        "Caf\u{e9} au lait"
    );
}

#[tokio::test(start_paused = true)]
async fn an_incomplete_item_is_no_normal_stop() {
    let mut cut = message_item("Take it");
    cut["status"] = "incomplete".into();
    let wire = message(&["Take it"], "Take it") + &completed(json!([cut]));
    assert_eq!(
        passes(Api::Responses, &wire).await.finish(),
        Some(Finish::Other)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_under_another_index_belongs_to_the_one_answer() {
    let function = json!({"name": "f", "arguments": "{}"});
    let calls = json!({"tool_calls": [{"index": 0, "id": "c", "function": function}]});
    for finishing in [0, 1] {
        let wire = choice(0, json!({"content": "Looking."}), Value::Null)
            + &choice(1, calls.clone(), Value::Null)
            + &choice(finishing, json!({}), "tool_calls".into())
            + DONE;
        let answer = passes(Api::Chat, &wire).await;
        assert_eq!(calls_of(&answer), ["c f {}"]);
        assert!(format!("{:?}", answer.turn()).contains("tool_calls"));
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_answers_none_may_be_left_unfinished() {
    let text = |index| choice(index, json!({"content": "A"}), Value::Null);
    let end = choice(0, json!({}), "stop".into()) + DONE;
    for (wire, is_whole) in [(text(0) + &text(1) + &end, false), (text(0) + &end, true)] {
        let request = request_with(Api::Chat, json!({"n": 2})).await;
        let seen = through(once(), &after(stream(&wire)), request).await;
        assert_eq!(seen.failure.is_none(), is_whole, "{wire}");
    }
}
