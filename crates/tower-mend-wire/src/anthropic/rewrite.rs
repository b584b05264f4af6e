//! Adding to a request's `messages`.

use super::is_thinking;
use super::turn::CONTAINER;
use crate::FollowUp;
use crate::answer::TurnPart;
use crate::json::{self, Encode, Raw, object, quote};
use crate::rewrite::{
    Addition, ToolResult, blocks, message, owned_list, pop_prefill, pop_results, text_block,
};

pub(super) fn extend(request: &str, turn: &[TurnPart], follow_up: FollowUp<'_>) -> Option<String> {
    let blocks = blocks(turn, |text, _| text_block(text)).into_iter();
    let (container, blocks): (Vec<_>, _) = blocks.partition(|it| json::kind(it) == CONTAINER);
    let container = container.first().and_then(|part| json::string(part, "id"));
    follow_up.after(with_turn(request, blocks, container.as_deref())?, append)
}

pub(super) fn append(request: &str, addition: Addition<'_>) -> Option<String> {
    let mut messages = owned_list(request, "messages")?;
    let content = match addition {
        Addition::Turn(turn) => {
            let blocks = owned_list(&turn.messages, "0.content").unwrap_or_default();
            return with_turn(request, blocks, turn.container.as_deref());
        }
        Addition::User(text) => quote(text),
        Addition::ToolResults(results) => {
            let is_result = |block: &str| json::kind(block) == "tool_result";
            let earlier = pop_results(&mut messages, "content", is_result);
            json::array(earlier.into_iter().chain(results.iter().map(tool_result)))
        }
    };
    // A system turn must come before an assistant's or last, so the user speaks before it.
    let is_system = |message: &&String| json::string(message, "role").as_deref() == Some("system");
    let place = messages.len() - messages.iter().rev().take_while(is_system).count();
    messages.insert(place, message("user", Raw(content)));
    Some(json::set(request, "messages", &json::array(messages)))
}

fn with_turn(request: &str, blocks: Vec<String>, container: Option<&str>) -> Option<String> {
    let mut messages = owned_list(request, "messages")?;
    let mut content = pop_prefill(&mut messages)
        .map(|own| content_blocks(&own))
        .unwrap_or_default();
    content.extend(blocks);
    while content.last().is_some_and(|it| is_thinking(json::kind(it))) {
        content.pop();
    }
    if !content.is_empty() {
        messages.push(message("assistant", Raw(json::array(content))));
    }
    let request = json::set(request, "messages", &json::array(messages));
    let Some(id) = container else {
        return Some(request);
    };
    // As an object, the field also names skills.
    let path = match json::get(&request, "container") {
        Some(old) if old.starts_with('{') => "container.id",
        _ => "container",
    };
    Some(json::set(&request, path, &quote(id)))
}

fn tool_result(result: &ToolResult<'_>) -> String {
    let block = object! {
        "type": "tool_result",
        "tool_use_id": result.call.id,
        "is_error"?: result.is_error.then_some(true),
        "content": result.output,
    };
    block.to_json()
}

fn content_blocks(message: &str) -> Vec<String> {
    match json::get(message, "content") {
        Some("\"\"") => Vec::new(),
        Some(text) if text.starts_with('"') => vec![text_block(Raw(text))],
        _ => owned_list(message, "content").unwrap_or_default(),
    }
}
