//! The assistant's turn, as a client builds it from the events.

use std::collections::BTreeMap;

use crate::answer::{ToolCall, TurnPart, WholeTurn};
use crate::cursor::Cursor;
use crate::event::Marks;
use crate::json::{self, Encode, Object, Patch, Raw, object, quote};
use crate::rewrite::{message, push_text};
use crate::turn::{EndedStream, is_cut};
use crate::{Entry, Transcript};

/// The type of a native part that is no block: it carries the container to `extend`.
pub(super) const CONTAINER: &str = "container";

#[derive(Default)]
struct Message {
    blocks: Vec<ContentBlock>,
    /// The place in `blocks` of each open index.
    open: BTreeMap<u64, usize>,
    cursor: Cursor,
    container: Option<String>,
}

#[derive(Default)]
struct ContentBlock {
    json: String,
    kind: String,
    closed: bool,
    text: String,
    thinking: String,
    input: String,
    citations: Vec<String>,
    /// Members that take the place of those in `json`, each as JSON text.
    newer: BTreeMap<String, String>,
}

impl Message {
    fn of(transcript: &Transcript) -> Self {
        let mut message = Self::default();
        transcript.entries().for_each(|entry| message.apply(&entry));
        message
    }

    fn apply(&mut self, entry: &Entry<'_>) {
        let event = Object::parse(&entry.data).unwrap_or_default();
        if entry.marks.contains(Marks::WHOLE) {
            return self.start_with(&event);
        }
        let stated = event.number("index");
        let index = stated.unwrap_or(self.cursor.latest());
        if event.get("message").is_some() {
            self.start_with(&event.object("message"));
        } else if let Some(block) = event.get("content_block") {
            let index = self.cursor.begin(stated);
            self.open.insert(index, self.blocks.len());
            self.blocks.push(ContentBlock::new(block, false));
        } else if event.kind() == "content_block_stop" {
            if let Some(place) = self.open.remove(&index) {
                self.blocks[place].closed = true;
            }
        } else {
            let delta = event.object("delta");
            self.note_container(&delta);
            if !entry.text.is_empty() && !self.open.contains_key(&index) {
                self.open.insert(index, self.blocks.len());
                self.blocks
                    .push(ContentBlock::new(r#"{"type":"text"}"#, false));
            }
            if let Some(&place) = self.open.get(&index).filter(|_| !delta.kind().is_empty()) {
                self.blocks[place].add(&delta, entry);
            }
        }
    }

    fn start_with(&mut self, message: &Object<'_>) {
        let content = message.list("content").into_iter();
        self.blocks
            .extend(content.map(|block| ContentBlock::new(block, true)));
        self.note_container(message);
    }

    fn note_container(&mut self, holder: &Object<'_>) {
        let id = holder.object("container").string("id");
        self.container = id.or(self.container.take());
    }

    /// The blocks that can be sent back, with their JSON brought up to date.
    fn into_blocks<'a>(
        self,
        calls: impl IntoIterator<Item = Option<&'a ToolCall>>,
    ) -> impl Iterator<Item = ContentBlock> {
        let mut calls = calls.into_iter();
        self.blocks.into_iter().filter_map(move |mut block| {
            if block.kind == "tool_use" {
                block.input.clone_from(&calls.next()??.arguments);
            }
            block.complete();
            let was_cut = is_cut(&block.json, "signature") || is_cut(&block.json, "data");
            (!was_cut).then_some(block)
        })
    }
}

impl ContentBlock {
    fn new(json: &str, closed: bool) -> Self {
        let block = Object::parse(json).unwrap_or_default();
        let citations = block.list("citations").into_iter();
        Self {
            json: json.to_owned(),
            kind: block.kind().to_owned(),
            closed,
            text: block.string("text").unwrap_or_default(),
            thinking: block.string("thinking").unwrap_or_default(),
            citations: citations.map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    fn add(&mut self, delta: &Object<'_>, entry: &Entry<'_>) {
        match delta.kind() {
            "text_delta" | "thinking_delta" => {
                self.text.push_str(entry.text);
                self.thinking.push_str(entry.reasoning);
            }
            "input_json_delta" => self.input.extend(delta.string("partial_json")),
            "citations_delta" => self
                .citations
                .extend(delta.get("citation").map(str::to_owned)),
            // A signature or a compaction, whose fields replace the block's.
            _ => {
                let given = named(delta).filter(|(name, value)| name != "type" && *value != "null");
                self.newer
                    .extend(given.map(|(name, value)| (name, value.to_owned())));
            }
        }
    }

    fn complete(&mut self) {
        let mut newer = std::mem::take(&mut self.newer);
        if !self.thinking.is_empty() {
            newer.insert("thinking".into(), quote(&self.thinking));
        }
        if !self.citations.is_empty() {
            newer.insert("citations".into(), json::array(&self.citations));
        }
        if Object::parse(&self.input).is_some() {
            newer.insert("input".into(), self.input.trim().into());
        }
        let json = self.json.as_str();
        let older: BTreeMap<_, _> = named(&Object::parse(json).unwrap_or_default()).collect();
        let mut patch = Patch::new(json);
        for (name, value) in &newer {
            match older.get(name) {
                Some(&old) => patch.replace(old, Raw(value)),
                None => patch.add(json, name, Raw(value)),
            }
        }
        if let Some(json) = patch.finish() {
            self.json = json;
        }
    }
}

fn named<'a>(object: &Object<'a>) -> impl Iterator<Item = (String, &'a str)> {
    let members = object.members().iter();
    members.filter_map(|&(key, value)| Some((json::unescape(json::unquote(key)?), value)))
}

pub(super) fn parts(transcript: &Transcript) -> Vec<TurnPart> {
    let mut message = Message::of(transcript);
    let (container, mut turn) = (message.container.take(), Vec::new());
    for block in message.into_blocks(transcript.so_far().tool_calls().iter().map(Some)) {
        if block.kind == "text" {
            push_text(&mut turn, &block.text);
        } else if block.closed {
            turn.push(TurnPart::Native(block.json));
        }
    }
    if let Some(id) = container.filter(|_| transcript.ever(Marks::PROVIDER_TOOL)) {
        let part = object! { "type": CONTAINER, "id": id }.to_json();
        turn.insert(0, TurnPart::Native(part));
    }
    turn
}

pub(super) fn whole(stream: &EndedStream<'_>) -> WholeTurn {
    let mut built = Message::of(stream.transcript);
    let container = built.container.take();
    let (mut content, mut text) = (Vec::new(), String::new());
    for block in built.into_blocks(stream.calls.iter().copied()) {
        if block.kind != "text" {
            content.push(block.json);
            continue;
        }
        // The API refuses a blank block, so blank text joins the next text.
        text.push_str(&block.text);
        if !text.trim().is_empty() {
            content.push(json::set(&block.json, "text", &quote(&text)));
            text.clear();
        }
    }
    let turn = (!content.is_empty()).then(|| message("assistant", Raw(json::array(content))));
    WholeTurn {
        container,
        ..WholeTurn::of(turn)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::read::StreamReader;
    use crate::{Dialect, Transcript};

    /// The blocks that a client would send back after a stream of these `events`.
    fn blocks_of(events: &[Value]) -> Value {
        let mut reader = StreamReader::new(Dialect::Anthropic, Default::default());
        let start = json!({"type": "message_start", "message": {"id": "m", "content": []}});
        let end = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}});
        let mut transcript = Transcript::default();
        for event in [&start].into_iter().chain(events).chain([&end]) {
            reader.push(format!("data: {event}\n\n").into());
            while let Some(event) = reader.next_event().unwrap() {
                transcript.push(&event);
            }
        }
        let answer = transcript.answer(Dialect::Anthropic, None);
        let messages: Value = answer.whole_turn().unwrap().messages.parse().unwrap();
        messages[0]["content"].clone()
    }

    fn thinking(index: u64, delta: Value) -> [Value; 3] {
        let block = json!({"type": "thinking", "thinking": "Hm"});
        [
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "delta": delta}),
            json!({"type": "content_block_stop"}),
        ]
    }

    #[test]
    fn a_delta_with_no_index_belongs_to_the_latest_block() {
        let signed = |index| thinking(index, json!({"type": "signature_delta", "signature": "s"}));
        let block = json!({"type": "thinking", "thinking": "Hm", "signature": "s"});
        assert_eq!(
            blocks_of(&[signed(0), signed(1)].concat()),
            json!([block, block])
        );
    }

    #[test]
    fn every_member_of_a_delta_is_kept_under_its_own_name() {
        let mut block = json!({"signature": "s", "a.".repeat(100_000): 1, "\"": 2});
        (0..30_000).for_each(|n| block[format!("k{n}")] = json!(n));
        let mut delta = block.clone();
        delta["type"] = json!("signature_delta");
        (block["type"], block["thinking"]) = (json!("thinking"), json!("Hm"));
        assert!(blocks_of(&thinking(0, delta)) == json!([block]));
    }
}
