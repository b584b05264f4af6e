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

#[tokio::test(start_paused = true)]
async fn a_key_is_redacted_however_it_is_escaped() {
    let spellings = [
        r"made-up/KEY\u002B0123",
        r"\u006dade-up\u002fKEY\u002b012\u0033",
        "made-up%2fKEY%2b0123",
        r"made%2Dup\/KEY+0123",
    ];
    for key in spellings {
        let text = |key| format!(r#"{{"\u0041":"%41 {key}\"%"}}"#);
        let request = |key| with_header(ask(&text(key)), "x-api-key", KEY);
        let shelf = Shelf::recorded([(request(key), ok(&text(key)))]).await;
        assert!(!shelf.text().contains("KEY"), "{}", shelf.text());
        let seen = watch(&shelf.player().await, request(KEY)).await;
        assert_eq!(seen, ok(&text("[REDACTED]")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_one_exchange_uses_is_redacted_in_the_others() {
    let signed = |token| with_header(ask("{}"), "authorization", &format!("Bearer {token}"));
    let shelf = Shelf::recorded([
        (post("/login", ""), ok(KEY)),
        (signed(KEY), ok("hi")),
        (post("/logout", KEY), ok("bye")),
    ])
    .await;
    assert!(!shelf.text().contains("made-up"), "{}", shelf.text());

    let player = shelf.player().await;
    assert_eq!(watch(&player, post("/login", "")).await, ok("[REDACTED]"));
    assert_eq!(watch(&player, signed("[REDACTED]")).await, ok("hi"));
    assert_eq!(
        watch(&player, post("/logout", "[REDACTED]")).await,
        ok("bye")
    );
}

#[tokio::test(start_paused = true)]
async fn a_value_that_only_may_be_a_key_is_left_in_other_exchanges() {
    let shelf = Shelf::recorded([
        (with_header(ask("1"), "x-model", "some-model-5"), ok("hi")),
        (ask("some-model-5"), ok("some-model-5")),
    ])
    .await;
    let seen = watch(&shelf.player().await, ask("some-model-5")).await;
    assert_eq!(seen, ok("some-model-5"));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_streams_a_secret_in_pieces_is_not_saved() {
    let event = |text| {
        data(format!(
            "data: {{\"id\":\"a\",\"parts\":[{{\"text\":\"{text}\"}}]}}\r\n\r\n"
        ))
    };
    for (pieces, outcome) in [
        (["It is ma", "de-up/K", "EY+0123."], Err(ErrorKind::Secret)),
        (["It is ", KEY, "."], Ok(())),
    ] {
        let shelf = Shelf::new();
        let recorder = shelf.open(Mode::Record).await.redact(KEY);
        let script = [&[Head(200)], &pieces.map(event)[..]].concat();
        watch(&recorder.layer(client([script])), ask(KEY)).await;
        assert_eq!(recorder.save().await.map_err(|error| error.kind()), outcome);
        assert_eq!(shelf.path.exists(), outcome.is_ok());
    }
}
