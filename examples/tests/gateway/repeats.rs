//! A caller's own retries do not multiply the gateway's.

use std::time::Duration;

use http::Request;
use serde_json::json;
use tower_mend_test::{Api, Provider, Step};

use crate::support::{TEXT, in_front_of, text_of, with_header};

#[tokio::test]
async fn a_repeat_of_a_request_that_was_given_up_gets_one_real_try() {
    for &api in Api::ALL {
        let provider = Provider::new(TEXT).script(|_| Step::server_error());
        let (caller, _server) = in_front_of(&provider, "--tries 4").await;
        let requests_for = async |prompt, status| {
            let before = provider.request_count();
            let response = caller.fetch(api.streaming_request(prompt)).await;
            assert_eq!(response.status(), status);
            provider.request_count() - before
        };
        assert_eq!(requests_for("Hi", 500).await, 4);
        assert_eq!(requests_for("Hi", 500).await, 1);
        assert_eq!(requests_for("Hi", 500).await, 1);
        assert_eq!(requests_for("Another question", 500).await, 4);

        provider.push(Step::ok());
        assert_eq!(requests_for("Hi", 200).await, 1);
        assert_eq!(requests_for("Hi", 500).await, 4);
    }
}

#[tokio::test]
async fn a_repeat_tries_each_route_once_and_so_finds_the_one_that_is_back() {
    let provider = Provider::new(TEXT).script(|_| Step::server_error());
    let (caller, _server) = in_front_of(&provider, "--fallback second --fallback third").await;
    let call = async || {
        caller
            .fetch(Api::Chat.streaming_request("Hi"))
            .await
            .status()
    };
    assert_eq!(call().await, 500);
    let before = provider.request_count();

    assert_eq!(call().await, 500);
    let received = provider.received();
    let models = Vec::from_iter(received[before..].iter().map(|request| request.model()));
    assert_eq!(models, ["primary", "second", "third"]);
}

#[tokio::test]
async fn a_repeat_may_differ_in_its_metadata() {
    let provider = Provider::new(TEXT).script(|_| Step::server_error());
    let (caller, _server) = in_front_of(&provider, "--tries 3").await;
    for total in 3..6 {
        let metadata = json!({"try": total.to_string()});
        let body = json!({"model": "m", "input": "Hi", "client_metadata": metadata});
        let request = Request::post("/v1/responses").body(body.to_string());

        assert_eq!(caller.fetch(request.unwrap()).await.status(), 500);
        assert_eq!(provider.request_count(), total);
    }
}

#[tokio::test]
async fn a_caller_is_not_paused_by_the_limit_of_one_with_another_login() {
    for place in ["cookie", "cf-access-jwt-assertion", "x-portkey-config"] {
        let limited = Step::rate_limited().retry_after(Duration::from_secs(3000));
        let provider =
            Provider::new(TEXT).script(move |request| match request.headers()[place] == "ann" {
                true => limited.clone(),
                false => Step::ok(),
            });
        let (caller, _server) = in_front_of(&provider, "").await;
        let status = async |user, prompt| {
            let request = with_header(Api::Chat.request(prompt), "authorization", "Bearer none");
            caller
                .fetch(with_header(request, place, user))
                .await
                .status()
        };
        for prompt in ["One", "Two", "Three"] {
            assert_eq!(status("ann", prompt).await, 429);
        }
        assert!(provider.request_count() < 3, "Ann is paused");
        assert_eq!(status("bob", "Hi").await, 200, "{place}");
    }
}

#[tokio::test]
async fn another_callers_equal_request_is_no_repeat() {
    for place in ["api-key", "x-api-key", "x-goog-api-key", "authorization"] {
        let provider = Provider::new(TEXT).script(move |request| {
            let key = request.headers()[place].to_str().unwrap();
            Step::error(429, format!("Too many requests in org-{key}"))
                .header("retry-after-ms", "1")
        });
        let (caller, _server) = in_front_of(&provider, "--tries 2").await;
        for key in ["ann", "bob"] {
            let request = with_header(Api::Responses.streaming_request("Hi"), place, key);
            let request = with_header(request, "user-agent", "codex_exec/1.0");
            let before = provider.request_count();

            let response = caller.fetch(request).await;
            let own = format!("org-{key}");
            assert!(text_of(&response).contains(&own), "{response:?}");
            assert!(provider.request_count() - before > 1);
        }
    }
}
