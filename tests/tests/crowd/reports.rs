//! What observers hear, and what the report holds afterwards.

use http_body_util::BodyExt;
use serde_json::json;
use tests::calls::{see, through};
use tokio::time::sleep;
use tower::Layer;
use tower_mend::{Call, FailureKind, Jitter, MendLayer, Outcome, Price, Prices, RelayLayer};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

/// With [`unjittered`]: a hint, a switch, a cut and a continuation.
pub(crate) fn troubled() -> Provider {
    Provider::new(TEXT).steps([
        Step::rate_limited().retry_after(secs(4)),
        Step::overloaded(),
        Step::ok().latency(secs(2)).reset(At::Text(60)),
    ])
}

pub(crate) fn unjittered() -> MendLayer {
    with_backup()
        .backoff(|backoff| backoff.tries(1).jitter(Jitter::None))
        .continuation(|continuation| continuation.jitter(Jitter::None))
}

#[tokio::test(start_paused = true)]
async fn observers_hear_each_step_as_it_happens() {
    let (all, own) = (Heard::default(), Heard::default());
    let client = client(unjittered().observe(all.observer()), &troubled());
    let call = start(
        &client,
        with(streaming(), Call::new().observe(own.observer())),
    );
    let story = [
        "sending request 1",
        "request 1 failed: rate_limited",
        "rate_limited: retrying in 4.0 s, as the server asked",
        "sending request 2",
        "request 2 failed: overloaded",
        "overloaded: switched to backup",
        "sending request 3",
        "request 3 failed: transport",
        "transport: retrying in 2.0 s, backing off",
        "sending request 4",
        "resumed after 60 bytes of text",
        "finished: completed",
    ];
    sleep(secs(1)).await;
    assert_eq!(own.lines(), story[..3]);
    call.await.unwrap();
    see(&client, asking_for("another")).await;
    assert_eq!(own.lines(), story);
    assert_eq!(
        all.lines(),
        [&story[..], &["sending request 1", "finished: completed"]].concat()
    );
}

