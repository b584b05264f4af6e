//! Adding to a request's `messages`.

use crate::answer::TurnPart;
use crate::json::{self, Object, quote};
use crate::rewrite::{Addition, message, owned_list, pop_prefill, text_of};
use crate::{FollowUp, Prefill};

pub(super) const ASSISTANT: &str = r#"{"role":"assistant"}"#;
const VLLM_FLAGS: [(&str, &str); 2] = [
    ("continue_final_message", "true"),
    ("add_generation_prompt", "false"),
];

pub(super) fn extend(request: &str, turn: &[TurnPart], follow_up: FollowUp<'_>) -> Option<String> {
    let mut messages = owned_list(request, "messages")?;
    let own = pop_prefill(&mut messages);
    let text = own.as_deref().map(content_text).unwrap_or_default() + &text_of(turn);
    let base = match turn.last() {
        Some(TurnPart::Native(with_calls)) => with_calls,
        _ => own.as_deref().unwrap_or(ASSISTANT),
    };
    let assistant = json::set(base, "content", &quote(&text));
    let FollowUp::Prefill(style) = follow_up else {
        if !turn.is_empty() || own.is_some() {
            messages.push(json::remove(&assistant, "prefix"));
        }
        return follow_up.after(without_prefill(request, messages), append);
    };
    messages.push(match style {
        Prefill::PrefixFlag => json::set(&assistant, "prefix", "true"),
        Prefill::Plain | Prefill::Vllm => assistant,
    });
    let flags = VLLM_FLAGS.into_iter().filter(|_| style == Prefill::Vllm);
    let request = json::set_all(request, flags);
    Some(json::set(&request, "messages", &json::array(messages)))
}

pub(super) fn append(request: &str, addition: Addition<'_>) -> Option<String> {
    let mut messages = owned_list(request, "messages")?;
    match addition {
        Addition::Turn(turn) => {
            let turn = json::get(&turn.messages, "0");
            let joined = pop_prefill(&mut messages).map(|own| {
                let turn = turn.unwrap_or(ASSISTANT);
                let text = content_text(&own) + &content_text(turn);
                json::set(turn, "content", &quote(&text))
            });
            messages.extend(joined.or_else(|| turn.map(str::to_owned)));
        }
        Addition::User(text) => messages.push(message("user", text)),
        Addition::ToolResults(results) => {
            let by_name = messages
                .last()
                .is_some_and(|last| json::get(last, "function_call").is_some());
            messages.extend(results.iter().map(|result| {
                let (role, field, call) = match by_name {
                    true => ("function", "name", &result.call.name),
                    false => ("tool", "tool_call_id", &result.call.id),
                };
                json::set(&message(role, result.output), field, &quote(call))
            }));
        }
    }
    Some(without_prefill(request, messages))
}

/// The caller's own prefill settings would apply to the new last turn.
fn without_prefill(request: &str, messages: Vec<String>) -> String {
    let request = json::set(request, "messages", &json::array(messages));
    json::remove_all(&request, VLLM_FLAGS.map(|(flag, _)| flag))
}

/// The text of a message or a delta, whose content is a string or an array of parts.
pub(super) fn content_text(holder: &str) -> String {
    let holder = Object::parse(holder).unwrap_or_default();
    let parts = holder
        .objects("content")
        .filter_map(|part| part.string("text"));
    holder.string("content").into_iter().chain(parts).collect()
}
