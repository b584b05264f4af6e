//! The kinds of synthetic errors, of which no recording exists.

use serde_json::{Value, json};
use tower::Layer;
use tower_mend::FailureKind::{self, *};
use tower_mend::{Failure, MendLayer};
use tower_mend_test::{Api, At, Step};

use crate::support::*;

fn overruling(from: FailureKind, to: FailureKind) -> MendLayer {
    let decide = move |failure: &Failure| (failure.kind() == from).then_some(to);
    steady().classify(|classify| classify.overrule(decide))
}

fn google(code: u16, message: &str, quota: &str) -> Value {
    let details = json!([{"violations": [{"quotaId": quota}]}, {"retryDelay": "30s"}]);
    json!({"code": code, "status": "RESOURCE_EXHAUSTED", "message": message, "details": details})
}

#[tokio::test(start_paused = true)]
async fn a_bare_status_has_a_kind() {
    let statuses: [(FailureKind, &[u16]); 6] = [
        (InvalidRequest, &[301, 400, 404, 409, 413, 422, 501]),
        (Auth, &[401, 403]),
        (Quota, &[402]),
        (RateLimited, &[429]),
        (Overloaded, &[498, 503, 529]),
        (Server, &[408, 499, 500, 502, 504, 520]),
    ];
    for (kind, statuses) in statuses {
        for status in statuses {
            let failure = failure_of(Api::Chat, Step::raw(*status, "")).await;
            assert_eq!(failure.kind(), kind, "{status}");
            assert_eq!(failure.is_retryable(), kind.is_transient());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn codes_and_messages_refine_the_status() {
    let spend = json!({"error_code": "enforced_spend_limit_reached"});
    let own_limit = "You have reached your specified API usage limits.";
    let no_credit = "Your credit balance is too low to access the API.";
    let errors = [
        (
            400,
            json!({"type": "invalid_request_error", "message": no_credit}),
            Quota,
        ),
        (
            429,
            json!({"type": "rate_limit_error", "details": spend}),
            Quota,
        ),
        (
            400,
            json!({"type": "invalid_request_error", "message": own_limit}),
            Quota,
        ),
        (403, json!({"code": "contract_spend_limit_reached"}), Quota),
        (429, json!({"code": "project_spend_limit_exceeded"}), Quota),
        (429, json!({"code": "slow_down"}), RateLimited),
        (
            429,
            google(429, "Over quota.", "RequestsPerDayPerProject"),
            Quota,
        ),
        (
            429,
            google(429, "Over quota, limit: 0, model: x", "PerMinute"),
            Quota,
        ),
        (
            429,
            google(429, "Over quota, limit: 10, model: x", "PerMinute"),
            RateLimited,
        ),
        (402, google(402, "Credit is gone.", ""), Quota),
        (
            402,
            json!({"metadata": {"reason": "in_flight_budget_exhausted"}}),
            RateLimited,
        ),
        (
            403,
            json!({"code": 403, "message": "Your input was flagged."}),
            Refused,
        ),
        (400, json!({"code": "content_filter"}), Refused),
        (500, json!({"type": "overloaded_error"}), Overloaded),
        (
            500,
            json!({"message": "[json.exception.parse_error.101]"}),
            InvalidRequest,
        ),
        (
            500,
            json!({"message": "Upstream said: prompt is too long"}),
            Server,
        ),
        (
            503,
            json!({"code": 503, "type": "unavailable_error"}),
            Overloaded,
        ),
    ];
    for (status, error, kind) in errors {
        let body = json!({"error": error});
        for body in [
            format!("{body}"),
            format!("[{body:#}]"),
            format!("\u{feff}data: {body}\n\n"),
        ] {
            let failure = failure_of(Api::Chat, Step::raw(status, body.clone())).await;
            assert_eq!(failure.kind(), kind, "{body}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_200_is_known_by_its_code() {
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code}}});
    let events = [
        (Api::Responses, failed("insufficient_quota"), Quota),
        (
            Api::Responses,
            failed("context_length_exceeded"),
            ContextOverflow,
        ),
        (Api::Responses, failed("rate_limit_exceeded"), RateLimited),
        (Api::Responses, failed("invalid_image_url"), InvalidRequest),
        (Api::Responses, failed("server_error"), Server),
        (
            Api::Anthropic,
            json!({"type": "error", "error": {"type": "api_error"}}),
            Server,
        ),
        (Api::Chat, json!({"error": "The model crashed."}), Server),
        (
            Api::Chat,
            json!({"object": "error", "code": 400, "message": "Bad."}),
            InvalidRequest,
        ),
        (
            Api::Chat,
            json!({"choices": [], "x_groq": {"error": "over capacity"}}),
            Overloaded,
        ),
        (
            Api::Gemini,
            json!({"error": {"status": "UNAVAILABLE"}}),
            Overloaded,
        ),
    ];
    for (api, event, kind) in events {
        let failure = failure_of(api, Step::raw_stream([data(event.clone())])).await;
        assert_eq!(failure.kind(), kind, "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_bare_error_is_not_skipped_as_an_unknown_field() {
    let error = json!({"error": {"code": 503, "message": "Busy.", "status": "UNAVAILABLE"}});
    for end in ["", "\n", "\r\n\r\n"] {
        let step = Step::ok().insert(At::Text(60), format!("{error:#}{end}"));
        let failure = failure_of(Api::Gemini, step.cut(At::Text(60))).await;
        assert_eq!(failure.kind(), Overloaded, "{end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_whose_body_stalls_is_judged_by_what_came() {
    let body = json!({"error": {"code": "insufficient_quota"}}).to_string();
    let complete = Step::raw(429, body).stall(At::Events(1));
    let stalled = run(once(), Api::Chat, after([complete])).await;
    stalled.assert_failed(Quota, 1);
    assert_eq!(stalled.took, secs(5));

    let hasty = once().watchdog(|watchdog| watchdog.first_token(secs(1)));
    let silent = Step::error(401, "No.").stall(At::Bytes(3));
    run(hasty, Api::Chat, after([silent]))
        .await
        .assert_failed(Auth, 1);
}

#[tokio::test(start_paused = true)]
async fn the_users_closure_overrules_codes_and_x_should_retry() {
    for api in apis() {
        let sample = Step::error(400, "Bad sample.").header("x-should-retry", "false");
        run(overruling(InvalidRequest, Server), api, after([sample]))
            .await
            .assert_whole(2);

        let steps = [
            (
                Overloaded,
                Step::overloaded().header("x-should-retry", "true"),
            ),
            (Overloaded, Step::ok().error_event(At::Text(60), 529)),
            (Transport, Step::connection_refused()),
            (Stalled, Step::ok().stall(At::Text(60))),
            (Stalled, Step::ok().latency(secs(1000))),
        ];
        for (kind, step) in steps {
            run(overruling(kind, Quota), api, after([step]))
                .await
                .assert_failed(Quota, 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_non_streaming_answer_is_held_whole_and_retried() {
    let troubles = [
        (Step::ok().cut(At::Bytes(80)), Truncated),
        (Step::ok().reset(At::Bytes(80)), Transport),
        (Step::ok().stall(At::Bytes(80)), Stalled),
        (Step::raw(200, ""), Truncated),
        (Step::raw(200, "<html>Sign in</html>"), Malformed),
        (Step::raw(200, r#"{"status":"ok"}"#), Malformed),
        (
            Step::raw(200, r#"{"error":{"code":503,"message":"Busy."}}"#),
            Overloaded,
        ),
    ];
    for api in apis() {
        for (step, kind) in troubles.clone() {
            send(once(), api, after([step.clone()]), api.request("Hi"))
                .await
                .assert_failed(kind, 1);

            let padded = Step::ok().insert(At::Bytes(0), "\n \n").chunk_size(9);
            let client = steady().layer(after([step, padded]));
            assert_eq!(
                answer(client.send(api.request("Hi"))).await.unwrap().text(),
                TEXT
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_continuation_finish_with_no_token_is_a_cut() {
    let unfinished = healthy(Api::Gemini, &TEXT[..60])
        .await
        .replace("STOP", "CONTINUATION");
    let step = Step::raw_stream([unfinished]);
    assert_eq!(
        failure_of(Api::Gemini, step.clone()).await.kind(),
        Truncated
    );
    run(steady(), Api::Gemini, after([step]))
        .await
        .assert_whole(2);
}

#[tokio::test(start_paused = true)]
async fn a_huge_failed_response_is_still_known_by_its_code() {
    let error = json!({"code": "server_is_overloaded", "message": "Busy."});
    let response = json!({"instructions": "x".repeat(2 << 20), "error": error});
    let event = data(json!({"type": "response.failed", "response": response}));
    let failure = failure_of(Api::Responses, Step::raw_stream([event])).await;
    assert_eq!(
        (failure.kind(), failure.message()),
        (Overloaded, Some("Busy."))
    );
}
