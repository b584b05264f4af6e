//! Joins a later response to a delivered stream, item by item.

mod stream;

use std::collections::HashMap;

use bytes::Bytes;

use self::stream::{SplicedStream, event};
use super::continuing::COMMENTARY;
use super::items::is_run_by_caller;
use super::output::{Item, MESSAGE, Output};
use super::step;
use super::turn::was_cut;
use crate::cursor::Cursor;
use crate::event::Marks;
use crate::json::{self, Object, quote};
use crate::splice::OffsetShift;
use crate::{Overlap, Splicer, Transcript};

#[derive(Default)]
pub(super) struct ResponsesSplicer {
    stream: SplicedStream,
    /// Whether the delivered stream had opened.
    opened: bool,
    /// Whether it ends with signed reasoning, which wants its next item and no more reasoning.
    after_signed_reasoning: bool,
    /// Whether the cut left signed reasoning open, which is closed before anything else.
    in_cut_reasoning: bool,
    /// What became of each of the later response's items.
    places: HashMap<u64, ItemTarget>,
    /// The indices of those that were kept and may still be open, oldest first.
    unfinished: Vec<usize>,
    cursor: Cursor,
    /// The later response's message. It is added only once it has something new.
    message: PendingMessage,
    /// Reasoning waits here, since it is only kept together with the item after it.
    reasoning: Vec<(u64, String)>,
    reasoning_bytes: usize,
    /// Whether any of the later response's reasoning has been left out.
    has_dropped_reasoning: bool,
}

#[derive(Clone, Copy)]
enum ItemTarget {
    Message,
    Waiting,
    Kept(usize),
    Dropped,
}

#[derive(Default)]
struct PendingMessage {
    added: Option<String>,
    streamed: bool,
    /// Characters of its current part so far, dropped ones included.
    characters: usize,
    /// That part's annotations from before the seam.
    echoed_annotations: Vec<String>,
}

impl ResponsesSplicer {
    pub(super) fn after(delivered: &Transcript) -> Self {
        let output = Output::of(delivered);
        let is_signed = |item: &&Item| item.done && item.is("reasoning") && !was_cut(&item.json);
        let ends_in_reasoning = output.items.last().filter(is_signed);
        let is_readable = |json: &str| json::get(json, "content.0").is_some();
        Self {
            opened: output.id.is_some(),
            after_signed_reasoning: ends_in_reasoning.is_some_and(|item| !is_readable(&item.json))
                && delivered.ever(Marks::AWAITS_SIGNATURE),
            in_cut_reasoning: delivered.marks().contains(Marks::AWAITS_SIGNATURE),
            stream: SplicedStream::after(output),
            ..Self::default()
        }
    }

    fn item_added(&mut self, index: u64, data: &str, kind: &str, overlap: Overlap) {
        let place = match kind {
            "message" => {
                let added = Some(json::set(data, "item.content", "[]"));
                self.message = PendingMessage {
                    added,
                    ..PendingMessage::default()
                };
                ItemTarget::Message
            }
            _ if overlap.repeated => ItemTarget::Dropped,
            "reasoning" if self.after_signed_reasoning => ItemTarget::Dropped,
            "reasoning" => {
                self.keep_waiting(index, data);
                ItemTarget::Waiting
            }
            _ => {
                let place = self.add_item(data);
                self.unfinished.push(place);
                ItemTarget::Kept(place)
            }
        };
        self.has_dropped_reasoning |= kind == "reasoning" && matches!(place, ItemTarget::Dropped);
        if overlap.repeated {
            self.drop_reasoning();
        }
        self.places.insert(index, place);
    }

    /// Adds a finished `item` that no event has announced, unless it is a message, which needs none.
    fn announce(&mut self, index: u64, item: &str, overlap: Overlap) {
        let kind = json::kind(item);
        let is_new = matches!(self.places.get(&index), None | Some(ItemTarget::Message));
        if is_new && !matches!(kind, "message" | "") {
            let added = event("output_item.added", "item", item);
            self.item_added(index, &added, kind, overlap);
        }
    }

    fn add_item(&mut self, added: &str) -> usize {
        self.release_reasoning();
        self.after_signed_reasoning = false;
        // Reasoning that is still streaming is the later response's own to close.
        if !self.has_open_item() {
            self.stream.close_streamed_items();
        }
        match with_unknown_id(added).filter(|_| self.has_dropped_reasoning) {
            Some(added) => self.stream.add_item(&added),
            None => self.stream.add_item(added),
        }
    }

    fn has_open_item(&mut self) -> bool {
        let items = &self.stream.output.items;
        let is_open = |index: &usize| items.get(*index).is_some_and(|item| !item.done);
        let last = self.unfinished.iter().rposition(is_open);
        self.unfinished.truncate(last.map_or(0, |last| last + 1));
        last.is_some()
    }

