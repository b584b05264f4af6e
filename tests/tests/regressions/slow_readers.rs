//! A wait in mid-stream moves on only when the caller polls, and a caller need not.

use std::time::Duration;

use tests::calls::see;
use tokio::time::{Instant, sleep, timeout};
use tower::Layer;
use tower_mend::{Call, EventBody, Jitter, MendLayer};
use tower_mend_test::{Api, At, Provider, Step};

const TEXT: &str = "The river runs north past the old stone bridge, and then it turns to the east.";
const SECOND: Duration = Duration::from_secs(1);

fn layer() -> MendLayer {
    MendLayer::new().continuation(|layer| layer.jitter(Jitter::None))
}

/// Reads for `time`, which must end in a wait.
async fn read_for(body: &mut EventBody, time: Duration) {
    let read = async { while body.next_text().await.unwrap().is_some() {} };
    timeout(time, read).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn time_spent_not_reading_is_not_charged_as_waiting() {
    let provider = Provider::new(TEXT).steps([Step::ok().cut(At::Text(40)), Step::overloaded()]);
    let client = layer().layer(provider);
    let response = client
        .send(Api::Chat.streaming_request("Hi"))
        .await
        .unwrap();
    let (call, mut body) = (Call::of(&response).unwrap().clone(), response.into_body());

    read_for(&mut body, SECOND / 2).await;
    sleep(600 * SECOND).await;

    assert_eq!(body.answer().await.unwrap().text(), TEXT);
    assert!(call.report().waited < 4 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stops_reading_in_a_shared_pause_holds_up_nobody() {
    let steps = [
        Step::ok().cut(At::Text(40)),
        Step::rate_limited().retry_after(5 * SECOND),
        Step::rate_limited().retry_after(5 * SECOND),
    ];
    let client = layer().layer(Provider::new(TEXT).steps(steps));
    let request = || Api::Chat.streaming_request("Hi");
    let mut idle = client.send(request()).await.unwrap().into_body();

    // Two calls start the pause and leave, and then the continuation queues in it.
    for prompt in ["One", "Two"] {
        let call = see(&client, Api::Chat.request(prompt));
        timeout(SECOND / 4, call).await.unwrap_err();
    }
    read_for(&mut idle, 2 * SECOND).await;

    let started = Instant::now();
    assert_eq!(see(&client, request()).await.message(Api::Chat).text, TEXT);
    assert!(started.elapsed() < 10 * SECOND);
}
