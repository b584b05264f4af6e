//! What was recorded is what is replayed.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, InvalidInput, TimedOut};

use bytes::Bytes;
use futures_util::future::join_all;
use http::Response;
use http_body_util::{BodyExt, Full};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend_test::cassette::Mode;

use crate::support::Beat::{self, Fail, Head, Stall, Wait};
use crate::support::{Shelf, ask, client, data, header, ok, watch};

/// Every way for an exchange to go. The version 1 fixture holds exactly these.
pub(crate) fn every_shape() -> Vec<Vec<Beat>> {
    let (first, second) = "data: 好\r\n\r\n".as_bytes().split_at(7);
    vec![
        vec![Wait(3), Fail(ConnectionRefused)],
        vec![Stall],
        vec![
            Head(429),
            header("retry-after", "2"),
            header("retry-after", "3"),
            data("{\"error\":{}}"),
        ],
        vec![Head(204)],
        vec![
            Head(200),
            data("data: a\n\n"),
            Wait(40),
            Fail(ConnectionReset),
        ],
        vec![Head(200), Fail(TimedOut)],
        vec![Head(200), Wait(7), data("data: a\n\n"), Stall],
        vec![
            Head(200),
            data([0, 255, 128]),
            data(""),
            data("\u{feff}\"\\\u{2028}\0"),
        ],
        vec![
            Wait(250),
            Head(200),
            header("content-type", "text/event-stream"),
            Wait(20),
            data(first),
            Wait(1),
            data(second),
            Wait(5),
        ],
    ]
}

async fn shelf() -> Shelf {
    Shelf::recorded(every_shape().into_iter().map(|script| (ask("{}"), script))).await
}

#[tokio::test(start_paused = true)]
async fn repeats_of_one_request_replay_in_order_with_their_chunks_timing_and_ends() {
    let layer = shelf().await.open(Mode::Replay).await.timed(true);
    assert_eq!(layer.unplayed(), every_shape().len());
    for script in every_shape() {
        assert_eq!(watch(&layer.without_client(), ask("{}")).await, script);
    }
    assert_eq!(layer.unplayed(), 0);
}

#[tokio::test(start_paused = true)]
async fn by_default_replay_does_not_wait_but_a_stall_is_still_a_stall() {
    let player = shelf().await.player().await;
    for mut script in every_shape() {
        script.retain(|beat| !matches!(beat, Wait(_)));
        assert_eq!(watch(&player, ask("{}")).await, script);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_dropped_after_its_known_last_chunk_is_complete() {
    let shelf = Shelf::new();
    let recorder = shelf.open(Mode::Record).await;
    for (text, frames) in [("whole", 1), ("", 0)] {
        let client = service_fn(move |_| async move {
            Ok::<_, BoxError>(Response::new(Full::<Bytes>::from(text)))
        });
        let mut response = recorder.layer(client).oneshot(ask("{}")).await.unwrap();
        for _ in 0..frames {
            response.frame().await.unwrap().unwrap();
        }
    }
    recorder.save().await.unwrap();

    let player = shelf.player().await;
    assert_eq!(watch(&player, ask("{}")).await, ok("whole"));
    assert_eq!(watch(&player, ask("{}")).await, [Head(200)]);
}

#[tokio::test(start_paused = true)]
async fn concurrent_exchanges_stay_apart_and_in_the_order_they_were_sent() {
    let script = |n: u64| {
        vec![
            Head(200),
            Wait(100 - n),
            data(format!("{n}a")),
            Wait(9),
            data(format!("{n}b")),
        ]
    };
    let request = |n: u64| ask(&(n % 5).to_string());
    let shelf = Shelf::new();
    let recorder = shelf.open(Mode::Record).await;
    let service = recorder.layer(client((0..25).map(script)));
    join_all((0..25).map(|n| watch(&service, request(n)))).await;
    for saved in join_all((0..4).map(|_| recorder.save())).await {
        saved.unwrap();
    }

    let player = shelf.open(Mode::Replay).await.timed(true).without_client();
    for n in 0..25 {
        assert_eq!(watch(&player, request(n)).await, script(n));
    }
}

#[tokio::test(start_paused = true)]
async fn record_missing_sends_only_what_the_file_lacks() {
    let shelf = Shelf::new();
    let answers = [ok("first"), ok("second")];
    for count in 1..=2 {
        let layer = shelf.open(Mode::RecordMissing).await;
        let service = layer.layer(client([answers[count - 1].clone()]));
        for answer in &answers[..count] {
            assert_eq!(&watch(&service, ask("{}")).await, answer);
        }
        layer.save().await.unwrap();
    }
    assert_eq!(shelf.open(Mode::Replay).await.unplayed(), 2);
}

#[tokio::test(start_paused = true)]
async fn replay_never_calls_the_client_and_record_never_reads_the_file() {
    let shelf = Shelf::recorded([(ask("1"), ok("old"))]).await;
    let replaying = shelf.open(Mode::Replay).await.layer(client([]));
    assert_eq!(watch(&replaying, ask("2")).await, [Fail(InvalidInput)]);

    let recorder = shelf.open(Mode::Record).await;
    assert_eq!(
        watch(&recorder.layer(client([ok("new")])), ask("1")).await,
        ok("new")
    );
    assert!(shelf.text().contains("old"));
    recorder.save().await.unwrap();
    assert!(shelf.text().contains("new") && !shelf.text().contains("old"));
}

#[tokio::test(start_paused = true)]
async fn a_stack_of_both_layers_can_be_shared_and_spawned() {
    fn shareable<T: Send + Sync + 'static>(value: T) -> T {
        value
    }
    let player = Shelf::recorded([(ask("{}"), ok("hi"))])
        .await
        .player()
        .await;
    let stack = shareable(tower_mend_test::fault::FaultLayer::new().layer(player));
    let response = tokio::spawn(
        stack.oneshot(
            http::Request::post("/v1/messages")
                .body("{}".to_owned())
                .unwrap(),
        ),
    );
    assert_eq!(
        shareable(response.await.unwrap().unwrap())
            .collect()
            .await
            .unwrap()
            .to_bytes(),
        "hi"
    );
}
