//! A stored call of version 1 must always open. Its fixture is never written again.

use bytes::Bytes;
use tower_mend::FailureKind;
use tower_mend_test::Api;

use crate::simulated_store::Server;
use crate::support::*;

/// A Chat stream that was cut after 24 bytes of text, and whose continuation got a 401.
const CALL_V1: &[u8] = include_bytes!("call-v1.bin");

/// The request of the fixture, which has its fingerprint.
fn request() -> http::Request<String> {
    let body = r#"{"model":"primary","messages":[{"role":"user","content":"Hi"}],"stream":true}"#;
    let request = http::Request::post("http://provider.test/v1/chat/completions");
    request
        .header("idempotency-key", NAME)
        .body(body.to_owned())
        .unwrap()
}

/// What a replica makes of a log with these bytes.
async fn opened(stored: &[u8]) -> (Reader, Result<(), tower_mend::Failure>) {
    let (server, provider) = (Server::default(), provider());
    whole(&Replica::new(&server, &provider).client, request()).await;
    server.set_entries(vec![Bytes::copy_from_slice(stored)]);
    let (replica, mut reader) = (Replica::new(&server, &provider), Reader::default());
    let ended = reader.finish(&replica.client, request()).await;
    (reader, ended)
}

#[tokio::test(start_paused = true)]
async fn a_call_of_version_1_opens_whole() {
    let (reader, ended) = opened(CALL_V1).await;
    assert_eq!(reader.ids.len(), 4);
    let failure = ended.unwrap_err();
    assert_eq!(
        (failure.kind(), failure.message()),
        (FailureKind::Auth, Some("Revoked"))
    );
    assert_eq!(failure.status().unwrap(), 401);
    assert_eq!(
        failure.partial().unwrap().text(),
        "The lighthouse keeper co"
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_version_is_refused_by_name() {
    let mut later = CALL_V1.to_vec();
    later[5] = 2;
    assert_refusal(&opened(&later).await.1.unwrap_err(), 502, "call_unreadable");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cut_short_anywhere_is_continued_or_fails() {
    for length in (1..CALL_V1.len()).step_by(7) {
        if let (reader, Ok(())) = opened(&CALL_V1[..length]).await {
            assert_eq!(reader.message(Api::Chat).text, TEXT, "{length}");
        }
    }
}
