//! The fault layer.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, TimedOut, UnexpectedEof};
use std::time::Duration;

use http::{Response, StatusCode};
use tower::Layer;
use tower_mend_test::fault::{FaultLayer, Injection, Point};

use crate::support::Beat::{self, Fail, Head, Stall, Wait};
use crate::support::{Shelf, ask, body, client, data, header, ok, watch};

const SECOND: Duration = Duration::from_secs(1);

async fn inject(injection: Injection, script: Vec<Beat>) -> (Vec<Beat>, usize) {
    let layer = FaultLayer::new().script([injection]);
    (
        watch(&layer.layer(client([script])), ask("{}")).await,
        layer.injected(),
    )
}

#[tokio::test(start_paused = true)]
async fn each_fault_strikes_at_its_point() {
    let (at, head) = (Point::bytes, Point::head);
    for (injection, expected) in [
        (Injection::cut(at(2)), ok("ab")),
        (Injection::cut(at(0)), vec![Head(200)]),
        (Injection::cut(head()), vec![Fail(UnexpectedEof)]),
        (
            Injection::reset(at(4)),
            vec![Head(200), data("abcd"), Fail(ConnectionReset)],
        ),
        (Injection::fail(head(), TimedOut), vec![Fail(TimedOut)]),
        (Injection::stall(at(1)), vec![Head(200), data("a"), Stall]),
        (Injection::stall(head()), vec![Stall]),
        (
            Injection::pause(at(1), SECOND),
            vec![Head(200), data("a"), Wait(1000), data("bcd")],
        ),
        (
            Injection::pause(head(), SECOND),
            vec![Wait(1000), Head(200), data("abcd")],
        ),
    ] {
        assert_eq!(inject(injection, ok("abcd")).await, (expected, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_point_that_is_never_reached_leaves_the_response_whole() {
    for point in [Point::bytes(5), Point::events(1), Point::text("abd")] {
        assert_eq!(
            inject(Injection::reset(point), ok("abcd")).await,
            (ok("abcd"), 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_point_does_not_depend_on_chunks_or_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let stream = "\nevent: a\ndata: 1\n\n\n: ping\n\ndata: aab\n\n".replace('\n', end);
        for size in 1..=stream.len() {
            let script: Vec<_> = [Head(200)]
                .into_iter()
                .chain(stream.as_bytes().chunks(size).map(data))
                .collect();
            let cut = async |point| body(&inject(Injection::cut(point), script.clone()).await.0);
            assert_eq!(cut(Point::bytes(9)).await, stream[..9]);
            assert_eq!(cut(Point::text("ab")).await, stream.trim_end());
            // A CRLF that is split between chunks ends its line at the CR.
            let (events, whole) = (
                cut(Point::events(2)).await,
                stream.split("data: aab").next().unwrap(),
            );
            assert!(
                events == whole || (end == "\r\n" && events + "\n" == whole),
                "{end:?} by {size}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_drops_the_content_length() {
    let script = vec![Head(200), header("content-length", "4"), data("abcd")];
    assert_eq!(
        inject(Injection::cut(Point::bytes(2)), script).await.0,
        ok("ab")
    );
}

#[tokio::test(start_paused = true)]
async fn statuses_and_refusals_do_not_use_up_a_recording() {
    let limited = Response::builder()
        .status(429)
        .header("retry-after", "2")
        .body("slow down")
        .unwrap();
    let layer = FaultLayer::new().script([
        Injection::refuse(),
        Injection::status(StatusCode::BAD_GATEWAY),
        Injection::respond(limited),
    ]);
    let service = layer.layer(
        Shelf::recorded([(ask("{}"), ok("hi"))])
            .await
            .player()
            .await,
    );
    for expected in [
        vec![Fail(ConnectionRefused)],
        vec![Head(502)],
        vec![Head(429), header("retry-after", "2"), data("slow down")],
        ok("hi"),
    ] {
        assert_eq!(watch(&service, ask("{}")).await, expected);
    }
    assert_eq!(layer.injected(), 3);
}

#[tokio::test(start_paused = true)]
async fn random_faults_follow_their_seed_and_rate() {
    let run = async |seed, rate| {
        let choices = [Injection::refuse(), Injection::cut(Point::bytes(1))];
        let layer = FaultLayer::new().random(seed, rate, choices);
        let (service, mut seen) = (layer.layer(client(vec![ok("hi"); 1000])), Vec::new());
        for _ in 0..1000 {
            seen.push(watch(&service, ask("{}")).await);
        }
        (seen, layer.injected())
    };
    let (seen, injected) = run(1, 0.2).await;
    assert!((150..250).contains(&injected), "{injected}");
    assert!(seen.contains(&ok("h")) && seen.contains(&vec![Fail(ConnectionRefused)]));
    assert_eq!(seen, run(1, 0.2).await.0);
    assert_ne!(seen, run(2, 0.2).await.0);
    assert_eq!((run(1, 0.0).await.1, run(1, 1.0).await.1), (0, 1000));
}
