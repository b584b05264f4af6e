//! A limit on open streams holds until each body ends.

use tests::calls::see;
use tokio::time::sleep;
use tower::Layer;
use tower_mend::{FailureKind, MendLayer, Priority};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

const TEXT: &str = "The lighthouse keeper counted eleven ships before dawn, and wrote them down.";

fn allowing(streams: u32) -> MendLayer {
    MendLayer::new()
        .seed(1)
        .retry_after(|queue| queue.open_streams(streams))
}

fn slow() -> Provider {
    Provider::new(TEXT).script(|_| Step::ok().pause(At::Text(20), secs(10)))
}

#[tokio::test(start_paused = true)]
async fn no_more_streams_are_open_than_allowed_and_urgent_calls_go_first() {
    for api in Api::ALL {
        let provider = slow();
        let client = allowing(3).layer(provider.clone());
        let all = batch(&client, 11, api.streaming_request("Hi"));
        sleep(secs(1)).await;
        let urgent = start(&client, with(api.streaming_request("Hi"), Priority::High));
        while !all.is_finished() {
            assert!(provider.open_responses() <= 3);
            sleep(millis(700)).await;
        }
        assert_eq!(all.await.unwrap(), 40.0);
        assert_eq!(urgent.await.unwrap().report.waited, secs(9));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_leaves_a_stream_to_live_calls() {
    let provider = slow();
    let client = allowing(10).layer(provider.clone());
    let request = || Api::Chat.streaming_request("Hi");
    let _batch = batch(&client, 200, with(request(), Priority::Low));
    sleep(secs(1)).await;
    assert_eq!(provider.open_responses(), 9);
    // This goes on until the batch's oldest call is overdue.
    for _ in 0..15 {
        assert_eq!(see(&client, request()).await.report.waited, secs(0));
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_gives_its_place_back_however_it_ends() {
    let troubles = [
        Step::overloaded(),
        Step::ok().reset(At::Text(40)),
        Step::ok().stall(At::Text(60)),
    ];
    let client = allowing(1).layer(Provider::new(TEXT).steps(troubles));
    let request = || Api::Chat.streaming_request("Hi");
    assert_eq!(see(&client, request()).await.message(Api::Chat).text, TEXT);

    let unread = client.send(request()).await.unwrap();
    let (cancelled, patient) = (start(&client, request()), start(&client, request()));
    sleep(secs(5)).await;
    // This one is granted the place, and dropped before it can use it.
    drop(unread);
    cancelled.abort();
    assert_eq!(patient.await.unwrap().report.waited, secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_gets_no_place_in_time_fails_unsent() {
    let provider = slow();
    let client = allowing(1)
        .limits(|limits| limits.waiting(secs(3)))
        .layer(provider.clone());
    let _open = client
        .send(Api::Chat.streaming_request("Hi"))
        .await
        .unwrap();
    let seen = see(&client, Api::Chat.streaming_request("Hi")).await;
    assert_eq!(seen.failed().kind(), FailureKind::RateLimited);
    assert!(seen.failed().to_string().contains("streams are open"));
    assert_eq!((seen.report.waited, provider.request_count()), (secs(3), 1));
}
