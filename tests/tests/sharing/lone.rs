//! The queue holds no call for room that the provider has not used, or has not said that it lacks.

use std::time::Duration;

use tests::calls::see;
use tokio::time::Instant;
use tower::Layer;
use tower_mend::{MendLayer, Route};
use tower_mend_test::{Api, MinuteLimit, Provider, Refill, Step};

use crate::support::*;

fn reading(what: &str, limit: u32, remaining: u32, reset: &str) -> Step {
    Step::ok()
        .header(format!("x-ratelimit-limit-{what}"), limit.to_string())
        .header(
            format!("x-ratelimit-remaining-{what}"),
            remaining.to_string(),
        )
        .header(format!("x-ratelimit-reset-{what}"), reset)
}

#[tokio::test(start_paused = true)]
async fn failed_attempts_use_no_room_so_an_outage_still_leads_to_the_backup() {
    for down in [Step::overloaded(), Step::connection_refused()] {
        for is_stated in [true, false] {
            let down = down.clone();
            let provider = Provider::new("Done.").script(move |request| match request.model() {
                "backup" => Step::ok(),
                _ if request.number() == 0 && !is_stated => reading("tokens", LIMIT, 70_000, "18s"),
                _ if request.number() == 0 => Step::ok(),
                _ => down.clone(),
            });
            let mut layer =
                MendLayer::interactive().route(Route::compatible("http://other.test/v1", "backup"));
            if is_stated {
                layer = layer.retry_after(|queue| queue.tokens_per_minute(LIMIT));
            }
            let client = layer.seed(1).layer(provider);
            waited(&client, sized(Api::Chat, 30_000)).await;
            let began = Instant::now();
            let seen = see(&client, sized(Api::Chat, 30_000)).await;
            assert!(seen.failure.is_none() && seen.report.fell_back());
            assert!(began.elapsed() <= secs(3), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_turned_down_takes_no_room_from_the_next() {
    let provider = Provider::new("Done.").steps([Step::error(400, "max_tokens is too large")]);
    let layer = MendLayer::new().retry_after(|queue| queue.tokens_per_minute(LIMIT));
    let client = layer.layer(provider);
    let greedy = with_member(Api::Chat.request("Hi"), r#""max_tokens":90000"#);
    assert!(see(&client, greedy).await.failure.is_some());
    assert!(waited(&client, sized(Api::Chat, 20_000)).await.is_zero());
}

#[tokio::test(start_paused = true)]
async fn headers_alone_never_hold_a_lone_caller() {
    for (step, tokens, calls) in [
        (reading("requests", 60, 0, ""), 100, 70),
        (reading("requests", 1, 0, ""), 100, 5),
        (reading("tokens", LIMIT, 0, "60"), 32_000, 5),
        // A conversation whose turns are read from a cache, and so cost next to nothing.
        (reading("tokens", 30_000, 6000, "48s"), 24_000, 5),
    ] {
        let client = MendLayer::new().layer(Provider::new("Done.").script(move |_| step.clone()));
        for call in 0..calls {
            let waited = waited(&client, sized(Api::Chat, tokens)).await;
            assert_eq!(waited, Duration::ZERO, "call {call} of {tokens} tokens");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_gets_the_whole_limit_and_then_believes_one_429() {
    for refill in Refill::ALL {
        let limited = Limited::new(MinuteLimit::new(refill).requests(60));
        let client = limited.client(MendLayer::batch());
        for call in 0..150 {
            let waited = waited(&client, Api::Chat.request("Hi")).await;
            assert!(call >= 60 || waited.is_zero(), "{refill:?}, call {call}");
        }
        assert_eq!(limited.refused(), 1, "{refill:?}");
    }
}
