//! The assistant's turn: the response's output items.

use std::collections::HashSet;

use super::output::Output;
use super::rewrite::text_item;
use crate::answer::{TurnPart, WholeTurn};
use crate::turn::{EndedStream, is_cut};
use crate::{Transcript, json};

/// Whether `item` is reasoning that a cut left open, and that we closed.
pub(super) fn was_cut(item: &str) -> bool {
    is_cut(item, "encrypted_content")
}

/// The turn so far. Each text is labelled with its message's `phase`, if that has one.
pub(super) fn parts(transcript: &Transcript) -> Vec<TurnPart> {
    let items = Output::of(transcript).items.into_iter();
    let parts = items.filter_map(|item| match item.is("message") {
        true => Some(TurnPart::Text {
            text: item.text(),
            label: json::string(&item.json, "phase"),
        }),
        false => (item.done && !was_cut(&item.json)).then_some(TurnPart::Native(item.json)),
    });
    parts.collect()
}

pub(super) fn whole(stream: &EndedStream<'_>) -> WholeTurn {
    let restated = json::list(&stream.last, "response.output").into_iter();
    let mut items: Vec<_> = restated.map(str::to_owned).collect();
    // Some servers do not restate the output at the end.
    if items.is_empty() {
        let streamed = Output::of(stream.transcript).items.into_iter();
        items.extend(streamed.filter_map(|item| match item.done {
            true => Some(item.json),
            false => item.is("message").then(|| text_item(&item.text(), None)),
        }));
    }
    let began = stream.transcript.so_far().tool_calls().iter();
    let unfinished = began.zip(&stream.calls).filter(|(_, call)| call.is_none());
    let unfinished: HashSet<_> = unfinished.map(|(call, _)| &call.id).collect();
    items.retain(|item| {
        let id = json::string(item, "call_id").or_else(|| json::string(item, "id"));
        !was_cut(item) && !id.is_some_and(|id| unfinished.contains(&id))
    });
    // The API refuses reasoning without the item that followed it.
    while items.last().is_some_and(|it| json::kind(it) == "reasoning") {
        items.pop();
    }
    WholeTurn::of(items)
}
