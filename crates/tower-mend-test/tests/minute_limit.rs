//! `MinuteLimit` with numbers that are too large for a `Duration` or a date.

use std::time::Duration;

use tokio::time::timeout;
use tower::ServiceExt;
use tower_mend_test::{Api, MinuteLimit, Provider, Refill};

fn limited(mut limit: MinuteLimit) -> Provider {
    Provider::new("Hello.").script(move |request| limit.step(request))
}

#[tokio::test(start_paused = true)]
async fn an_output_limit_that_can_never_fit_is_refused() {
    for refill in Refill::ALL {
        let body = format!(r#"{{"messages": [], "max_tokens": {}}}"#, u64::MAX);
        let mut request = Api::Chat.request("Hi").map(|_| body);
        request.headers_mut().remove("content-length");
        let provider = limited(MinuteLimit::new(refill).tokens(10));
        assert_eq!(provider.oneshot(request).await.unwrap().status(), 429);
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_latency_never_answers() {
    let provider = limited(MinuteLimit::new(Refill::Bucket).latency(Duration::MAX));
    let response = provider.oneshot(Api::Chat.request("Hi"));
    assert!(timeout(Duration::from_secs(3600), response).await.is_err());
}
