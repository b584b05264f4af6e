//! Whatever part of a request grows, its translation and the memory for that grow no faster.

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
use tower_mend_test::Api;

/// A request with most of what its dialect can say.
#[rustfmt::skip]
fn sample(api: Api) -> Value {
    let schema = json!({"type": "object", "required": ["a"], "$defs": {"D": {"type": "string"}},
        "properties": {"a": {"type": "integer", "enum": [1]}}});
    let union = json!({"anyOf": [{"$ref": "#/$defs/D"}, {"properties": {"b": {}}}],
        "$defs": {"D": {"properties": {"c": {"type": "string"}}}}});
    match api {
        Api::Anthropic => json!({"model": "m", "max_tokens": 9, "system": [{"type": "text", "text": "s"}],
            "tools": [{"name": "f", "description": "d", "strict": true, "input_schema": schema}, {"name": "g", "input_schema": union}],
            "messages": [{"role": "user", "content": [{"type": "text", "text": "u"}]},
                {"role": "assistant", "content": [{"type": "text", "text": "a"}, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": "b"}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "g"}]}]},
                {"role": "system", "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "g"}}]}]}),
        Api::Chat => json!({"model": "m", "tools": [{"type": "function", "function": {"name": "f", "parameters": union}}],
            "response_format": {"type": "json_schema", "json_schema": {"strict": true, "schema": schema}},
            "messages": [{"role": "user", "name": "n", "content": [{"type": "text", "text": "u"}]},
                {"role": "assistant", "content": "a", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "r"}]}]}),
        Api::Responses => json!({"model": "m",
            "tools": [{"type": "namespace", "name": "n", "description": "d", "tools": [
                {"type": "function", "name": "f", "parameters": schema}, {"type": "custom", "name": "g"}]}],
            "input": [{"role": "user", "content": [{"type": "input_text", "text": "u"}]},
                {"type": "tool_search_call", "execution": "client", "call_id": "c", "arguments": {}},
                {"type": "tool_search_output", "execution": "client", "call_id": "c", "tools": [
                    {"type": "namespace", "name": "o", "description": "e", "tools": [{"type": "function", "name": "h"}]}]}]}),
        _ => json!({"tools": [{"functionDeclarations": [{"name": "f", "parameters":
                {"type": "OBJECT", "properties": {"a": {"type": "INTEGER", "nullable": true, "enum": ["1"]}}}}]}],
            "contents": [{"parts": [{"text": "u"}]},
                {"role": "model", "parts": [{"text": "a"}, {"functionCall": {"name": "f", "args": {"a": "b"}}}]},
                {"parts": [{"functionResponse": {"name": "f", "response": {"a": "b"}}}]}]}),
    }
}

/// Writes a sample in which each member or element that `seed` picks comes `scale` times, and each
/// string that it picks is as many times as long. What is repeated has nothing larger inside it.
struct Growth {
    dice: fastrand::Rng,
    scale: usize,
}

impl Growth {
    fn write(&mut self, value: &Value, may_grow: bool) -> String {
        let is_picked = self.dice.u8(..12) == 0 && may_grow;
        let mut entries = |entries: Vec<(String, &Value)>| {
            let written = entries.into_iter().map(|(key, inner)| {
                let is_repeated = self.dice.u8(..12) == 0 && may_grow;
                let entry = key + &self.write(inner, may_grow && !is_repeated);
                // Copies of a tool must differ in name, or only the last would count.
                let copy = |n| entry.replacen(r#""name":""#, &format!(r#""name":"t{n}"#), 1);
                let copies = (1..if is_repeated { self.scale } else { 1 }).map(copy);
                copies.chain([entry.clone()]).collect::<Vec<_>>().join(",")
            });
            written.collect::<Vec<_>>().join(",")
        };
        match value {
            Value::String(text) if is_picked && text.len() == 1 => {
                format!("{:?}", text.repeat(self.scale * 8))
            }
            Value::Array(list) => format!(
                "[{}]",
                entries(list.iter().map(|it| (String::new(), it)).collect())
            ),
            Value::Object(map) => format!(
                "{{{}}}",
                entries(map.iter().map(|(k, v)| (format!("{k:?}:"), v)).collect())
            ),
            other => other.to_string(),
        }
    }
}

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
            let dice = fastrand::Rng::with_seed(seed as u64);
            let body = Growth { dice, scale }.write(&sample(from), true);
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