    fn keep_waiting(&mut self, index: u64, data: &str) {
        self.reasoning_bytes += size_of::<(u64, String)>() + data.len();
        self.reasoning.push((index, data.to_owned()));
    }

    fn release_reasoning(&mut self) {
        self.reasoning_bytes = 0;
        for (index, data) in std::mem::take(&mut self.reasoning) {
            match self.places.get(&index) {
                Some(ItemTarget::Kept(place)) => self.stream.write_at(*place, &data),
                _ => {
                    self.stream.close_streamed_items();
                    let place = self.stream.add_item(&data);
                    self.unfinished.push(place);
                    self.places.insert(index, ItemTarget::Kept(place));
                }
            }
        }
    }

    fn drop_reasoning(&mut self) {
        self.reasoning_bytes = 0;
        self.has_dropped_reasoning |= !self.reasoning.is_empty();
        for (index, _) in self.reasoning.drain(..) {
            self.places.insert(index, ItemTarget::Dropped);
        }
    }

    fn message_event(&mut self, data: &str, event: &Object<'_>, overlap: Overlap) {
        match step(event.kind()) {
            "content_part.added" => {
                self.message.characters = 0;
                self.message.echoed_annotations.clear();
            }
            "output_text.delta" => {
                self.message.streamed = true;
                self.add_text(data, &event.string("delta").unwrap_or_default(), overlap);
            }
            "output_text.annotation.added" if !overlap.withholds_citations => {
                let annotation = event.get("annotation").unwrap_or("{}");
                match overlap.repeated {
                    true => self.message.echoed_annotations.push(annotation.to_owned()),
                    false => self.annotate(annotation),
                }
            }
            "output_item.done" => self.message_done(&event.object("item"), overlap),
            _ => {}
        }
    }

    fn add_text(&mut self, delta: &str, text: &str, overlap: Overlap) {
        self.message.characters += text.chars().count();
        let (dropped, new) = overlap.split(text);
        if new.is_empty() {
            return;
        }
        let open = self.stream.open_message();
        let open = open.filter(|open| !self.leaves_commentary(*open));
        let index = open.unwrap_or_else(|| {
            let added = self.message.added.take();
            self.add_item(&added.unwrap_or_else(|| event("output_item.added", "item", MESSAGE)))
        });
        self.drop_reasoning();
        self.stream.ensure_part(index);
        let mut delta = json::set(delta, "delta", &quote(new));
        if !dropped.is_empty() {
            delta = json::set(&delta, "logprobs", "[]");
        }
        self.stream.write_in_part(index, &delta);
        self.annotate_echo(index);
    }

    /// An annotation can trail its link, so the cut may have taken one that a replay gives before
    /// the seam. Its offsets hold only if the reply has repeated all of the part.
    fn annotate_echo(&mut self, index: usize) {
        let echoed = std::mem::take(&mut self.message.echoed_annotations);
        let delivered = self.stream.open_part(index).map(|part| part.characters);
        if delivered == Some(self.message.characters) {
            echoed.iter().for_each(|it| self.annotate(it));
        }
    }

    /// Whether the later response's message is the answer, and the `open` one only leads up to it.
    fn leaves_commentary(&self, open: usize) -> bool {
        let is_commentary =
            |json: &str, path| json::string(json, path).as_deref() == Some(COMMENTARY);
        let added = self.message.added.as_ref();
        is_commentary(&self.stream.output.items[open].json, "phase")
            && added.is_some_and(|added| !is_commentary(added, "item.phase"))
    }

    fn annotate(&mut self, annotation: &str) {
        let Some(index) = self.stream.open_message() else {
            return;
        };
        let Some(part) = self.stream.open_part(index) else {
            return;
        };
        // Both texts end at the same place, so their lengths give the shift.
        let shift = OffsetShift {
            delivered: part.characters,
            dropped: self.message.characters,
        };
        let moved = match json::get(annotation, "end_index") {
            Some(_) => shift.apply(annotation, "start_index", "end_index"),
            None => shift.apply(annotation, "index", "index"),
        };
        let is_new = |moved: &String| !part.has_citation(moved);
        let Some(moved) = moved.filter(is_new) else {
            return;
        };
        let added = event("output_text.annotation.added", "annotation", &moved);
        let number = part.annotations.len().to_string();
        let added = json::set(&added, "annotation_index", &number);
        self.stream.write_in_part(index, &added);
    }

