//! Each call's id, its line in the log, and its metrics.

use std::time::Duration;

use serde_json::{Value, json};
use tower_mend_test::{Api, At, Provider, Step};

use crate::process::{Program, command};
use crate::support::{TEXT, asking, get, in_front_of, until, with_header};

#[tokio::test]
async fn every_response_has_an_id_of_its_own() {
    let provider = Provider::new(TEXT).steps([Step::ok(), Step::error(401, "No")]);
    let (caller, _server) = in_front_of(&provider, "").await;
    let refused = with_header(get("/v1/responses"), "upgrade", "websocket");
    let mut ids = Vec::new();
    for request in [Api::Chat.request("Hi"), Api::Chat.request("Hi"), refused] {
        let id = caller.fetch(request).await.headers()["tower-mend-call"].clone();
        assert!(!ids.contains(&id));
        ids.push(id);
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_calls_line_has_its_ids_models_and_times() {
    let moment = Duration::from_millis(50);
    let provider = Provider::new(TEXT)
        .steps([Step::rate_limited()
            .retry_after(moment)
            .header("request-id", "req_1")])
        .steps([Step::ok().cut(At::Text(60)).header("request-id", "req_2")])
        .script(|request| match request.model() {
            "primary" => Step::overloaded(),
            _ => Step::ok().header("request-id", "req_3"),
        });
    let server = provider.serve().await.unwrap();
    let flags = "--log-format json --backoff 1ms --fallback backup";
    let gateway = Program::start(&server.url(), flags).await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let request = with_header(
        Api::Anthropic.streaming_request("Hi"),
        "x-request-id",
        "mine",
    );
    let request = with_header(
        request,
        "traceparent",
        &format!("00-{trace}-00f067aa0ba902b7-01"),
    );

    let response = gateway.caller.fetch(request).await;

    let log = gateway.stop().await;
    let line: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    let id = response.headers()["tower-mend-call"].to_str().unwrap();
    let expected = json!({
        "message": "mended", "call": id, "caller_request_id": "mine", "trace_id": trace,
        "asked_for": "primary", "answered_by": "primary,backup",
        "request_id": "req_3",
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&line[name], value, "{line}");
    }
    let earlier = line["earlier_request_ids"].as_str().unwrap();
    assert!(earlier.starts_with("req_1,req_2"), "{line}");
    let [waited, first_token, duration] =
        ["waited", "first_token", "duration"].map(|name| line[name].as_f64().unwrap());
    assert!(waited >= 0.04 && first_token >= 0.05, "{line}");
    assert!(duration >= first_token && duration >= waited, "{line}");
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_healthy_call_is_logged_unless_the_gateway_is_quiet() {
    let server = Provider::new(TEXT).serve().await.unwrap();
    for (flags, lines) in [("", 1), ("--quiet", 0)] {
        let gateway = Program::start(&server.url(), flags).await;
        gateway.caller.message(Api::Chat).await;
        let log = gateway.stop().await;
        assert_eq!(log.matches("completed call=").count(), lines, "{log}");
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_log_that_nobody_reads_loses_counted_lines_and_stops_nothing() {
    let provider = Provider::new(TEXT).script(|_| Step::error(400, "No"));
    let server = provider.keep_requests(false).serve().await.unwrap();
    let flags = format!("--upstream {}", server.url());
    for is_read_in_the_end in [false, true] {
        let mut gateway = Program::unread(command(), &flags).await;
        // A long name makes long lines, which fill the pipe and the queue sooner.
        let request = || asking(Api::Chat, &"m".repeat(500));
        while !gateway
            .metrics()
            .await
            .contains("tower_mend_log_dropped_lines")
        {
            for _ in 0..100 {
                assert_eq!(gateway.caller.fetch(request()).await.status(), 400);
            }
        }
        assert_eq!(gateway.admin.fetch(get("/healthz")).await.status(), 200);
        if is_read_in_the_end {
            gateway.read_log();
            until(|| gateway.log().contains("dropped_lines=")).await;
        }
        gateway.stop().await;
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn metrics_name_a_failing_route_and_stay_small() {
    let provider = Provider::new(TEXT).script(|request| match request.model() {
        "primary" => Step::overloaded(),
        _ => Step::ok(),
    });
    let server = provider.serve().await.unwrap();
    let gateway = Program::start(&server.url(), "--backoff 1ms --fallback backup").await;
    gateway.caller.message(Api::Chat).await;

    let metrics = gateway.metrics().await;
    for labels in [
        [
            r#"outcome="overloaded""#,
            r#"request_model="primary""#,
            r#"route="requested""#,
        ],
        [
            r#"outcome="completed""#,
            r#"request_model="backup""#,
            r#"route="fallback""#,
        ],
    ] {
        let mut lines = metrics
            .lines()
            .filter(|line| line.starts_with("tower_mend_requests"));
        let has_all = |line: &str| labels.iter().all(|label| line.contains(label));
        assert!(
            lines.any(|line| has_all(line) && line.contains("127.0.0.1")),
            "{metrics}"
        );
    }

    let mut sizes = Vec::new();
    for names in [0..150, 150..300] {
        for name in names {
            gateway
                .caller
                .fetch(asking(Api::Chat, &format!("model-{name}")))
                .await;
        }
        sizes.push(gateway.metrics().await.lines().count());
    }
    assert_eq!(sizes[0], sizes[1]);
}
