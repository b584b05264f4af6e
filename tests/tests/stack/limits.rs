//! Input past a limit is refused after a bounded read; input just below it works.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use serde_json::json;
use tests::calls::{Seen, see, through};
use tower::{Layer, service_fn};
use tower_mend::{Failure, FailureKind, Hold, MendLayer};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

const LIMIT: usize = 256 * 1024;
const DEPTH: usize = 200_000;

fn small() -> MendLayer {
    steady().limits(|limits| {
        limits
            .request_bytes(LIMIT)
            .event_bytes(LIMIT)
            .output_bytes(LIMIT)
    })
}

/// Answers with `opening` and then `again` for ever. Also gives the bytes that were read.
async fn endless(
    layer: MendLayer,
    request: Request<String>,
    (status, opening, again): (u16, String, String),
) -> (Seen, usize) {
    let read = Arc::new(AtomicUsize::new(0));
    let (counter, opening, again) = (read.clone(), Bytes::from(opening), Bytes::from(again));
    let client = service_fn(move |_: Request<Full<Bytes>>| {
        let chunks = stream::iter([opening.clone()]).chain(stream::repeat(again.clone()));
        let counter = counter.clone();
        let frames = chunks.map(move |chunk| {
            let before = counter.fetch_add(chunk.len(), Ordering::Relaxed);
            assert!(before < 200 << 20, "nothing stops the reading");
            Ok::<_, Infallible>(Frame::data(chunk))
        });
        std::future::ready(
            Response::builder()
                .status(status)
                .body(StreamBody::new(frames)),
        )
    });
    let seen = see(&layer.layer(client), request).await;
    (seen, read.load(Ordering::Relaxed))
}

