//! The ready client, over sockets.

mod balancer;
mod pools;
mod proxies;
mod tls;

use std::io::Write;
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};
use http::{Request, Version};
use http_body_util::BodyExt;
use tower::ServiceExt;
use tower_mend::{Call, Failure, FailureKind, Mend, MendLayer};
use tower_mend_test::{Api, Provider, Step};

const TEXT: &str = "The Moon pulls harder on the near side of the Earth than on the far side.";

fn quick() -> MendLayer {
    let delay = Duration::from_millis(1);
    MendLayer::new().delays(delay, delay)
}

fn request_to(base: &str) -> Request<String> {
    let mut request = Api::Chat.streaming_request("Hi");
    *request.uri_mut() = format!("{base}/v1/chat/completions").parse().unwrap();
    request
}

/// The answer's text, and how many requests it took.
async fn ask(client: &Mend, base: &str) -> Result<(String, usize), Failure> {
    let response = client.send(request_to(base)).await?;
    let call = Call::of(&response).unwrap().clone();
    let mut body = response.into_body();
    let mut text = String::new();
    while let Some(piece) = body.next_text().await? {
        text.push_str(&piece);
    }
    Ok((text, call.report().attempts.len()))
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Provider::new(TEXT);
    let other = elsewhere.serve().await.unwrap();
    let moved = Step::raw(307, "").header("location", other.url() + "/v1/chat/completions");
    let server = Provider::new(TEXT).steps([moved]).serve().await.unwrap();

    let failure = ask(&quick().client(), &server.url()).await.unwrap_err();
    assert_eq!(failure.status().unwrap(), 307);
    assert_eq!(elsewhere.request_count(), 0);
}

#[tokio::test]
async fn a_compressed_stream_is_decoded() {
    let plain = Provider::new(TEXT).oneshot(Api::Chat.streaming_request("Hi"));
    let plain = plain.await.unwrap().collect().await.unwrap().to_bytes();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&plain).unwrap();
    let step = Step::raw_stream([gzip.finish().unwrap()]).header("content-encoding", "gzip");
    let server = Provider::new("").steps([step]).serve().await.unwrap();

    let answer = ask(&quick().client(), &server.url()).await.unwrap();
    assert_eq!(answer, (TEXT.into(), 1));
}

#[tokio::test]
async fn a_request_that_arrived_over_http2_leaves_over_http1() {
    let server = Provider::new(TEXT).serve().await.unwrap();
    let mut request = request_to(&server.url());
    *request.version_mut() = Version::HTTP_2;
    let response = quick().client().send(request).await.unwrap();
    assert_eq!(response.version(), Version::HTTP_11);
}

#[tokio::test]
async fn a_url_that_is_not_http_fails_at_once() {
    for base in ["", "ftp://127.0.0.1"] {
        let failure = ask(&quick().client(), base).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::InvalidRequest);
        assert!(failure.to_string().contains("`https://`"), "{failure}");
    }
}
