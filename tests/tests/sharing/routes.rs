//! Limits where a call has several keys or routes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::time::sleep;
use tower::Layer;
use tower_mend::{MendLayer, Route};
use tower_mend_test::{Api, At, Provider, Refill, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_batch_draws_on_every_key_of_a_pool() {
    let limits = Arc::new(Mutex::new(HashMap::new()));
    let shared = limits.clone();
    let provider = Provider::new("Done.")
        .keep_requests(false)
        .script(move |request| {
            let (mut limits, key) = (
                shared.lock().unwrap(),
                request.headers()["authorization"].clone(),
            );
            limits
                .entry(key)
                .or_insert_with(|| token_limit(Refill::Bucket))
                .step(request)
        });
    let layer = MendLayer::batch()
        .fallback(|fallback| fallback.key("one").key("two").key("three"))
        .retry_after(|queue| queue.tokens_per_minute(LIMIT));
    let seconds = batch(&layer.seed(1).layer(provider), 600, sized(Api::Chat, 2000))
        .await
        .unwrap();
    // Twelve minutes' worth is four for each key, of which the first is there at once.
    assert!(seconds < 1.15 * 180.0, "{seconds}");
    assert!(
        limits
            .lock()
            .unwrap()
            .values()
            .all(|limit| limit.refused() == 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_never_changes_the_model() {
    let provider = Provider::new("Done.");
    let layer = MendLayer::batch()
        .route("backup")
        .retry_after(|queue| queue.requests_per_minute(2));
    batch(&layer.layer(provider.clone()), 6, Api::Chat.request("Hi"))
        .await
        .unwrap();
    assert!(
        provider
            .received()
            .iter()
            .all(|request| request.model() == "primary")
    );
}

#[tokio::test(start_paused = true)]
async fn a_routes_own_limits_replace_the_layers() {
    let provider = Provider::new("A few words.").script(|request| match request.model() {
        "primary" => Step::error(402, "Your credit balance is too low."),
        _ => Step::ok().pause(At::Text(4), secs(10)),
    });
    let backup = Route::compatible("http://other.test/v1", "backup").open_streams(2);
    let layer = MendLayer::new()
        .route(backup)
        .retry_after(|queue| queue.open_streams(5));
    let all = batch(
        &layer.layer(provider),
        10,
        Api::Chat.streaming_request("Hi"),
    );
    assert_eq!(all.await.unwrap(), 50.0);
}

#[tokio::test(start_paused = true)]
async fn each_member_of_a_pool_has_the_pools_limit_to_itself() {
    let provider =
        Provider::new("A few words.").script(|_| Step::ok().pause(At::Text(4), secs(10)));
    let servers = ["http://one.test/v1", "http://two.test/v1"];
    let pool = Route::pool(servers.map(|url| Route::compatible(url, "model"))).open_streams(3);
    let client = MendLayer::new()
        .fallback(|fallback| fallback.first(pool))
        .layer(provider.clone());
    let calls = (0..24).map(|number| {
        start(
            &client,
            Api::Chat.streaming_request(&format!("Hi {number}")),
        )
    });
    let calls = Vec::from_iter(calls);
    for _ in 0..4 {
        sleep(secs(5)).await;
        assert_eq!(provider.open_responses(), 6);
        sleep(secs(5)).await;
    }
    for call in calls {
        assert!(call.await.unwrap().failure.is_none());
    }
}
