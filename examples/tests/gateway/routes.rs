//! The flags for routes, keys and patience.

use std::time::Duration;

use tower_mend_gateway::Gateway;
use tower_mend_test::{Api, Provider, Step};

use crate::support::{KEY, KEY_VARIABLE, TEXT, in_front_of, options, with_header};

#[tokio::test]
async fn routes_and_fallbacks_are_tried_in_the_order_given() {
    let provider = Provider::new(TEXT).script(|request| match request.model() {
        "d" => Step::ok(),
        _ => Step::overloaded(),
    });
    let flags = "--tries 1 --fallback a --route model=b --fallback c --route=model=d";
    let (caller, _server) = in_front_of(&provider, flags).await;

    assert_eq!(caller.message(Api::Chat).await.model, "d");
    let received = provider.received();
    let models: Vec<_> = received.iter().map(|request| request.model()).collect();
    assert_eq!(models, ["primary", "a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_route_has_its_own_url_model_dialect_and_key() {
    let backup = Provider::new(TEXT);
    let server = backup.serve().await.unwrap();
    let route = format!(
        "--route url={}/api/v1,model=backup,dialect=chat,key-env={KEY_VARIABLE}",
        server.url()
    );
    let (caller, _server) =
        in_front_of(&Provider::new("").script(|_| Step::server_error()), &route).await;

    let request = with_header(
        Api::Anthropic.streaming_request("Hi"),
        "x-api-key",
        "callers",
    );
    let response = caller.fetch(request).await;

    assert_eq!(
        tests::strict::read(Api::Anthropic, response.body())
            .unwrap()
            .text,
        TEXT
    );
    let received = backup.received().remove(0);
    assert_eq!(
        (received.uri().path(), received.model()),
        ("/api/v1/chat/completions", "backup")
    );
    assert_eq!(received.headers()["authorization"], format!("Bearer {KEY}"));
    assert!(!received.headers().contains_key("x-api-key"));
}

#[tokio::test]
async fn the_gateways_keys_replace_the_callers_and_make_a_pool() {
    let provider = Provider::new(TEXT).steps([Step::error(401, "Revoked")]);
    let flags = format!("--key-env {KEY_VARIABLE} --key-env CARGO_PKG_VERSION");
    let (caller, _server) = in_front_of(&provider, &flags).await;

    let request = with_header(Api::Anthropic.request("Hi"), "x-api-key", "callers");
    assert_eq!(caller.fetch(request).await.status(), 200);
    let received = provider.received();
    let keys: Vec<_> = received
        .iter()
        .map(|request| &request.headers()["x-api-key"])
        .collect();
    assert_eq!(keys, [KEY, env!("CARGO_PKG_VERSION")]);
}

#[tokio::test]
async fn a_hedge_starts_the_next_route_beside_a_slow_one() {
    let provider = Provider::new(TEXT).steps([Step::ok().latency(Duration::from_secs(3600))]);
    let (caller, _server) = in_front_of(&provider, "--fallback backup --hedge 500ms").await;

    assert_eq!(caller.message(Api::Chat).await.model, "backup");
}

#[tokio::test]
async fn tries_and_presets_set_how_much_is_sent() {
    let requests = async |flags| {
        let provider = Provider::new(TEXT).script(|_| Step::server_error());
        let (caller, _server) = in_front_of(&provider, flags).await;
        assert_eq!(caller.fetch(Api::Chat.request("Hi")).await.status(), 500);
        provider.request_count()
    };
    assert_eq!(requests("--tries 6").await, 6);
    assert_eq!(requests("--preset batch --tries 2").await, 2);
    assert_eq!(requests("--preset new").await, requests("").await);
    assert!(requests("--preset interactive").await < requests("").await);
}

#[tokio::test]
async fn a_bad_route_is_explained_without_its_secrets() {
    for (flags, explanation) in [
        ("--route modle=m", "`modle` is not one of"),
        ("--route https://host.test/v1?key=secret", "url=URL"),
        (
            "--route model=a --route url=http://h/?key=secret,model=",
            "number 2: `model` needs a value",
        ),
        ("--route model=a,model=b", "twice"),
        ("--route dialect=klingon", "anthropic"),
        ("--route url=host.test/v1?key=secret", "URL"),
        (
            "--route model=m,key-env=NO_SUCH_VARIABLE",
            "NO_SUCH_VARIABLE",
        ),
        ("--key-env NO_SUCH_VARIABLE", "NO_SUCH_VARIABLE"),
        ("--key-env sk-secret", "variable"),
        ("--redis http://me:secret@127.0.0.1", "Redis"),
        ("--tries 0", "--tries"),
        ("--preset fast", "interactive"),
    ] {
        let error = match options("http://127.0.0.1", flags) {
            Ok(options) => Gateway::bind(&options).await.unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(
            error.contains(explanation) && !error.contains("secret"),
            "{flags}: {error}"
        );
    }
}
