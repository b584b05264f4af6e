//! Cuts in and around the caller's tool calls.

use std::sync::{Arc, Mutex};

use tower::Layer;
use tower_mend::{Delta, MendLayer, Notice};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::{PROSE, call, call_with};

const FILE: &str =
    r#"{"path":"log.txt","content":"wind from the west, rising; glass falling fast"}"#;

fn two_calls() -> Answer {
    Answer::new()
        .text(PROSE)
        .tool_call("look", r#"{"at":"sea"}"#)
        .tool_call("write", FILE)
}

#[tokio::test(start_paused = true)]
async fn a_cut_call_is_dropped_unseen_and_decided_again() {
    for &api in Api::ALL {
        let other = Answer::new().tool_call("ring", r#"{"times":3}"#);
        let cut = Step::ok().cut(At::EventsLeft(if api == Api::Gemini { 1 } else { 8 }));
        let seen = call(
            api,
            &Provider::new(two_calls()).steps([cut, Step::answer(other)]),
        )
        .await;
        let message = seen.message(api);
        assert_eq!(message.text, PROSE);
        let calls: Vec<_> = message.tool_calls.iter().map(|call| &call.name).collect();
        assert_eq!(calls, ["ring"], "{api:?}");
        assert!(!String::from_utf8_lossy(&seen.body).contains("look"));
    }
}

#[tokio::test(start_paused = true)]
async fn observers_see_held_arguments_and_learn_when_they_are_dropped() {
    let live = Arc::new(Mutex::new(Vec::new()));
    let sink = live.clone();
    let layer = MendLayer::new().observe(move |notice| {
        let mut calls = sink.lock().unwrap();
        match notice {
            Notice::Provisional {
                delta: Delta::ToolCall { name, .. },
                ..
            } => calls.push(format!("{name} ")),
            Notice::Provisional {
                delta: Delta::ToolArguments { json, .. },
                ..
            } => calls.last_mut().unwrap().push_str(json),
            Notice::ToolCallDropped { index, .. } => calls[*index].insert_str(0, "dropped "),
            _ => {}
        }
    });
    let provider = Provider::new(two_calls()).steps([Step::ok().cut(At::EventsLeft(8))]);
    assert_eq!(
        call_with(layer, Api::Anthropic, &provider)
            .await
            .message(Api::Anthropic)
            .tool_calls
            .len(),
        2
    );

    let live = live.lock().unwrap();
    assert_eq!(live[0], r#"dropped look {"at":"sea"}"#);
    assert!(live[1].starts_with(r#"dropped write {"path""#) && !live[1].ends_with('}'));
    assert_eq!(
        live[2..],
        [r#"look {"at":"sea"}"#.to_owned(), format!("write {FILE}")]
    );
}

#[tokio::test(start_paused = true)]
async fn with_holding_off_the_failure_lists_complete_and_unfinished_calls() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let layer = MendLayer::new().continuation(|layer| layer.hold_tool_calls(false));
        let provider = Provider::new(two_calls()).steps([Step::ok().cut(At::EventsLeft(8))]);
        let seen = call_with(layer, api, &provider).await;
        let partial = seen.failed().partial().unwrap();
        assert_eq!(partial.tool_calls().len(), 1);
        assert_eq!(partial.tool_calls()[0].arguments, r#"{"at":"sea"}"#);
        assert_eq!(partial.unfinished_tool_calls()[0].name, "write");
        assert!(seen.failed().to_string().contains("hold_tool_calls"));
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_cannot_stand_in_for_the_rest_of_a_sentence() {
    let hasty = Step::answer(Answer::new().tool_call("ring", "{}"));
    let provider = Provider::new(two_calls()).steps([Step::ok().cut(At::Text(50)), hasty]);
    let message = call(Api::Anthropic, &provider)
        .await
        .message(Api::Anthropic);
    assert_eq!((&*message.text, message.tool_calls.len()), (PROSE, 2));
}

#[tokio::test(start_paused = true)]
async fn a_terminator_inside_a_call_is_a_cut() {
    let early = Step::ok().insert(At::EventsLeft(6), "data: [DONE]\n\n");
    let seen = call(Api::Chat, &Provider::new(two_calls()).steps([early])).await;
    assert_eq!(seen.message(Api::Chat).tool_calls[1].arguments, FILE);
    assert_eq!(seen.report.attempts.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn collecting_after_a_calls_start_gives_all_the_calls() {
    let client = MendLayer::new().layer(Provider::new(two_calls()));
    let mut body = client
        .send(Api::Chat.streaming_request("Hi"))
        .await
        .unwrap()
        .into_body();
    while !matches!(
        body.next_delta().await.unwrap().unwrap(),
        Delta::ToolCall { .. }
    ) {}
    let answer = body.answer().await.unwrap();
    let calls: Vec<_> = answer
        .tool_calls()
        .iter()
        .map(|call| (&*call.name, &*call.arguments))
        .collect();
    assert_eq!(calls, [("look", r#"{"at":"sea"}"#), ("write", FILE)]);
}
