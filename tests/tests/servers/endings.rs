//! Waiting on what is over, and leaving before the end.

use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tests::calls::through;
use tokio::time::Instant;
use tower::Layer;
use tower_mend::{Call, Delta, MendLayer, Outcome, StallLimit};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_body_that_stays_open_after_its_last_event_ends_promptly() {
    let (end, often) = (At::EventsLeft(0), Duration::from_millis(100));
    for api in apis().filter(|api| *api != Api::Gemini) {
        let healthy = mended(api, Step::ok()).await.0.body;
        for step in [Step::ok().stall(end), Step::ok().ping(end, often)] {
            let started = Instant::now();
            let (seen, requests) = mended(api, step).await;
            assert!(seen.failure.is_none(), "{api:?}");
            assert!(seen.body.len() >= healthy.len(), "{api:?}");
            assert!(requests == 1 && started.elapsed() < secs(1), "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_end_that_never_comes_after_a_proven_finish_is_supplied_when_the_watchdog_fires() {
    for (api, left) in [(Api::Anthropic, 1), (Api::Chat, 1), (Api::Gemini, 0)] {
        let started = Instant::now();
        let (seen, requests) = mended(api, Step::ok().stall(At::EventsLeft(left))).await;
        assert_eq!((&*seen.message(api).text, requests), (TEXT, 1), "{api:?}");
        assert_eq!(started.elapsed().as_secs(), 180, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_may_still_follow_a_finish_is_waited_for() {
    let counts = event(json!({"choices": [], "usage": {"completion_tokens": 5}}));
    let code = json!([{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}]);
    let mut early = json!({"candidates": [{"content": {"parts": code}, "finishReason": "STOP"}]});
    early["usageMetadata"] = json!({"candidatesTokenCount": 5});
    let streams = [
        (
            Api::Chat,
            chat(json!({"content": "Hi"}), "stop".into()),
            secs(20),
            counts + DONE,
        ),
        (
            Api::Gemini,
            event(early),
            secs(20),
            ending_with(Api::Gemini, "It is 1.", "STOP"),
        ),
        (
            Api::Responses,
            ending_with(Api::Responses, "Hi", "max_output_tokens"),
            secs(1) / 10,
            DONE.into(),
        ),
    ];
    for (api, first, pause, rest) in streams {
        let step = Step::timed_stream([(Duration::ZERO, first.clone()), (pause, rest.clone())]);
        assert_eq!(mended(api, step).await.0.body, (first + &rest).as_bytes());
    }
}

/// The opening of a call, and the event that adds `piece` to its arguments.
fn arguments(api: Api, piece: &str) -> (String, String) {
    match api {
        Api::Anthropic => (
            message_start("m")
                + &block_start(0, json!({"type": "tool_use", "id": "t", "name": "w"})),
            block_delta(
                0,
                json!({"type": "input_json_delta", "partial_json": piece}),
            ),
        ),
        Api::Chat => (
            chat_call(json!({"index": 0, "id": "t", "function": {"name": "w"}})),
            chat_call(json!({"index": 0, "function": {"arguments": piece}})),
        ),
        _ => (
            item(
                "added",
                0,
                &json!({"type": "function_call", "call_id": "t", "name": "w"}),
            ),
            event(json!({"type": "response.function_call_arguments.delta", "delta": piece})),
        ),
    }
}

/// The limit that ends a stream that repeats `piece` each second, unless it is cut first.
async fn limit_passed(api: Api, opening: String, piece: String) -> Option<StallLimit> {
    let events = [opening].into_iter().chain(std::iter::repeat_n(piece, 100));
    let provider = after(Step::timed_stream(events.map(|event| (secs(1), event))));
    let layer = MendLayer::new().limits(|limits| limits.requests(1));
    let layer = layer.watchdog(|watchdog| watchdog.tool_progress(secs(10)).progress(secs(10)));
    through(layer, &provider, api.streaming_request("Hi"))
        .await
        .failed()
        .stall_limit()
}

#[tokio::test(start_paused = true)]
async fn whitespace_outside_any_string_is_no_progress() {
    let stalled = Some(StallLimit::ToolProgress);
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        for (start, blank, limit) in [
            (r#"{"a":"b\"c","#, " \n\t", stalled),
            ("{}", " \n\t", stalled),
            (r#"{"a":"b\""#, "  ", None),
        ] {
            let (opening, first) = arguments(api, start);
            let passed = limit_passed(api, opening + &first, arguments(api, blank).1).await;
            assert_eq!(passed, limit, "{api:?}: {start}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_that_goes_on_as_whitespace_is_no_progress() {
    for (piece, limit) in [
        (" \n".repeat(20), Some(StallLimit::Progress)),
        ("\n".into(), None),
    ] {
        let opening = chat(json!({"content": "{"}), Value::Null);
        assert_eq!(
            limit_passed(Api::Chat, opening, chat_text(&piece)).await,
            limit
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stops_at_the_finish_reason_has_completed() {
    for api in apis() {
        for (stops_at_finish, outcome) in [(true, Outcome::Completed), (false, Outcome::Cancelled)]
        {
            let (call, mut request) = (Call::default(), api.streaming_request("Hi"));
            request.extensions_mut().insert(call.clone());
            let response = MendLayer::new().layer(Provider::new(TEXT)).send(request);
            let mut body = response.await.unwrap().into_body();
            let is_last = |delta| matches!(delta, Delta::Finished(_)) == stops_at_finish;
            while !body
                .frame()
                .await
                .unwrap()
                .unwrap()
                .data_ref()
                .unwrap()
                .deltas()
                .any(is_last)
            {}
            drop(body);
            let report = call.report();
            assert_eq!(
                (report.outcome, report.attempts[0].outcome),
                (outcome, outcome),
                "{api:?}"
            );
        }
    }
}