#[tokio::test(start_paused = true)]
async fn observers_hear_of_a_dropped_tool_call_and_may_read_the_report() {
    let answer = Answer::new()
        .text(TEXT)
        .tool_call("search", r#"{"query":"secret ships"}"#);
    let provider = Provider::new(answer).steps([Step::ok().reset(At::EventsLeft(4))]);
    let (heard, call) = (Heard::default(), Call::new());
    let same = call.clone();
    let layer = MendLayer::new()
        .observe(heard.observer())
        .observe(move |_| drop(same.report()));
    let seen = through(layer, &provider, with(streaming(), call)).await;
    assert!(
        heard
            .lines()
            .contains(&"dropped a call to search".to_owned())
    );
    assert!(
        !serde_json::to_string(&seen.report)
            .unwrap()
            .contains("secret")
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_serialises_every_attempt() {
    let report = through(unjittered(), &troubled(), streaming()).await.report;
    let json = serde_json::to_value(&report).unwrap();
    let column = |name: &str| {
        let attempts = json["attempts"].as_array().unwrap().iter();
        attempts
            .map(|attempt| attempt[name].clone())
            .collect::<serde_json::Value>()
    };
    assert_eq!(
        column("model"),
        json!(["primary", "primary", "backup", "backup"])
    );
    assert_eq!(
        column("route"),
        json!(["requested", "requested", "fallback", "fallback"])
    );
    assert_eq!(
        column("purpose"),
        json!(["answer", "answer", "answer", "continuation"])
    );
    assert_eq!(column("status"), json!([429, 529, 200, 200]));
    assert_eq!(column("waited"), json!([0.0, 4.0, 0.0, 2.0]));
    assert_eq!(column("first_token"), json!([null, null, 2.0, 0.0]));
    assert_eq!(
        column("outcome"),
        json!([{"failed": "rate_limited"}, {"failed": "overloaded"}, {"failed": "transport"}, "completed"])
    );
    assert!(
        report
            .attempts
            .iter()
            .all(|a| a.request_id.as_ref().unwrap().starts_with("req_"))
    );
    assert_eq!(
        (&json["outcome"], &json["waited"]),
        (&json!("completed"), &json!(6.0))
    );
    assert_eq!(
        json["notices"][1],
        json!({"notice": "waiting", "reason": "server_hint", "cause": "rate_limited", "duration": 4.0})
    );
}

#[tokio::test(start_paused = true)]
async fn a_cut_attempts_tokens_are_counted_and_known_to_be_incomplete() {
    let provider = troubled();
    let report = through(unjittered(), &provider, streaming()).await.report;
    let received = provider.received();
    let input: usize = received[2..]
        .iter()
        .map(|r| r.body().len().div_ceil(4))
        .sum();
    assert_eq!(report.usage.input_tokens, Some(input as u64));
    assert_eq!(report.attempts[0].usage.input_tokens, None);
    assert!(!report.usage_is_complete());
    let cost = report.cost(&Prices::new().model("backup", Price::per_million(1e6, 0.0)));
    assert_eq!((cost.amount, cost.complete), (input as f64, false));
}

#[tokio::test(start_paused = true)]
async fn cost_follows_the_answering_model_and_its_cache_prices() {
    let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 2000,
        "cache_creation_input_tokens": 400, "output_tokens": 50});
    let body = json!({"type": "message", "id": "m", "role": "assistant", "model": "backup-2025",
        "content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage});
    let provider =
        Provider::new(TEXT).steps([Step::overloaded(), Step::raw(200, body.to_string())]);
    let report = through(unjittered(), &provider, plain()).await.report;
    assert_eq!(report.usage.input_tokens, Some(2500));
    let price = Price::per_million(3.0, 15.0).cache(0.5, 4.0);
    for name in ["backup", "backup-2025"] {
        let cost = report.cost(&Prices::new().model(name, price));
        assert_eq!((cost.amount, cost.complete), (3650.0 / 1e6, true));
    }
    assert!(!report.cost(&Prices::new().model("primary", price)).complete);
}

#[tokio::test(start_paused = true)]
async fn every_dialect_reports_usage_and_the_response_carries_the_handle() {
    for &api in Api::ALL {
        for request in [api.request("Hi"), api.streaming_request("Hi")] {
            let response = client(MendLayer::new(), &Provider::new(TEXT))
                .send(request)
                .await
                .unwrap();
            let call = Call::of(&response).unwrap().clone();
            response.into_body().answer().await.unwrap();
            let report = call.report();
            assert_eq!(report.outcome, Outcome::Completed, "{api:?}");
            assert!(
                report.usage_is_complete() && report.response_id().is_some(),
                "{api:?}"
            );
            assert!(report.attempts[0].first_token.is_some(), "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_carries_the_final_report() {
    for first in [Step::server_error(), Step::ok().reset(At::Text(60))] {
        let provider = Provider::new(TEXT).steps([first, Step::error(401, "Bad key.")]);
        let seen = through(MendLayer::new(), &provider, streaming()).await;
        assert_eq!(seen.failed().report(), &seen.report);
        assert_eq!(seen.report.outcome, Outcome::Failed(FailureKind::Auth));
        assert_eq!(seen.report.attempts.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_is_readable_after_cancelling() {
    for (step, attempt, waited) in [
        (Step::ok().latency(secs(9)), Outcome::Cancelled, 0),
        (Step::ok().stall(At::Text(60)), Outcome::Cancelled, 0),
        (
            Step::rate_limited().retry_after(secs(9)),
            Outcome::Failed(FailureKind::RateLimited),
            3,
        ),
    ] {
        let (heard, provider) = (Heard::default(), Provider::new(TEXT).steps([step]));
        let call = Call::new().observe(heard.observer());
        let task = start(
            &client(MendLayer::new(), &provider),
            with(streaming(), call.clone()),
        );
        sleep(secs(3)).await;
        assert_eq!(call.report().outcome, Outcome::Pending);
        task.abort();
        assert!(task.await.is_err());

        let report = call.report();
        assert_eq!(
            (report.outcome, report.waited),
            (Outcome::Cancelled, secs(waited))
        );
        assert_eq!(report.attempts[0].outcome, attempt);
        assert_eq!(heard.lines().pop().unwrap(), "finished: cancelled");
        assert_eq!(provider.open_responses(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_is_readable_through_the_relay() {
    let refused = Outcome::Failed(FailureKind::Auth);
    for (step, outcome) in [
        (Step::ok(), Outcome::Completed),
        (Step::error(401, "Bad key."), refused),
        (Step::ok().latency(secs(50)), Outcome::Completed),
        (Step::error(401, "Bad key.").latency(secs(50)), refused),
    ] {
        let provider = Provider::new(TEXT).steps([Step::server_error(), step]);
        let proxy = RelayLayer::new().layer(client(MendLayer::new(), &provider));
        let Ok(response) = proxy.send(streaming()).await;
        let call = Call::of(&response)
            .expect("every response has a handle")
            .clone();
        response.into_body().collect().await.unwrap();
        assert_eq!(
            (call.report().outcome, call.report().attempts.len()),
            (outcome, 2)
        );
    }
}
