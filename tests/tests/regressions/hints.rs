use std::time::Duration;

use tests::calls::through;
use tower::ServiceBuilder;
use tower_mend::{
    BackoffLayer, ClassifyLayer, ContinuationLayer, FallbackLayer, Hold, MendLayer, WatchdogLayer,
};
use tower_mend_test::{Api, At, Provider, Received, Step};

#[tokio::test(start_paused = true)]
async fn a_hint_may_be_finer_than_a_nanosecond() {
    for hint in [
        "31.9809999999999999s",
        "31.9809999999 seconds",
        "31980.9999999ms",
        "0m31.9809999999s",
    ] {
        let refusal = Step::error(429, format!("Please try again in {hint}."));
        let provider = Provider::new("Hello.").steps([refusal]);
        let seen = through(
            MendLayer::new(),
            &provider,
            Api::Chat.streaming_request("Hi"),
        )
        .await;
        seen.message(Api::Chat);
        let waited = provider.received()[1].time();
        assert!(
            waited.abs_diff(Duration::from_millis(31_981)) <= Duration::from_millis(1),
            "{hint}: {waited:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_after_its_route_has_lost_to_a_hedge() {
    let hint = Duration::from_secs(9);
    let steps = [
        Step::overloaded().retry_after(hint),
        Step::ok().reset(At::Text(3)),
    ];
    let is_backup = |request: &Received| request.model() == "backup";
    let script = move |request: &_| {
        if is_backup(request) {
            Step::server_error()
        } else {
            Step::ok()
        }
    };
    let provider = Provider::new("Hello there.").steps(steps).script(script);
    // RetryAfter is left out, since its pause would keep the hint too.
    let client = ServiceBuilder::new()
        .layer(ContinuationLayer::new())
        .layer(
            FallbackLayer::new()
                .to("backup")
                .hedge(Duration::from_secs(1)),
        )
        .layer(BackoffLayer::new().tries(2))
        .layer(ClassifyLayer::new())
        .service(provider.clone());
    let response = client.send(Api::Chat.streaming_request("Hi")).await;
    response.unwrap().into_body().answer().await.unwrap();
    let is_too_soon = |request: &Received| !is_backup(request) && request.time() < hint;
    assert!(!provider.received()[1..].iter().any(is_too_soon));
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_after_another_replica_has_looped() {
    let hint = Duration::from_secs(9);
    let endless = Step::answer("So it goes. ".repeat(512));
    let provider = Provider::new("Hello.").steps([Step::overloaded().retry_after(hint), endless]);
    // RetryAfter is left out, since its pause would keep the hint too.
    let client = ServiceBuilder::new()
        .layer(
            FallbackLayer::new()
                .replica("http://b.test".parse().unwrap())
                .replica("http://c.test".parse().unwrap()),
        )
        .layer(BackoffLayer::new().hold(Hold::Whole))
        .layer(WatchdogLayer::new().stop_loops(true))
        .layer(ClassifyLayer::new())
        .service(provider.clone());
    client
        .send(Api::Chat.streaming_request("Hi"))
        .await
        .unwrap();
    let third = &provider.received()[2];
    assert!(third.uri().host() != Some("provider.test") || third.time() >= hint);
}
