//! One tiny request to each route finds those that are dead or refuse their key.

use std::io;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use tower::{BoxError, ServiceExt, service_fn};
use tower_mend::{ApiKey, FailureKind, MendLayer, Probe, Route};
use tower_mend_test::{Api, At, Provider, Received, Step};

use crate::support::*;

fn home() -> Route {
    Route::compatible("http://provider.test/v1", "primary").key("own-key")
}

fn has(got: &Received, text: &str) -> bool {
    let mut values = got.headers().values();
    values.any(|value| value.to_str().unwrap().ends_with(text))
}

fn kinds(probes: &[Probe]) -> Vec<Option<FailureKind>> {
    let kind = |probe: &Probe| Some(probe.failure()?.kind());
    probes.iter().map(kind).collect()
}

#[tokio::test(start_paused = true)]
async fn each_route_gets_one_tiny_request_that_a_strict_provider_takes() {
    let routes = Api::ALL.iter().map(|api| route(*api));
    let layer = routes
        .fold(MendLayer::new(), MendLayer::route)
        .route("small");
    let layer = layer.fallback(|it| it.chain("large", ["small", "medium"]));
    let provider = strict("OK");
    let probes = layer.probe(&home(), provider.clone()).await;
    assert_eq!(kinds(&probes), [None; 7], "{probes:#?}");
    assert_eq!(
        probes[6].to_string(),
        "fallback route 2 of \"large\" (medium at provider.test) answered in 0 ms"
    );
    assert_eq!(provider.request_count(), 7);
    for got in provider.received() {
        let is_at_home = got.uri().host() == Some("provider.test");
        assert_eq!(has(&got, "own-key"), is_at_home);
        assert_eq!(has(&got, "backup-key"), !is_at_home);
        assert!(got.body().len() < 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_dead_or_refuses_its_key_is_named_and_not_tried_again() {
    let at = |host| Route::compatible(format!("http://{host}/v1"), "m");
    let layer = MendLayer::new()
        .route(at("keys").key("good-key").key("revoked-key"))
        .route(at("unreachable"))
        .route(at("silent"))
        .route(at("cut"))
        .route(at("retired"))
        .route(at("limited"))
        .route(at("keyless").key(ApiKey::env("TOWER_MEND_UNSET")));
    let provider = Provider::new("All is well.").script(|got| match got.uri().host().unwrap() {
        _ if has(got, "revoked-key") => Step::error(401, "Bad key: revoked-key"),
        "cut" => Step::ok().cut(At::Text(4)),
        "retired" => Step::error(404, "No such model"),
        "limited" => Step::rate_limited(),
        _ => Step::ok(),
    });
    let inner = provider.clone();
    let client = service_fn(move |request: Request<Full<Bytes>>| {
        let provider = inner.clone();
        async move {
            match request.uri().host().unwrap() {
                "unreachable" => Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
                "silent" => std::future::pending().await,
                _ => Ok::<_, BoxError>(provider.oneshot(request).await?),
            }
        }
    });
    let probes = layer.probe(&home(), client).await;
    use FailureKind::{Auth, InvalidRequest, Stalled, Transport, Truncated};
    let failed = [Auth, Transport, Stalled, Truncated, InvalidRequest].map(Some);
    let expected = [&[None, None][..], &failed, &[None, Some(InvalidRequest)]].concat();
    assert_eq!(kinds(&probes), expected, "{probes:#?}");
    let line = probes[2].to_string();
    assert!(
        line.starts_with("key 2 of fallback route 1 (m at keys) failed"),
        "{line}"
    );
    assert!(!line.contains("revoked-key"), "{line}");
    assert!(probes[8].to_string().contains("TOWER_MEND_UNSET"));
    assert_eq!(provider.request_count(), 6);
}

#[tokio::test(start_paused = true)]
async fn pools_replicas_and_the_layers_keys_are_each_probed() {
    let pool = Route::pool(["http://a/v1", "http://b/v1"].map(|url| Route::compatible(url, "m")));
    let layer = MendLayer::new().route(pool);
    let layer = layer.fallback(|it| {
        it.key("k1")
            .key("k2")
            .replica("http://peer".parse().unwrap())
    });
    let provider = strict("OK");
    layer.probe(&home(), provider.clone()).await;
    let sent = provider.received().into_iter().map(|got| {
        let key = got
            .headers()
            .get("authorization")
            .map(|it| it.to_str().unwrap());
        format!("{} {}", got.uri().host().unwrap(), key.unwrap_or("-"))
    });
    assert_eq!(
        sent.collect::<Vec<_>>().join(", "),
        "provider.test Bearer k1, provider.test Bearer k2, peer Bearer k1, peer Bearer k2, a -, b -"
    );
}

#[tokio::test(start_paused = true)]
async fn what_only_a_caller_would_bring_is_not_held_against_a_route() {
    let address = Route::new().origin("http://provider.test".parse().unwrap());
    let layer = MendLayer::new()
        .route("small")
        .route(Route::compatible("http://other/v1", "m"));
    let wants_key = Provider::new("").script(|_| Step::error(401, "No key"));
    let probes = layer.probe(&address, wants_key).await;
    assert_eq!(kinds(&probes), [None, None, Some(FailureKind::Auth)]);
    assert!(
        probes[1]
            .to_string()
            .ends_with("is up, but it needs the caller's key")
    );

    let only_claude = strict("OK").script(|got| match got.api() {
        Some(Api::Anthropic) => Step::ok(),
        _ => Step::error(404, "Not found"),
    });
    let probes = MendLayer::new()
        .route("small")
        .probe(&address, only_claude)
        .await;
    assert!(
        probes[0].to_string().contains("no model is named"),
        "{probes:#?}"
    );
    assert!(probes[1].to_string().contains("answered"), "{probes:#?}");
}
