//! What the layers add to a call with a 1 KB request and a one-event answer.

use std::io;
use std::time::Duration;

use benches::caller::{Client, Prepared, all_layers, call, check_bytes, check_text, runtime};
use benches::timing::{Side, measured};
use benches::upstream::{ChunkBody, Upstream, chunks};
use benches::wire::{Shape, one_chat_event};
use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use serde::Deserialize;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_resilience_fallback::FallbackLayer;
use tower_resilience_retry::RetryLayer;
use tower_resilience_timelimiter::{TimeLimiterError, TimeLimiterLayer};

use crate::stack::{Chat, Reader, Seen};
use crate::{Cell, peers};

const CALLS: usize = 100;
const ANSWER: &str = "The capital of France is Paris.";

/// Beside middleware that reads neither body.
pub(crate) fn unread() -> Cell {
    cell(&[("tower-resilience", |_, _| {})])
}

/// Beside that middleware and the least that it takes to read both bodies.
pub(crate) fn read() -> Cell {
    cell(&[
        ("sse-core", |request, answer| {
            parse_request(request);
            peers::sse_core(answer.iter().cloned(), parse_event);
        }),
        ("sse-stream", |request, answer| {
            parse_request(request);
            peers::sse_stream(answer.iter().cloned(), parse_event);
        }),
    ])
}

/// What a side does with the request's body and the answer's chunks, besides passing them on.
type Reading = fn(&[u8], &[Bytes]);

fn cell(readings: &[(&'static str, Reading)]) -> Cell {
    let (request, events) = (Shape::Chat.request(1000), [one_chat_event(ANSWER)]);
    let upstream = Upstream::new([ChunkBody::new(&events)]);
    let ours = all_layers().layer(upstream.clone());
    runtime().block_on(check_text(&ours, &request, &[ANSWER]));
    let peer = |&(name, reading)| {
        (
            name,
            side(resilient(upstream.clone()), &request, &events, reading),
        )
    };
    Cell {
        ours: side(ours, &request, &events, |_, _| {}),
        peers: readings.iter().map(peer).collect(),
        bare: Some(side(upstream, &request, &events, |_, _| {})),
        units: CALLS,
    }
}

fn parse_request(body: &[u8]) {
    #[derive(Deserialize)]
    struct Request<'a> {
        model: &'a str,
        stream: bool,
    }
    let request: Request<'_> = serde_json::from_slice(body).expect("a valid request");
    assert!(request.stream && !request.model.is_empty());
}

fn parse_event(_name: &str, data: &str) {
    let mut seen = Seen::default();
    Chat::read(data, &mut seen);
    assert_eq!(seen.text_bytes, ANSWER.len());
}

/// A time limit on each try, four tries on an error or a bad status, and then a backup service.
fn resilient(upstream: Upstream) -> impl Client {
    type Error = TimeLimiterError<io::Error>;
    let is_bad = |response: &Response<ChunkBody>| {
        response.status().is_server_error() || response.status() == 429
    };
    let backup = ServiceExt::<Prepared>::map_err(upstream.clone(), Error::Inner);
    let fallback = FallbackLayer::<Prepared, Response<ChunkBody>, Error>::builder()
        .service(move |request| backup.clone().oneshot(request))
        .handle_response(is_bad)
        .build();
    let retry = RetryLayer::<Prepared, Response<ChunkBody>, Error>::builder()
        .max_attempts(4)
        .exponential_backoff(Duration::from_secs(1))
        .retry_on_response(is_bad)
        .build();
    let limit = TimeLimiterLayer::builder()
        .timeout_duration(Duration::from_secs(300))
        .cancel_running_future(true)
        .build();
    ServiceBuilder::new()
        .layer(fallback)
        .layer(retry)
        .layer(limit)
        .service(upstream)
}

fn side(
    mut client: impl Client,
    request: &Prepared,
    events: &[String],
    reading: Reading,
) -> Side<'static> {
    let (runtime, request, expected) = (runtime(), request.clone(), events.concat().len());
    runtime.block_on(check_bytes(&mut client, &request, events));
    let body = runtime.block_on(request.body().clone().collect());
    let (body, answer) = (body.expect("a whole body").to_bytes(), chunks(events));
    Box::new(move || {
        let calls = async {
            for _ in 0..CALLS {
                assert_eq!(call(&mut client, &request).await, expected);
                reading(&body, &answer);
            }
        };
        measured(|| runtime.block_on(calls)).1
    })
}
