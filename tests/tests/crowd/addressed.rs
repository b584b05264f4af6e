//! Requests made by `Route::request`, as the README makes them, under the layer's routes and keys.

use http::{HeaderName, HeaderValue, Request};
use serde_json::{Value, json};
use tests::calls::through;
use tower::ServiceExt;
use tower_mend::{Dialect, FailureKind, MendLayer, Route};
use tower_mend_test::{Api, Provider, Received, Step};

use crate::support::*;

fn own_routes() -> impl Iterator<Item = (Api, Route, Value)> {
    let messages = json!({"max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]});
    let contents = json!({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]});
    let chat = Route::openai("primary").dialect(Dialect::Chat);
    let routes = [
        (
            Api::Anthropic,
            Route::anthropic("primary"),
            messages.clone(),
        ),
        (Api::Chat, chat, messages),
        (
            Api::Responses,
            Route::openai("primary"),
            json!({"input": "Hi"}),
        ),
        (Api::Gemini, Route::gemini("primary"), contents),
    ];
    routes.into_iter().map(|(api, route, body)| {
        let route = route.base_url("http://own.test/v1").key("sk-own");
        (api, route, body)
    })
}

/// The request's host, model and key.
fn address(request: &Received) -> String {
    let mut values = request.headers().values();
    let key = values.find_map(|value| Some(value.to_str().ok()?.split_once("sk-")?.1));
    let (host, model) = (request.uri().host(), request.model());
    format!("{} {model} {}", host.unwrap_or("-"), key.unwrap_or("-"))
}

#[tokio::test(start_paused = true)]
async fn the_layers_routes_and_keys_apply_on_top_of_the_requests_own_route() {
    let layer = || MendLayer::new().backoff(|backoff| backoff.tries(1));
    let by_model = layer().fallback(|fallback| {
        fallback.route_by(|request| vec![format!("{}-fast", request.model().unwrap()).into()])
    });
    let own = "own.test primary own";
    for (layer, failure, expected) in [
        (
            layer().route("small"),
            Step::overloaded(),
            &[own, "own.test small own"][..],
        ),
        (
            layer().fallback(|f| f.chain("primary", ["older"])),
            Step::overloaded(),
            &[own, "own.test older own"],
        ),
        (
            layer().fallback(|f| f.key("sk-one").key("sk-two")),
            Step::rate_limited(),
            &["own.test primary one", "own.test primary two"],
        ),
        (
            layer().route(Route::new().key("sk-spare")),
            Step::rate_limited(),
            &[own, "own.test primary spare"],
        ),
        (
            layer().fallback(|f| f.key("sk-one")).route(elsewhere()),
            Step::overloaded(),
            &["own.test primary one", "other.test primary -"],
        ),
        (
            layer().fallback(|f| f.first("cheap")),
            Step::ok(),
            &["own.test cheap own"],
        ),
        (by_model, Step::ok(), &["own.test primary-fast own"]),
    ] {
        for (api, route, body) in own_routes() {
            let provider = Provider::new(TEXT).steps([failure.clone()]);
            // A new capacity makes new tables, so that each dialect starts afresh.
            let layer = layer.clone().fallback(|f| f.capacity(9));
            let layer = layer.retry_after(|r| r.capacity(9));
            let seen = through(layer, &provider, route.request(body)).await;
            let received = provider.received();
            assert_eq!(Vec::from_iter(received.iter().map(address)), expected);
            assert!(seen.failure.is_none(), "{api:?}: {:?}", seen.failure);
            assert!(received.iter().all(|request| request.api() == Some(api)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_own_routes_headers_patches_and_query_stay_at_its_origin() {
    let secret = HeaderValue::from_static("secret");
    let route = Route::compatible("http://own.test/api/v1?token=secret", "primary")
        .header(HeaderName::from_static("x-proxy"), secret)
        .patch(json!({"user": "secret"}));
    let request = route.request(json!({"messages": [{"role": "user", "content": "Hi"}]}));
    let provider = Provider::new(TEXT).steps([Step::overloaded(), Step::overloaded()]);
    let layer = with_backup().route(elsewhere()).backoff(|b| b.tries(1));
    assert!(through(layer, &provider, request).await.failure.is_none());
    let secrets = provider.received().into_iter().map(|request| {
        assert_eq!(request.uri().path(), "/api/v1/chat/completions");
        let query = request.uri().query().is_some();
        [
            query,
            request.headers().contains_key("x-proxy"),
            !request.json()["user"].is_null(),
        ]
    });
    assert_eq!(Vec::from_iter(secrets), [[true; 3], [true; 3], [false; 3]]);
}

#[tokio::test(start_paused = true)]
async fn the_test_provider_refuses_what_no_http_client_could_send() {
    let provider = Provider::new(TEXT);
    for uri in ["/v1/messages", "ftp://provider.test/v1/messages"] {
        let request = || -> Request<String> { with_uri(plain(), uri) };
        assert!(provider.clone().oneshot(request()).await.is_err());
        let seen = through(MendLayer::new(), &provider, request()).await;
        assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
    }
    assert_eq!(provider.request_count(), 0);
}
