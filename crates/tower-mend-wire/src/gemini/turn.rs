//! The model's turn, as a client builds it from the chunks.

use super::is_thought;
use super::rewrite::{SIGNATURE, content, text_part};
use crate::Transcript;
use crate::answer::{ToolCall, TurnPart, WholeTurn};
use crate::event::Marks;
use crate::json::{self, Object};
use crate::rewrite::push_text;
use crate::turn::EndedStream;

enum Part {
    /// A run of text with no signature.
    Plain { text: String, thought: bool },
    /// A signed part must go back as it came, and not joined to another.
    Native(String),
}

fn read<'a>(
    transcript: &Transcript,
    calls: impl IntoIterator<Item = Option<&'a ToolCall>>,
) -> Vec<Part> {
    let (mut parts, mut calls) = (Vec::new(), calls.into_iter());
    for entry in transcript.entries() {
        if entry.marks.contains(Marks::PLAIN) {
            push_plain(&mut parts, entry.reasoning, true);
            push_plain(&mut parts, entry.text, false);
            continue;
        }
        let chunk = Object::parse(&entry.data).unwrap_or_default();
        let is_first = |candidate: &Object<'_>| candidate.number("index").unwrap_or(0) == 0;
        let candidate = chunk.objects("candidates").find(is_first);
        let content = candidate.unwrap_or_default().object("content");
        for native in content.list("parts") {
            let part = Object::parse(native).unwrap_or_default();
            if part.get("functionCall").is_some() {
                // Where arguments are streamed, only a call's first part has its name.
                let name = part.object("functionCall").string("name");
                let call = name.and_then(|_| calls.next()?);
                parts.extend(call.map(|call| Part::Native(whole_call(native, call))));
            } else if part.get("text").is_some() && part.get(SIGNATURE).is_none() {
                let text = part.string("text").unwrap_or_default();
                push_plain(&mut parts, &text, is_thought(&part));
            } else if !part.members().is_empty() {
                parts.push(Part::Native(native.to_owned()));
            }
        }
    }
    parts
}

fn push_plain(parts: &mut Vec<Part>, more: &str, is_thought: bool) {
    match parts.last_mut() {
        Some(Part::Plain { text, thought }) if *thought == is_thought => text.push_str(more),
        _ if more.is_empty() => {}
        _ => parts.push(Part::Plain {
            text: more.to_owned(),
            thought: is_thought,
        }),
    }
}

fn whole_call(first_part: &str, call: &ToolCall) -> String {
    let streaming = ["functionCall.partialArgs", "functionCall.willContinue"];
    let part = json::remove_all(first_part, streaming);
    match Object::parse(&call.arguments) {
        Some(_) if part != first_part => json::set(&part, "functionCall.args", &call.arguments),
        _ => part,
    }
}

/// The turn so far. Each text is labelled with its thought signature, if it has one.
pub(super) fn parts(transcript: &Transcript) -> Vec<TurnPart> {
    let mut turn = Vec::new();
    let calls = transcript.so_far().tool_calls().iter().map(Some);
    for part in read(transcript, calls) {
        let native = match part {
            Part::Plain { text, thought } => {
                push_text(&mut turn, if thought { "" } else { &text });
                continue;
            }
            Part::Native(native) => native,
        };
        let part = Object::parse(&native).unwrap_or_default();
        if part.get("text").is_none() {
            turn.push(TurnPart::Native(native.clone()));
        } else if !is_thought(&part) {
            push_text(&mut turn, &part.string("text").unwrap_or_default());
            if let Some(TurnPart::Text { label, .. }) = turn.last_mut() {
                *label = label.take().or(part.string(SIGNATURE));
            }
        }
    }
    turn
}

pub(super) fn whole(stream: &EndedStream<'_>) -> WholeTurn {
    let parts = read(stream.transcript, stream.calls.iter().copied()).into_iter();
    let parts: Vec<_> = parts
        .map(|part| match part {
            Part::Plain { text, thought } if thought => {
                json::set(&text_part(&text), "thought", "true")
            }
            Part::Plain { text, .. } => text_part(&text),
            Part::Native(native) => native,
        })
        .collect();
    WholeTurn::of((!parts.is_empty()).then(|| content("model", parts)))
}
