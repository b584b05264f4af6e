//! Any file opens or is refused, and whatever is recorded replays as it came.
#![no_main]

use std::path::Path;
use std::time::Duration;

use fuzz::{block_on, chunks, fields, input, sow};
use http::Request;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tower::{Layer, ServiceExt};
use tower_mend_test::cassette::{Cassette, CassetteLayer, Mode};
use tower_mend_test::{At, Provider, Step};

const RECORDS: u8 = 1;
const RESETS: u8 = 2;
const URL: &str = "http://provider.test/any";
const KEY: &str = "sk-0123456789abcdefghij";

/// The body as far as it came, and whether it was whole. `None` if it had no head, or no end.
async fn play(
    cassette: Cassette,
    method: &str,
    path: &str,
    body: &[u8],
) -> Option<(Vec<u8>, bool)> {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("x-api-key", KEY);
    let request = request
        .body(Full::<bytes::Bytes>::from(body.to_vec()))
        .ok()?;
    let read = async {
        let response = cassette.oneshot(request).await;
        // A miss compares the request with those in the file, to explain itself.
        let (mut body, mut bytes) = (response.map_err(|e| e.to_string()).ok()?, Vec::new());
        while let Some(frame) = body.frame().await {
            match frame {
                Ok(frame) => bytes.extend(frame.into_data().unwrap_or_default()),
                Err(_) => return Some((bytes, false)),
            }
        }
        Some((bytes, true))
    };
    tokio::time::timeout(Duration::from_secs(60), read)
        .await
        .ok()?
}

async fn open(path: &Path, file: &[u8], body: &[u8]) {
    std::fs::write(path, file).expect("the directory is writable");
    let Ok(layer) = CassetteLayer::open(path, Mode::Replay).await else {
        return;
    };
    let player = layer.timed(true).without_client();
    let file: Value = serde_json::from_slice(file).unwrap_or_default();
    for exchange in file["exchanges"].as_array().into_iter().flatten() {
        let request = &exchange["request"];
        let text = |name| request[name].as_str().unwrap_or_default();
        for body in [request["body"]["json"].to_string().as_bytes(), body] {
            play(player.clone(), text("method"), text("path"), body).await;
        }
    }
}

async fn record(path: &Path, response: &[u8], body: &[u8], choices: u8) {
    let mut step = Step::raw_stream(chunks(response, choices));
    if choices & RESETS != 0 {
        step = step.reset(At::EventsLeft(0));
    }
    let recorder = CassetteLayer::open(path, Mode::Record)
        .await
        .expect("no file is read");
    let live = play(
        recorder.layer(Provider::new("").steps([step])),
        "POST",
        URL,
        body,
    )
    .await;
    assert_eq!(live, Some((response.to_vec(), choices & RESETS == 0)));
    recorder.save().await.expect("the recording is small");

    let file = std::fs::read_to_string(path).expect("a cassette is text");
    assert!(!file.contains(KEY));
    let player = CassetteLayer::open(path, Mode::Replay)
        .await
        .expect("a saved cassette opens");
    let replayed = play(player.without_client(), "POST", URL, body).await;
    let replayed = replayed.expect("the same request is found");
    assert!(!String::from_utf8_lossy(&replayed.0).contains(KEY));
    // The start of a key is redacted too, where a cut may have taken the rest.
    if !String::from_utf8_lossy(response).contains(&KEY[..4]) {
        assert_eq!(Some(replayed), live);
    }
}

fn seeds() -> [Vec<u8>; 3] {
    let file =
        include_bytes!("../../../crates/tower-mend-test/tests/cassette/fixtures/version-1.json");
    let body = br#"{"b":[1.0,"\u00e9",null],"a":{"model":"m"}}"#;
    [
        input(0, &[file, body]),
        input(RECORDS, &["data: 三\n\ndata: [DONE]\n\n".as_bytes(), body]),
        input(RECORDS | RESETS, &[KEY.as_bytes(), KEY.as_bytes()]),
    ]
}

libfuzzer_sys::fuzz_target!(init: sow("cassette", seeds()), |data: &[u8]| {
    let (choices, [first, body]) = fields(data);
    let directory = tempfile::tempdir().expect("a temporary directory");
    let path = directory.path().join("cassette.json");
    match choices & RECORDS {
        0 => block_on(open(&path, first, body)),
        _ => block_on(record(&path, first, body, choices)),
    }
});