    fn message_done(&mut self, item: &Object<'_>, overlap: Overlap) {
        if !self.message.streamed {
            let parts = item.objects("content");
            let text: String = parts.filter_map(|part| part.string("text")).collect();
            let delta = event("output_text.delta", "logprobs", "[]");
            self.add_text(&delta, &text, overlap);
        }
        let has_text = |index: &usize| !self.stream.output.items[*index].text().is_empty();
        let open = self.stream.open_message().filter(|_| !overlap.repeated);
        if let Some(index) = open.filter(has_text) {
            self.drop_reasoning();
            self.annotate_echo(index);
            self.stream
                .close(index, item.escaped("status").unwrap_or("completed"));
        }
    }

    /// Splices the items of a response that came only in its last event, as if they had streamed.
    fn splice_unstreamed(&mut self, data: &str, mut overlap: Overlap, out: &mut Vec<Bytes>) {
        for item in json::list(data, "response.output") {
            let text_bytes = match json::kind(item) {
                "message" => Item::new(item, true).text().len(),
                _ => 0,
            };
            let is_call = Object::parse(item).is_some_and(|item| is_run_by_caller(&item));
            if is_call && overlap.withholds_calls {
                continue;
            }
            overlap.repeated = !is_call && overlap.skip > text_bytes;
            for step in ["output_item.added", "output_item.done"] {
                self.splice(&event(step, "item", item), overlap, out);
            }
            overlap.skip = overlap.skip.saturating_sub(text_bytes);
        }
    }

    /// The last event restates the whole output, and clients take their final answer from it.
    fn conclude(&mut self, data: &str) {
        // Reasoning with nothing after it is worth keeping only if it is all there is.
        let items = &self.stream.output.items;
        if items.iter().all(|item| item.is("reasoning")) {
            self.release_reasoning();
        }
        self.stream.close_streamed_items();
        let output = &self.stream.output;
        let items = json::array(output.items.iter().map(|item| &item.json));
        let mut data = json::set(data, "response.output", &items);
        if let Some(id) = &output.id {
            data = json::set(&data, "response.id", id);
        }
        if json::string(&data, "response.output_text").is_some_and(|text| !text.is_empty()) {
            let messages = output.items.iter().filter(|item| item.is("message"));
            let text: String = messages.map(|item| item.text()).collect();
            data = json::set(&data, "response.output_text", &quote(&text));
        }
        self.stream.write(&data);
    }
}

/// The event that has `added` a message or a call, with an id that the provider does not know. By
/// its own id, the provider would refuse it as history without the reasoning that came before it.
fn with_unknown_id(added: &str) -> Option<String> {
    let item = Object::parse(json::get(added, "item")?)?;
    let id = item.string("id").filter(|_| {
        item.kind() == "message" || item.kind().ends_with("_call") || is_run_by_caller(&item)
    })?;
    let (prefix, rest) = id.split_once('_')?;
    // Ids take at most 64 bytes, and it is their ends that differ.
    let end = rest.get(rest.len().saturating_sub(48)..)?;
    let id = format!("{prefix}_mended{end}");
    Some(json::set(added, "item.id", &quote(&id)))
}

impl Splicer for ResponsesSplicer {
    fn splice(&mut self, data: &str, overlap: Overlap, out: &mut Vec<Bytes>) {
        let Some(event) = Object::parse(data) else {
            return out.push(tower_mend_sse::encode(None, data));
        };
        let about_item = event.any_of(["output_index", "item_id", "item"]).is_some();
        if std::mem::take(&mut self.in_cut_reasoning) {
            self.stream.close_cut_reasoning();
        }
        match step(event.kind()) {
            "created" | "queued" | "in_progress" if self.opened => {}
            "created" | "queued" | "in_progress" => self.stream.write(data),
            "completed" | "done" | "incomplete" => {
                // Some servers send only the finished response.
                if self.cursor.is_unused() {
                    self.splice_unstreamed(data, overlap, out);
                }
                if !overlap.withholds_finish {
                    self.conclude(data);
                }
            }
            "output_item.added" => {
                let index = self.cursor.add(&event);
                self.item_added(index, data, event.object("item").kind(), overlap);
            }
            step if about_item || step == "output_text.delta" => {
                let index = self.cursor.follow(&event);
                if step == "output_item.done" {
                    self.announce(index, event.get("item").unwrap_or("{}"), overlap);
                }
                match self.places.get(&index).copied() {
                    Some(ItemTarget::Message) | None => self.message_event(data, &event, overlap),
                    Some(ItemTarget::Waiting) => self.keep_waiting(index, data),
                    Some(ItemTarget::Kept(place)) => self.stream.write_at(place, data),
                    Some(ItemTarget::Dropped) => {}
                }
            }
            _ if overlap.repeated => {}
            _ => self.stream.write(data),
        }
        out.append(&mut self.stream.written);
    }

    fn waiting_bytes(&self) -> usize {
        self.reasoning_bytes
    }
}
