//! Peers of an upstream or of a route, and the flags that state a limit.

use std::time::Duration;

use tower_mend_test::{Api, Provider, Step};

use crate::config::start;
use crate::support::{TEXT, asking, in_front_of, with_header};

#[tokio::test]
async fn a_failing_upstream_is_left_at_once_for_its_replica_which_gets_the_same_key() {
    for own_dialect in ["", "--dialect chat"] {
        let upstream = Provider::new(TEXT).script(|_| Step::server_error());
        let replica = Provider::new(TEXT);
        let peer = replica.serve().await.unwrap();
        let flags = format!("--replica {} {own_dialect}", peer.url());
        let (caller, _server) = in_front_of(&upstream, &flags).await;

        let request = with_header(asking(Api::Chat, "primary"), "authorization", "Bearer mine");
        let response = caller.fetch(request).await;
        assert_eq!(response.status(), 200);
        assert!(!response.headers().contains_key("tower-mend-fallback"));
        assert_eq!((upstream.request_count(), replica.request_count()), (1, 1));
        let received = &replica.received()[0];
        assert_eq!(received.headers()["authorization"], "Bearer mine");
        assert_eq!(received.uri().path(), "/v1/chat/completions");
        assert!(
            peer.url()
                .ends_with(received.headers()["host"].to_str().unwrap())
        );
    }
}

#[tokio::test]
async fn a_replica_differs_from_its_upstream_only_in_its_origin() {
    let (first, second) = (Provider::new(TEXT), Provider::new(TEXT));
    let (upstream, peer) = (first.serve().await.unwrap(), second.serve().await.unwrap());
    let (upstream, peer) = (upstream.url(), peer.url());
    for (replica, is_taken) in [
        (peer.to_string(), true),
        (format!("{peer}/api/"), true),
        (format!("{peer}/other"), false),
        (format!("{peer}?key=secret"), false),
        (peer.replace("http://", ""), false),
    ] {
        let file = format!("replicas = '{replica}'\ngateway.upstream = '{upstream}/api'");
        let problem = start(&file, "").await.err().map(|error| error.to_string());
        assert_eq!(problem.is_none(), is_taken, "{problem:?}");
        assert!(problem.is_none_or(|it| it.contains("replica") && !it.contains("secret")));
    }
}

#[tokio::test]
async fn a_route_has_replicas_too_and_they_get_its_key() {
    let down = || Provider::new(TEXT).script(|_| Step::server_error());
    let (upstream, backup, replica) = (down(), down(), Provider::new(TEXT));
    let (first, second) = (
        backup.serve().await.unwrap(),
        replica.serve().await.unwrap(),
    );
    let (first, second) = (first.url(), second.url());
    let route = format!("url={first}/v1,replicas={second},model=backup,key-env=CARGO_PKG_NAME");
    let flags = format!("--tries 1 --route {route},open-streams=4");
    let (caller, _server) = in_front_of(&upstream, &flags).await;

    let response = caller.fetch(asking(Api::Chat, "primary")).await;
    assert_eq!(response.status(), 200);
    assert_eq!((backup.request_count(), replica.request_count()), (1, 1));
    let received = &replica.received()[0];
    assert_eq!(
        (received.model(), received.uri().path()),
        ("backup", "/v1/chat/completions")
    );
    let key = concat!("Bearer ", env!("CARGO_PKG_NAME"));
    assert_eq!(received.headers()["authorization"], key);
}

#[tokio::test]
async fn a_call_beyond_a_stated_limit_that_cannot_wait_is_refused_unsent() {
    for limit in ["--requests-per-minute 1", "--tokens-per-minute 10"] {
        let upstream = Provider::new(TEXT);
        let flags = format!("--preset interactive {limit}");
        let (caller, _server) = in_front_of(&upstream, &flags).await;
        let ask = |model| caller.fetch(asking(Api::Chat, model));
        assert_eq!(ask("primary").await.status(), 200);
        let refusal = ask("primary").await;
        assert_eq!(refusal.status(), 429);
        assert!(refusal.headers().contains_key("retry-after"));
        assert_eq!(ask("another").await.status(), 200);
        assert_eq!(upstream.request_count(), 2);
    }
}

#[tokio::test]
async fn calls_beyond_the_limit_on_open_streams_go_in_turn() {
    let latency = Duration::from_millis(300);
    let upstream = Provider::new(TEXT).script(move |_| Step::ok().latency(latency));
    let (caller, _server) = in_front_of(&upstream, "--open-streams 1").await;
    let ask = || caller.fetch(asking(Api::Chat, "primary"));
    let (first, second) = tokio::join!(ask(), ask());
    assert!(first.status() == 200 && second.status() == 200);
    let received = upstream.received();
    assert!(received[1].time() - received[0].time() >= latency);
}
