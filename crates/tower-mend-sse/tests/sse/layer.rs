//! `SseLayer` and its body.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend_sse::{Event, Sse, SseBody, SseError, SseLayer};

type Step = io::Result<Frame<Bytes>>;

const EVENT_STREAM: (&str, &str) = ("content-type", "text/event-stream");

fn data(text: &'static str) -> Step {
    Ok(Frame::data(text.into()))
}

/// A body that is pending before each step, and must not be polled after its end.
fn script<const N: usize>(steps: [Step; N]) -> impl Body<Data = Bytes, Error = io::Error> + Unpin {
    let (mut steps, mut ready, mut ended) = (steps.into_iter(), true, false);
    StreamBody::new(stream::poll_fn(move |cx| {
        assert!(!ended, "polled after its end");
        ready = !ready;
        if !ready {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let step = steps.next();
        ended = !matches!(step, Some(Ok(_)));
        Poll::Ready(step)
    }))
}

async fn respond<B>(layer: SseLayer, headers: &[(&str, &str)], body: B) -> SseBody<B> {
    let echo = service_fn(|request: Request<B>| async {
        let head = headers
            .iter()
            .fold(Response::builder(), |head, &(name, value)| {
                head.header(name, value)
            });
        head.body(request.into_body())
    });
    layer
        .layer(echo)
        .oneshot(Request::new(body))
        .await
        .unwrap()
        .into_body()
}

/// The bytes of a body, the data of its events, and its error.
async fn read<B>(mut body: SseBody<B>) -> (String, Vec<String>, Option<SseError>)
where
    B: Body<Error: Into<BoxError>> + Unpin,
{
    let (mut wire, mut events, mut error) = (String::new(), Vec::new(), None);
    while let Some(frame) = body.frame().await {
        assert!(error.is_none(), "something followed an error");
        match frame.map(|frame| frame.into_data().unwrap()) {
            Ok(chunk) => {
                wire += std::str::from_utf8(chunk.chunk()).unwrap();
                events.extend(chunk.into_event().map(Event::into_data));
            }
            Err(failure) => error = Some(failure),
        }
    }
    assert!(body.is_end_stream() && body.frame().await.is_none());
    (wire, events, error)
}

#[tokio::test]
async fn events_are_read_one_by_one() {
    let steps = [
        data("retry: 250\n\n: hi\n\nevent: a\nid: 1\nda"),
        data("ta: x\n\ndata: y\n\n"),
    ];
    let mut body = respond(SseLayer::new(), &[EVENT_STREAM], script(steps)).await;
    assert_eq!(
        body.next_event().await.unwrap(),
        Some(Event::new("x").name("a").id("1"))
    );
    assert_eq!(body.next_event().await.unwrap(), Some(Event::new("y")));
    assert_eq!(body.next_event().await.unwrap(), None);
    assert_eq!(body.last_event_id(), Some("1"));
    assert_eq!(body.retry(), Some(Duration::from_millis(250)));
}

#[tokio::test]
async fn a_cancelled_read_loses_nothing() {
    let mut body = SseBody::new(script([data("data: o"), data("ne\n\n")]));
    assert!(body.next_event().now_or_never().is_none());
    assert!(body.next_event().now_or_never().is_none());
    assert_eq!(body.next_event().await.unwrap(), Some(Event::new("one")));
}

#[tokio::test]
async fn the_body_gives_the_same_bytes_and_trailers() {
    let trailers = HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let steps = [
        data("\u{feff}data: a\r\n\r"),
        data(""),
        data("\n\n: bye\n"),
        Ok(Frame::trailers(trailers.clone())),
    ];
    let collected = SseBody::new(script(steps)).collect().await.unwrap();
    assert_eq!(collected.trailers(), Some(&trailers));
    assert_eq!(collected.to_bytes(), "\u{feff}data: a\r\n\r\n\n: bye\n");
}

#[tokio::test]
async fn ending_inside_an_event_is_an_error_after_its_bytes() {
    for rest in [
        "d",
        "data: b",
        "data: b\n",
        "event:",
        "id: 2\n",
        "retry: x",
        ": hi\ndata",
    ] {
        let (wire, events, error) =
            read(SseBody::new(script([data("data: a\n\n"), data(rest)]))).await;
        assert_eq!(wire, format!("data: a\n\n{rest}"));
        assert_eq!(events, ["a"]);
        assert!(matches!(error, Some(SseError::Truncated)), "{rest:?}");
    }
}

#[tokio::test]
async fn trailers_do_not_hide_a_truncated_event() {
    let mut body = SseBody::new(script([
        data("data: a"),
        Ok(Frame::trailers(HeaderMap::new())),
    ]));
    assert!(matches!(body.next_event().await, Err(SseError::Truncated)));
}

#[tokio::test]
async fn ending_between_events_is_clean() {
    for rest in ["", "\n", ": bye", ": bye\n"] {
        let (wire, _, error) = read(SseBody::new(script([data("data: a\n\n"), data(rest)]))).await;
        assert_eq!(wire, format!("data: a\n\n{rest}"));
        assert!(error.is_none(), "{rest:?}");
    }
}

#[tokio::test]
async fn a_body_error_follows_the_bytes_and_keeps_its_cause() {
    let steps = [
        data("data: a\n\ndata: b"),
        Err(io::ErrorKind::ConnectionReset.into()),
    ];
    let (wire, events, error) = read(SseBody::new(script(steps))).await;
    assert_eq!(wire, "data: a\n\ndata: b");
    assert_eq!(events, ["a"]);
    let error = error.unwrap();
    let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn an_oversized_event_ends_the_body() {
    let steps = || {
        script([
            data("data: a\n\ndata: far too long\n\n"),
            data("data: b\n\n"),
        ])
    };
    let layered = respond(
        SseLayer::new().max_event_bytes(10),
        &[EVENT_STREAM],
        steps(),
    )
    .await;
    for body in [layered, SseBody::new(steps()).max_event_bytes(10)] {
        let (_, events, error) = read(body).await;
        assert_eq!(events, ["a"]);
        assert!(matches!(error, Some(SseError::TooLarge(error)) if error.limit() == 10));
    }
}

#[tokio::test]
async fn other_content_passes_through_and_has_no_events() {
    for headers in [&[("content-type", "application/json")][..], &[]] {
        let steps = [data("{\"error\":"), data("\"overloaded\"}")];
        let mut body = respond(SseLayer::new().max_event_bytes(4), headers, script(steps)).await;
        assert!(matches!(
            body.next_event().await,
            Err(SseError::NotEventStream)
        ));
        assert_eq!(
            body.collect().await.unwrap().to_bytes(),
            "{\"error\":\"overloaded\"}"
        );
    }
}

#[tokio::test]
async fn a_compressed_stream_is_named_as_such() {
    let gzip = Bytes::from_static(b"\x1f\x8b\x08\x00");
    let headers = [EVENT_STREAM, ("content-encoding", "gzip")];
    let mut body = respond(SseLayer::new(), &headers, Full::new(gzip.clone())).await;
    assert!(matches!(body.next_event().await, Err(SseError::Compressed)));
    assert_eq!(body.collect().await.unwrap().to_bytes(), gzip);
}

#[tokio::test]
async fn header_case_spacing_and_parameters_do_not_matter() {
    let headers = [
        ("content-type", "Text/Event-Stream ; charset=utf-8"),
        ("content-encoding", "Identity"),
    ];
    let mut body = respond(SseLayer::new(), &headers, script([data("data: a\n\n")])).await;
    assert_eq!(body.next_event().await.unwrap(), Some(Event::new("a")));
}

#[tokio::test]
async fn the_size_hint_counts_bytes_still_held() {
    let mut body = SseBody::new(Full::new(Bytes::from("data: a\n\ndata: bc\n\n")));
    for remaining in [19, 10, 0] {
        assert_eq!(body.size_hint().exact(), Some(remaining));
        assert_eq!(body.is_end_stream(), remaining == 0);
        assert_eq!(body.frame().await.is_none(), remaining == 0);
    }
}

#[tokio::test]
async fn a_call_over_boxed_errors_can_be_spawned() {
    let service = Sse::new(service_fn(|_: Request<()>| async {
        let body = Full::new(Bytes::from("data: a\n\n"))
            .map_err(|never: Infallible| BoxError::from(never));
        let head = Response::builder().header(EVENT_STREAM.0, EVENT_STREAM.1);
        Ok::<_, BoxError>(head.body(body.boxed())?)
    }));
    let task = tokio::spawn(async move {
        let mut body = service.oneshot(Request::new(())).await?.into_body();
        Ok::<_, BoxError>(body.next_event().await?)
    });
    assert_eq!(task.await.unwrap().unwrap(), Some(Event::new("a")));
}
