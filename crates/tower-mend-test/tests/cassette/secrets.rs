//! No credential reaches the file.

use std::io::ErrorKind::ConnectionRefused;

use http::HeaderName;
use tower::Layer;
use tower_mend_test::cassette::{ErrorKind, Mode};

use crate::support::Beat::{Fail, Head};
use crate::support::{Sent, Shelf, ask, body, client, data, header, ok, post, watch};

const KEY: &str = "made-up/KEY+0123";

fn with_header(mut request: Sent, name: &'static str, value: &str) -> Sent {
    request.headers_mut().append(name, value.parse().unwrap());
    request
}

/// The key, in each place that a request can carry one.
fn carriers() -> Vec<Sent> {
    let in_header = |name, value: &str| with_header(post("/", "{}"), name, value);
    vec![
        in_header("x-api-key", KEY),
        in_header("x-anything", KEY),
        in_header("authorization", &format!("Bearer {KEY}")),
        in_header("authorization", "Basic bWU6bWFkZS11cC9LRVkrMDEyMw=="),
        in_header("cookie", &format!("theme=dark; id={KEY}")),
        post(&format!("/?alt=sse&key={KEY}"), "{}"),
        post("/?anything=made-up%2FKEY%2B0123", "{}"),
        post("http://me:made-up%2FKEY%2B0123@a.test/", "{}"),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_key_that_the_server_echoes_is_redacted() {
    let echo = format!(r#"bad key {KEY}, "made-up\/KEY+0123", ?k=made-up%2FKEY%2B0123."#);
    for request in carriers() {
        let shelf = Shelf::recorded([(
            request,
            vec![Head(401), header("request-id", KEY), data(&echo)],
        )])
        .await;
        assert!(!shelf.text().contains("made-up"), "{}", shelf.text());
        let seen = watch(&shelf.player().await, post("/", "{}")).await;
        assert_eq!(
            body(&seen),
            r#"bad key [REDACTED], "[REDACTED]", ?k=[REDACTED]."#
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_redacted_across_chunks_and_at_a_cut() {
    let echo = format!("é{KEY}é{KEY}{}", &KEY[..KEY.len() - 1]);
    for size in 1..=echo.len() {
        let script: Vec<_> = [Head(200)]
            .into_iter()
            .chain(echo.as_bytes().chunks(size).map(data))
            .collect();
        let shelf =
            Shelf::recorded([(with_header(ask("{}"), "x-api-key", KEY), script.clone())]).await;
        let seen = watch(&shelf.player().await, ask("{}")).await;
        assert_eq!(body(&seen), "é[REDACTED]é[REDACTED][REDACTED]");
        assert_eq!(seen.len(), script.len());
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_quotes_the_url_loses_its_query_and_userinfo() {
    let request = post("http://me:pw@a.test/v1?key=k1", "{}");
    let text = Shelf::recorded([(request, vec![Fail(ConnectionRefused)])])
        .await
        .text();
    assert!(
        text.contains("could not send to http://a.test/v1: "),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn only_known_and_requested_response_headers_are_kept() {
    let shelf = Shelf::new();
    let recorder = shelf
        .open(Mode::Record)
        .await
        .keep_header(HeaderName::from_static("x-region"));
    let kept = [
        header("x-ratelimit-remaining-tokens", "9"),
        header("x-region", "eu"),
    ];
    let dropped = [
        header("set-cookie", &format!("id={KEY}; Secure")),
        header("x-account", "7"),
    ];
    let script = [&[Head(200)], &kept[..], &dropped, &[data(KEY)]].concat();
    assert_eq!(
        watch(&recorder.layer(client([script.clone()])), ask("{}")).await,
        script
    );
    recorder.save().await.unwrap();

    let seen = watch(&shelf.player().await, ask("{}")).await;
    assert_eq!(
        seen,
        [&[Head(200)], &kept[..], &[data("[REDACTED]")]].concat()
    );
}

#[tokio::test(start_paused = true)]
async fn ordinary_header_values_are_left_in_the_answer() {
    let request = || ask(r#"{"model":"some-model-5"}"#);
    let headers = [
        ("x-model", "some-model-5"),
        ("x-role", "assistant"),
        ("accept", "application/json"),
        ("x-api-key", "test"),
    ];
    let sent = headers.into_iter().fold(request(), |sent, (name, value)| {
        with_header(sent, name, value)
    });
    let answer = ok("some-model-5, the latest assistant, writes application/json");
    let shelf = Shelf::recorded([(sent, answer.clone())]).await;
    assert_eq!(watch(&shelf.player().await, request()).await, answer);
}

#[tokio::test(start_paused = true)]
async fn a_key_in_the_path_or_body_is_redacted_and_matches_its_stand_in() {
    let request = |key: &str| {
        post(
            &format!("/bot{key}/send"),
            format!(r#"{{"token":"{key}"}}"#),
        )
    };
    let shelf = Shelf::new();
    let recorder = shelf.open(Mode::Record).await.redact(KEY);
    watch(&recorder.layer(client([ok("hi")])), request(KEY)).await;
    recorder.save().await.unwrap();
    assert!(!shelf.text().contains("made-up"));

    let player = shelf
        .open(Mode::Replay)
        .await
        .redact("stand-in")
        .without_client();
    assert_eq!(watch(&player, request("stand-in")).await, ok("hi"));
}

#[tokio::test(start_paused = true)]
async fn a_stand_in_key_that_is_a_word_of_the_prompt_still_matches() {
    let request = |key| with_header(ask(r#""a placeholder""#), "x-api-key", key);
    let shelf = Shelf::recorded([(request(KEY), ok("hi"))]).await;
    assert_eq!(
        watch(&shelf.player().await, request("placeholder")).await,
        ok("hi")
    );
}

#[tokio::test(start_paused = true)]
async fn a_compressed_response_is_not_saved() {
    let shelf = Shelf::new();
    let recorder = shelf.open(Mode::Record).await;
    let script = vec![
        Head(401),
        header("content-encoding", "gzip"),
        data([0x1f, 0x8b]),
    ];
    watch(&recorder.layer(client([script])), ask("{}")).await;
    assert_eq!(
        recorder.save().await.unwrap_err().kind(),
        ErrorKind::Compressed
    );
    assert!(!shelf.path.exists());
}
