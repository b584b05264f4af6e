//! Stacks in an order that compiles but would recover less.

use tower::ServiceBuilder;
use tower_mend::{
    BackoffLayer, ClassifyLayer, ContinuationLayer, FailureKind, FallbackLayer, MendLayer,
    ResponseFuture, RetryAfterLayer, WatchdogLayer,
};
use tower_mend_test::{Api, Provider};

use crate::TEXT;

async fn assert_refused(call: ResponseFuture, provider: &Provider, words: &str) {
    let failure = call.await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::InvalidRequest);
    assert!(failure.to_string().contains(words), "{failure}");
    assert_eq!(provider.request_count(), 0);
}

/// Checks each layer above each of those listed before it, with a foreign layer between them.
macro_rules! assert_swaps_refused {
    () => {};
    ($lower:ident $(, $upper:ident)*) => {
        $(
            let provider = Provider::new(TEXT);
            let client = ServiceBuilder::new()
                .layer($upper::new())
                .concurrency_limit(1)
                .layer($lower::new())
                .layer(ClassifyLayer::new())
                .service(provider.clone());
            let words = concat!("`", stringify!($upper), "` is above `", stringify!($lower), "`");
            assert_refused(client.send(Api::Chat.streaming_request("Hi")), &provider, words).await;
        )*
        assert_swaps_refused!($($upper),*);
    };
}

#[tokio::test(start_paused = true)]
async fn two_swapped_layers_are_named_and_nothing_is_sent() {
    assert_swaps_refused!(
        ContinuationLayer,
        FallbackLayer,
        BackoffLayer,
        RetryAfterLayer,
        WatchdogLayer
    );
}

#[tokio::test(start_paused = true)]
async fn a_layer_above_the_preset_is_refused() {
    let provider = Provider::new(TEXT);
    let client = ServiceBuilder::new()
        .layer(BackoffLayer::new())
        .layer(MendLayer::new())
        .service(provider.clone());
    let call = client.send(Api::Chat.streaming_request("Hi"));
    assert_refused(call, &provider, "move it above them all").await;
}
