//! What other calls wait while a batch runs on their key.

use std::time::Duration;

use http::Request;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_mend::{Call, FailureKind, Mend, MendLayer, Priority, Tenant};
use tower_mend_test::{Api, Provider, Refill, Step};

use crate::support::*;

/// The longest that `request` waits, when it is sent at every `interval` for three minutes.
async fn longest_wait(client: &Mend, request: Request<String>, interval: Duration) -> Duration {
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    while began.elapsed() < secs(170) {
        sleep(interval).await;
        longest = longest.max(waited(client, request.clone()).await);
    }
    longest
}

/// The same beside a batch of unmarked calls, for each shape of limit and way of learning it.
async fn beside_a_batch(
    request: impl Fn(Api) -> Request<String>,
    interval: Duration,
    most: Duration,
) {
    for api in [Api::Chat, Api::Anthropic, Api::Gemini] {
        for refill in Refill::ALL {
            let layer = match api {
                Api::Gemini => {
                    MendLayer::batch().retry_after(|queue| queue.tokens_per_minute(LIMIT))
                }
                _ => MendLayer::batch(),
            };
            let limited = Limited::new(token_limit(refill));
            let client = limited.warm_client(layer, api).await;
            let all = batch(&client, 450, sized(api, SIZE));
            let longest = longest_wait(&client, request(api), interval).await;
            println!("{api:?}, {refill:?}: waited at most {longest:?}");
            assert!(
                !all.is_finished() && longest < most,
                "{api:?}, {refill:?}: {longest:?}"
            );
            all.await.unwrap();
            assert_eq!(limited.refused(), 0, "{api:?}, {refill:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_unmarked_call_waits_under_a_second() {
    beside_a_batch(|api| sized(api, 200), millis(2300), secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_second_tenant_waits_under_a_second() {
    let request = |api| with_header(sized(api, SIZE), "tower-mend-tenant", "second");
    beside_a_batch(request, millis(9700), secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_call_of_high_priority_waits_only_for_its_own_tokens() {
    let request = |api| with_header(sized(api, 8000), "tower-mend-priority", " High");
    // The limit gives 8,000 tokens in 4.8 s.
    beside_a_batch(request, secs(37), millis(4800)).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_call_is_not_starved_by_small_ones() {
    // The limit gives its tokens in 24 s. Unmarked, it shares those seconds with the small calls.
    for (priority, most) in [(Priority::High, 24), (Priority::Normal, 2 * 24 + 25)] {
        let limited = Limited::new(token_limit(Refill::Bucket));
        let client = limited.warm_client(MendLayer::batch(), Api::Chat).await;
        let small = batch(&client, 2000, sized(Api::Chat, 200));
        sleep(secs(10)).await;
        let waited = waited(&client, with(sized(Api::Chat, 40_000), priority)).await;
        assert!(
            waited <= secs(most) && !small.is_finished(),
            "{priority:?}: {waited:?}"
        );
        small.await.unwrap();
        assert_eq!(limited.refused(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn low_priority_goes_last_but_is_not_shut_out() {
    let limited = Limited::new(token_limit(Refill::Bucket));
    let client = limited.warm_client(MendLayer::batch(), Api::Chat).await;
    let normal = batch(&client, 600, sized(Api::Chat, SIZE));
    sleep(secs(1)).await;
    let low = batch(&client, 20, with(sized(Api::Chat, SIZE), Priority::Low));
    let later = batch(&client, 20, sized(Api::Chat, SIZE));
    assert!(low.await.unwrap() > later.await.unwrap());
    normal.await.unwrap();

    // With a call open, the next one is not alone, and queues on the headers' word.
    let _open = start(&client, sized(Api::Chat, 100));
    let first = start(&client, with(sized(Api::Chat, 30_000), Priority::Low));
    let urgent = batch(&client, 600, with(sized(Api::Chat, SIZE), Priority::High));
    let waited = first.await.unwrap().report.waited;
    assert!((secs(90)..secs(120)).contains(&waited), "{waited:?}");
    urgent.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn tenants_get_equal_tokens_however_many_calls_and_sizes_they_have() {
    let limited = Limited::new(token_limit(Refill::Bucket));
    let client = limited.warm_client(MendLayer::batch(), Api::Chat).await;
    let of = |tenant, tokens| with(sized(Api::Chat, tokens), Tenant::new(tenant));
    let many = [300, 1200, 5000].map(|tokens| batch(&client, 200_000 / tokens, of("many", tokens)));
    sleep(secs(1)).await;
    // At half the limit, 100,000 tokens take two minutes.
    let seconds = batch(&client, 50, of("few", 2000)).await.unwrap();
    assert!((105.0..135.0).contains(&seconds), "{seconds}");
    assert!(many.iter().all(|batch| !batch.is_finished()));
}

#[tokio::test(start_paused = true)]
async fn live_calls_on_another_client_find_room_beside_a_batch() {
    let limited = Limited::new(token_limit(Refill::Bucket));
    let client = limited.warm_client(MendLayer::batch(), Api::Chat).await;
    let all = batch(&client, 600, sized(Api::Chat, SIZE));
    let live = limited.client(MendLayer::interactive());
    let longest = longest_wait(&live, sized(Api::Chat, 8000), secs(17)).await;
    all.await.unwrap();
    assert_eq!((longest, limited.refused()), (Duration::ZERO, 0));
}

#[tokio::test(start_paused = true)]
async fn a_second_tenant_is_next_after_a_pause_where_no_limit_is_known() {
    let provider = Provider::new("Done.").steps([Step::rate_limited().retry_after(secs(2))]);
    let client = MendLayer::new().layer(provider);
    let first = start(&client, Api::Chat.request("Hi"));
    sleep(millis(10)).await;
    let burst = batch(&client, 300, Api::Chat.request("Hi"));
    sleep(secs(2)).await;
    let other = with(sized(Api::Chat, 5000), Tenant::new("second"));
    assert!(waited(&client, other).await < millis(300) && !burst.is_finished());
    assert!(first.await.unwrap().failure.is_none());
}

#[tokio::test(start_paused = true)]
async fn our_own_headers_never_go_upstream_and_a_wrong_priority_is_named() {
    let provider = Provider::new("Done.").steps([Step::overloaded()]);
    let client = MendLayer::new().layer(provider.clone());
    let request = with_header(Api::Chat.request("Hi"), "tower-mend-tenant", "acme");
    waited(
        &client,
        with_header(request.clone(), "tower-mend-priority", "low"),
    )
    .await;
    let failure = client
        .send(with_header(request, "tower-mend-priority", "urgent"))
        .await
        .unwrap_err();
    assert_eq!(failure.kind(), FailureKind::InvalidRequest);
    assert!(
        failure.to_string().contains("tower-mend-priority"),
        "{failure}"
    );

    assert_eq!(provider.request_count(), 2);
    for request in provider.received() {
        assert!(!format!("{:?}", request.headers()).contains("tower-mend"));
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenants_refusal_on_an_idle_key_holds_only_that_tenant() {
    for refusal in [Step::rate_limited(), Step::overloaded()] {
        let provider = Provider::new("Done.").steps([refusal.retry_after(secs(20))]);
        let client = MendLayer::new().layer(provider);
        let of = |tenant, prompt| with(Api::Chat.request(prompt), Tenant::new(tenant));
        let refused = start(&client, of("first", "One"));
        sleep(secs(1)).await;
        let same_tenant = start(&client, of("first", "Two"));
        sleep(secs(1)).await;
        assert!(!same_tenant.is_finished());
        assert_eq!(waited(&client, of("second", "Three")).await, secs(0));
        assert!(refused.await.unwrap().failure.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenants_request_that_is_refused_again_as_a_probe_holds_no_other_tenant() {
    let refusal = Step::rate_limited().retry_after(secs(300));
    let provider = Provider::new("Done.").steps([refusal.clone(), refusal]);
    let client = MendLayer::new().layer(provider.clone());
    let of = |tenant, prompt| with(Api::Chat.request(prompt), Tenant::new(tenant));
    for pause in [31, 1] {
        client.send(of("first", "One")).await.unwrap_err();
        sleep(secs(pause)).await;
    }
    assert_eq!(provider.request_count(), 2);
    assert_eq!(waited(&client, of("second", "Two")).await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_not_wait_fails_in_a_pause_but_not_for_the_pace_after_it() {
    let provider = Provider::new("Done.").steps([Step::rate_limited().retry_after(secs(2))]);
    let client = MendLayer::new().layer(provider);
    let hurried = || {
        let call = Call::new().limits(|limits| limits.waiting(Duration::ZERO));
        with(Api::Chat.request("Hi"), call)
    };
    let _first = start(&client, Api::Chat.request("Hi"));
    sleep(millis(10)).await;
    let burst = batch(&client, 300, Api::Chat.request("Hi"));
    let failure = client.send(hurried()).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::RateLimited);
    sleep(millis(2050)).await;
    assert!(waited(&client, hurried()).await.is_zero() && !burst.is_finished());
}
