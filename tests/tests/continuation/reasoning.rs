//! Cuts in and after reasoning.

use std::sync::{Arc, Mutex};

use tests::calls::through;
use tower_mend::{Delta, MendLayer, Notice};
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::{PROSE, call, call_with};

const THOUGHT: &str =
    "They want a story, so it should have a keeper, a lamp and some weather in it.";

fn mending() -> MendLayer {
    MendLayer::new().continuation(|layer| layer.mend_cut_reasoning(true))
}

fn cut_in_reasoning(answer: Answer) -> Provider {
    Provider::new(answer.text(PROSE)).steps([Step::ok().cut(At::Events(6))])
}

#[tokio::test(start_paused = true)]
async fn a_cut_in_live_signed_reasoning_fails_and_names_the_setting() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let provider = cut_in_reasoning(Answer::new().reasoning(THOUGHT));
        let seen = call(api, &provider).await;
        assert!(
            seen.failed().to_string().contains("hold_reasoning"),
            "{api:?}"
        );
        assert!(THOUGHT.starts_with(seen.failed().partial().unwrap().reasoning()));
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn held_reasoning_is_dropped_unseen() {
    for &api in Api::ALL {
        let layer = MendLayer::new().continuation(|layer| layer.hold_reasoning(true));
        let message = call_with(
            layer,
            api,
            &cut_in_reasoning(Answer::new().reasoning(THOUGHT)),
        )
        .await
        .message(api);
        assert_eq!(
            (&*message.reasoning, &*message.text),
            (THOUGHT, PROSE),
            "{api:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn unsigned_reasoning_stays_and_the_new_follows_it() {
    for api in [Api::Chat, Api::Responses, Api::Gemini] {
        let message = call(
            api,
            &cut_in_reasoning(Answer::new().unsigned_reasoning(THOUGHT)),
        )
        .await
        .message(api);
        let first = message.reasoning.strip_suffix(THOUGHT).unwrap();
        assert!(!first.is_empty() && THOUGHT.starts_with(first), "{api:?}");
        assert_eq!(message.text, PROSE);
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_about_the_hidden_turn_is_not_passed_on() {
    for &api in Api::ALL {
        let provider =
            Provider::new(Answer::new().reasoning(THOUGHT).text(PROSE)).manner(Manner::ThinksFirst);
        let message = call(api, &provider.steps([Step::ok().cut(At::Text(50))]))
            .await
            .message(api);
        assert_eq!(
            (&*message.reasoning, &*message.text),
            (THOUGHT, PROSE),
            "{api:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cut_signed_reasoning_is_closed_and_left_out_of_the_next_two_turns() {
    let answer = Answer::new()
        .reasoning(THOUGHT)
        .text(PROSE)
        .tool_call("log", "{}");
    for api in [Api::Anthropic, Api::Responses] {
        for cuts in (4..14).flat_map(|first| [vec![first], vec![first, 6]]) {
            let steps = cuts.iter().map(|at| Step::ok().reset(At::Events(*at)));
            let provider = Provider::new(answer.clone()).steps(steps);
            let mut message = call_with(mending(), api, &provider).await.message(api);
            assert!(message.reasoning.ends_with(THOUGHT), "{api:?} {cuts:?}");
            assert_eq!((&*message.text, message.tool_calls.len()), (PROSE, 1));

            let mut history = provider.received()[0].json().clone();
            for _ in 0..2 {
                history = message.follow_up(&history);
                let mut next = api.streaming_request("").map(|_| history.to_string());
                next.headers_mut().remove("content-length");
                message = through(MendLayer::new(), &provider, next)
                    .await
                    .message(api);
                let sent = provider.received().pop().unwrap().json().to_string();
                assert!(!sent.contains("tower-mend-cut"), "{api:?} {cuts:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn in_chat_the_cut_details_are_signed_apart_from_the_new_and_taken_out_again() {
    let provider = cut_in_reasoning(Answer::new().reasoning(THOUGHT));
    let seen = call_with(mending(), Api::Chat, &provider).await;
    assert_eq!(seen.message(Api::Chat).text, PROSE);
    let chunks = str::from_utf8(&seen.body).unwrap().lines();
    let chunks =
        chunks.filter_map(|line| serde_json::from_str::<serde_json::Value>(line.get(6..)?).ok());
    let details: Vec<_> = chunks
        .filter_map(|chunk| {
            chunk
                .pointer("/choices/0/delta/reasoning_details/0")
                .cloned()
        })
        .collect();
    let messages = serde_json::json!({"messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": PROSE, "reasoning_details": details},
        {"role": "user", "content": "Thanks!"},
    ]});
    let next = tests::calls::request_with(Api::Chat, messages).await;
    through(MendLayer::new(), &provider, next)
        .await
        .message(Api::Chat);

    let sent = provider.received().pop().unwrap().json()["messages"][1].clone();
    let kept = sent["reasoning_details"].as_array().unwrap();
    let text: String = kept
        .iter()
        .filter_map(|detail| detail["text"].as_str())
        .collect();
    assert_eq!(text, THOUGHT);
    assert!(
        kept.iter()
            .all(|detail| detail["index"] == 0 && detail["signature"] != "tower-mend-cut")
    );
}

#[tokio::test(start_paused = true)]
async fn observers_see_held_reasoning_and_learn_when_it_is_dropped() {
    let live = Arc::new(Mutex::new(String::new()));
    let sink = live.clone();
    let layer = MendLayer::new().continuation(|layer| layer.hold_reasoning(true));
    let layer = layer.observe(move |notice| match notice {
        Notice::Provisional {
            delta: Delta::Reasoning(text),
            ..
        } => sink.lock().unwrap().push_str(text),
        Notice::ReasoningCut => sink.lock().unwrap().push('|'),
        _ => {}
    });
    call_with(
        layer,
        Api::Anthropic,
        &cut_in_reasoning(Answer::new().reasoning(THOUGHT)),
    )
    .await;
    assert_eq!(
        *live.lock().unwrap(),
        format!("{}|{THOUGHT}", &THOUGHT[..36])
    );
}
