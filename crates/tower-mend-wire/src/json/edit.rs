use serde_json::Value;

use super::{Object, child, is_key, quote, range_in};

/// `json` with the JSON text `value` at `path`. Missing objects on the way are created.
pub fn set(json: &str, path: &str, value: &str) -> String {
    match path.split_once('.') {
        None => set_child(json, path, value),
        Some((step, rest)) => {
            let inner = child(json, step).filter(|inner| *inner != "null");
            set_child(json, step, &set(inner.unwrap_or("{}"), rest, value))
        }
    }
}

/// `json` without the object member at `path`.
pub fn remove(json: &str, path: &str) -> String {
    let Some((step, rest)) = path.split_once('.') else {
        return remove_member(json, path);
    };
    match child(json, step) {
        Some(inner) => replace(json, inner, &remove(inner, rest)),
        None => json.to_owned(),
    }
}

/// Applies a merge patch (RFC 7386): objects merge, `null` removes, anything else replaces.
pub fn merge(json: &str, patch: &Value) -> String {
    let Value::Object(changes) = patch else {
        return patch.to_string();
    };
    let mut merged = Object::parse(json).map_or("{}", |_| json).to_owned();
    for (key, change) in changes {
        merged = if change.is_null() {
            remove_member(&merged, key)
        } else {
            let value = merge(child(&merged, key).unwrap_or("{}"), change);
            set_child(&merged, key, &value)
        };
    }
    merged
}

fn set_child(json: &str, step: &str, value: &str) -> String {
    let Some(object) = Object::parse(json) else {
        return child(json, step).map_or_else(|| json.to_owned(), |old| replace(json, old, value));
    };
    if let Some(old) = object.member(step) {
        return replace(json, old, value);
    }
    let open = json.trim_end().strip_suffix('}').unwrap_or(json);
    let comma = if object.members().is_empty() { "" } else { "," };
    format!("{open}{comma}{}:{value}}}", quote(step))
}

fn remove_member(json: &str, name: &str) -> String {
    let object = Object::parse(json).unwrap_or_default();
    if object.member(name).is_none() {
        return json.to_owned();
    }
    let others = object
        .members()
        .iter()
        .filter(|m| !is_key(m.0.as_bytes(), name));
    let kept: Vec<_> = others
        .map(|(key, value)| [*key, *value].join(":"))
        .collect();
    format!("{{{}}}", kept.join(","))
}

/// `whole` with `new` in the place of its slice `old`.
fn replace(whole: &str, old: &str, new: &str) -> String {
    match range_in(whole.as_bytes(), old.as_bytes()) {
        Some(place) => [&whole[..place.start], new, &whole[place.end..]].concat(),
        None => whole.to_owned(),
    }
}
