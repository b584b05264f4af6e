//! What an error's kind means for its own call, and for the next caller's.

use std::time::Duration;

use tests::calls::{see, through};
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::{Api, Provider, Step};

use crate::support::*;

const NO_CAPACITY: &str = r#"{"error":{"code":"no_capacity","message":"High demand."}}"#;
const NO_FLEX: &str = r#"{"error":{"code":"resource_unavailable","message":"No flex."}}"#;
const TOO_LONG: &str = r#"{"error":{"type":"rate_limit_error",
    "message":"Extra usage is required for long context requests."}}"#;
const BAD_SAMPLE: &str = r#"{"error":{"type":"invalid_request_error","code":"tool_use_failed"}}"#;
const TIMEOUT: &str = r#"{"error":{"type":"invalid_request_error","message":"Timed out.",
    "details":{"error_code":"request_body_timeout"}}}"#;

#[tokio::test(start_paused = true)]
async fn a_429_for_lack_of_capacity_changes_the_model() {
    let provider = primary(|_| Step::raw(429, NO_CAPACITY));
    let seen = through(with_backup(), &provider, plain()).await;
    assert_eq!(seen.report.model(), Some("backup"));
}

#[tokio::test(start_paused = true)]
async fn errors_about_single_requests_neither_delay_nor_move_the_next_caller() {
    for (status, error) in [(429, NO_FLEX), (429, TOO_LONG), (400, BAD_SAMPLE)] {
        let provider =
            primary(
                move |request| match request.json().to_string().contains("Question") {
                    true => Step::raw(status, error).retry_after(secs(1)),
                    false => Step::ok(),
                },
            );
        let client = client(with_backup(), &provider);
        crowd(&client, 5, Duration::ZERO, distinct).await;

        let neighbour = see(&client, plain()).await.report;
        assert!(
            !neighbour.fell_back() && neighbour.waited.is_zero(),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_400_that_does_not_blame_the_request_is_sent_again() {
    let in_stream = Step::raw_stream([format!("event: error\ndata: {BAD_SAMPLE}\n\n")]);
    for step in [
        in_stream,
        Step::raw(400, BAD_SAMPLE),
        Step::raw(400, TIMEOUT),
    ] {
        let provider = Provider::new(TEXT).steps([step]);
        let seen = through(
            MendLayer::new(),
            &provider,
            Api::Chat.streaming_request("Hi"),
        )
        .await;
        assert_eq!(seen.message(Api::Chat).text, TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn googles_daily_limit_fails_at_once_and_its_minute_is_waited_out() {
    for (window, kind, requests) in [("Day", Some(FailureKind::Quota), 1), ("Minute", None, 2)] {
        let error = serde_json::json!({"error": {
            "code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded.",
            "details": [{
                "reason": "RATE_LIMIT_EXCEEDED",
                "metadata": {"quota_limit": format!("ProRequestsPer{window}")},
            }],
        }});
        let provider = Provider::new(TEXT).steps([Step::raw(429, error.to_string())]);
        let seen = through(MendLayer::new(), &provider, Api::Gemini.request("Hi")).await;
        assert_eq!(seen.failure.map(|failure| failure.kind()), kind);
        assert_eq!(provider.request_count(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overflow_inside_a_stream_takes_the_route_for_overflows() {
    let error = "data: {\"error\":{\"type\":\"BadRequestError\",\"code\":400,\"message\":\"The \
        input (9000 tokens) is longer than the model's context length (4096 tokens).\"}}\n\n";
    let provider = primary(move |_| Step::raw_stream([error, "data: [DONE]\n\n"]));
    let layer = with_backup().fallback(|fallback| fallback.on(FailureKind::ContextOverflow));
    let seen = through(layer, &provider, Api::Chat.streaming_request("Hi")).await;
    assert_eq!(seen.message(Api::Chat).text, TEXT);
    assert_eq!(models(&provider), ["primary", "backup"]);
}
