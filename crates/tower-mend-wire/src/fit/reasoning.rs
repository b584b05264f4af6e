//! Reasoning in a request's history. Its signature is valid only where it was made.

use crate::Dialect;
use crate::endpoint::Platform;
use crate::json::{Patch, Value, object};
use crate::translate::ids::digest;

/// The values that are or hold a signature, in the conversation's order.
fn signed(body: Value<'_>, dialect: Dialect) -> Vec<Value<'_>> {
    let of_kind = |path, kinds: &[&str]| {
        let all = body.find(path).into_iter().flat_map(Value::elements);
        all.filter(|it| kinds.contains(&it.kind())).collect()
    };
    match dialect {
        Dialect::Anthropic => of_kind("messages.content", &["thinking", "redacted_thinking"]),
        Dialect::Responses => of_kind("input", &["reasoning"]),
        Dialect::Chat => body.find("messages.reasoning_details"),
        Dialect::Gemini => body.find("contents.parts.thoughtSignature"),
    }
}

/// A digest of the conversation's last signed reasoning.
pub(super) fn last(body: Value<'_>, dialect: Dialect) -> Option<u64> {
    signed(body, dialect).pop().map(|it| digest([it.json()]))
}

/// Removes all the reasoning up to the last that `is_foreign`. What follows that was made by the
/// route itself, which may need it.
pub(super) fn remove_foreign<'a>(
    body: Value<'a>,
    (dialect, platform): (Dialect, Platform),
    is_foreign: impl Fn(u64) -> bool,
    patch: &mut Patch<'a>,
) {
    let all = signed(body, dialect);
    let Some(last) = all.iter().rfind(|it| is_foreign(digest([it.json()]))) else {
        return;
    };
    let is_removed = |value: Value<'_>| value.is_no_later_than(*last);
    let removed = all.iter().copied().filter(|it| is_removed(*it));
    removed.for_each(|it| patch.remove(it));
    match dialect {
        // No turn may be empty.
        Dialect::Anthropic => {
            let goes = |block: Value<'_>| block.kind().ends_with("thinking") && is_removed(block);
            // A message that came with no blocks stays: that is how the effort is changed midway.
            let is_emptied = |message: &Value<'_>| {
                let mut blocks = message.list("content").peekable();
                blocks.peek().is_some() && blocks.all(goes)
            };
            let emptied = body.list("messages").filter(is_emptied);
            emptied.for_each(|message| patch.remove(message));
        }
        // An item's id names the stored item, which demands the reasoning that came before it.
        Dialect::Responses => {
            let mut is_orphan = false;
            for item in body.list("input") {
                match item.kind() {
                    "reasoning" => is_orphan = is_removed(item),
                    "" | "message" | "function_call" | "custom_tool_call" if is_orphan => {
                        item.named("id").for_each(|id| patch.remove(id));
                    }
                    _ => {}
                }
            }
        }
        // A call may not go without a signature.
        Dialect::Gemini => {
            for part in body.list("contents").flat_map(calls) {
                if part.named("thoughtSignature").any(is_removed) {
                    patch.add(part, "thoughtSignature", platform.placeholder_signature());
                }
            }
        }
        Dialect::Chat => {}
    }
}

/// Gives each turn's first call the placeholder that `platform` takes, unless it has a real
/// signature. Gemini 3 wants one there, and earlier models give none.
pub(super) fn sign_calls<'a>(body: Value<'a>, platform: Platform, patch: &mut Patch<'a>) {
    // In Gemini's Chat dialect, a signature has a place of its own.
    let messages = body.list("messages");
    for call in messages.filter_map(|it| it.list("tool_calls").next()) {
        if call.get("extra_content").is_none() {
            let google = object! { "thought_signature": platform.placeholder_signature() };
            patch.set(call, "extra_content", object! { "google": google });
        }
    }
    for content in body.list("contents") {
        for (index, call) in calls(content).enumerate() {
            let is_due = match call.named("thoughtSignature").last().and_then(Value::text) {
                None => index == 0,
                Some(old) => {
                    platform == Platform::Vertex && old == Platform::Other.placeholder_signature()
                }
            };
            if is_due {
                patch.set(call, "thoughtSignature", platform.placeholder_signature());
            }
        }
    }
}

/// The parts of one of Gemini's turns that are calls.
fn calls(content: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let is_call = |part: &Value<'_>| part.named("functionCall").next().is_some();
    content.list("parts").filter(is_call)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Model, json};

    use super::*;
    use crate::json::Tree;

    #[test]
    fn only_a_message_that_loses_all_its_blocks_is_removed() {
        let thought =
            json!({"role": "assistant", "content": [{"type": "thinking", "signature": "s"}]});
        let effort = json!({"role": "system", "content": [], "output_config": {"effort": "low"}});
        let body = json!({"messages": [thought, effort]}).to_string();
        let tree = Tree::parse(&body).unwrap();
        let mut patch = Patch::new(tree.root());
        let to = (Dialect::Anthropic, Platform::Anthropic);
        remove_foreign(tree.root(), to, |_| true, &mut patch);
        let edited: Model = patch.finish().unwrap().parse().unwrap();
        assert_eq!(edited, json!({"messages": [effort]}));
    }
}
