//! The file: its version, re-saving, damage and size.

use std::io;

use tower::Layer;
use tower_mend_test::cassette::{CassetteLayer, ErrorKind, Mode};

use crate::replay::every_shape;
use crate::support::Beat::{Fail, Head};
use crate::support::{Shelf, ask, client, data, ok, watch};

/// Every later release must replay this file. Never regenerate it.
const VERSION_1: &str = include_str!("fixtures/version-1.json");
const REQUEST: &str =
    r#"{"model":"m","temperature":0.7,"messages":[{"role":"user","content":"Hi\n好"}]}"#;

async fn replays_every_shape(text: &str) {
    let player = Shelf::holding(text)
        .open(Mode::Replay)
        .await
        .timed(true)
        .without_client();
    for script in every_shape() {
        assert_eq!(watch(&player, ask(REQUEST)).await, script);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_1_cassette_replays() {
    replays_every_shape(VERSION_1).await;
}

#[tokio::test(start_paused = true)]
async fn a_resaved_cassette_replays_the_same() {
    let sorted_and_compact = serde_json::from_str::<serde_json::Value>(VERSION_1)
        .unwrap()
        .to_string();
    for text in [
        VERSION_1.replace('\n', "\r\n"),
        VERSION_1.replace("  ", "\t"),
        VERSION_1.replace('好', "\\u597d").replace('/', "\\/"),
        format!("\u{feff}{VERSION_1}\n\n"),
        sorted_and_compact,
    ] {
        replays_every_shape(&text).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_chunk_is_one_readable_line() {
    let text = Shelf::recorded([(ask(REQUEST), ok("data: 好\n\n"))])
        .await
        .text();
    assert!(
        text.lines()
            .any(|line| line.trim() == r#"{"after_ms":0,"text":"data: 好\n\n"}"#),
        "{text}"
    );
}

#[tokio::test]
async fn damage_is_reported_with_its_line_and_never_recorded_over() {
    for (good, bad) in [
        ("\"status\": 429", "\"status\": 42"),
        ("\"status\": 429", "\"staus\": 429"),
        ("\"status\": 429", "<<<<<<< HEAD"),
        ("retry-after: 2", "retry-after: 2\\r\\nx: y"),
        ("\"base64\":\"", "\"base64\":\"!"),
        ("POST", "POST "),
        ("\"ConnectionReset\"", "\"Reset\""),
        ("\"after_ms\": 250", "\"after_ms\": -1"),
    ] {
        let line = VERSION_1
            .lines()
            .position(|line| line.contains(good))
            .unwrap()
            + 1;
        let shelf = Shelf::holding(VERSION_1.replacen(good, bad, 1));
        let error = CassetteLayer::open(&shelf.path, Mode::RecordMissing)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(
            error.to_string().contains(&format!("at line {line} ")),
            "{bad} on {line}: {error}"
        );
    }
}

#[tokio::test]
async fn what_is_not_a_version_1_cassette_is_named() {
    let no_response = r#"{"version":1,"exchanges":[{"request":{"method":"GET","path":"/","body":{"text":""}},"end":{"complete":{}}}]}"#;
    for (bytes, kind, why) in [
        (
            &br#"{"tracks":[],"version":2}"#[..],
            ErrorKind::Version,
            "version 2",
        ),
        (b"{\n\xff", ErrorKind::Damaged, "not UTF-8 at line 2"),
        (b"", ErrorKind::Damaged, "line 1"),
        (&VERSION_1.as_bytes()[..100], ErrorKind::Damaged, "EOF"),
        (no_response.as_bytes(), ErrorKind::Damaged, "no `response`"),
    ] {
        let error = CassetteLayer::open(&Shelf::holding(bytes).path, Mode::Replay)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(
            error.to_string().contains(why) && error.to_string().contains("test.json"),
            "{error}"
        );
    }
    let error = CassetteLayer::open(&Shelf::new().path, Mode::Replay)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn saving_after_a_pure_replay_leaves_the_file_alone() {
    let resaved = VERSION_1.replace('\n', "\r\n");
    let shelf = Shelf::holding(&resaved);
    for mode in [Mode::Replay, Mode::RecordMissing] {
        let layer = shelf.open(mode).await;
        watch(&layer.layer(client([])), ask(REQUEST)).await;
        layer.save().await.unwrap();
        assert_eq!(shelf.text(), resaved);
    }
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn saving_swaps_in_a_whole_new_file() {
    let shelf = Shelf::holding(VERSION_1);
    let reader = std::fs::File::open(&shelf.path).unwrap();
    shelf.open(Mode::Record).await.save().await.unwrap();
    assert_eq!(io::read_to_string(reader).unwrap(), VERSION_1);
    assert_eq!(shelf.open(Mode::Replay).await.unplayed(), 0);
    assert_eq!(
        std::fs::read_dir(shelf.path.parent().unwrap())
            .unwrap()
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn past_the_size_limit_nothing_is_read_recorded_or_saved() {
    let shelf = Shelf::holding(VERSION_1);
    let open = |mode, limit| CassetteLayer::open_with_limit(&shelf.path, mode, limit);
    open(Mode::Replay, VERSION_1.len()).await.unwrap();
    assert_eq!(
        open(Mode::Replay, VERSION_1.len() - 1)
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::TooLarge
    );

    for chunk in ["", "data: more\n\n"] {
        let recorder = open(Mode::Record, 1000).await.unwrap();
        let long = [vec![Head(200)], vec![data(chunk); 1000]].concat();
        let seen = watch(&recorder.layer(client([long])), ask("{}")).await;
        assert_eq!(seen.last(), Some(&Fail(io::ErrorKind::InvalidInput)));
        assert_eq!(
            recorder.save().await.unwrap_err().kind(),
            ErrorKind::TooLarge
        );
    }

    // Small in memory, but too large once escaped: a file that could not be opened is not written.
    let recorder = open(Mode::Record, 1000).await.unwrap();
    watch(&recorder.layer(client([ok(&"\0".repeat(500))])), ask("{}")).await;
    assert_eq!(
        recorder.save().await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    assert_eq!(shelf.text(), VERSION_1);
}
