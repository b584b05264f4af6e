//! The gateway inside another program.

use axum::Router;
use tokio::net::TcpListener;
use tower_mend::{MendLayer, Route};
use tower_mend_gateway::{Gateway, router};
use tower_mend_test::{Api, At, Provider, Step};

use crate::bounds::read_to_close;
use crate::support::{Caller, TEXT, with_header};

fn cut_once() -> Provider {
    Provider::new(TEXT).steps([Step::ok().cut(At::Text(60))])
}

#[tokio::test]
async fn it_runs_on_loopback() {
    let server = cut_once().serve().await.unwrap();
    let gateway = Gateway::loopback(&server.url(), MendLayer::new())
        .await
        .unwrap();
    assert!(gateway.address().ip().is_loopback());
    let caller = Caller::new(gateway.address());
    tokio::spawn(gateway.serve());

    assert_eq!(caller.message(Api::Chat).await.text, TEXT);
    let from_a_page = with_header(Api::Chat.request("Hi"), "origin", "https://site.example");
    assert_eq!(caller.fetch(from_a_page).await.status(), 403);
}

#[tokio::test]
async fn it_mounts_beneath_a_path_in_axum() {
    let provider = cut_once();
    let server = provider.serve().await.unwrap();
    let app = Router::new().nest_service("/llm", router(&server.url(), MendLayer::new()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let caller = Caller::new(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    let mut request = Api::Anthropic.streaming_request("Hi");
    *request.uri_mut() = "/llm/v1/messages".parse().unwrap();
    let response = caller.fetch(request).await;

    assert_eq!(
        tests::strict::read(Api::Anthropic, response.body())
            .unwrap()
            .text,
        TEXT
    );
    assert_eq!(provider.received()[0].uri(), "/v1/messages");
}

#[tokio::test]
async fn in_axum_an_http_1_0_caller_gets_a_whole_download_or_an_error() {
    let file = || Step::raw_stream(["first, ", "second"]).header("content-type", "text/plain");
    let provider = Provider::new(TEXT).steps([file(), file().reset(At::Bytes(7))]);
    let server = provider.serve().await.unwrap();
    let app = router(&server.url(), MendLayer::new()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let caller = Caller::new(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    for expected in ["\r\n\r\nfirst, second", "HTTP/1.0 502"] {
        let response = read_to_close(caller.write("GET /file HTTP/1.0\r\n\r\n").await).await;
        assert!(response.contains(expected), "{response}");
    }
}

#[test]
fn a_route_that_cannot_be_followed_is_refused_at_once() {
    let layer = MendLayer::new().fallback(|fallback| fallback.to(Route::new().base_url("nowhere")));
    assert!(router("http://127.0.0.1", layer).is_err());
}
