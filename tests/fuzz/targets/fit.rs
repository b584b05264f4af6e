//! Any URL and limit headers are read, and a request that is fitted to a refusal stays JSON.
#![no_main]

use std::time::{Duration, SystemTime};

use fuzz::{DIALECTS, conversation, dialect, fields, input, is_json, request, sow};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;
use tower_mend_wire::endpoint::rate_limits::{RequestSize, readings};
use tower_mend_wire::endpoint::{self, Platform};
use tower_mend_wire::errors::from_response;
use tower_mend_wire::fit::{Drops, leave_origin, remedies};

const HEADERS: &str = "anthropic-beta: a,b
x-ratelimit-limit-tokens: 9000
x-ratelimit-remaining-tokens: 10
x-ratelimit-reset-tokens: 1m0.5s
anthropic-ratelimit-requests-limit: 50
anthropic-ratelimit-requests-remaining: 49
anthropic-ratelimit-requests-reset: 2026-01-05T10:00:20Z";

const REFUSALS: [&str; 4] = [
    "max_tokens: 9 > 8, which is the maximum allowed. Unexpected anthropic-beta `b`",
    "roles must alternate; role 'user' after role 'tool'; system role not supported",
    "call_id is too long; reasoning_effort is unsupported with tools; invalid signature",
    "unknown name \"id\"; missing signature; anyOf at the top level of a strict schema",
];

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for ((api, dialect), choices) in DIALECTS.into_iter().zip(0..) {
        let url = api.streaming_request("Hi").uri().to_string();
        for refusal in REFUSALS {
            let parts = [&url, HEADERS, refusal, &conversation(dialect)];
            seeds.push(input(choices, &parts.map(str::as_bytes)));
        }
    }
    seeds
}

fn headers(lines: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        let value = HeaderValue::from_bytes(&value[1..]).ok()?;
        Some((HeaderName::from_bytes(name).ok()?, value))
    };
    let lines = lines.split(|byte| *byte == b'\n');
    lines.filter_map(header).collect()
}

fn check(data: &[u8]) {
    let (choices, [url, lines, message, body]) = fields(data);
    let (api, dialect) = dialect(choices);
    let (headers, now) = (headers(lines), SystemTime::UNIX_EPOCH);
    for reading in readings(&headers, Duration::ZERO, || now).iter().flatten() {
        assert!(reading.limit >= 1.0 && (0.0..=reading.limit).contains(&reading.remaining));
        assert!(reading.reset.iter().all(|reset| reset.end().is_finite()));
    }

    let mut request = request(api, body);
    request.head_mut().headers.extend(headers);
    if let Ok(url) = url.try_into() {
        request.head_mut().uri = url;
    }
    assert!(RequestSize::of(&request, Some(dialect)).input <= body.len() as f64);
    endpoint::caller(request.head());
    endpoint::operation(&request, Some(dialect));
    endpoint::question(body);
    endpoint::strip_credentials(request.head_mut());
    endpoint::set_model(&mut request, "backup");

    let (mut drops, platform) = (Drops::new(&[]), Platform::at(&request.head().uri));
    if let Err(reason) = leave_origin(&mut request, Some(dialect), &mut drops) {
        assert!(!reason.to_string().contains(['\r', '\n', '"']));
    }
    let refusal = json!({"error": {"message": String::from_utf8_lossy(message)}});
    let (status, refusal) = (StatusCode::BAD_REQUEST, refusal.to_string().into());
    let refusal = from_response(status, HeaderMap::new(), refusal, now);
    for remedy in remedies(&refusal, &request, dialect) {
        (remedy.adjustment).apply(&mut request, (dialect, platform), &mut drops);
    }
    assert!(is_json(request.body()) || !is_json(body));
}

libfuzzer_sys::fuzz_target!(init: sow("fit", seeds()), |data: &[u8]| check(data));
