//! Callers that come in crowds, and callers that leave.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tower_mend_test::{Api, At, Provider, RateLimit, Step};

use crate::support::{Caller, TEXT, in_front_of, in_time, until};

#[tokio::test]
async fn two_hundred_callers_get_through_a_limit_of_twenty_a_second() {
    let provider = Provider::new(TEXT).rate_limit(RateLimit::Bucket(20));
    let (caller, _server) = in_front_of(&provider, "").await;

    let messages = join_all((0..200).map(|_| caller.message(Api::Anthropic))).await;

    assert!(messages.iter().all(|message| message.text == TEXT));
    // Callers that each retried on their own would send about 1,100.
    let requests = provider.request_count();
    assert!((201..600).contains(&requests), "{requests} requests");
}

/// Starts a streaming call on a connection of its own, so that dropping it hangs up.
async fn dial(caller: &Caller) -> TcpStream {
    let body = Api::Anthropic.streaming_request("Hi").into_body();
    let head = format!(
        "POST /v1/messages HTTP/1.1\r\nhost: gateway\r\ncontent-length: {}",
        body.len()
    );
    caller.write(&format!("{head}\r\n\r\n{body}")).await
}

async fn read_until(socket: &mut TcpStream, wanted: &str) {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(wanted) {
        assert_ne!(in_time(socket.read_buf(&mut read)).await.unwrap(), 0);
    }
}

/// With no keep-alive to write, only the hang-up itself can tell the gateway.
const SILENT: &str = "--commit-after 1h --keep-alive 1h";

#[tokio::test]
async fn hanging_up_before_the_head_closes_the_upstream_connection() {
    for protocol in ["", "--http2"] {
        let provider = Provider::new(TEXT).steps([Step::ok().latency(Duration::from_secs(3600))]);
        let (caller, _server) = in_front_of(&provider, &format!("{SILENT} {protocol}")).await;
        let socket = dial(&caller).await;
        until(|| provider.open_responses() == 1).await;

        drop(socket);
        until(|| provider.open_responses() == 0).await;
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test]
async fn hanging_up_mid_stream_closes_the_upstream_connection() {
    for protocol in ["", "--http2"] {
        let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Text(60))]);
        let (caller, _server) = in_front_of(&provider, &format!("{SILENT} {protocol}")).await;
        let mut socket = dial(&caller).await;
        read_until(&mut socket, "The tide").await;
        assert_eq!(provider.open_responses(), 1);

        drop(socket);
        until(|| provider.open_responses() == 0).await;
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test]
async fn hanging_up_during_a_wait_sends_no_further_request() {
    let wait = Step::rate_limited().retry_after(Duration::from_secs(2));
    let cut = Step::ok().cut(At::Text(60));
    for steps in [vec![wait.clone()], vec![cut, wait]] {
        let sent = steps.len();
        let provider = Provider::new(TEXT).steps(steps);
        let (caller, _server) = in_front_of(&provider, SILENT).await;
        let socket = dial(&caller).await;
        until(|| provider.request_count() == sent && provider.open_responses() == 0).await;

        drop(socket);
        sleep(Duration::from_secs(4)).await;
        assert_eq!(provider.request_count(), sent);
    }
}
