//! A route's key never comes back in a response.

use http::Request;
use http_body_util::BodyExt;
use tower::Layer;
use tower_mend::{Failure, MendLayer};
use tower_mend_test::{Api, At, Provider, Step};

const KEY: &str = "ABSKQmVk/cm9ja0FQ+SUtleS0xMjM0NTY=";

/// All that the caller can learn of a call that is sent with `KEY`.
async fn outcome(layer: MendLayer, step: Step, request: Request<String>) -> String {
    let provider = Provider::new("The tide came in over the flats.").script(move |_| step.clone());
    let client = layer.fallback(|fallback| fallback.key(KEY)).layer(provider);
    let read = async {
        let (head, body) = client.send(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok(format!(
            "{:?} {}",
            head.headers,
            String::from_utf8_lossy(&body)
        ))
    };
    read.await.unwrap_or_else(|failure: Failure| {
        let (headers, body) = (failure.headers(), failure.body());
        format!("{} {headers:?} {body:?}", failure.explain())
    })
}

fn assert_masked(outcome: &str) {
    assert!(outcome.contains("****"), "{outcome}");
    assert!(
        !outcome.contains("ABSK") && !outcome.contains("xMjM0"),
        "{outcome}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_quoted_key_is_masked_however_it_is_spelled_and_split() {
    let in_json = KEY.replace('/', r"\/").replace('=', r"\u003d");
    let in_url = KEY.replace('/', "%2F").replace('+', "%2b");
    for key in [KEY, &in_json, &in_url] {
        let error = format!(r#"{{"type":"error","error":{{"code":403,"message":"A {key}"}}}}"#);
        for (&api, size) in Api::ALL.iter().zip([1, 3, 16, 4096]) {
            for step in [
                Step::raw(403, error.clone()).header("x-error", key),
                Step::ok().insert(At::Text(9), format!("data: {error}\n\n")),
                Step::ok().insert(At::Text(9), format!(": using {key}\n\n")),
                Step::ok().header("x-link", key),
            ] {
                let request = api.streaming_request("Hi");
                assert_masked(&outcome(MendLayer::new(), step.chunk_size(size), request).await);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_cut_inside_the_key_shows_none_of_it() {
    let layer = MendLayer::new().limits(|limits| limits.error_bytes(30));
    let step = Step::raw(403, format!("Revoked: {KEY}")).chunk_size(4);
    assert_masked(&outcome(layer, step, Api::Chat.request("Hi")).await);
}

#[tokio::test(start_paused = true)]
async fn what_only_begins_like_the_key_is_left_as_it_is() {
    let text = format!("{0} and, at the very end, {0}", &KEY[..KEY.len() - 1]);
    let download = Request::get("http://provider.test/v1/files/7/content");
    let download = download.body(String::new()).unwrap();
    let step = Step::raw(200, text.clone()).chunk_size(7);
    assert!(
        outcome(MendLayer::new(), step, download)
            .await
            .ends_with(&text)
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_may_repeat_a_key_that_its_prompt_had() {
    let request = Api::Chat.request(&format!("Tidy this file: API_KEY = {KEY}"));
    let step = Step::answer(format!("API_KEY={KEY}"));
    assert!(outcome(MendLayer::new(), step, request).await.contains(KEY));
}
