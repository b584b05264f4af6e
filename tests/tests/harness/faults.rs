use std::{io::ErrorKind, time::Duration};

use http::Request;
use http_body_util::BodyExt;
use serde_json::json;
use tests::strict;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;
use tower_mend_test::{Answer, Api, At, Provider, RateLimit, Step};

use crate::{TEXT, request, send};

const SECOND: Duration = Duration::from_secs(1);

async fn body(api: Api, step: Step) -> String {
    let response = send(
        &Provider::new(TEXT).steps([step]),
        api.streaming_request("Hi"),
    )
    .await;
    String::from_utf8_lossy(response.body()).into_owned()
}

#[tokio::test]
async fn a_cut_falls_exactly_where_it_is_put() {
    for &api in Api::ALL {
        assert_eq!(body(api, Step::ok().cut(At::Bytes(77))).await.len(), 77);
        assert_eq!(
            body(api, Step::ok().cut(At::Events(2)))
                .await
                .matches("data:")
                .count(),
            2
        );
        let cut = body(api, Step::ok().cut(At::Text(7))).await;
        assert!(
            cut.contains(r#""The qui""#) && !cut.contains("brown"),
            "{cut}"
        );
        assert!(
            !body(api, Step::ok().cut(At::Text(0)))
                .await
                .contains("The q")
        );
    }
}

#[tokio::test]
async fn chunking_changes_no_byte() {
    let whole = body(Api::Gemini, Step::ok()).await;
    assert_eq!(body(Api::Gemini, Step::ok().chunk_size(1)).await, whole);
    assert_eq!(body(Api::Gemini, Step::ok().chunk_seed(7)).await, whole);
    let provider = Provider::new(TEXT).steps([Step::ok().chunk_size(3)]);
    let mut response = provider
        .oneshot(Api::Gemini.streaming_request("Hi"))
        .await
        .unwrap();
    assert_eq!(
        response
            .frame()
            .await
            .unwrap()
            .unwrap()
            .into_data()
            .unwrap(),
        "dat"
    );
}

#[tokio::test]
async fn garbling_and_error_events_spoil_the_stream() {
    for &api in Api::ALL {
        let garbled = body(api, Step::ok().garble(At::Text(12))).await;
        assert!(
            strict::read(api, garbled.as_bytes())
                .unwrap_err()
                .contains("not JSON")
        );
        let failed = body(api, Step::ok().error_event(At::Text(12), 529)).await;
        let expected = if api == Api::Gemini {
            "a stray line"
        } else {
            "an error event"
        };
        assert!(
            strict::read(api, failed.as_bytes())
                .unwrap_err()
                .contains(expected)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn waits_add_up_and_pings_leave_the_stream_valid() {
    for &api in Api::ALL {
        let step = Step::answer(Answer::from("abc").delta_size(1).pace(SECOND))
            .latency(10 * SECOND)
            .pause(At::Text(1), 100 * SECOND)
            .ping_for(At::Text(2), 300 * SECOND, 1000 * SECOND);
        let started = Instant::now();
        let body = body(api, step).await;
        assert_eq!(started.elapsed(), 1113 * SECOND);
        assert_eq!(strict::read(api, body.as_bytes()).unwrap().text, "abc");
        assert_eq!(
            body.matches(": keep-alive").count(),
            if api == Api::Chat { 3 } else { 0 }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_response_is_open_until_it_is_dropped() {
    for step in [
        Step::ok().stall(At::Events(1)),
        Step::ok().ping(At::Events(1), SECOND),
    ] {
        let provider = Provider::new(TEXT).steps([step]);
        let mut response = provider
            .clone()
            .oneshot(Api::Chat.streaming_request("Hi"))
            .await
            .unwrap();
        timeout(600 * SECOND, response.body_mut().collect())
            .await
            .unwrap_err();
        assert_eq!(provider.open_responses(), 1);
        drop(response);
        assert_eq!(provider.open_responses(), 0);
    }
}

#[tokio::test]
async fn transport_failures_and_bad_steps_are_io_errors() {
    let steps = [
        Step::connection_refused(),
        Step::raw(7, ""),
        Step::ok().reset(At::Events(1)),
    ];
    let provider = Provider::new(TEXT).steps(steps);
    let call = || provider.clone().oneshot(Api::Chat.streaming_request("Hi"));
    assert_eq!(
        call().await.unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    assert_eq!(call().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(
        call().await.unwrap().collect().await.unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

#[tokio::test]
async fn a_hint_goes_where_the_dialect_puts_it() {
    let provider = Provider::new(TEXT).script(|_| Step::rate_limited().retry_after(2 * SECOND));
    assert_eq!(
        send(&provider, Api::Chat.request("Hi")).await.headers()["retry-after"],
        "2"
    );
    let gemini = send(&provider, Api::Gemini.request("Hi")).await;
    assert!(String::from_utf8_lossy(gemini.body()).contains(r#""retryDelay":"2s""#));
    assert!(!gemini.headers().contains_key("retry-after"));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_refills_evenly_and_a_window_all_at_once() {
    for (limit, expected) in [
        (RateLimit::Bucket(4), [4, 2, 2]),
        (RateLimit::Window(4), [4, 0, 4]),
    ] {
        let provider = Provider::new(TEXT).rate_limit(limit).keep_requests(false);
        let mut admitted = [0; 3];
        for count in &mut admitted {
            for _ in 0..10 {
                *count += u32::from(send(&provider, Api::Chat.request("Hi")).await.status() == 200);
            }
            sleep(SECOND / 2).await;
        }
        assert_eq!(admitted, expected);
        assert_eq!(
            (provider.request_count(), provider.received().len()),
            (30, 0)
        );
    }
}

#[tokio::test]
async fn vertex_and_azure_paths_select_the_dialect_and_model() {
    for (api, path) in [
        (
            Api::Anthropic,
            "/v1/projects/p/locations/l/publishers/anthropic/models/m@1:streamRawPredict",
        ),
        (
            Api::Chat,
            "/openai/deployments/m@1/chat/completions?api-version=2024-10-21",
        ),
    ] {
        let request = Request::post(format!("http://provider.test{path}"))
            .body(r#"{"stream":true}"#.into())
            .unwrap();
        let response = send(&Provider::new(TEXT), request).await;
        assert_eq!(strict::read(api, response.body()).unwrap().model, "m@1");
    }
}

#[tokio::test]
async fn a_background_response_resumes_after_a_sequence_number() {
    let provider = Provider::new(TEXT).steps([Step::ok().cut(At::Events(7))]);
    let json = json!({"input": "Hi", "stream": true, "background": true});
    let start = send(&provider, request(Api::Responses, &json))
        .await
        .into_body();
    let text = String::from_utf8_lossy(&start);
    let id = text
        .split('"')
        .find(|word| word.starts_with("resp_"))
        .unwrap();
    let resume = Request::get(format!(
        "http://provider.test/v1/responses/{id}?stream=true&starting_after=6"
    ));
    let rest = send(&provider, resume.body(String::new()).unwrap())
        .await
        .into_body();
    assert_eq!(
        strict::read(Api::Responses, &[start, rest].concat())
            .unwrap()
            .text,
        TEXT
    );
}
