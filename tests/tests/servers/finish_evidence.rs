//! What a finish reason proves, and what `[DONE]` proves without one.

use std::time::Duration;

use serde_json::{Value, json};
use tests::calls::{request_with, see, through};
use tower::Layer;
use tower_mend::{FailureKind, Finish, MendLayer};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

/// A chunk of a relay that gives every chunk a normal stop.
fn stopped(api: Api, text: &str) -> String {
    match api {
        Api::Gemini => gemini(json!([{"text": text}]), "STOP".into()),
        _ => chat(json!({"role": "assistant", "content": text}), "stop".into()),
    }
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_on_every_chunk_ends_nothing() {
    for (api, end) in [(Api::Gemini, ""), (Api::Chat, DONE)] {
        let mut chunks = ["", &TEXT[..30], &TEXT[30..]].map(|text| stopped(api, text));
        chunks[2] += end;
        let step = Step::timed_stream(chunks.clone().map(|chunk| (secs(20), chunk)));
        let (seen, requests) = mended(api, step).await;
        assert!(seen.failure.is_none(), "{api:?}");
        assert_eq!((&*seen.body, requests), (chunks.concat().as_bytes(), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_finishes_every_chunk_is_cut_when_it_breaks() {
    let parts = ["", &TEXT[..20], &TEXT[20..40]];
    for api in [Api::Gemini, Api::Chat] {
        for (from, to) in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3)] {
            let chunks = parts[from..to].iter().map(|text| stopped(api, text));
            let step = Step::raw_stream(chunks).reset(At::EventsLeft(0));
            let failure = read(api, step.clone()).await.unwrap_err();
            assert_eq!(failure.kind(), FailureKind::Transport);

            let client = MendLayer::new().layer(after(step));
            let body = client.send(api.streaming_request("Hi")).await.unwrap();
            let answer = body.into_body().whole_answer().await.unwrap();
            assert_eq!(answer.text(), TEXT, "{api:?} {from}..{to}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn content_after_a_finish_reason_needs_the_terminator() {
    let stop = event(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
    let anthropic = message_start("m") + &text_block(0, "One") + &stop + &text_block(1, " two");
    let finishing = stopped(Api::Chat, "One") + &stopped(Api::Chat, " two");
    for (api, wire) in [
        (Api::Anthropic, anthropic.clone()),
        (Api::Anthropic, anthropic + &stop),
        (Api::Chat, finishing.clone()),
        (Api::Chat, finishing + &chat_text("\n```\nthree") + DONE),
    ] {
        let failure = read(api, stream(&wire)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Truncated, "{wire}");
    }
}

#[tokio::test(start_paused = true)]
async fn done_alone_is_a_cut_if_the_text_is_left_open() {
    let cases = [
        (r#"{"keep": ["a", "b""#, false),
        (r#" [1, {"a": "}]"#, false),
        ("Run this:\n```sh\nrm -r build", false),
        ("````md\n```\n", false),
        ("~~~\nx\n```", false),
        (r#"{"keep": ["a", "b"]}"#, true),
        ("Run this:\r\n  ```sh\r\nls\r\n  ```", true),
        ("```x``` is inline, and so is ``` here.", true),
        ("[1] is a source, and { is a brace.", true),
    ];
    for (text, is_whole) in cases {
        let letters = text.chars().map(|letter| chat_text(&letter.to_string()));
        for wire in [chat_text(text), letters.collect()] {
            let outcome = read_without_usage(&(wire + DONE)).await;
            let outcome = outcome
                .map(|answer| answer.finish())
                .map_err(|it| it.kind());
            let expected = match is_whole {
                true => Ok(Some(Finish::Stop)),
                false => Err(FailureKind::Truncated),
            };
            assert_eq!(outcome, expected, "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn done_alone_is_a_cut_after_an_unknown_event_or_in_reasoning() {
    let thought = chat(json!({"reasoning_content": "Hm."}), Value::Null);
    let unknown = event(json!({"fault": {"what": "worker lost"}}));
    for wire in [thought, chat_text(&TEXT[..30]) + &unknown] {
        let provider = after(stream(&(wire + DONE)));
        let seen = through(MendLayer::new(), &provider, without_usage(json!({})).await).await;
        assert_eq!(
            (&*seen.message(Api::Chat).text, provider.request_count()),
            (TEXT, 2)
        );
    }
    let wire = chat_text("One") + &unknown + &chat_text(" two") + DONE;
    assert_eq!(read_without_usage(&wire).await.unwrap().text(), "One two");
}

#[tokio::test(start_paused = true)]
async fn done_alone_is_a_cut_if_the_usage_that_was_asked_for_is_missing() {
    let counts = event(json!({"choices": [], "usage": {"completion_tokens": 5}}));
    for (counts, is_whole) in [("", false), (&*counts, true)] {
        let provider = after(stream(&(chat_text("Yes.") + counts + DONE)));
        let fields = json!({"stream_options": {"include_usage": true}});
        let request = request_with(Api::Chat, fields).await;
        let seen = through(once(), &provider, request).await;
        assert_eq!(seen.failure.is_none(), is_whole);
    }
}

#[tokio::test(start_paused = true)]
async fn done_alone_is_a_cut_from_a_server_that_has_given_finish_reasons() {
    let bare = || stream(&(chat_text("Yes.") + DONE));
    let steps = [bare(), bare(), Step::ok(), bare(), bare(), bare()];
    let client = once().layer(Provider::new(TEXT).steps(steps));
    let is_whole = async |model| {
        let request = without_usage(json!({"model": model})).await;
        see(&client, request).await.failure.is_none()
    };
    assert!(is_whole("a").await && is_whole("a").await && is_whole("a").await);
    assert!(!is_whole("a").await);
    assert!(is_whole("another").await);
    tokio::time::sleep(Duration::from_secs(3601)).await;
    assert!(is_whole("a").await);
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_that_names_a_failure_is_one_however_it_is_spelled() {
    let failures = [
        "error_finish",
        "upstreamError",
        "GENERATION_FAILED",
        "Timed-Out",
        "cancelled",
    ];
    for api in apis() {
        for reason in failures {
            let failure = read(api, stream(&ending_with(api, "Too many tokens", reason))).await;
            assert_eq!(failure.unwrap_err().kind(), FailureKind::Server, "{reason}");
        }
        let answer = passes(api, &ending_with(api, TEXT, "unheard_of")).await;
        assert_eq!(answer.finish(), Some(Finish::Other));
    }
}

#[tokio::test(start_paused = true)]
async fn text_between_the_finish_reason_and_the_terminator_is_part_of_the_answer() {
    let usage = event(json!({"choices": [], "usage": {"completion_tokens": 6}}));
    let wire = stopped(Api::Chat, "One.") + &chat_text("\n\nSources: a") + &usage + DONE;
    assert_eq!(passes(Api::Chat, &wire).await.text(), "One.\n\nSources: a");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_names_only_its_limit_keeps_working() {
    let steps = [
        chat_text("Once") + &chat_end("length"),
        chat_text("Hi.") + DONE,
    ];
    let client = once().layer(Provider::new("").steps(steps.map(|wire| stream(&wire))));
    for finish in [Finish::Length, Finish::Stop] {
        let response = client.send(without_usage(json!({})).await).await.unwrap();
        let answer = response.into_body().whole_answer().await.unwrap();
        assert_eq!(answer.finish(), Some(finish));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unstreamed_answer_with_no_reason_is_cut_if_its_text_is_left_open() {
    let open = r#"{"keep": ["a""#;
    let chat = json!({"choices": [{"message": {"content": open}}]});
    let anthropic = json!({"type": "message", "content": [{"type": "text", "text": open}]});
    for (body, request) in [
        (&chat, Api::Chat.request("Hi")),
        (&chat, Api::Chat.streaming_request("Hi")),
        (&anthropic, Api::Anthropic.streaming_request("Hi")),
    ] {
        let provider = after(Step::raw(200, body.to_string()));
        let seen = through(once(), &provider, request).await;
        assert_eq!(seen.failed().kind(), FailureKind::Truncated);
    }
}

#[tokio::test(start_paused = true)]
async fn finish_reasons_on_every_chunk_do_not_vouch_for_text_that_is_left_open() {
    let unknown = event(json!({"cost": 0.01}));
    for (last, after, is_whole) in [
        (r#", "b""#, "", false),
        (r#", "b"]}"#, &*unknown, true),
        (r#", "b"]}"#, "", true),
    ] {
        let chunks = [r#"{"keep": ["a""#, last].map(|text| stopped(Api::Chat, text));
        let outcome = read(Api::Chat, stream(&(chunks.concat() + after + DONE))).await;
        assert_eq!(outcome.is_ok(), is_whole, "{last} {after}");
    }
}

#[tokio::test(start_paused = true)]
async fn finish_reasons_on_every_chunk_let_no_talk_through_a_seam() {
    let (said, rest) = TEXT.split_at(44);
    for api in [Api::Gemini, Api::Chat] {
        let chunks = |texts: &[&str]| String::from_iter(texts.iter().map(|it| stopped(api, it)));
        let end = if api == Api::Chat { DONE } else { "" };
        let first = chunks(&[&said[..20], &said[20..]]);
        let talk = chunks(&[said, " Here's", " the rest", " of the answer:", rest]);
        let provider = Provider::new(TEXT).steps([
            Step::raw_stream([first.clone(), end.to_owned()]).reset(At::Bytes(first.len())),
            stream(&(talk + end)),
            stream(&(chunks(&[said, rest]) + end)),
        ]);
        let client = MendLayer::new().layer(provider.clone());
        let body = client
            .send(api.streaming_request("Hi"))
            .await
            .unwrap()
            .into_body();
        assert_eq!(body.answer().await.unwrap().text(), TEXT);
        assert_eq!(provider.request_count(), 3);
    }
}
