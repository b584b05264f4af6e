use std::time::Duration;

use tests::calls::{see, through};
use tokio::time::Instant;
use tower::Layer;
use tower_mend::{MendLayer, Notice, Route, WaitReason};
use tower_mend_test::{Answer, Api, Finish, Provider, Step};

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

#[tokio::test(start_paused = true)]
async fn a_request_that_was_kept_back_is_not_taken_for_a_pause() {
    const TEXT: &str = "The river runs north past the old stone bridge, and then it turns east.";
    let up_to = |end: usize| Step::answer(Answer::from(&TEXT[..end]).finish(Finish::Length));
    let provider = Provider::new(TEXT).steps([up_to(29), Step::overloaded(), up_to(58)]);
    let layer = MendLayer::new().limits(|limits| limits.requests(5));
    let layer = layer.continuation(|layer| layer.max_output(10_000));
    let layer = layer.delays(Duration::from_millis(10), Duration::from_millis(10));
    let layer = layer.fallback(|fallback| fallback.first(Route::new().model("chosen")));
    let seen = through(layer, &provider, Api::Chat.streaming_request("Hi")).await;
    assert_eq!(seen.message(Api::Chat).text, TEXT);
    let is_pause = |it: &Notice| {
        matches!(
            it,
            Notice::Waiting {
                reason: WaitReason::SharedPause,
                ..
            }
        )
    };
    assert!(!seen.report.notices.iter().any(is_pause));
}
