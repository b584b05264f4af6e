//! What the hosted APIs demand of a request and its history, from their documentation and errors.

/// Returns the formatted problem unless the condition holds.
macro_rules! demand {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err(format!($($problem)+));
        }
    };
}

mod anthropic;
mod chat;
mod gemini;
mod responses;
mod schema;

use std::collections::BTreeSet;

use serde_json::Value;

use super::format::{list, string};
use super::{Api, Received, api::Endpoint};

type Verdict = Result<(), String>;

pub(super) fn check(request: &Received) -> Verdict {
    match request.endpoint {
        Endpoint::Generate(Api::Anthropic) => anthropic::check(request),
        Endpoint::Generate(Api::Chat) => chat::check(request.json()),
        Endpoint::Generate(Api::Responses) => responses::check(request.json(), request.input()),
        Endpoint::Generate(Api::Gemini) => gemini::check(request),
        _ => Ok(()),
    }
}

/// `known` has the names with spaces between them.
fn only_fields(object: &Value, known: &str) -> Verdict {
    for field in object.as_object().into_iter().flat_map(|it| it.keys()) {
        let mut names = known.split_whitespace();
        demand!(names.any(|name| name == field), "Unknown field: {field}");
    }
    Ok(())
}

fn is_name(name: &str, longest: usize) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-".contains(it);
    (1..=longest).contains(&name.len()) && name.chars().all(is_allowed)
}

/// Each part of an OpenAI `message` must be of one of these `kinds`.
fn only_parts(message: &Value, kinds: &[&str]) -> Verdict {
    for kind in list(&message["content"]).iter().map(|part| &part["type"]) {
        demand!(kinds.contains(&string(kind)), "Invalid content type {kind}");
    }
    Ok(())
}

/// The rules that Anthropic and OpenAI share for a function.
fn check_function(name: &Value, schema: &Value) -> Verdict {
    demand!(is_name(string(name), 64), "Invalid tool name: {name}");
    let has_choice = ["anyOf", "oneOf", "allOf"]
        .iter()
        .any(|it| !schema[it].is_null());
    demand!(
        schema.is_null() || (schema["type"] == "object" && !has_choice),
        "The schema of {name} must be an object with no alternatives at its root"
    );
    Ok(())
}

/// A conversation's calls: all the ids that it has used, and those that await a result.
#[derive(Default)]
struct Calls<'a> {
    used: BTreeSet<&'a str>,
    open: BTreeSet<&'a str>,
}

impl<'a> Calls<'a> {
    fn call(&mut self, id: &'a str) -> Verdict {
        demand!(self.used.insert(id), "Tool call ids must be unique: {id}");
        self.open.insert(id);
        Ok(())
    }

    fn result(&mut self, id: &str) -> Verdict {
        demand!(
            self.open.remove(id),
            "No tool call awaits a result with id {id}"
        );
        Ok(())
    }

    fn all_answered(&self) -> Verdict {
        demand!(
            self.open.is_empty(),
            "Results must directly follow the calls {:?}",
            self.open
        );
        Ok(())
    }
}
