//! Edits that make a conversation fit a server's rules or a model's chat template.

use std::collections::{HashMap, HashSet};

use crate::Dialect;
use crate::json::{Array, Encode, Escaped, FromFn, Patch, Raw, Value, object};
use crate::translate::ids::{base62, digest, is_minted_shape};

/// The ids of a conversation's calls, and those that its results name.
fn call_ids(body: Value<'_>, dialect: Dialect) -> [Vec<Value<'_>>; 2] {
    let at = |calls, results| [body.find(calls), body.find(results)];
    let (path, call_key, result_key) = match dialect {
        Dialect::Anthropic => ("messages.content", "id", "tool_use_id"),
        Dialect::Responses => ("input", "call_id", "call_id"),
        Dialect::Chat => return at("messages.tool_calls.id", "messages.tool_call_id"),
        Dialect::Gemini => {
            return at(
                "contents.parts.functionCall.id",
                "contents.parts.functionResponse.id",
            );
        }
    };
    let [mut calls, mut results] = [Vec::new(), Vec::new()];
    for item in body.find(path).into_iter().flat_map(Value::elements) {
        match item.kind() {
            "tool_use" | "function_call" | "custom_tool_call" => calls.extend(item.get(call_key)),
            "tool_result" | "function_call_output" | "custom_tool_call_output" => {
                results.extend(item.get(result_key));
            }
            _ => {}
        }
    }
    [calls, results]
}

/// Gives every call an id of nine letters and digits, which all servers take, and which no other
/// call has. The same conversation gets the same ids every time, which keeps its prompt cache.
pub(super) fn shorten_ids<'a>(body: Value<'a>, dialect: Dialect, patch: &mut Patch<'a>) {
    let [calls, mut results] = call_ids(body, dialect);
    // A result may answer a call that the provider holds, and knows by its own id.
    let known: HashSet<_> = calls.iter().map(|id| id.json()).collect();
    results.retain(|id| known.contains(id.json()));
    for ids in [calls, results] {
        // Where an id is repeated, its nth result belongs to its nth call.
        let mut counts = HashMap::<_, u32>::new();
        for (id, text) in ids.into_iter().filter_map(|id| Some((id, id.text()?))) {
            let count = counts.entry(text).or_default();
            *count += 1;
            if *count > 1 || !is_minted_shape(text) {
                patch.replace(id, base62(digest([text, &count.to_string()])));
            }
        }
    }
}

/// Removes Gemini's optional ids, if the order alone pairs each result with its call.
pub(super) fn remove_ids<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    let [calls, results] = call_ids(body, Dialect::Gemini);
    let mut pairs = calls.iter().zip(&results);
    if pairs.all(|(call, result)| call.json() == result.json()) {
        calls
            .into_iter()
            .chain(results)
            .for_each(|id| patch.remove(id));
    }
}

fn is_system(turn: &Value<'_>) -> bool {
    matches!(turn.word("role"), "system" | "developer")
}

/// The texts in a turn's `content`, still escaped, unless it has anything else.
fn texts(content: Value<'_>) -> impl Iterator<Item = Option<&str>> {
    let parts = content.elements();
    parts.map(|part| part.text().or_else(|| part.get("text")?.text()))
}

/// A turn's `content` as a list of parts, in the form that Anthropic and Chat share.
fn parts<'a>(content: Value<'a>) -> impl Iterator<Item = impl Encode + 'a> + Clone {
    content.elements().map(|part| {
        FromFn(move |out: &mut String| match part.text() {
            Some(text) => object! { "type": "text", "text": Escaped(text) }.encode(out),
            None => Raw(part.json()).encode(out),
        })
    })
}

/// Moves instructions, in their order, to the one place at the front that the dialect has.
pub(super) fn hoist_system_turns<'a>(body: Value<'a>, dialect: Dialect, patch: &mut Patch<'a>) {
    let (list, front) = match dialect {
        Dialect::Anthropic => ("messages", body.get("system")),
        Dialect::Responses => ("input", body.get("instructions")),
        _ => ("messages", None),
    };
    let is_message = |turn: &Value<'_>| matches!(turn.kind(), "" | "message");
    // Without its last instruction, a conversation that the assistant spoke last in is a prefill,
    // so that one becomes the user's.
    let mut all_turns: Vec<_> = body.list(list).collect();
    let last_speaker = all_turns.iter().rfind(|turn| !is_system(turn));
    if last_speaker.is_some_and(|turn| turn.word("role") == "assistant") {
        let is_question = |turn: &Value<'_>| {
            is_system(turn) && turn.get("content").is_some_and(|it| !it.is_nothing())
        };
        if let Some(question) = all_turns.last().copied().filter(is_question) {
            patch.set(question, "role", "user");
            all_turns.pop();
        }
    }
    let turns = all_turns.into_iter().filter(is_system).filter(is_message);
    let contents = turns.clone().filter_map(|turn| turn.get("content"));
    let contents = front.into_iter().chain(contents);
    let all: Option<Vec<_>> = contents.clone().flat_map(texts).collect();
    let (Some(all), Some(first), Some(_)) = (all, body.list(list).next(), turns.clone().next())
    else {
        return;
    };
    let text = Escaped(all.join("\\n\\n"));
    match dialect {
        // Its blocks keep their cache markers.
        Dialect::Anthropic => patch.set(body, "system", Array(contents.flat_map(parts))),
        Dialect::Responses => patch.set(body, "instructions", text),
        _ if all.len() == 1 && first.word("role") == "system" => return,
        _ => patch.insert_before(first, object! { "role": "system", "content": text }),
    }
    turns.for_each(|turn| patch.remove(turn));
}

/// Has the user give the instructions, for a Chat template that knows no other role for them.
pub(super) fn system_as_user<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    let turns = body.list("messages").filter(is_system);
    turns.for_each(|turn| patch.set(turn, "role", "user"));
}

/// Makes one Chat message of each run of the user's, unless their speakers differ.
pub(super) fn join_user_turns<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    let messages: Vec<_> = body.list("messages").collect();
    let speaker = |turn: &Value<'a>| (turn.word("role"), turn.word("name"));
    for run in messages.chunk_by(|a, b| speaker(a) == speaker(b) && a.word("role") == "user") {
        let [first, rest @ ..] = run else { continue };
        if rest.is_empty() {
            continue;
        }
        let contents = run.iter().filter_map(|turn| turn.get("content"));
        // Not every server takes a list.
        match contents.clone().flat_map(texts).collect::<Option<Vec<_>>>() {
            Some(texts) => patch.set(*first, "content", Escaped(texts.join("\\n\\n"))),
            None => patch.set(*first, "content", Array(contents.flat_map(parts))),
        }
        rest.iter().for_each(|turn| patch.remove(*turn));
    }
}

/// Puts a turn of the assistant's between a tool's Chat message and a user's.
pub(super) fn answer_tools<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    for (turn, next) in body.list("messages").zip(body.list("messages").skip(1)) {
        if turn.word("role") == "tool" && next.word("role") == "user" {
            patch.insert_before(
                next,
                object! { "role": "assistant", "content": "(no reply)" },
            );
        }
    }
}

/// Gives the assistant's Chat messages the `reasoning_content` that DeepSeek and Kimi demand.
pub(super) fn add_blank_reasoning<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    for turn in body.list("messages") {
        if turn.word("role") == "assistant" && turn.word("reasoning_content").is_empty() {
            patch.set(turn, "reasoning_content", " ");
        }
    }
}
