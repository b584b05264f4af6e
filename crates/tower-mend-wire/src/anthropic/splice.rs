use std::collections::HashMap;

use bytes::Bytes;

use super::is_thinking;
use crate::cursor::Cursor;
use crate::json::{self, Encode, Object, object, quote};
use crate::splice::named_event;
use crate::{CUT_SIGNATURE, Overlap, Splicer, Transcript};

const TEXT_START: &str =
    r#"{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}"#;
const STOP: &str = r#"{"type":"content_block_stop"}"#;

#[derive(Default)]
pub(super) struct AnthropicSplicer {
    started: bool,
    /// The model that the delivered stream named, and the later response's if that is another.
    first_model: Option<String>,
    new_model: Option<String>,
    /// How many blocks the spliced stream has begun.
    blocks: u64,
    open_text: Option<u64>,
    /// A thinking block that the cut left open, and whether it has had its signature.
    open_thinking: Option<(u64, bool)>,
    /// A signature binds its thinking to all that came before, so only a first block's can be kept.
    /// Cut blocks do not count, since they are taken out of later requests.
    keeps_thinking: bool,
    /// Where the later response's other blocks went; `None` for those that were dropped.
    places: HashMap<u64, Option<u64>>,
    cursor: Cursor,
    /// The later response's text block. It is begun only once it has something new.
    text: PendingText,
    /// Whitespace at the seam, which must not become a block of its own.
    blank: String,
}

#[derive(Default)]
struct PendingText {
    start: Option<String>,
    citations: Vec<String>,
    spans_seam: bool,
}

impl AnthropicSplicer {
    pub(super) fn after(delivered: &Transcript) -> Self {
        let (mut splicer, mut cut_blocks) = (Self::default(), 0);
        for entry in delivered.entries() {
            let event = Object::parse(&entry.data).unwrap_or_default();
            match event.kind() {
                "message_start" => {
                    splicer.started = true;
                    splicer.first_model = event.object("message").string("model");
                }
                "content_block_start" => {
                    let kind = event.object("content_block").kind();
                    splicer.open_text = (kind == "text").then_some(splicer.blocks);
                    splicer.open_thinking = is_thinking(kind).then_some((splicer.blocks, false));
                    splicer.blocks += 1;
                }
                "content_block_stop" => (splicer.open_text, splicer.open_thinking) = (None, None),
                _ => {}
            }
            let signature = event.object("delta").string("signature");
            if let Some(((_, is_signed), signature)) = splicer.open_thinking.as_mut().zip(signature)
            {
                *is_signed = true;
                cut_blocks += u64::from(signature == CUT_SIGNATURE);
            }
        }
        cut_blocks += u64::from(matches!(splicer.open_thinking, Some((_, false))));
        splicer.keeps_thinking = splicer.blocks == cut_blocks;
        splicer
    }

    fn close_thinking(&mut self, out: &mut Vec<Bytes>) {
        let Some((index, is_signed)) = self.open_thinking.take() else {
            return;
        };
        if !is_signed {
            let delta = object! { "type": "signature_delta", "signature": CUT_SIGNATURE };
            out.push(delta_event(index, delta));
        }
        out.push(at(index, STOP));
    }

    fn start_block(
        &mut self,
        data: &str,
        event: &Object<'_>,
        overlap: Overlap,
        out: &mut Vec<Bytes>,
    ) {
        let index = self.cursor.begin(event.number("index"));
        let block = event.object("content_block");
        if block.kind() == "text" {
            self.places.remove(&index);
            self.text = PendingText {
                start: Some(json::set(data, "content_block.text", "\"\"")),
                citations: Vec::new(),
                spans_seam: overlap.repeated,
            };
            return self.add_text(&block.string("text").unwrap_or_default(), overlap, out);
        }
        let unwanted = is_thinking(block.kind()) && !(self.keeps_thinking && overlap.from_start);
        let place = (!overlap.repeated && !unwanted).then(|| {
            self.close_text(out);
            self.begin(data, out)
        });
        self.places.insert(index, place);
    }

    fn add_text(&mut self, text: &str, overlap: Overlap, out: &mut Vec<Bytes>) {
        let (dropped, new) = overlap.split(text);
        self.text.spans_seam |= !dropped.is_empty();
        if new.is_empty() {
            return;
        }
        if self.open_text.is_none() && self.text.spans_seam && new.trim().is_empty() {
            return self.blank.push_str(new);
        }
        let index = self.open_text.unwrap_or_else(|| {
            let start = self.text.start.take();
            self.begin(start.as_deref().unwrap_or(TEXT_START), out)
        });
        self.open_text = Some(index);
        out.extend(self.text.citations.drain(..).map(|data| at(index, &data)));
        let text = std::mem::take(&mut self.blank) + new;
        let delta = object! { "type": "text_delta", "text": text };
        out.push(delta_event(index, delta));
    }

    fn begin(&mut self, start: &str, out: &mut Vec<Bytes>) -> u64 {
        out.push(at(self.blocks, start));
        self.blocks += 1;
        self.blocks - 1
    }

    fn close_text(&mut self, out: &mut Vec<Bytes>) {
        out.extend(self.open_text.take().map(|index| at(index, STOP)));
    }
}

impl Splicer for AnthropicSplicer {
    fn splice(&mut self, data: &str, overlap: Overlap, out: &mut Vec<Bytes>) {
        let Some(event) = Object::parse(data) else {
            return;
        };
        self.close_thinking(out);
        let is_about_block = event.kind().starts_with("content_block");
        let latest = is_about_block.then(|| self.cursor.latest());
        let place = (event.number("index").or(latest)).and_then(|index| self.places.get(&index));
        match (event.kind(), place.copied()) {
            ("message_start", _) if self.started => {
                let model = event.object("message").string("model");
                self.new_model = model.filter(|model| Some(model) != self.first_model.as_ref());
            }
            ("message_start", _) => out.push(named_event(data)),
            ("content_block_start", _) => self.start_block(data, &event, overlap, out),
            (_, Some(place)) => out.extend(place.map(|index| at(index, data))),
            _ if overlap.repeated => {}
            ("content_block_delta", None) => {
                match (json::string(data, "delta.text"), self.open_text) {
                    (Some(text), _) => self.add_text(&text, overlap, out),
                    (None, _) if overlap.withholds_citations => {}
                    (None, Some(index)) => out.push(at(index, data)),
                    (None, None) => self.text.citations.push(data.to_owned()),
                }
            }
            ("content_block_stop", None) => self.close_text(out),
            ("message_delta", _) => {
                self.close_text(out);
                // The API's own `fallback` block would go into the caller's history, where only a
                // beta accepts it. Clients pass an extra member of this event on, or ignore it.
                let data = match &self.new_model {
                    Some(model) => &json::set(data, "delta.model", &quote(model)),
                    None => data,
                };
                out.extend((!overlap.withholds_finish).then(|| named_event(data)));
            }
            _ => out.push(named_event(data)),
        }
    }
}

fn at(index: u64, data: &str) -> Bytes {
    named_event(&json::set(data, "index", &index.to_string()))
}

fn delta_event(index: u64, delta: impl Encode) -> Bytes {
    let event = object! { "type": "content_block_delta", "index": index, "delta": delta };
    named_event(&event.to_json())
}
