//! Any error response is a failure, whose hint is the server's and whose text forges nothing.
#![no_main]

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fuzz::{DIALECTS, dialect, fields, input, served, sow};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_sse::Decoder;
use tower_mend_test::Step;
use tower_mend_wire::Dialect;
use tower_mend_wire::errors::from_response;
use tower_mend_wire::read::StreamReader;

const HEADERS: [&str; 4] = ["retry-after", "retry-after-ms", "date", "x-should-retry"];
const STATUSES: [u16; 16] = [
    429, 301, 400, 401, 402, 403, 404, 408, 409, 413, 422, 500, 502, 503, 529, 999,
];

fn raised_by(dialect: Dialect, event: Bytes) -> Option<Failure> {
    let mut reader = StreamReader::new(dialect, Default::default());
    reader.push(event);
    reader.next_event().err().map(Failure::from)
}

/// Written back to the caller, `failure` is JSON, and whole events that are read as an error.
fn relay(dialect: Dialect, failure: &Failure) {
    assert!(!failure.to_string().contains(['\r', '\n']), "{failure}");
    let (format, reply) = (dialect.format(), failure.reply());
    let body: Value = serde_json::from_str(&format.error_body(&reply)).expect("JSON");
    assert!(body["error"]["message"].is_string());

    let (event, mut decoder) = (
        format.error_event(&reply, &Default::default()),
        Decoder::new(),
    );
    decoder.push(event.clone());
    let mut framed = Vec::new();
    while let Some(frame) = decoder.next_frame().expect("small") {
        framed.extend_from_slice(frame.wire());
    }
    assert_eq!(framed, event);
    raised_by(dialect, event).expect("an error event raises");
}

fn seeds() -> Vec<Vec<u8>> {
    let (date, later) = (
        b"Sun, 06 Nov 1994 08:49:37 GMT",
        b"Sunday, 06-Nov-94 08:50:00 GMT",
    );
    let mut seeds = vec![
        input(
            0,
            &[b"Please try again in 6m0.5s.", b"1.5", b"20", b"", b"true"],
        ),
        input(0, &[br#"{"error":{"message":"retry after 20 seconds"}}"#]),
        input(0, &[b"<html>", later, b"", date]),
    ];
    for ((api, _), choices) in DIALECTS.into_iter().zip(0..) {
        for step in [
            Step::rate_limited(),
            Step::overloaded(),
            Step::error(400, "too long"),
        ] {
            let body = served(api, false, step.retry_after(Duration::from_secs(7)));
            seeds.push(input(choices, &[&body]));
        }
    }
    seeds
}

libfuzzer_sys::fuzz_target!(init: sow("errors", seeds()), |data: &[u8]| {
    let (choices, [body, values @ ..]) = fields::<5>(data);
    let mut headers = HeaderMap::new();
    for (name, value) in HEADERS.into_iter().zip(values).filter(|(_, value)| !value.is_empty()) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            headers.insert(name, value);
        }
    }
    let status = StatusCode::from_u16(STATUSES[usize::from(choices >> 4)]).expect("a status");
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let failure = Failure::from(from_response(status, headers, Bytes::copy_from_slice(body), now));
    assert_eq!((failure.status(), &failure.body()[..]), (Some(status), body));

    let is_digits = values[0].iter().all(u8::is_ascii_digit) && values[1].is_empty();
    // A hint of zero gives way to one in the body.
    let seconds = String::from_utf8_lossy(values[0]).parse::<NonZeroU32>().ok();
    if let Some(seconds) = seconds.filter(|_| is_digits) {
        let hint = match failure.kind() {
            FailureKind::Quota | FailureKind::ContextOverflow => None,
            _ => Some(Duration::from_secs(seconds.get().into())),
        };
        assert_eq!(failure.retry_after(), hint);
    }

    let dialect = dialect(choices).1;
    relay(dialect, &failure);
    let in_stream = tower_mend_sse::encode(Some("error"), &String::from_utf8_lossy(body));
    relay(dialect, &raised_by(dialect, in_stream).expect("an error event raises"));
});
