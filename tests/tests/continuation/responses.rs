//! What only the Responses dialect has: background generations and stored responses.

use serde_json::json;
use tests::calls::{request_with, through};
use tower::Layer;
use tower_mend::{MendLayer, ResumeMethod};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::{PROSE, event_count, methods};

const API: Api = Api::Responses;

#[tokio::test(start_paused = true)]
async fn a_background_response_is_fetched_from_any_event_and_generated_once() {
    let answer = Answer::new()
        .reasoning("Dusk.")
        .text(PROSE)
        .tool_call("ring", r#"{"times":3}"#)
        .delta_size(20);
    for layer in [
        MendLayer::new(),
        MendLayer::batch().continuation(|layer| layer.hold_tool_calls(false)),
    ] {
        for events in 1..event_count(API, &Provider::new(answer.clone())).await {
            let steps = [
                Step::ok().reset(At::Events(events)),
                Step::server_error(),
                Step::ok().cut(At::Events(1)),
            ];
            let provider = Provider::new(answer.clone()).steps(steps);
            let seen = through(
                layer.clone(),
                &provider,
                request_with(API, json!({"background": true})).await,
            )
            .await;
            let message = seen.message(API);
            assert_eq!((&*message.text, &*message.reasoning), (PROSE, "Dusk."));
            assert_eq!(message.tool_calls[0].arguments, r#"{"times":3}"#);
            assert_eq!(methods(&seen)[0], ResumeMethod::Native);
            for fetch in &provider.received()[1..] {
                assert_eq!(fetch.method(), "GET");
                assert!(
                    fetch
                        .uri()
                        .query()
                        .unwrap()
                        .starts_with("stream=true&starting_after=")
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_repeats_its_item_ids_still_gives_distinct_ones() {
    let answer = Answer::new().unsigned_reasoning(PROSE).text("Yes.");
    let healthy = crate::call(API, &Provider::new(answer)).await.body;
    let replay = Step::raw_stream([healthy.clone()]);
    let provider =
        Provider::new("").steps([replay.clone().cut(At::Bytes(healthy.len() / 3)), replay]);
    let message = crate::call(API, &provider).await.message(API);
    assert!(message.reasoning.len() > PROSE.len() && message.reasoning.ends_with(PROSE));
    assert_eq!(message.text, "Yes.");
}

#[tokio::test(start_paused = true)]
async fn a_continuation_that_comes_only_in_its_last_event_is_spliced() {
    let answer = Answer::new()
        .text(PROSE)
        .tool_call("ring", r#"{"times":3}"#);
    let healthy =
        String::from_utf8(crate::call(API, &Provider::new(answer.clone())).await.body).unwrap();
    let last = healthy[healthy.rfind("event: ").unwrap()..].to_owned();
    let steps = [Step::ok().cut(At::Text(50)), Step::raw_stream([last])];
    let client = MendLayer::new().layer(Provider::new(answer).steps(steps));
    let response = client.send(API.streaming_request("Hi")).await.unwrap();
    let answer = response.into_body().answer().await.unwrap();
    assert_eq!(answer.text(), PROSE);
    assert_eq!(answer.tool_calls()[0].arguments, r#"{"times":3}"#);
}

/// The stream of `answer`, with every message in `phase`.
async fn in_phase(answer: &str, phase: &str) -> Step {
    let wire = String::from_utf8(crate::call(API, &Provider::new(answer)).await.body).unwrap();
    let labelled = format!(r#""role":"assistant","phase":"{phase}""#);
    Step::raw_stream([wire.replace(r#""role":"assistant""#, &labelled)])
}

#[tokio::test(start_paused = true)]
async fn a_final_answer_is_not_merged_into_commentary() {
    let whole = format!("{PROSE} The answer is nine.");
    let commentary = in_phase(&whole, "commentary").await.cut(At::Bytes(2800));
    let provider = Provider::new("").steps([commentary, in_phase(&whole, "final_answer").await]);
    let message = crate::call(API, &provider).await.message(API);
    let phases: Vec<_> = message.history.iter().map(|item| &item["phase"]).collect();
    assert_eq!(message.text, whole);
    assert_eq!(phases, ["commentary", "final_answer"]);
}

#[tokio::test(start_paused = true)]
async fn commentary_is_never_taken_for_the_whole_answer() {
    let echo = in_phase(PROSE, "commentary").await;
    let length = crate::call(API, &Provider::new("").steps([echo.clone()]))
        .await
        .body
        .len();
    let provider = Provider::new("").steps([echo.clone().cut(At::Bytes(length - 20))]);
    let seen = crate::call(API, &provider.script(move |_| echo.clone())).await;
    assert_eq!(seen.failed().partial().unwrap().text(), PROSE);
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_waits_for_its_item_is_bounded() {
    let answer = Answer::new().reasoning("Think. ".repeat(3000)).text(PROSE);
    let provider = Provider::new(answer).steps([Step::ok().cut(At::Events(8))]);
    let layer = MendLayer::new().limits(|limits| limits.output_bytes(100_000));
    let layer = layer.continuation(|layer| layer.mend_cut_reasoning(true));
    let seen = through(layer, &provider, API.streaming_request("Hi")).await;
    assert!(
        seen.failed()
            .to_string()
            .contains("reasoning that is held back")
    );
}
