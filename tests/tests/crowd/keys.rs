//! Several keys for one model.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;
use tests::calls::{request_with, see, through};
use tokio::time::{Instant, sleep};
use tower_mend::{ApiKey, FailureKind, FallbackLayer, MendLayer, Route};
use tower_mend_test::{Api, At, Provider, Received, Step};

use crate::support::*;

fn pool(keys: &[&str]) -> MendLayer {
    MendLayer::new().fallback(|layer| keys.iter().copied().fold(layer, FallbackLayer::key))
}

fn key(request: &Received) -> &str {
    let headers = request.headers();
    let value = headers.get("x-api-key").or(headers.get("authorization"));
    value.map_or("", |value| {
        value.to_str().unwrap().trim_start_matches("Bearer ")
    })
}

fn keys(provider: &Provider) -> Vec<String> {
    provider
        .received()
        .iter()
        .map(|r| key(r).to_owned())
        .collect()
}

fn limited(seconds: u64) -> Step {
    Step::rate_limited().retry_after(secs(seconds))
}

fn in_another_organisation<B>(mut request: http::Request<B>) -> http::Request<B> {
    let organisation = "org-other".parse().unwrap();
    (request.headers_mut()).insert("openai-organization", organisation);
    request
}

fn refusals() -> [Step; 5] {
    let quota = r#"{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}"#;
    [
        limited(50),
        limited(86_400),
        Step::rate_limited(),
        Step::raw(429, quota),
        Step::error(401, "Revoked."),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_limited_or_revoked_key_gives_way_at_once_and_calls_stay_on_the_next() {
    for step in refusals() {
        let provider = Provider::new(TEXT).steps([Step::ok(), step]);
        let client = client(pool(&["one", "two", "three"]), &provider);
        let callers = || with_header(streaming(), "x-api-key", "the caller's");
        let seen = crowd(&client, 5, secs(25), callers).await;
        assert_eq!(keys(&provider), ["one", "one", "two", "two", "two", "two"]);
        assert!(
            seen.iter()
                .all(|seen| seen.failure.is_none() && seen.report.waited.is_zero())
        );
        assert!(
            seen[1].report.notices[1]
                .to_string()
                .ends_with("switched to key 2")
        );
        assert!(!seen[1].report.fell_back());
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_key_limited_a_call_waits_for_the_one_that_is_due_first() {
    for layer in [
        pool(&["one", "two"]),
        pool(&["one", "two"]).backoff(|b| b.tries(2)),
    ] {
        for (hints, third) in [([5, 50], "one"), ([50, 5], "two"), ([5, 86_400], "one")] {
            let provider = Provider::new(TEXT).steps(hints.map(limited));
            let client = client(
                layer
                    .clone()
                    .fallback(|f| f.capacity(9))
                    .retry_after(|r| r.capacity(9)),
                &provider,
            );
            let seen = see(&client, plain()).await;
            assert_eq!(keys(&provider), ["one", "two", third]);
            assert_eq!(
                (seen.failure.is_none(), seen.report.waited),
                (true, secs(5))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_spare_does_not_hide_a_rate_limit_and_is_looked_at_again_after_the_cooldown() {
    let revoked = Step::error(401, "Revoked.");
    let steps = [limited(1), revoked, limited(1), Step::ok(), limited(1)];
    let provider = Provider::new(TEXT).steps(steps);
    let client = client(pool(&["one", "two"]), &provider);
    for seen in crowd(&client, 2, secs(40), plain).await {
        assert!(seen.failure.is_none());
    }
    assert_eq!(keys(&provider), ["one", "two", "one", "one", "one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_names_the_wrong_organisation_takes_no_key_from_the_others() {
    let provider = Provider::new(TEXT).script(|request| {
        match key(request) == "revoked" || request.headers().contains_key("openai-organization") {
            true => Step::error(401, "Not with this key."),
            false => Step::ok(),
        }
    });
    let client = client(pool(&["revoked", "good"]), &provider);
    for prompt in ["One", "Two"] {
        let mistaken = in_another_organisation(Api::Chat.request(prompt));
        assert_eq!(
            see(&client, mistaken).await.failed().kind(),
            FailureKind::Auth
        );
    }
    for _ in 0..3 {
        assert!(
            see(&client, Api::Chat.request("Hi"))
                .await
                .failure
                .is_none()
        );
    }
    assert_eq!(keys(&provider)[3..], ["revoked", "good", "good", "good"]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_does_not_confirm_another_callers_401() {
    let refused = || Step::error(401, "Not in that organisation.");
    let steps = [
        refused(),
        refused(),
        limited(1),
        Step::ok(),
        limited(86_400),
    ];
    let provider = Provider::new(TEXT).steps(steps);
    let client = client(pool(&["one", "two"]), &provider);
    let mistaken = in_another_organisation(plain());
    assert_eq!(
        see(&client, mistaken).await.failed().kind(),
        FailureKind::Auth
    );
    for seen in crowd(&client, 2, secs(2), plain).await {
        assert!(seen.failure.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_all_revoked_fail_at_once() {
    let provider = Provider::new(TEXT).script(|_| Step::error(401, "Revoked."));
    let (client, began) = (
        client(pool(&["one", "two"]).route("backup"), &provider),
        Instant::now(),
    );
    for _ in 0..2 {
        assert_eq!(
            see(&client, plain()).await.failed().kind(),
            FailureKind::Auth
        );
    }
    assert_eq!(
        (provider.request_count(), began.elapsed()),
        (3, Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn a_crowd_drains_faster_through_three_keys_and_none_is_used_before_it_is_due() {
    let mut took = Vec::new();
    for names in [&["one"][..], &["one", "two", "three"]] {
        // For each key: its second, the requests in that, and when its last hint runs out.
        let mut windows = HashMap::<String, (u64, u32, Duration)>::new();
        let provider = Provider::new("Hi.")
            .keep_requests(false)
            .script(move |request| {
                let (now, window) = (
                    request.time(),
                    windows.entry(key(request).into()).or_default(),
                );
                assert!(now >= window.2, "{} is early", key(request));
                let count = if window.0 == now.as_secs() {
                    window.1 + 1
                } else {
                    1
                };
                let due = if count > 10 { now + secs(1) } else { now };
                *window = (now.as_secs(), count, due);
                if count > 10 { limited(1) } else { Step::ok() }
            });
        let began = Instant::now();
        let seen = crowd(&client(pool(names), &provider), 200, Duration::ZERO, plain).await;
        println!(
            "{names:?}: {} requests, {:?}",
            provider.request_count(),
            began.elapsed()
        );
        assert!(seen.iter().all(|seen| seen.failure.is_none()));
        assert!(provider.request_count() < 300);
        took.push(began.elapsed());
    }
    assert!(took[1] < took[0] / 2, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_later_route_lends_its_key_only_for_the_same_model() {
    for step in refusals() {
        let provider = Provider::new(TEXT).script(move |request| match key(request) {
            "mine" => step.clone(),
            _ => Step::ok(),
        });
        let layer = MendLayer::new()
            .route(Route::from("backup").key("for backup"))
            .route(Route::new().key("spare"));
        let client = client(layer, &provider);
        for caller in ["mine", "mine", "another's"] {
            let seen = see(&client, with_header(plain(), "x-api-key", caller)).await;
            assert!(seen.failure.is_none() && seen.report.waited.is_zero());
        }
        assert_eq!(keys(&provider), ["mine", "spare", "spare", "another's"]);
        sleep(secs(50)).await;
        see(&client, with_header(plain(), "x-api-key", "mine")).await;
        assert_eq!(keys(&provider)[4..], ["mine", "spare"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_pool_serves_every_request_to_the_callers_origin_and_no_other() {
    let layer = || {
        pool(&["one", "two"])
            .backoff(|b| b.tries(1))
            .route("backup")
            .route(elsewhere())
    };
    let provider = Provider::new(TEXT).steps(vec![Step::overloaded(); 2]);
    through(layer(), &provider, plain()).await;
    assert_eq!(keys(&provider), ["one", "one", ""]);

    let provider = Provider::new(TEXT).steps([Step::error(401, "Revoked."), Step::raw(200, "{}")]);
    let embeddings = with_uri(plain(), "http://provider.test/v1/embeddings");
    assert!(
        through(layer(), &provider, embeddings)
            .await
            .failure
            .is_none()
    );
    assert_eq!(keys(&provider), ["one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_in_mid_stream_is_continued_on_the_next_key_at_once() {
    let error = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"rate_limit_error\",\
                 \"message\":\"Please try again in 20s.\"}}\n\n";
    let provider = Provider::new(TEXT).steps([Step::ok().insert(At::Text(60), error)]);
    let seen = through(pool(&["one", "two"]), &provider, streaming()).await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT);
    assert_eq!(keys(&provider), ["one", "two"]);
    assert!(seen.report.waited.is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_background_response_is_resumed_with_the_key_that_began_it() {
    let provider = Provider::new(TEXT).steps([Step::ok().reset(At::Text(60)), limited(5)]);
    let background = request_with(Api::Responses, json!({"background": true})).await;
    let seen = through(pool(&["one", "two"]), &provider, background).await;
    assert_eq!(seen.message(Api::Responses).text, TEXT);
    assert_eq!(keys(&provider), ["one"; 3]);
}

#[test]
fn a_missing_key_is_found_by_a_check() {
    let layer = pool(&["one"]);
    assert_eq!(layer.check(), Ok(()));
    let refusal = layer
        .fallback(|f| f.key(ApiKey::env("TOWER_MEND_NO_SUCH_KEY")))
        .check();
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("TOWER_MEND_NO_SUCH_KEY")
    );
}