#[track_caller]
fn assert_over(failure: &Failure, setting: &str) {
    assert_eq!(failure.kind(), FailureKind::LimitExceeded, "{failure}");
    assert!(failure.to_string().contains(setting), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn an_endless_line_is_refused_at_the_default_limit() {
    let line = (200, "data: ".into(), "x".repeat(1 << 20));
    let (seen, read) = endless(steady(), Api::Chat.streaming_request("Hi"), line).await;
    assert_over(seen.failed(), "Limits::event_bytes");
    assert_eq!(read >> 20, 32);
}

#[tokio::test(start_paused = true)]
async fn an_endless_error_body_is_cut_and_keeps_its_status() {
    let error = (401, r#"{"error":{"message":""#.into(), "x".repeat(1000));
    let (seen, read) = endless(steady(), Api::Chat.streaming_request("Hi"), error).await;
    assert_eq!(
        (seen.failed().kind(), seen.failed().body().len()),
        (FailureKind::Auth, 65_536)
    );
    assert!(read < 67_000);
}

#[tokio::test(start_paused = true)]
async fn endless_output_of_any_sort_is_refused() {
    let tool = |call| chat_choice(json!({"delta": {"tool_calls": [call]}}));
    let opening = tool(json!({"index": 0, "id": "t", "function": {"name": "write"}}));
    let arguments = tool(json!({"index": 0, "function": {"arguments": "x".repeat(500)}}));
    let calls = |id| tool(json!({"index": 0, "id": id, "function": {"name": "write"}}));
    let thinking = chat_choice(json!({"delta": {"reasoning": "x".repeat(500)}}));
    let streams = [
        (opening, arguments),
        (chat_start(), calls("a") + &calls("b")),
        (chat_start(), chat_text(&"x".repeat(500))),
        (chat_start(), thinking),
        (chat_start(), chat_start()),
        (chat_start(), ": keep-alive\n\n".repeat(100)),
        (chat_text("Hello"), ": keep-alive\n\n".repeat(100)),
        (chat_start(), ": keep-alive\n".repeat(100)),
        (chat_stream("Hello"), chat_stop()),
    ];
    for hold in [Hold::Opening, Hold::Whole] {
        for (opening, again) in streams.clone() {
            let layer = small().backoff(|backoff| backoff.hold(hold));
            let request = Api::Chat.streaming_request("Hi");
            let (seen, read) = endless(layer, request, (200, opening, again.clone())).await;
            assert_over(seen.failed(), "_bytes` raises the limit");
            assert!(read < 2 * LIMIT, "{read} bytes of {again:.99}");
        }
    }
    let whole = (200, "{\"a\":\"".into(), "x".repeat(1000));
    let (seen, read) = endless(small(), Api::Chat.request("Hi"), whole).await;
    assert_over(seen.failed(), "Limits::output_bytes");
    assert!(read < LIMIT + 2000);
}

#[tokio::test(start_paused = true)]
async fn a_request_may_be_as_large_as_its_limit_and_no_larger() {
    let spare = LIMIT - Api::Chat.streaming_request("").body().len();
    let sized = |prompt| Api::Chat.streaming_request(&"x".repeat(prompt));
    send(small(), Api::Chat, after([]), sized(spare))
        .await
        .assert_whole(1);
    let over = send(small(), Api::Chat, after([]), sized(spare + 1)).await;
    assert_over(
        over.assert_failed(FailureKind::LimitExceeded, 0),
        "Limits::request_bytes",
    );

    let chunks = stream::repeat_with(|| Ok::<_, Infallible>(Frame::data(Bytes::from(TEXT))));
    let endless = sized(0).map(|_| StreamBody::new(chunks));
    assert_over(
        through(small(), &after([]), endless).await.failed(),
        "Limits::request_bytes",
    );
}

#[tokio::test(start_paused = true)]
async fn an_event_may_be_as_large_as_its_limit_and_no_larger() {
    let layer = || steady().limits(|limits| limits.event_bytes(LIMIT));
    let spare = LIMIT - chat_text("").len();
    for chunk in [100, usize::MAX] {
        let sized = |text| {
            let stream = chat_start() + &chat_text("Hello. ") + &chat_text(&"x".repeat(text));
            after([Step::raw_stream([stream + &chat_stop() + DONE]).chunk_size(chunk)])
        };
        assert_eq!(
            run(layer(), Api::Chat, sized(spare))
                .await
                .message()
                .text
                .len(),
            spare + 7
        );
        let over = run(layer(), Api::Chat, sized(spare + 1)).await;
        let failure = over.assert_failed(FailureKind::LimitExceeded, 1);
        assert_over(failure, "Limits::event_bytes");
        assert_eq!(failure.partial().unwrap().text(), "Hello. ");
    }
}

#[tokio::test(start_paused = true)]
async fn output_just_below_its_limit_works() {
    for api in apis() {
        // A Responses stream restates its output three times, and all of that is remembered.
        let copies = if api == Api::Responses { 4 } else { 1 };
        let text = "x".repeat(LIMIT * 9 / 10 / copies);
        let long = Provider::new(Answer::from(&*text).delta_size(4000));
        assert!(run(small(), api, long).await.message().text == text);

        let arguments = format!(r#"{{"text":"{text}"}}"#);
        let call = Provider::new(
            Answer::new()
                .tool_call("write", &arguments)
                .delta_size(8000),
        );
        assert!(run(small(), api, call).await.message().tool_calls[0].arguments == arguments);
    }
    let waiting = Step::ok().insert(At::Events(0), ": wait\n\n".repeat(LIMIT / 9));
    run(small(), Api::Chat, after([waiting]))
        .await
        .assert_whole(1);
}

fn nested() -> String {
    "[".repeat(DEPTH) + &"]".repeat(DEPTH)
}

#[tokio::test(start_paused = true)]
async fn a_deeply_nested_request_is_sent_and_rewritten_without_recursion() {
    let sent = Arc::new(AtomicUsize::new(0));
    let client = service_fn(move |_: Request<Full<Bytes>>| {
        let (status, body) = match sent.fetch_add(1, Ordering::Relaxed) {
            0 => (200, chat_start() + &chat_text(&TEXT[..60])),
            1 => (529, String::new()),
            _ => (200, chat_stream(TEXT)),
        };
        std::future::ready(Response::builder().status(status).body(body))
    });
    let body = format!(
        r#"{{"stream":true,"model":"primary","messages":[{{"role":"user","content":{}}}]}}"#,
        nested()
    );
    let layer = with_backup().backoff(|backoff| backoff.tries(1));
    let seen = see(
        &layer.layer(client),
        Api::Chat.streaming_request("").map(|_| body),
    )
    .await;
    assert_eq!(seen.message(Api::Chat).text, TEXT);
    assert!(seen.report.fell_back());
}

#[tokio::test(start_paused = true)]
async fn a_deeply_nested_event_passes_or_fails_without_recursion() {
    let (deep, unclosed) = (nested(), "[".repeat(DEPTH));
    for api in apis() {
        let inserting = |json: String| Step::ok().insert(At::Text(60), format!("data: {json}\n\n"));
        let client = once().layer(after([inserting(format!(r#"{{"extra":{deep}}}"#))]));
        assert_eq!(
            answer(client.send(api.streaming_request("Hi")))
                .await
                .unwrap()
                .text(),
            TEXT
        );

        let broken = failure_of(api, inserting(format!(r#"{{"extra":{unclosed}}}"#))).await;
        assert_eq!(broken.kind(), FailureKind::Malformed);
        let error = format!(r#"{{"error":{{"details":{deep}}}}}"#);
        for step in [inserting(error.clone()), Step::raw(500, error)] {
            let failure = failure_of(api, step).await;
            assert_eq!(
                (failure.kind(), failure.body().len()),
                (FailureKind::Server, 65_536)
            );
        }
    }
}
