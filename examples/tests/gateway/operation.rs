//! The admin port, and stopping.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tower_mend_gateway::Gateway;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::{Caller, TEXT, asking, get, in_time, options, text_of, until};

async fn bind(upstream: &str, flags: &str) -> (Gateway, Caller, Caller) {
    let options = options(upstream, &format!("--admin 127.0.0.1:0 {flags}")).unwrap();
    let gateway = Gateway::bind(&options).await.unwrap();
    let caller = Caller::new(gateway.address());
    let admin = Caller::new(gateway.admin_address().unwrap());
    (gateway, caller, admin)
}

#[tokio::test]
async fn only_the_admin_port_answers_for_the_gateway_itself() {
    let provider = Provider::new(TEXT).script(|_| Step::raw(200, "the upstream's"));
    let server = provider.serve().await.unwrap();
    let (gateway, caller, admin) = bind(&server.url(), "").await;
    tokio::spawn(gateway.serve());

    for path in ["/healthz", "/metrics", "/status"] {
        let own = admin.fetch(get(path)).await;
        assert!(own.status() == 200 && text_of(&own) != "the upstream's");
        assert_eq!(text_of(&caller.fetch(get(path)).await), "the upstream's");
    }
    assert_eq!(admin.fetch(Api::Chat.request("Hi")).await.status(), 404);
    assert_eq!(provider.request_count(), 3);
}

#[tokio::test]
async fn status_lists_open_circuits_and_pauses() {
    let provider = Provider::new(TEXT).script(|request| match request.model() {
        "primary" => Step::overloaded(),
        "limited" => Step::rate_limited().retry_after(Duration::from_secs(600)),
        _ => Step::ok(),
    });
    let server = provider.serve().await.unwrap();
    let (gateway, caller, admin) = bind(&server.url(), "--fallback backup --cooldown 1h").await;
    tokio::spawn(gateway.serve());
    let status = async || -> Value {
        serde_json::from_slice(admin.fetch(get("/status")).await.body()).unwrap()
    };
    assert_eq!(
        status().await,
        json!({"circuits": [], "pauses": [], "backups": []})
    );

    caller.open_circuit().await;
    caller.fetch(asking(Api::Chat, "limited")).await;

    let status = status().await;
    assert_eq!(status["circuits"][0]["model"], "primary", "{status}");
    assert_eq!(status["pauses"][0]["model"], "limited", "{status}");
}

#[tokio::test]
async fn calls_that_outlast_the_drain_get_their_dialects_error() {
    let provider = Provider::new(TEXT).script(|request| {
        match request.json()["stream"] == true || request.api() == Some(Api::Gemini) {
            true => Step::ok().stall(At::Text(60)),
            false => Step::ok().latency(Duration::from_secs(3600)),
        }
    });
    let server = provider.serve().await.unwrap();
    let (gateway, caller, admin) = bind(&server.url(), "--drain 2s").await;
    let (stop, stopped) = oneshot::channel();
    let serving = tokio::spawn(gateway.serve_until(stopped.map(drop)));

    let streams = join_all(
        Api::ALL
            .iter()
            .map(|api| caller.fetch(api.streaming_request("Hi"))),
    );
    let operate = async {
        until(|| provider.open_responses() == Api::ALL.len() + 1).await;
        // This opens the connection that is asked again, since the port is then free.
        assert_eq!(admin.fetch(get("/healthz")).await.status(), 200);
        stop.send(()).unwrap();
        assert_eq!(admin.fetch(get("/healthz")).await.status(), 503);
        assert!(TcpStream::connect(caller.address()).await.is_err());
        assert_eq!(provider.open_responses(), Api::ALL.len() + 1);
    };
    let (streams, whole, ()) =
        tokio::join!(streams, caller.fetch(Api::Chat.request("Hi")), operate);

    for (&api, stream) in Api::ALL.iter().zip(&streams) {
        let fault = tests::strict::read(api, stream.body())
            .unwrap_err()
            .to_string();
        assert!(fault.contains("shutting down"), "{api:?}: {fault}");
        assert!(text_of(stream).contains("The tide"));
    }
    assert_eq!(whole.status(), 503);
    assert!(
        !whole.headers().contains_key("x-should-retry"),
        "another replica can take it"
    );
    in_time(serving).await.unwrap().unwrap();
    until(|| provider.open_responses() == 0).await;
}

#[test]
fn the_program_has_a_version_and_examples_that_parse() {
    let said = |flag| options("http://127.0.0.1", flag).unwrap_err().to_string();
    assert_eq!(
        said("--version").trim(),
        concat!("tower-mend-gateway ", env!("CARGO_PKG_VERSION"))
    );

    let help = said("--help").replace("\\\n", "");
    let examples = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("tower-mend-gateway "));
    let parsed = examples.map(|flags| options("http://127.0.0.1", flags).unwrap());
    assert_eq!(parsed.count(), 4);
}

#[tokio::test]
async fn a_call_with_side_effects_that_outlasts_the_drain_is_not_to_be_sent_again() {
    let provider = Provider::new(TEXT).script(|_| Step::ok().latency(Duration::from_secs(3600)));
    let server = provider.serve().await.unwrap();
    let (gateway, caller, _) = bind(&server.url(), "--drain 10ms").await;
    let body = json!({"model": "primary", "input": "Hi", "conversation": "conv_1"});
    let request = http::Request::post("/v1/responses").body(body.to_string());
    let serving = gateway.serve_until(until(|| provider.request_count() == 1));

    let (response, _) = tokio::join!(caller.fetch(request.unwrap()), serving);
    assert_eq!(response.headers()["x-should-retry"], "false");
}
