//! The output items as a client has built them from the events so far.

use std::collections::HashSet;

use super::step;
use crate::Transcript;
use crate::cursor::Cursor;
use crate::event::Marks;
use crate::json::{self, Encode, Object, object, quote};

/// A message for text that came with none.
pub(super) const MESSAGE: &str = r#"{"type":"message","id":"msg_continued","status":"in_progress","role":"assistant","content":[]}"#;

#[derive(Default)]
pub(super) struct Output {
    /// The response's id, as JSON, once the stream has opened.
    pub(super) id: Option<String>,
    pub(super) sequence: Option<u64>,
    pub(super) items: Vec<Item>,
    cursor: Cursor,
}

#[derive(Default)]
pub(super) struct Item {
    /// As it was added or, once done, as it was restated.
    pub(super) json: String,
    pub(super) done: bool,
    pub(super) content: Parts,
    pub(super) summary: Parts,
}

/// An item's content, or the summary of its reasoning.
#[derive(Default)]
pub(super) struct Parts {
    /// As JSON.
    pub(super) done: Vec<String>,
    pub(super) open: Option<Part>,
}

#[derive(Clone, Default)]
pub(super) struct Part {
    /// As it was added; some servers stream reasoning without adding a part.
    pub(super) json: Option<String>,
    pub(super) text: String,
    pub(super) characters: usize,
    /// Whether the event that restates its text has come.
    pub(super) is_restated: bool,
    pub(super) annotations: Vec<String>,
    /// What each of the annotations cites.
    cited: HashSet<String>,
    pub(super) logprobs: Vec<String>,
}

impl Output {
    pub(super) fn of(transcript: &Transcript) -> Self {
        let mut output = Self::default();
        for entry in transcript.entries() {
            if entry.marks.contains(Marks::WHOLE) {
                let items = json::list(&entry.data, "output").into_iter();
                output.items.extend(items.map(|json| Item::new(json, true)));
            } else {
                // The entry stands for a whole run of deltas.
                output.apply(&entry.data, Some(&[entry.text, entry.reasoning].concat()));
            }
        }
        output.sequence = json::number(&transcript.latest(), "sequence_number").or(output.sequence);
        output
    }

    /// Applies one event. If it stands for a run of deltas, `run` is the text of them all.
    pub(super) fn apply(&mut self, data: &str, run: Option<&str>) {
        let event = Object::parse(data).unwrap_or_default();
        self.sequence = event.number("sequence_number").or(self.sequence);
        if self.id.is_none() {
            self.id = event.object("response").get("id").map(str::to_owned);
        }
        let own = |field| event.get(field).map(str::to_owned);
        let restated = |done| Item::new(event.get("item").unwrap_or("{}"), done);
        let step = step(event.kind());
        if step == "output_item.added" {
            self.cursor.add(&event);
            self.items.push(restated(false));
        }
        let index = usize::try_from(self.cursor.find(&event)).ok();
        let fits = |item: &Item| match step {
            "output_text.delta" => !item.done && item.is("message"),
            "output_item.done" => item.is(event.object("item").kind()),
            _ => true,
        };
        let index = index.filter(|index| self.items.get(*index).is_some_and(fits));
        let Some(index) = index.or_else(|| self.unannounced(&event)) else {
            return;
        };
        let item = &mut self.items[index];
        let parts = match step.starts_with("reasoning_summary") {
            true => &mut item.summary,
            false => &mut item.content,
        };
        match step {
            "content_part.added" | "reasoning_summary_part.added" => {
                parts.open().json = own("part")
            }
            "output_text.delta" | "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                let (part, delta) = (parts.open(), event.string("delta").unwrap_or_default());
                part.text.push_str(run.unwrap_or(&delta));
                part.characters += run.unwrap_or(&delta).chars().count();
                part.logprobs
                    .extend(event.list("logprobs").into_iter().map(str::to_owned));
            }
            "output_text.annotation.added" => {
                let part = parts.open();
                part.cited.extend(event.get("annotation").map(cited_by));
                part.annotations.extend(own("annotation"));
            }
            "reasoning_summary_text.done" => parts.open().is_restated = true,
            "content_part.done" | "reasoning_summary_part.done" => {
                parts.done.extend(own("part"));
                parts.open = None;
            }
            "output_item.done" => *item = restated(true),
            _ => {}
        }
    }

    /// The index of the item that `event` implies. Some servers send only deltas and finished items.
    fn unannounced(&mut self, event: &Object<'_>) -> Option<usize> {
        let json = match (step(event.kind()), event.get("item_id")) {
            ("output_item.done", _) => event.get("item")?.to_owned(),
            ("output_text.delta", Some(id)) => json::set(MESSAGE, "id", id),
            ("output_text.delta", None) => MESSAGE.to_owned(),
            _ => return None,
        };
        let is_another = |last: &Item| last.done || !last.is(json::kind(&json));
        if self.items.last().is_none_or(is_another) {
            self.cursor.begin(Some(self.items.len() as u64));
            self.items.push(Item::new(&json, false));
        }
        Some(self.items.len() - 1)
    }
}

impl Parts {
    fn open(&mut self) -> &mut Part {
        self.open.get_or_insert_default()
    }
}

/// `annotation` without its start, for finding repeats. When a continuation repeats the end of a
/// cited passage, its citation starts at that repeat, and so later than the original did.
fn cited_by(annotation: &str) -> String {
    json::remove(annotation, "start_index")
}

impl Part {
    pub(super) fn has_citation(&self, annotation: &str) -> bool {
        self.cited.contains(&cited_by(annotation))
    }

    /// Its JSON with all its text. A part that was never added gets the type `kind`.
    pub(super) fn whole(&self, kind: &str) -> String {
        let bare = object! { "type": kind }.to_json();
        let json = self.json.as_deref().unwrap_or(&bare);
        json::set(json, "text", &quote(&self.text))
    }
}

impl Item {
    pub(super) fn new(json: &str, done: bool) -> Self {
        Self {
            json: json.to_owned(),
            done,
            ..Self::default()
        }
    }

    pub(super) fn is(&self, kind: &str) -> bool {
        json::kind(&self.json) == kind
    }

    /// The text of a message.
    pub(super) fn text(&self) -> String {
        let restated = json::list(&self.json, "content").into_iter();
        let streamed = self.content.done.iter().map(String::as_str);
        let closed = restated.filter(|_| self.done).chain(streamed);
        let texts = closed.filter_map(|part| json::string(part, "text"));
        let open = self.content.open.iter().map(|part| part.text.clone());
        texts.chain(open).collect()
    }
}
