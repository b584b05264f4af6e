//! Broken connections come out as whole answers.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use tower::ServiceExt;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::{TEXT, gateway, in_front_of};

async fn is_mended_in_every_dialect(fault: Step, flags: &str) {
    for &api in Api::ALL {
        let provider = Provider::new(TEXT).steps([fault.clone()]);
        let (caller, _server) = in_front_of(&provider, flags).await;

        assert_eq!(caller.message(api).await.text, TEXT);
        assert!(
            provider.received().last().unwrap().is_continuation(),
            "{api:?}"
        );
    }
}

#[tokio::test]
async fn a_cut_is_mended() {
    is_mended_in_every_dialect(Step::ok().cut(At::Text(60)), "").await;
}

#[tokio::test]
async fn a_reset_is_mended() {
    is_mended_in_every_dialect(Step::ok().reset(At::Text(60)), "").await;
}

#[tokio::test]
async fn an_http2_stream_reset_is_mended() {
    is_mended_in_every_dialect(Step::ok().reset(At::Text(60)), "--http2").await;
}

#[tokio::test]
async fn a_stall_is_mended() {
    is_mended_in_every_dialect(Step::ok().stall(At::Text(60)), "--idle 500ms").await;
}

#[tokio::test]
async fn endless_keep_alives_are_mended() {
    let pings = Step::ok().ping(At::Text(60), Duration::from_millis(20));
    is_mended_in_every_dialect(pings, "--progress 500ms").await;
}

#[tokio::test]
async fn failures_before_any_content_are_unseen() {
    for &api in Api::ALL {
        let troubles = [
            Step::connection_refused(),
            Step::overloaded(),
            Step::ok().reset(At::Text(0)),
        ];
        let provider = Provider::new(TEXT).steps(troubles);
        let (caller, _server) = in_front_of(&provider, "").await;

        assert_eq!(caller.message(api).await.text, TEXT);
        assert_eq!(provider.request_count(), 4);
    }
}

#[tokio::test]
async fn an_upstream_that_never_answers_is_a_bad_gateway() {
    // Bound, so that nothing else can take the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let caller = gateway(&format!("http://{}", socket.local_addr().unwrap()), "").await;

    let response = caller.fetch(Api::Chat.streaming_request("Hi")).await;
    assert_eq!(response.status(), 502);
    assert_eq!(response.headers()["x-should-retry"], "false");
}

/// A healthy stream, and its gzip form, flushed after each event as a server would.
async fn plain_and_gzip(api: Api) -> (Vec<u8>, Vec<u8>) {
    let response = Provider::new(TEXT)
        .oneshot(api.streaming_request("Hi"))
        .await;
    let (mut body, mut plain) = (response.unwrap().into_body(), Vec::new());
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    while let Some(frame) = body.frame().await {
        let event = frame.unwrap().into_data().unwrap();
        plain.extend_from_slice(&event);
        encoder
            .write_all(&event)
            .and_then(|()| encoder.flush())
            .unwrap();
    }
    (plain, encoder.finish().unwrap())
}

fn gzip_step(bytes: Vec<u8>) -> Step {
    Step::raw_stream([bytes]).header("content-encoding", "gzip")
}

#[tokio::test]
async fn a_gzip_stream_is_decoded() {
    for &api in Api::ALL {
        let (plain, gzip) = plain_and_gzip(api).await;
        let provider = Provider::new(TEXT).steps([gzip_step(gzip)]);
        let (caller, _server) = in_front_of(&provider, "").await;

        let response = caller.fetch(api.streaming_request("Hi")).await;
        assert_eq!(response.body(), &plain);
        assert!(!response.headers().contains_key(CONTENT_ENCODING));
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test]
async fn a_cut_gzip_stream_is_mended() {
    for &api in Api::ALL {
        let (_, mut gzip) = plain_and_gzip(api).await;
        gzip.truncate(gzip.len() * 2 / 3);
        let provider = Provider::new(TEXT).steps([gzip_step(gzip)]);
        let (caller, _server) = in_front_of(&provider, "").await;

        assert_eq!(caller.message(api).await.text, TEXT);
        assert_eq!(provider.request_count(), 2);
    }
}
