//! An upstream's own dialect, model, headers and timers.

use std::time::Duration;

use http::Request;
use serde_json::{Value, json};
use tower_mend_test::{Api, Provider, Step};

use crate::config::start;
use crate::support::{KEY, KEY_VARIABLE, TEXT, asking, gateway, get, in_front_of, with_header};

#[tokio::test]
async fn a_caller_can_ask_for_another_providers_model() {
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    let url = server.url();
    for (base, path) in [
        ("", "/v1/chat/completions"),
        ("/v1", "/v1/chat/completions"),
        ("/openai", "/openai/v1/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
    ] {
        let file = format!(
            "gateway.upstream = '{url}'
            [[gateway.upstreams]]
            models = ['gpt-*']
            url = '{url}{base}'
            dialect = 'chat'
            key_env = '{KEY_VARIABLE}'
            headers = {{ x-title = 'ours' }}
            header_env = {{ x-pass = 'CARGO_PKG_VERSION' }}"
        );
        let caller = start(&file, "").await.unwrap();
        for api in [Api::Anthropic, Api::Chat, Api::Responses] {
            let request = with_header(asking(api, "gpt-5"), "x-api-key", "the callers");
            let response = caller.fetch(request).await;

            let answer: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
            assert!(answer.to_string().contains(TEXT), "{answer}");
            assert_eq!(answer.get("choices").is_some(), api == Api::Chat);
            assert!(!response.headers().contains_key("tower-mend-fallback"));
            let received = provider.received().pop().unwrap();
            assert_eq!((received.uri().path(), received.model()), (path, "gpt-5"));
            let headers = received.headers();
            assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
            assert_eq!(headers["x-title"], "ours");
            assert_eq!(headers["x-pass"], env!("CARGO_PKG_VERSION"));
            assert!(!headers.contains_key("x-api-key"));
        }
    }
}

#[tokio::test]
async fn a_request_about_a_response_goes_to_the_only_upstream_that_can_hold_it() {
    let (vertex, openai) = (Provider::new(TEXT), Provider::new(TEXT));
    let servers = (vertex.serve().await.unwrap(), openai.serve().await.unwrap());
    let (vertex_url, url) = (servers.0.url(), servers.1.url());
    let gpt = format!("{{ models = ['gpt-*'], url = '{url}' }}");
    for (upstreams, status) in [
        (gpt.clone(), 200),
        (format!("{gpt}, {}", gpt.replace("gpt", "o")), 404),
    ] {
        let file = format!(
            "gateway.upstream = '{vertex_url}/projects/p/locations/l'
            gateway.upstreams = [{upstreams}]"
        );
        let caller = start(&file, "").await.unwrap();
        let made = caller.fetch(asking(Api::Responses, "gpt-5")).await;
        let made: Value = serde_json::from_slice(made.body()).unwrap();
        let path = format!("/v1/responses/{}", made["id"].as_str().unwrap());
        assert_eq!(caller.fetch(get(&path)).await.status(), status);
    }
    assert_eq!(vertex.request_count(), 0);

    let file = format!(
        "gateway.upstreams = [{gpt}, {{ prefix = '/own', url = '{vertex_url}/projects/p/locations/l' }}]"
    );
    let caller = start(&file, "").await.unwrap();
    caller.fetch(get("/own/v1/responses/resp_1")).await;
    assert_eq!(vertex.request_count(), 1);
}

#[tokio::test]
async fn a_spare_key_has_the_upstreams_model() {
    let provider = Provider::new(TEXT).steps([Step::error(401, "Revoked.")]);
    let flags = format!("--dialect responses --model backup --route key-env={KEY_VARIABLE}");
    let (caller, _server) = in_front_of(&provider, &flags).await;
    assert_eq!(caller.message(Api::Anthropic).await.text, TEXT);
    assert_eq!(provider.received()[1].model(), "backup");
}

#[tokio::test]
async fn an_operator_can_send_everyone_to_the_backup() {
    let provider = Provider::new(TEXT);
    let (caller, _server) = in_front_of(&provider, "--dialect responses --model backup").await;
    for &api in Api::ALL {
        assert_eq!(caller.message(api).await.text, TEXT);
        let received = provider.received().pop().unwrap();
        assert_eq!(
            (received.api(), received.model()),
            (Some(Api::Responses), "backup")
        );
    }
}

#[tokio::test]
async fn an_upstreams_timers_override_the_files_for_it_alone() {
    let provider = Provider::new(TEXT).script(|_| Step::ok().latency(Duration::from_millis(500)));
    let server = provider.serve().await.unwrap();
    let url = server.url();
    let file = format!(
        "timers.non_streaming = '50ms'
        gateway.upstream = '{url}'
        gateway.upstreams = [{{ models = ['slow'], url = '{url}', timers.non_streaming = '1h' }}]"
    );
    let caller = start(&file, "--tries 1").await.unwrap();

    assert_eq!(caller.fetch(asking(Api::Chat, "slow")).await.status(), 200);
    assert_eq!(caller.fetch(asking(Api::Chat, "quick")).await.status(), 504);
}

#[tokio::test]
async fn an_upstreams_headers_stay_there_and_a_route_flag_takes_what_the_file_does() {
    let down = Provider::new(TEXT).script(|_| Step::server_error());
    let backup = Provider::new(TEXT);
    let (first, second) = (down.serve().await.unwrap(), backup.serve().await.unwrap());
    let flags = format!(
        "--header user-agent=ours --route url={}/v1,model=7,output-limit=9,effort=low,prefill=off,\
         allow-dropping=stop,allow_dropping=seed,headers.x-title=theirs,patch={{top_k=20,user='a,b'}}",
        second.url()
    );
    let caller = gateway(&first.url(), &flags).await;

    assert_eq!(
        caller.fetch(Api::Anthropic.request("Hi")).await.status(),
        200
    );
    assert_eq!(down.received()[0].headers()["user-agent"], "ours");
    let received = backup.received().remove(0);
    let fields = ["model", "max_tokens", "top_k", "user"].map(|name| &received.json()[name]);
    assert_eq!(
        serde_json::json!(fields),
        serde_json::json!(["7", 9, 20, "a,b"])
    );
    assert_eq!(received.headers()["x-title"], "theirs");
    assert!(!received.headers().contains_key("user-agent"));
}

#[tokio::test]
async fn the_gateways_key_goes_where_the_caller_put_the_token() {
    let provider = Provider::new(TEXT).script(|_| Step::raw(200, "{}"));
    let flags = format!("--token-env CARGO_PKG_VERSION --key-env {KEY_VARIABLE}");
    let (caller, _server) = in_front_of(&provider, &flags).await;
    let token = env!("CARGO_PKG_VERSION");
    let post = |path| Request::post(path).body("{}".to_owned()).unwrap();
    let google = "x-goog-api-key";
    for (request, place) in [
        (
            with_header(post("/v1beta/models/m:countTokens"), google, token),
            google,
        ),
        (
            with_header(post("/v1/models/m:embedContent"), "tower-mend-token", token),
            google,
        ),
        (
            with_header(get("/v1beta/models"), "tower-mend-token", token),
            google,
        ),
        (with_header(get("/v1/models"), google, token), google),
        (get(&format!("/v1/models?key={token}")), google),
        (
            with_header(post("/openai/v1/embeddings"), "api-key", token),
            "api-key",
        ),
    ] {
        assert_eq!(caller.fetch(request).await.status(), 200);
        let received = provider.received().pop().unwrap();
        assert_eq!(
            received.headers().get(place).unwrap(),
            KEY,
            "{}",
            received.uri()
        );
        assert!(!received.headers().contains_key("authorization"));
    }
}

#[tokio::test]
async fn a_websocket_is_told_to_use_http() {
    let provider = Provider::new(TEXT);
    let (caller, _server) = in_front_of(&provider, "").await;
    let request = with_header(get("/v1/responses"), "connection", "Upgrade");

    let response = caller
        .fetch(with_header(request, "upgrade", "WebSocket"))
        .await;
    assert_eq!(response.status(), 426);
    assert_eq!(provider.request_count(), 0);
}

#[tokio::test]
async fn the_upstreams_own_secret_does_not_make_its_callers_one() {
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    let flags = format!("--dialect chat --header-env authorization={KEY_VARIABLE}");
    let caller = gateway(&server.url(), &flags).await;
    let asked = async |key: &str, body: Value| {
        let request = Request::post("/v1/responses").header("authorization", key);
        caller.fetch(request.body(body.to_string()).unwrap()).await
    };
    let first = asked(
        "Bearer ann",
        json!({"model": "m", "input": "A private matter."}),
    )
    .await;
    let id = serde_json::from_slice::<Value>(first.body()).unwrap()["id"].take();
    let next = json!({"model": "m", "input": "And?", "previous_response_id": id});

    assert_eq!(asked("Bearer bob", next.clone()).await.status(), 400);
    assert_eq!(provider.request_count(), 1);
    assert_eq!(asked("Bearer ann", next).await.status(), 200);
}

#[tokio::test]
async fn a_caller_overrides_no_part_of_the_upstreams_url() {
    let provider = Provider::new(TEXT).script(|_| Step::raw(200, "{}"));
    let server = provider.serve().await.unwrap();
    let caller = gateway(&format!("{}/team?api-version=2", server.url()), "").await;
    for path in ["/../other/v1/models", "/v1/%2E%2e/models"] {
        assert_eq!(caller.fetch(get(path)).await.status(), 400);
    }
    caller.fetch(get("/v1/models?api-version=1&limit=5")).await;

    let received = provider.received();
    let targets = received.iter().map(|it| it.uri().path_and_query().unwrap());
    assert_eq!(
        Vec::from_iter(targets),
        ["/team/v1/models?limit=5&api-version=2"]
    );
}
