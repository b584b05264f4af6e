use std::time::Duration;

use tests::calls::{see, through};
use tokio::time::Instant;
use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Step};

#[tokio::test(start_paused = true)]
async fn a_small_allowance_is_not_all_kept_back_for_continuations() {
    let provider = Provider::new("Hello.").steps([Step::overloaded(), Step::overloaded()]);
    let layer = MendLayer::new().limits(|limits| limits.requests(3));
    let seen = through(layer, &provider, Api::Chat.streaming_request("Hi")).await;
    assert_eq!(seen.message(Api::Chat).text, "Hello.");
}

#[tokio::test(start_paused = true)]
async fn a_hedge_and_its_primary_share_the_waiting_time() {
    let second = Duration::from_secs(1);
    let provider = Provider::new("").script(move |_| Step::overloaded().retry_after(2 * second));
    let layer = MendLayer::new().route("backup");
    let layer = layer.fallback(|fallback| fallback.hedge(second));
    let layer = layer.limits(|limits| limits.waiting(5 * second / 2));
    let began = Instant::now();
    through(layer, &provider, Api::Chat.streaming_request("Hi")).await;
    assert!(provider.request_count() > 2 && began.elapsed() <= 5 * second / 2);
}

#[tokio::test(start_paused = true)]
async fn a_limited_replica_that_cannot_be_waited_for_keeps_no_call_from_the_backup() {
    let provider = Provider::new("Hello.").steps([Step::ok(), Step::overloaded()]);
    let layer = MendLayer::new().route("backup");
    let layer = layer.fallback(|fallback| fallback.replica("http://b.test".parse().unwrap()));
    let layer = layer.limits(|limits| limits.waiting(Duration::ZERO));
    let layer = layer.retry_after(|queue| queue.requests_per_minute(1));
    let client = layer.layer(provider);
    see(&client, Api::Chat.streaming_request("Hi")).await;
    let seen = see(&client, Api::Chat.streaming_request("Hi")).await;
    assert_eq!(seen.message(Api::Chat).model, "backup");
}
