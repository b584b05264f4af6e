//! The gateway's own keys stay with it.

use tower_mend_gateway::Gateway;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::{KEY, KEY_VARIABLE, TEXT, gateway, get, in_front_of, options, text_of};

const LONG_KEY: &str = "AIzaSyD-held-by-the-gateway";

#[tokio::test]
async fn a_key_that_an_error_quotes_is_masked() {
    let quote = format!("Consumer 'api_key:{KEY}' has been suspended.");
    let event = format!(r#"data: {{"type":"error","error":{{"code":403,"message":"{quote}"}}}}"#);
    for &api in Api::ALL {
        for step in [
            Step::error(403, &quote).header("www-authenticate", &quote),
            Step::ok().insert(At::Text(60), format!("{event}\n\n")),
        ] {
            let provider = Provider::new(TEXT).script(move |_| step.clone());
            let flags = format!("--key-env {KEY_VARIABLE}");
            let (caller, _server) = in_front_of(&provider, &flags).await;

            let response = caller.fetch(api.streaming_request("Hi")).await;
            assert!(text_of(&response).contains("has been suspended"));
            assert!(!format!("{response:?}").contains(KEY), "{response:?}");
        }
    }
}

#[tokio::test]
async fn a_key_in_the_upstreams_url_is_masked_in_any_response() {
    for pair in [format!("key={LONG_KEY}"), format!("pass={LONG_KEY}%3D")] {
        let link = format!("https://files.example/upload?{pair}&id=7");
        for status in [200, 307, 403] {
            let step = Step::raw(status, link.clone()).header("location", &link);
            let provider = Provider::new(TEXT).steps([step.chunk_size(5)]);
            let server = provider.serve().await.unwrap();
            let caller = gateway(&format!("{}?{pair}", server.url()), "").await;

            let response = caller.fetch(get("/v1beta/files")).await;
            let masked = link.replace(&pair, &"*".repeat(pair.len()));
            assert_eq!(text_of(&response), masked);
            assert_eq!(response.headers()["location"], masked);
        }
    }
}

#[tokio::test]
async fn a_parameter_with_any_name_is_masked_but_an_answer_may_have_the_same_words() {
    let name = "a-project-with-a-long-name";
    let backup = Provider::new(name).steps([Step::ok().header("x-link", format!("/?k={name}"))]);
    let server = backup.serve().await.unwrap();
    let down = Provider::new(TEXT).script(|_| Step::server_error());
    let route = format!("--route url={}/v1?k={name},dialect=responses", server.url());
    let (caller, _server) = in_front_of(&down, &format!("--tries 1 {route}")).await;

    let response = caller.fetch(Api::Chat.request("Hi")).await;
    assert!(text_of(&response).contains(name), "{response:?}");
    assert!(response.headers()["x-link"].as_bytes().ends_with(b"****"));

    let direct = gateway(&format!("{}?k={name}", server.url()), "").await;
    backup.push(Step::error(401, format!("Bad: {name}")));
    let refused = direct.fetch(Api::Chat.request("Hi")).await;
    assert!(text_of(&refused).contains("Bad: ****"), "{refused:?}");
}

#[tokio::test]
async fn a_secret_header_with_any_name_is_masked_in_any_response() {
    // A test cannot set a variable, and this one of cargo's is as long as a key.
    let secret = &*std::env::var("CARGO_MANIFEST_PATH").unwrap();
    // The last is cut inside the secret, at the limit of an error's body.
    for (status, padding) in [(200, 0), (302, 0), (403, 0), (403, (64 << 10) - 12)] {
        let step = Step::raw(status, " ".repeat(padding) + secret).header("location", secret);
        let provider = Provider::new(TEXT).steps([step]);
        let (caller, _server) =
            in_front_of(&provider, "--header-env x-s=CARGO_MANIFEST_PATH").await;

        let response = caller.fetch(get("/v1/files")).await;
        assert!(text_of(&response).contains("****"), "{status}");
        assert!(!format!("{response:?}").contains(&secret[..12]), "{status}");
    }
}

#[tokio::test]
async fn a_key_in_a_url_is_not_lent_to_the_network() {
    // It is bound but never served.
    for (query, starts) in [
        ("key=secret", false),
        ("alt=json&API_KEY=secret", false),
        ("k=secret", false),
        ("api-version=2025-04-01", true),
    ] {
        let route = format!("--route url=http://127.0.0.1/v1?{query}");
        for (upstream, flags) in [(query, ""), ("", &*route)] {
            let upstream = format!("http://127.0.0.1/?{upstream}");
            let options = options(&upstream, &format!("--listen 0.0.0.0:0 {flags}")).unwrap();
            let bound = Gateway::bind(&options).await;
            assert_eq!(bound.is_ok(), starts, "{upstream} {flags}");
        }
    }
}
