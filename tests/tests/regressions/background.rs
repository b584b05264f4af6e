use std::convert::Infallible;

use serde_json::json;
use tests::calls::{request_with, through};
use tower::Layer;
use tower_mend::{Check, ClassifyLayer, ContinuationLayer, MendLayer};
use tower_mend_test::{Api, At, Provider, Step};

#[tokio::test(start_paused = true)]
async fn a_generation_that_breaks_while_it_is_held_is_not_started_again() {
    let steps = |at| [Step::ok().reset(at), Step::ok().stall(at)];
    for step in [At::Events(1), At::Text(3)].into_iter().flat_map(steps) {
        let provider = Provider::new("Hello.").steps([step]);
        let check = Check::new(|_| Ok::<_, Infallible>(()));
        let layer = MendLayer::new().route("backup");
        let layer = layer.validate(|validate| validate.text(check));
        let request = request_with(Api::Responses, json!({"background": true})).await;
        let seen = through(layer, &provider, request).await;
        assert!(!seen.failed().is_retryable());
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_breaks_before_its_first_event_is_not_replayed_without_backoff() {
    let provider = Provider::new("Hello.").steps([Step::ok().reset(At::Events(0))]);
    let client = ContinuationLayer::new().layer(ClassifyLayer::new().layer(provider.clone()));
    let request = request_with(Api::Responses, json!({"background": true})).await;
    let body = client.send(request).await.unwrap().into_body();
    assert!(body.answer().await.is_err());
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_is_resumed_at_its_own_server_after_a_fault_that_moves_other_calls() {
    for step in [Step::ok().reset(At::Text(3)), Step::ok().stall(At::Text(3))] {
        let provider = Provider::new("Hello.").steps([step]);
        let layer = MendLayer::new().fallback(|it| it.replica("http://b.test".parse().unwrap()));
        let request = request_with(Api::Responses, json!({"background": true})).await;
        through(layer, &provider, request)
            .await
            .message(Api::Responses);
        assert_eq!(provider.received()[1].uri().host(), Some("provider.test"));
    }
}
