//! Adding to a request's `input`.

use std::collections::HashMap;

use crate::FollowUp;
use crate::answer::{TurnPart, WholeTurn};
use crate::json::{self, Array, Encode, Object, Raw, object};
use crate::rewrite::{Addition, blocks, message, owned_list};

pub(super) fn extend(request: &str, turn: &[TurnPart], follow_up: FollowUp<'_>) -> Option<String> {
    let turn = WholeTurn::of(blocks(turn, text_item));
    follow_up.after(append(request, Addition::Turn(&turn))?, append)
}

pub(super) fn append(request: &str, addition: Addition<'_>) -> Option<String> {
    let has = |field| json::get(request, field).is_some();
    let mut input = match json::get(request, "input") {
        Some(text) if text.starts_with('"') => vec![message("user", Raw(text))],
        Some(_) => owned_list(request, "input")?,
        None if has("messages") || has("contents") => return None,
        None => Vec::new(),
    };
    match addition {
        // The provider has added both the input and the output to a conversation that it keeps.
        Addition::Turn(_) if has("conversation") => input.clear(),
        Addition::Turn(turn) => {
            let is_stored = json::get(request, "store") != Some("false");
            input.extend(acceptable(&json::elements(&turn.messages), is_stored));
        }
        Addition::User(text) => input.push(message("user", text)),
        Addition::ToolResults(results) => {
            let kinds: HashMap<_, _> = input.iter().filter_map(|item| call_kind(item)).collect();
            input.extend(results.iter().map(|result| {
                let kind = kinds
                    .get(&result.call.id)
                    .map_or("function_call", |kind| kind);
                let kind = format!("{kind}_output");
                object! { "type": kind, "call_id": result.call.id, "output": result.output }
                    .to_json()
            }));
        }
    }
    Some(json::set(request, "input", &json::array(input)))
}

/// `items` without the reasoning that the provider would refuse: what it neither stores nor can
/// read from the item, and what is not followed by an item with an id. Messages that we write have
/// no id.
fn acceptable(items: &[&str], is_stored: bool) -> Vec<String> {
    let (mut kept, mut next_has_id) = (Vec::new(), false);
    for &item in items.iter().rev() {
        let has = |path| json::get(item, path).is_some();
        if json::kind(item) != "reasoning" {
            next_has_id = has("id");
        } else if !next_has_id || !(is_stored || has("encrypted_content") || has("content.0")) {
            continue;
        }
        kept.push(item.to_owned());
    }
    kept.reverse();
    kept
}

/// The id and the type of a tool call.
fn call_kind(item: &str) -> Option<(String, String)> {
    let item = Object::parse(item).filter(|item| item.kind().ends_with("_call"))?;
    Some((item.string("call_id")?, item.string("type")?))
}

pub(super) fn text_item(text: &str, phase: Option<&str>) -> String {
    let part = object! { "type": "output_text", "text": text };
    let item = object! { "role": "assistant", "content": Array([&part]), "type": "message", "phase"?: phase };
    item.to_json()
}
