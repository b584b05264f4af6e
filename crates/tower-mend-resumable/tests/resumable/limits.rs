//! What ends a named call, and what it may hold.

use tokio::time::sleep;
use tower_mend::{FailureKind, Store};
use tower_mend_resumable::ResumableLayer;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

/// An answer that takes 2,000 seconds.
fn slow() -> Provider {
    Provider::new(
        Answer::from("word ".repeat(2000))
            .delta_size(5)
            .pace(seconds(1)),
    )
}

#[tokio::test(start_paused = true)]
async fn stopping_closes_the_connection_and_tells_every_reader() {
    let (provider, layer) = (provider(), ResumableLayer::new());
    let client = client(&layer, &provider);
    let mut reader = Reader::default();
    let mut body = reader.begin(&client, named(Api::Chat), 5).await;
    layer.stop(&nobody(), NAME).await.unwrap();
    assert_eq!(provider.open_responses(), 0);

    let live = reader.read(&mut body, usize::MAX).await.unwrap_err();
    for stopped in [live, failure(&client, named(Api::Chat)).await] {
        assert_refusal(&stopped, 410, "call_stopped");
        assert_eq!(stopped.partial().unwrap().text(), &TEXT[..32]);
    }
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_stopped_before_any_content_stays_stopped() {
    let (provider, layer) = (
        provider().steps([Step::ok().latency(seconds(9))]),
        ResumableLayer::new(),
    );
    let client = client(&layer, &provider);
    let stop = async {
        sleep(seconds(1)).await;
        layer.stop(&nobody(), NAME).await.unwrap();
    };
    let (waiting, ()) = tokio::join!(failure(&client, named(Api::Chat)), stop);
    assert_refusal(&waiting, 410, "call_stopped");
    assert_refusal(
        &failure(&client, named(Api::Chat)).await,
        410,
        "call_stopped",
    );
}

#[tokio::test(start_paused = true)]
async fn stopping_leaves_a_whole_answer_whole() {
    let layer = ResumableLayer::new();
    let client = client(&layer, &provider());
    assert_refusal(
        &layer.stop(&nobody(), NAME).await.unwrap_err(),
        404,
        "no_such_call",
    );
    let first = whole(&client, named(Api::Chat)).await;
    layer.stop(&nobody(), NAME).await.unwrap();
    assert_eq!(whole(&client, named(Api::Chat)).await.bytes, first.bytes);
}

#[tokio::test(start_paused = true)]
async fn a_call_runs_for_five_minutes_after_its_last_reader() {
    let provider = slow();
    let client = client(&ResumableLayer::new(), &provider);
    let stays = client.send(named(Api::Chat)).await.unwrap();
    sleep(seconds(400)).await;
    drop(stays);
    sleep(seconds(298)).await;
    drop(client.send(named(Api::Chat)).await.unwrap());
    sleep(seconds(298)).await;
    assert_eq!(provider.open_responses(), 1);
    sleep(seconds(4)).await;
    assert_eq!(provider.open_responses(), 0);
    assert_refusal(
        &failure(&client, named(Api::Chat)).await,
        410,
        "call_abandoned",
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_is_kept_for_ten_minutes_after_its_end() {
    let provider = provider();
    let client = client(&ResumableLayer::new(), &provider);
    whole(&client, named(Api::Chat)).await;
    sleep(seconds(599)).await;
    whole(&client, named(Api::Chat)).await;
    assert_eq!(provider.request_count(), 1);
    sleep(seconds(2)).await;
    whole(&client, named(Api::Chat)).await;
    assert_eq!(provider.request_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_past_its_bytes_fails_and_is_closed() {
    let provider = slow();
    let client = client(&ResumableLayer::new().call_bytes(10_000), &provider);
    let mut reader = Reader::default();
    let failed = reader.finish(&client, named(Api::Chat)).await.unwrap_err();
    assert_eq!(
        (failed.kind(), failed.code()),
        (FailureKind::LimitExceeded, Some("call_too_large"))
    );
    assert!((8_000..10_000).contains(&reader.bytes.len()));
    assert_eq!(provider.open_responses(), 0);

    let large = with(
        Api::Chat.request(&"x".repeat(10_000)),
        "idempotency-key",
        "large",
    );
    assert_refusal(&failure(&client, large).await, 413, "call_too_large");
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_owner_whose_running_calls_fill_its_share_alone_is_refused() {
    let provider = provider();
    let layer = ResumableLayer::new().store(Store::with_capacity(1 << 20));
    let client = client(&layer, &provider);
    whole(&client, named(Api::Chat)).await;

    let mut running = 0;
    let refused = loop {
        provider.push(Step::ok().stall(At::Text(8)));
        let request = with(named(Api::Chat), "idempotency-key", &running.to_string());
        match client.send(request).await {
            Ok(_) => running += 1,
            Err(failure) => break failure,
        }
    };
    assert_refusal(&refused, 503, "store_full");
    assert_eq!((running, provider.open_responses()), (32, 32));
    // The store still has room, so the finished call is not forgotten.
    layer.follow(&nobody(), NAME, None).await.unwrap();

    let neighbour = with(named(Api::Chat), "x-api-key", "neighbour");
    assert_eq!(
        whole(&client, neighbour).await.message(Api::Chat).text,
        TEXT
    );

    layer.stop(&nobody(), "0").await.unwrap();
    let another = with(named(Api::Chat), "idempotency-key", "another");
    client.send(another).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_a_shared_store_a_stopping_process_lets_its_calls_finish() {
    let (provider, layer) = (provider(), ResumableLayer::new());
    let client = client(&layer, &provider);
    drop(client.send(named(Api::Chat)).await.unwrap());
    layer.hand_over().await;
    assert_eq!(provider.open_responses(), 0);
    assert_eq!(
        whole(&client, named(Api::Chat))
            .await
            .message(Api::Chat)
            .text,
        TEXT
    );
}

#[tokio::test(start_paused = true)]
async fn one_owners_many_calls_push_out_nothing_of_anothers() {
    let (provider, store) = (provider(), Store::with_capacity(128 << 10));
    let client = client(&ResumableLayer::new().store(store), &provider);
    let neighbour = || with(named(Api::Chat), "x-api-key", "neighbour");
    whole(&client, neighbour()).await;
    for name in 0..40 {
        let request = with(named(Api::Chat), "idempotency-key", &name.to_string());
        assert!(whole(&client, request).await.bytes.len() * 40 > 128 << 10);
    }
    whole(&client, neighbour()).await;
    assert_eq!(provider.request_count(), 41);
}
