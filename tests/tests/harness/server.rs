use std::time::Duration;

use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tests::strict;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tower_mend_test::{Answer, Api, At, Provider, Server, Step};

use crate::TEXT;

const PATIENCE: Duration = Duration::from_secs(30);

async fn call(server: &Server, http2: bool) -> Response<Incoming> {
    let client: Client<HttpConnector, String> = Client::builder(TokioExecutor::new())
        .http2_only(http2)
        .build_http();
    client
        .request(server.aim(Api::Chat.streaming_request("Hi")))
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_byte_before_a_reset_arrives() {
    let provider = Provider::new(Answer::from(TEXT.repeat(50_000)).delta_size(4096));
    let server = provider.serve().await.unwrap();
    for http2 in [false, true] {
        for bytes in [0, 1, 5000, 3_000_000] {
            provider.push(Step::ok().reset(At::Bytes(bytes)));
            let mut body = call(&server, http2).await.into_body();
            let mut received = 0;
            while let Ok(frame) = body.frame().await.expect("an error, not an end") {
                received += frame.into_data().unwrap().len();
            }
            assert_eq!(received, bytes, "http2: {http2}");
        }
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_closes_its_response() {
    for http2 in [false, true] {
        let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Events(1))]);
        let server = provider.serve().await.unwrap();
        let response = call(&server, http2).await;
        assert_eq!(provider.open_responses(), 1);
        drop(response);
        let closed = async {
            while provider.open_responses() > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        timeout(PATIENCE, closed).await.unwrap();
    }
}

#[tokio::test]
async fn dropping_the_server_breaks_its_streams() {
    for http2 in [false, true] {
        let server = Provider::new(TEXT)
            .steps([Step::ok().stall(At::Events(1))])
            .serve()
            .await
            .unwrap();
        let response = call(&server, http2).await;
        drop(server);
        timeout(PATIENCE, response.collect())
            .await
            .unwrap()
            .unwrap_err();
    }
}

#[tokio::test]
async fn going_away_finishes_the_stream_and_ends_the_connection() {
    let step = Step::ok().pause(At::Events(1), Duration::from_millis(20));
    let server = Provider::new(TEXT).steps([step]).serve().await.unwrap();
    let socket = TokioIo::new(TcpStream::connect(server.address()).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket)
            .await
            .unwrap();
    let connection = tokio::spawn(connection);
    let response = sender
        .send_request(server.aim(Api::Chat.streaming_request("Hi")))
        .await
        .unwrap();
    server.go_away();
    let body = response.collect().await.unwrap().to_bytes();
    assert_eq!(strict::read(Api::Chat, &body).unwrap().text, TEXT);
    timeout(PATIENCE, connection)
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    assert!(sender.is_closed());
    assert_eq!(call(&server, true).await.status(), 200);
}
