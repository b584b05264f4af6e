//! Whatever part of a request or a reply grows, the memory to translate or splice it grows no faster.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use allocation_counter::measure;
use benches::caller::paused_runtime;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use serde_json::{Value, json};
use tower::{Layer, service_fn};
use tower_mend::{MendLayer, Route};
use tower_mend_test::{Answer, Api, At, Provider, Step};

#[path = "../../../crates/tower-mend-wire/src/translate/tests/growth.rs"]
mod growth;

/// The bytes that are allocated to translate `body`, and the length of what is sent, if anything.
fn cost(from: Api, to: Api, body: String) -> (u64, u64) {
    let mut request = from.request("").map(|_| Full::<Bytes>::from(body));
    request.headers_mut().remove("content-length");
    let route = Route::new().dialect(format!("{to:?}").parse().unwrap());
    request.extensions_mut().insert(route);
    let length = Arc::new(AtomicU64::new(0));
    let seen = length.clone();
    let client = MendLayer::new().layer(service_fn(move |sent: Request<Full<Bytes>>| {
        seen.store(
            http_body::Body::size_hint(sent.body()).lower(),
            Ordering::Relaxed,
        );
        async { Response::builder().status(418).body(String::new()) }
    }));
    let runtime = paused_runtime();
    let allocated = measure(|| _ = runtime.block_on(client.send(request)).unwrap_err());
    (allocated.bytes_total, length.load(Ordering::Relaxed))
}

#[test]
fn memory_and_output_grow_linearly_with_any_part_of_a_request() {
    let (mut sent, mut most) = (0, 0);
    for seed in 0..240 {
        let from = Api::ALL[seed % 4];
        let to = Api::ALL[(seed + 1 + seed / 4 % 3) % 4];
        let [small, large] = [64, 512].map(|scale| {
            let body = growth::request(&format!("{from:?}"), seed as u64, scale);
            (body.len() as u64, cost(from, to, body))
        });
        let ((input, (allocated, output)), case) =
            (large, format!("seed {seed}: {small:?} {large:?}"));
        // Buffers that double in size can cost twice as much at one size as at the next.
        assert!(allocated * small.0 <= 3 * small.1.0 * input, "{case}");
        assert!(
            allocated <= 100 * input + 64_000 && output <= 12 * input,
            "{case}"
        );
        sent += u64::from(output > 0);
        most = most.max(allocated / input.max(64_000));
    }
    println!("{sent} of 240 were sent; at most {most} bytes were allocated for each byte");
    assert!(sent > 120, "{sent}");
}

fn namespace(name: &str, description: &str, members: impl Iterator<Item = Value>) -> String {
    let tools: Vec<_> = members.collect();
    let group =
        json!({"type": "namespace", "name": name, "description": description, "tools": tools});
    json!({"model": "m", "input": "Hi", "tools": [group]}).to_string()
}

#[test]
fn a_namespace_is_not_repeated_without_bound_for_its_members() {
    let members = || (0..2000).map(|n| json!({"type": "function", "name": format!("f{n}")}));
    let long = "n".repeat(20_000);
    for (body, is_sent) in [
        (namespace(&long, "", members()), false),
        (namespace("n", &long, members()), true),
        (namespace("n", &long[..500], members()), true),
    ] {
        let input = body.len() as u64;
        let (allocated, output) = cost(Api::Responses, Api::Chat, body);
        assert!(
            allocated < 150 * input && output < 6 * input,
            "{input}: {allocated}, {output}"
        );
        assert_eq!(output > 0, is_sent);
    }
}

#[test]
fn a_translation_that_would_outgrow_its_limit_is_not_sent() {
    let members = (0..20_000).map(|n| json!({"type": "custom", "name": format!("f{n}")}));
    assert_eq!(
        cost(Api::Responses, Api::Chat, namespace("n", "", members)).1,
        0
    );
}

#[test]
fn a_reply_of_many_items_or_citations_is_spliced_with_linear_allocations() {
    const TEXT: &str = "The tide came in over the flats, and lifted each boat off the mud in turn.";
    let cite = |answer: Answer, number| answer.cite(format!("https://example.com/{number}"));
    let call = |answer: Answer, _| answer.tool_call("look", "{}");
    for add in [cite as fn(Answer, usize) -> Answer, call] {
        let [small, large] = [100, 800].map(|count| {
            let answer = (0..count).fold(Answer::new().text(TEXT), add);
            let provider = Provider::new(answer).steps([Step::ok().cut(At::Text(10))]);
            let (client, runtime) = (MendLayer::new().layer(provider), paused_runtime());
            let call = tests::calls::see(&client, Api::Responses.streaming_request("Hi"));
            measure(|| assert!(runtime.block_on(call).failure.is_none())).count_total
        });
        assert!(large < 10 * small, "{small} and {large} allocations");
    }
}
