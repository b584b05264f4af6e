//! Editing a request's text in place agrees with editing it as a `serde_json::Value`.
#![no_main]

use std::sync::Arc;

use fuzz::{DIALECTS, block_on, dialect, fields, input, sow};
use serde_json::{Value, json};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Next, Reply, RequestSlot, Stage, enter};
use tower_mend_test::Api;
use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::{Dialect, FollowUp, Prefill, endpoint, json};

/// The members that extending a conversation may change.
const EXTENDED: [&str; 5] = [
    "messages",
    "input",
    "contents",
    "continue_final_message",
    "add_generation_prompt",
];

#[track_caller]
fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn child<'a>(value: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(elements) => elements.get_mut(step.parse::<usize>().ok()?),
        other => other.get_mut(step),
    }
}

fn set(value: &mut Value, steps: &[&str], new: &Value) {
    let Some((step, rest)) = steps.split_first() else {
        return new.clone_into(value);
    };
    if value.is_null() {
        *value = json!({});
    }
    if let Value::Object(members) = value {
        members.entry(*step).or_insert(Value::Null);
    }
    if let Some(child) = child(value, step) {
        set(child, rest, new);
    }
}

fn merge(value: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        return patch.clone_into(value);
    };
    let mut members = value.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        match change {
            Value::Null => _ = members.remove(key),
            _ => merge(members.entry(key).or_insert(Value::Null), change),
        }
    }
    *value = members.into();
}

fn edit(body: &str, path: &str, new: &Value) {
    let (value, steps) = (parsed(body), path.split('.').collect::<Vec<_>>());

    let mut copy = value.clone();
    let found = steps
        .iter()
        .try_fold(&mut copy, |value, step| child(value, step));
    let found = found.map(Value::take).filter(|found| !found.is_null());
    assert_eq!(json::get(body, path).map(parsed), found);
    assert_eq!(
        json::string(body, path).as_deref(),
        found.as_ref().and_then(Value::as_str)
    );

    let mut expected = value.clone();
    set(&mut expected, &steps, new);
    assert_eq!(parsed(&json::set(body, path, &new.to_string())), expected);

    let (mut expected, (last, parents)) = (value.clone(), steps.split_last().expect("a step"));
    let parent = parents
        .iter()
        .try_fold(&mut expected, |value, step| child(value, step));
    parent.and_then(|parent| parent.as_object_mut()?.remove(*last));
    assert_eq!(parsed(&json::remove(body, path)), expected);

    let mut expected = value;
    merge(&mut expected, new);
    assert_eq!(parsed(&json::merge(body, new)), expected);
}

fn extend(dialect: Dialect, body: &str, text: &str, choices: u8) {
    let ending = match choices >> 2 & 3 {
        0 => FollowUp::User(text),
        1 => FollowUp::Prefill(Prefill::Plain),
        2 => FollowUp::Prefill(Prefill::Vllm),
        _ => FollowUp::Prefill(Prefill::PrefixFlag),
    };
    let format = dialect.format();
    let extended = format.extend(body, &[TurnPart::text(text)], ending);
    if let Some((extended, FollowUp::User(_))) = extended.as_ref().zip(Some(ending)) {
        assert!(extended.contains(&json::quote(text)));
    }
    for new in extended
        .into_iter()
        .chain(format.without_cut_reasoning(body))
    {
        let (old, new) = (json::Object::parse(body), json::Object::parse(&new));
        assert_eq!(
            others(&new.expect("still an object")),
            others(&old.expect("an object"))
        );
    }
}

/// The members whose bytes and order must be kept.
fn others<'a>(object: &json::Object<'a>) -> Vec<(&'a str, &'a str)> {
    let is_extended = |key: &str| EXTENDED.iter().any(|name| parsed(key) == *name);
    object
        .members()
        .iter()
        .copied()
        .filter(|(key, _)| !is_extended(key))
        .collect()
}

struct Nowhere;

impl Stage for Nowhere {
    fn send(&self, _: Outgoing) -> BoxFuture<'_, Reply> {
        Box::pin(async { Ok(Default::default()) })
    }
}

fn set_model(api: Api, body: &str, path: &str, model: &str) {
    let (mut request, slot) = (
        api.request("").map(|_| body.to_owned()),
        RequestSlot::default(),
    );
    if let Some(uri) = path.parse().ok().filter(|_| path.starts_with('/')) {
        *request.uri_mut() = uri;
    }
    request
        .headers_mut()
        .insert("content-length", body.len().into());
    request
        .extensions_mut()
        .insert(RequestSlot(Arc::clone(&slot.0)));
    block_on(async { enter(&Next::new(Nowhere), request).await }).expect("the request is small");
    let mut request = slot.0.get().expect("the request was buffered").clone();
    let before = request.head().uri.clone();
    if endpoint::set_model(&mut request, model).is_none() {
        return;
    }
    let (head, new) = (request.head(), request.json().expect("still an object"));
    assert_eq!(head.headers["content-length"], new.len().to_string());
    assert_eq!(
        head.uri.query().unwrap_or_default(),
        before.query().unwrap_or_default()
    );
    assert!(head.uri.path().split('/').count() <= before.path().split('/').count());
    let mut expected = parsed(body);
    if new != body {
        expected["model"] = model.into();
    }
    assert_eq!(parsed(new), expected);
    if model.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        assert_eq!(endpoint::model(&request).as_deref(), Some(model));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let history = r#" {"a":1,"\u0061":[2,{"b":null}],"messages":[{"role":"assistant","content":
        [{"type":"thinking","signature":"s"}]}],"contents":{"parts":[{"thoughtSignature":"s"}]}}"#;
    let mut seeds = Vec::new();
    for ((api, _), choices) in DIALECTS.into_iter().zip(0..) {
        let request = api.streaming_request("Hi");
        let target = request.uri().path_and_query().expect("a path").as_str();
        seeds.push(input(
            choices,
            &[request.body().as_bytes(), target.as_bytes(), b"backup"],
        ));
        seeds.push(input(
            choices,
            &[history.as_bytes(), b"a.1.b", br#"{"a":null,"c":{"d":1}}"#],
        ));
    }
    seeds
}

libfuzzer_sys::fuzz_target!(init: sow("rewrite", seeds()), |data: &[u8]| {
    let (choices, fields) = fields(data);
    let [Ok(body), Ok(path), Ok(text)] = fields.map(std::str::from_utf8) else {
        return;
    };
    // What is no object must only not panic.
    json::get(body, path);
    json::remove(&json::set(body, path, text), path);
    json::unescape(text);

    // The reference refuses to go deeper than 128.
    let depth = data.iter().filter(|byte| b"[{.".contains(byte)).count();
    if depth < 100 && serde_json::from_str::<Value>(body).is_ok_and(|body| body.is_object()) {
        let new = serde_json::from_str::<Value>(text).unwrap_or_else(|_| text.into());
        // A float need not read back as it was written.
        if parsed(&new.to_string()) == new {
            edit(body, path, &new);
        }
        extend(dialect(choices).1, body, text, choices);
        set_model(dialect(choices).0, body, path, text);
    }
});
