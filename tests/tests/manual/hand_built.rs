//! A stack that is built by hand, used as a `Mend`.

use std::time::Duration;

use tokio::time::Instant;
use tower::ServiceBuilder;
use tower_mend::{
    BackoffLayer, Call, CallLayer, ClassifyLayer, FailureKind, Limits, Mend, MendLayer,
    WatchdogLayer,
};
use tower_mend_test::{Api, Provider, Step};

use crate::TEXT;

#[tokio::test(start_paused = true)]
async fn a_watchdog_with_no_continuation_above_it_gives_the_whole_answer() {
    for &api in Api::ALL {
        let stack = ServiceBuilder::new()
            .layer(WatchdogLayer::new())
            .layer(ClassifyLayer::new())
            .service(Provider::new(TEXT));
        let response = stack.send(api.streaming_request("Hi")).await.unwrap();
        let answer = response.into_body().whole_answer().await.unwrap();
        assert_eq!(answer.text(), TEXT, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_built_stack_keeps_its_own_limits() {
    let two = |limits: Limits| limits.requests(2);
    for (layer, call) in [
        (CallLayer::new().limits(two), Call::new()),
        (CallLayer::new().limits(two(Limits::new())), Call::new()),
        (CallLayer::new(), Call::new().limits(two)),
    ] {
        let provider = Provider::new(TEXT).steps(vec![Step::server_error(); 3]);
        let stack = ServiceBuilder::new()
            .layer(layer)
            .layer(BackoffLayer::new())
            .layer(ClassifyLayer::new())
            .service(provider);
        let client = Mend::new(stack);
        let mut request = Api::Chat.request("Hi");
        request.extensions_mut().insert(call);
        let failure = client.send(request).await.unwrap_err();
        assert_eq!(failure.report().attempts.len(), 2);

        let response = tokio::spawn(client.send(Api::Chat.streaming_request("Hi")));
        let body = response.await.unwrap().unwrap().into_body();
        assert_eq!(body.whole_answer().await.unwrap().text(), TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn send_works_under_a_timeout_and_a_buffer() {
    let slow = Step::ok().latency(Duration::from_secs(60));
    let provider = Provider::new(TEXT).steps([slow, Step::error(401, "No.")]);
    let stack = ServiceBuilder::new()
        .buffer(1)
        .timeout(Duration::from_secs(30))
        .layer(MendLayer::new())
        .service(provider.clone());
    let (client, began) = (Mend::new(stack), Instant::now());
    for kind in [FailureKind::LimitExceeded, FailureKind::Auth] {
        let failure = client.send(Api::Chat.request("Hi")).await.unwrap_err();
        assert_eq!((failure.kind(), began.elapsed().as_secs()), (kind, 30));
        assert_eq!(provider.open_responses(), 0);
    }
    let response = client.send(Api::Chat.request("Hi")).await.unwrap();
    assert_eq!(response.into_body().answer().await.unwrap().text(), TEXT);
}
