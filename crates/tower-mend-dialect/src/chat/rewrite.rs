use tower_mend_core::answer::TurnPart;
use tower_mend_core::json::{self, Object, quote};

use crate::rewrite::{conversation, message, pop_prefill, push_text, text_of};
use crate::{Ending, Prefill, Transcript};

const VLLM_FLAGS: [(&str, &str); 2] = [
    ("continue_final_message", "true"),
    ("add_generation_prompt", "false"),
];

/// A native part here is the assistant's message without its content.
pub(super) fn turn(transcript: &Transcript) -> Vec<TurnPart> {
    let answer = transcript.so_far();
    let mut turn = Vec::new();
    push_text(&mut turn, answer.text());
    if answer.tool_calls().is_empty() {
        return turn;
    }
    let calls = answer.tool_calls().iter().map(|call| {
        // Some servers parse the arguments in the history, and refuse broken ones.
        let arguments = Object::parse(&call.arguments).map_or("{}", |_| &call.arguments);
        let (id, name, arguments) = (quote(&call.id), quote(&call.name), quote(arguments));
        format!(r#"{{"id":{id},"type":"function","function":{{"name":{name},"arguments":{arguments}}}}}"#)
    });
    let mut native = json::set(r#"{"role":"assistant"}"#, "tool_calls", &json::array(calls));
    // DeepSeek wants the reasoning back with a tool call, and others refuse the field.
    if transcript
        .entries()
        .any(|entry| entry.data.contains("\"reasoning_content\""))
    {
        native = json::set(&native, "reasoning_content", &quote(answer.reasoning()));
    }
    turn.push(TurnPart::Native(native));
    turn
}

pub(super) fn extend(request: &str, turn: &[TurnPart], ending: Ending<'_>) -> Option<String> {
    let mut messages = conversation(request, "messages")?;
    let own = pop_prefill(&mut messages);
    let text = own.as_deref().map(content_text).unwrap_or_default() + &text_of(turn);
    let base = match turn.last() {
        Some(TurnPart::Native(with_calls)) => with_calls,
        _ => own.as_deref().unwrap_or(r#"{"role":"assistant"}"#),
    };
    let assistant = json::set(base, "content", &quote(&text));
    let mut request = request.to_owned();
    if let Ending::Prefill(style) = ending {
        messages.push(match style {
            Prefill::PrefixFlag => json::set(&assistant, "prefix", "true"),
            Prefill::Plain | Prefill::Vllm => assistant,
        });
        for (flag, value) in VLLM_FLAGS.iter().filter(|_| style == Prefill::Vllm) {
            request = json::set(&request, flag, value);
        }
    } else {
        // The caller's own prefill settings would apply to the new last turn.
        if !turn.is_empty() || own.is_some() {
            messages.push(json::remove(&assistant, "prefix"));
        }
        for (flag, _) in VLLM_FLAGS {
            request = json::remove(&request, flag);
        }
    }
    match ending {
        Ending::Prefill(_) => {}
        Ending::User(text) => messages.push(message("user", &quote(text))),
        Ending::ToolErrors(errors) => messages.extend(errors.iter().map(|(call, error)| {
            json::set(
                &message("tool", &quote(error)),
                "tool_call_id",
                &quote(&call.id),
            )
        })),
    }
    Some(json::set(&request, "messages", &json::array(messages)))
}

/// The text of a message or a delta, whose content is a string or an array of parts.
pub(super) fn content_text(holder: &str) -> String {
    let holder = Object::parse(holder).unwrap_or_default();
    let parts = holder
        .objects("content")
        .filter_map(|part| part.string("text"));
    holder.string("content").into_iter().chain(parts).collect()
}
