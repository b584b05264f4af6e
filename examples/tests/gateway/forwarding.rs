//! What any reverse proxy must get right.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::{Method, Request};
use serde_json::json;
use tokio::io::{AsyncReadExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tower_mend_test::{Answer, Api, Provider, Step};

use crate::support::{TEXT, gateway, in_front_of, in_time};

fn request(method: Method, target: &str, body: &str) -> Request<String> {
    Request::builder()
        .method(method)
        .uri(target)
        .body(body.to_owned())
        .unwrap()
}

#[tokio::test]
async fn any_method_path_and_query_is_forwarded() {
    for flags in ["", "--no-layers"] {
        let provider = Provider::new(TEXT).script(|_| Step::raw(201, "made"));
        let (caller, _server) = in_front_of(&provider, flags).await;
        for (method, target, body) in [
            (Method::GET, "/", ""),
            (Method::GET, "/v1/models?limit=2&after=a%2Fb", ""),
            (Method::PUT, "//v1/files/a%20b/", "not JSON"),
            (Method::DELETE, "/v1/files/7", ""),
            (Method::OPTIONS, "/v1/messages", ""),
        ] {
            let response = caller
                .fetch(request(
                    method.clone(),
                    &format!("http://gateway{target}"),
                    body,
                ))
                .await;

            assert_eq!(
                (response.status().as_u16(), &response.body()[..]),
                (201, &b"made"[..])
            );
            let received = provider.received().pop().unwrap();
            assert_eq!(received.method(), method);
            assert_eq!(received.uri(), target);
            assert_eq!(received.body(), body);
        }
    }
}

#[tokio::test]
async fn a_head_request_keeps_its_length() {
    let provider = Provider::new(TEXT).steps([Step::raw(200, "12345")]);
    let (caller, _server) = in_front_of(&provider, "").await;

    let response = caller.fetch(request(Method::HEAD, "/v1/files/7", "")).await;
    assert_eq!(response.headers()["content-length"], "5");
}

#[tokio::test]
async fn the_upstream_url_may_have_a_path_and_a_query() {
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    for (suffix, api, expected) in [
        ("/", Api::Chat, "/v1/chat/completions"),
        ("/openai", Api::Chat, "/openai/v1/chat/completions"),
        ("/a/b/?v=1", Api::Chat, "/a/b/v1/chat/completions?v=1"),
        (
            "/a?v=1",
            Api::Gemini,
            "/a/v1beta/models/primary:streamGenerateContent?alt=sse&v=1",
        ),
    ] {
        let caller = gateway(&(server.url() + suffix), "").await;

        assert_eq!(caller.message(api).await.text, TEXT);
        assert_eq!(provider.received().pop().unwrap().uri(), expected);
    }
}

#[tokio::test]
async fn credentials_are_forwarded_and_hop_by_hop_headers_are_not() {
    for step in [Step::ok(), Step::error(401, "No")] {
        let step = step
            .header("connection", "x-hop")
            .header("x-hop", "1")
            .header("x-kept", "1");
        let provider = Provider::new(TEXT).steps([step]);
        let (caller, server) = in_front_of(&provider, "").await;
        let kept = [
            ("authorization", "Bearer k"),
            ("x-api-key", "k"),
            ("anthropic-beta", "b"),
        ];
        let dropped = [
            ("connection", "keep-alive, X-Private"),
            ("x-private", "1"),
            ("keep-alive", "timeout=5"),
            ("proxy-authorization", "Basic p"),
            ("te", "trailers"),
            ("upgrade", "h2c"),
            ("expect", "100-continue"),
        ];
        let mut request = Api::Anthropic.streaming_request("Hi");
        for (name, value) in kept.into_iter().chain(dropped) {
            request.headers_mut().insert(name, value.parse().unwrap());
        }

        let response = caller.fetch(request).await;

        let received = provider.received().remove(0);
        let headers = received.headers();
        assert_eq!(headers["host"], server.address().to_string());
        assert!(
            kept.iter().all(|(name, value)| headers[*name] == value),
            "{headers:?}"
        );
        assert!(
            dropped.iter().all(|(name, _)| !headers.contains_key(*name)),
            "{headers:?}"
        );
        assert!(response.headers().contains_key("x-kept"));
        assert!(!response.headers().contains_key("x-hop"));
    }
}

#[tokio::test]
async fn a_chunked_request_is_forwarded_whole() {
    let provider = Provider::new(TEXT);
    let (caller, _server) = in_front_of(&provider, "").await;
    let body = Api::Chat.request("Hi").into_body();
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: g\r\nconnection: close\r\ntransfer-encoding: chunked";
    let chunks: String = body.chars().map(|c| format!("1\r\n{c}\r\n")).collect();
    let mut socket = caller
        .write(&format!("{head}\r\n\r\n{chunks}0\r\n\r\n"))
        .await;

    let mut response = String::new();
    in_time(socket.read_to_string(&mut response)).await.unwrap();
    assert!(response.contains(TEXT), "{response}");
    assert_eq!(provider.received()[0].body(), &body);
}

#[tokio::test]
async fn a_target_that_is_no_path_is_refused() {
    let provider = Provider::new(TEXT);
    let (caller, _server) = in_front_of(&provider, "").await;
    let mut socket = caller
        .write("OPTIONS * HTTP/1.1\r\nhost: g\r\nconnection: close\r\n\r\n")
        .await;

    let mut response = String::new();
    in_time(socket.read_to_string(&mut response)).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 400"), "{response}");
    assert_eq!(provider.request_count(), 0);
}

#[tokio::test]
async fn a_request_beyond_axums_usual_limit_is_forwarded() {
    let provider = Provider::new(TEXT);
    let (caller, _server) = in_front_of(&provider, "").await;
    let prompt = "x".repeat(3 << 20);

    let response = caller.fetch(Api::Chat.request(&prompt)).await;
    assert_eq!(response.status(), 200);
    assert!(provider.received()[0].json()["messages"][0]["content"] == json!(prompt));
}

#[tokio::test]
async fn a_redirect_is_handed_back() {
    for request in [
        Api::Chat.streaming_request("Hi"),
        request(Method::GET, "/v1/models", ""),
    ] {
        let provider = Provider::new(TEXT).steps([Step::raw(307, "").header("location", "/moved")]);
        let (caller, _server) = in_front_of(&provider, "").await;

        let response = caller.fetch(request).await;
        assert_eq!(response.status(), 307);
        assert_eq!(response.headers()["location"], "/moved");
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test]
async fn healthy_calls_reuse_upstream_connections() {
    let answer = Answer::from("Hello.").pace(std::time::Duration::from_millis(1));
    let server = Provider::new(answer).serve().await.unwrap();
    let counter = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let caller = gateway(&format!("http://{}", counter.local_addr().unwrap()), "").await;
    let (connections, upstream) = (Arc::new(AtomicUsize::new(0)), server.address());
    let counted = connections.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = counter.accept().await {
            counted.fetch_add(1, Ordering::Relaxed);
            let mut far = TcpStream::connect(upstream).await.unwrap();
            near.set_nodelay(true).unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });

    for &api in Api::ALL.iter().cycle().take(20) {
        assert_eq!(caller.message(api).await.text, "Hello.");
    }
    // A call may start just before the last one's connection is back in the pool.
    let connections = connections.load(Ordering::Relaxed);
    assert!(connections < 5, "{connections} connections");
}
