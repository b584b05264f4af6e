//! The stream as the caller has it. Each event that is added gets the next sequence number and its
//! item's index and id, and is applied to the output as a client would apply it.

use std::collections::HashSet;

use bytes::Bytes;

use crate::CUT_SIGNATURE;
use crate::json::{self, Encode, Raw, object, quote};
use crate::responses::output::{Output, Part};
use crate::splice::named_event;

const EMPTY_PART: &str = r#"{"type":"output_text","text":"","annotations":[]}"#;

#[derive(Default)]
pub(super) struct SplicedStream {
    pub(super) output: Output,
    pub(super) written: Vec<Bytes>,
    item_ids: HashSet<String>,
    /// No message or reasoning before this index is open.
    closed: usize,
}

impl SplicedStream {
    pub(super) fn after(output: Output) -> Self {
        let ids = output
            .items
            .iter()
            .filter_map(|it| json::string(&it.json, "id"));
        Self {
            item_ids: ids.collect(),
            output,
            ..Self::default()
        }
    }

    /// Writes an event with the next sequence number.
    pub(super) fn write(&mut self, data: &str) {
        let first = json::get(data, "sequence_number").map(|_| 0);
        let next = match self.output.sequence {
            Some(last) => Some(last.saturating_add(1)),
            None => first.filter(|_| self.output.id.is_none()),
        };
        let data = match next {
            Some(next) => json::set(data, "sequence_number", &next.to_string()),
            None => json::remove(data, "sequence_number"),
        };
        self.output.apply(&data, None);
        self.written.push(named_event(&data));
    }

    /// Writes an event about the item at `index`. Any item id in it is replaced by that item's.
    pub(super) fn write_at(&mut self, index: usize, data: &str) {
        let mut data = json::set(data, "output_index", &index.to_string());
        let item = self.output.items.get(index);
        let id = item.and_then(|item| json::get(&item.json, "id"));
        for path in ["item_id", "item.id"] {
            if let Some(id) = id.filter(|_| json::get(&data, path).is_some()) {
                data = json::set(&data, path, id);
            }
        }
        self.write(&data);
    }

    /// Writes an event about the open part of the item at `index`.
    pub(super) fn write_in_part(&mut self, index: usize, data: &str) {
        let Some(item) = self.output.items.get(index) else {
            return;
        };
        let data = json::set(data, "content_index", &item.content.done.len().to_string());
        self.write_at(index, &json::set(&data, "item_id", "\"\""));
    }

    /// Begins the item that `added` announces, and gives its index.
    pub(super) fn add_item(&mut self, added: &str) -> usize {
        let (index, mut added) = (self.output.items.len(), added.to_owned());
        if let Some(mut id) = json::string(&added, "item.id") {
            // Some servers number their items afresh in each response, and clients refuse a repeated id.
            if self.item_ids.contains(&id) {
                id = format!("{id}_{index}");
                added = json::set(&added, "item.id", &quote(&id));
            }
            self.item_ids.insert(id);
        }
        self.write_at(index, &added);
        index
    }

    pub(super) fn open_message(&self) -> Option<usize> {
        let last = self.output.items.len().checked_sub(1)?;
        let item = &self.output.items[last];
        (!item.done && item.is("message")).then_some(last)
    }

    pub(super) fn open_part(&self, index: usize) -> Option<&Part> {
        self.output.items.get(index)?.content.open.as_ref()
    }

    pub(super) fn ensure_part(&mut self, index: usize) {
        if self.open_part(index).is_none() {
            self.write_in_part(index, &event("content_part.added", "part", EMPTY_PART));
        }
    }

    /// Closes the open messages and reasoning, restating each from all that it was sent.
    pub(super) fn close_streamed_items(&mut self) {
        let count = self.output.items.len();
        for index in std::mem::replace(&mut self.closed, count)..count {
            let item = &self.output.items[index];
            if !item.done && (item.is("message") || item.is("reasoning")) {
                self.close(index, "completed");
            }
        }
    }

    /// Closes the signed reasoning that a cut left open. Clients refuse an item whose id changes,
    /// so it cannot take the next attempt's id and signature, and gets ours.
    pub(super) fn close_cut_reasoning(&mut self) {
        let mut items = self.output.items.iter_mut().enumerate();
        if let Some((index, item)) = items.rfind(|(_, item)| !item.done && item.is("reasoning")) {
            item.json = json::set(&item.json, "encrypted_content", &quote(CUT_SIGNATURE));
            self.close(index, "completed");
        }
    }

    fn close_summary(&mut self, index: usize) {
        let item = &self.output.items[index];
        let Some(part) = item.summary.open.clone() else {
            return;
        };
        let (text, place) = (quote(&part.text), item.summary.done.len().to_string());
        let mut write = |step, field, value: &str| {
            let done = json::set(&event(step, field, value), "summary_index", &place);
            self.write_at(index, &json::set(&done, "item_id", "\"\""));
        };
        if !part.is_restated {
            write("reasoning_summary_text.done", "text", &text);
        }
        let whole = part.whole("summary_text");
        write("reasoning_summary_part.done", "part", &whole);
    }

    pub(super) fn close(&mut self, index: usize, status: &str) {
        if self.open_message() == Some(index) && self.output.items[index].content.done.is_empty() {
            self.ensure_part(index);
        }
        self.close_summary(index);
        let item = &self.output.items[index];
        let (mut json, mut parts) = (item.json.clone(), item.content.done.clone());
        if !item.summary.done.is_empty() {
            json = json::set(&json, "summary", &json::array(&item.summary.done));
        }
        let kind = match item.is("message") {
            true => "output_text",
            false => "reasoning_text",
        };
        if let Some(part) = item.content.open.clone() {
            let mut whole = part.whole(kind);
            let mut done = event(&format!("{kind}.done"), "text", &quote(&part.text));
            if kind == "output_text" {
                let logprobs = json::array(&part.logprobs);
                whole = json::set(&whole, "annotations", &json::array(&part.annotations));
                whole = json::set(&whole, "logprobs", &logprobs);
                done = json::set(&done, "logprobs", &logprobs);
            }
            self.write_in_part(index, &done);
            if part.json.is_some() {
                self.write_in_part(index, &event("content_part.done", "part", &whole));
            }
            parts.push(whole);
        }
        json = json::set(&json, "content", &json::array(parts));
        if json::get(&json, "status").is_some() {
            json = json::set(&json, "status", &quote(status));
        }
        self.write_at(index, &event("output_item.done", "item", &json));
    }
}

/// An event of the type `response.<step>` with one more field.
pub(super) fn event(step: &str, field: &str, value: &str) -> String {
    let kind = format!("response.{step}");
    object! { "type": kind, field: Raw(value) }.to_json()
}
