//! An answer in the caller's own dialect, from another origin than the one that will get it back as
//! history. That one would refuse the signatures in it, and perhaps its calls' ids.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::cursor::Cursor;
use crate::endpoint::Platform;
use crate::errors::WireError;
use crate::event::{Event, Marks};
use crate::json::{Object, Patch, Raw, Tree, Value};
use crate::read::{ReaderOptions, StreamReader, read_written};
use crate::translate::ids::{LONGEST, base62, digest, is_identifier, is_minted_shape};
use crate::write::frame;
use crate::{Dialect, RawRequest, data_of};

/// A shorter id, such as Ollama's `resp_123456`, soon comes again.
const SHORTEST_UNIQUE_ID: usize = 20;

/// Takes out of one answer what only its own origin would take back. Other events keep their bytes.
/// What comes out is read again, so that the layers above find the marks that they expect.
#[derive(Debug)]
pub struct ForeignAnswer {
    options: ReaderOptions,
    reader: StreamReader,
    /// An answer that is not a stream.
    whole: Option<Event>,
    dialect: Dialect,
    /// Where the answer will be sent back.
    home: Platform,
    /// Whether signatures are valid at home, as Claude's are in every cloud.
    keeps_signed: bool,
    /// The digests of the ids that the conversation's calls have so far.
    used_ids: HashSet<u64>,
    /// Numbers the blocks or items of a server that does not.
    cursor: Cursor,
    /// The indices of the blocks or items that were left out, in ascending order.
    removed: Vec<i64>,
    removed_events: i64,
    /// Whether the home provider wants reasoning with a call, and the answer has had none so far.
    owes_reasoning: bool,
    /// Makes new ids differ from those of other answers.
    seed: RandomState,
}

impl ForeignAnswer {
    /// Whether an answer from the platform `from` must be edited before it goes back to `home`.
    pub fn is_needed(dialect: Dialect, from: Platform, home: Platform) -> bool {
        // Bedrock may give a call the id of an earlier one.
        !shares_signatures(dialect, from, home) || from == Platform::Bedrock
    }

    /// For the answer that the platform `from` gives to `request`.
    pub fn new(request: &RawRequest, dialect: Dialect, from: Platform, home: Platform) -> Self {
        let options = ReaderOptions {
            choices: dialect.format().choices(request),
            ..ReaderOptions::default()
        };
        Self {
            dialect,
            home,
            keeps_signed: shares_signatures(dialect, from, home),
            used_ids: call_ids(request),
            cursor: Cursor::default(),
            removed: Vec::new(),
            removed_events: 0,
            owes_reasoning: home == Platform::DeepSeek,
            seed: RandomState::new(),
            reader: StreamReader::new(dialect, options.clone()),
            options,
            whole: None,
        }
    }

    /// Takes the route's next event. All the events that are ready must have been read.
    pub fn push(&mut self, event: Event) -> Result<(), WireError> {
        let (data, dialect) = (data_of(&event), self.dialect);
        let (mut name, mut edited) = ("", None);
        let tree = Tree::parse(&data);
        if let Some(root) = tree.as_ref().map(Tree::root) {
            let index = self.index(root);
            if index.is_some_and(|index| self.removes(root, index)) {
                return Ok(());
            }
            name = root.kind();
            edited = self.edit(root, index);
        }
        let is_whole = event.marks().intersects(Marks::WHOLE | Marks::OPAQUE);
        match (edited, is_whole) {
            (None, true) => self.whole = Some(event),
            (None, false) => self.reader.push(event.into()),
            (Some(json), true) => self.whole = Some(read_written(dialect, json, &self.options)?),
            (Some(json), false) => {
                let mut wire = String::new();
                frame(name, Raw(json.replace(['\r', '\n'], " ")), &mut wire);
                self.reader.push(wire.into());
            }
        }
        Ok(())
    }

    /// The caller's next event, or `None` if more of the route's are needed.
    pub fn next_event(&mut self) -> Result<Option<Event>, WireError> {
        match self.whole.take() {
            None => self.reader.next_event(),
            whole => Ok(whole),
        }
    }

    fn stated_index<'a>(&self, event: Value<'a>) -> Option<Value<'a>> {
        match self.dialect {
            Dialect::Anthropic => event.get("index"),
            Dialect::Responses => event.get("output_index"),
            Dialect::Chat | Dialect::Gemini => None,
        }
    }

    /// The number of the block or item that an event is about.
    fn index(&mut self, event: Value<'_>) -> Option<i64> {
        if let Some(index) = self.stated_index(event).and_then(Value::number) {
            self.cursor.begin(Some(index.try_into().ok()?));
            return Some(index);
        }
        let names_item = event.get("item_id").or(event.get("item")).is_some();
        let index = match event.kind() {
            "content_block_start" | "response.output_item.added" => {
                self.cursor.add(&Object::parse(event.json())?)
            }
            kind if names_item || kind.starts_with("content_block") => {
                self.cursor.follow(&Object::parse(event.json())?)
            }
            _ => return None,
        };
        index.try_into().ok()
    }

    /// Whether the event is part of a block that has no valid form without its signature.
    fn removes(&mut self, event: Value<'_>, index: i64) -> bool {
        let opened = event.get("content_block").or(event.get("item"));
        if opened.is_some_and(|it| self.is_foreign(it)) && self.removed.last() < Some(&index) {
            self.removed.push(index);
        }
        let removes = self.removed.binary_search(&index).is_ok();
        self.removed_events += i64::from(removes);
        removes
    }

    /// The JSON of an event or a whole answer, if it must change.
    fn edit(&mut self, event: Value<'_>, index: Option<i64>) -> Option<String> {
        let mut patch = Patch::new(event);
        let before = (self.removed).partition_point(|removed| Some(*removed) < index);
        let follows_removed = before > 0;
        if let (Some(place), Some(index), true) = (self.stated_index(event), index, follows_removed)
        {
            patch.replace(place, index.saturating_sub(before as i64));
        }
        match self.dialect {
            Dialect::Anthropic => {
                for block in event.list("content_block").chain(event.list("content")) {
                    match block.kind() {
                        "tool_use" => self.fit_call_id(block.get("id"), &mut patch),
                        _ if self.is_foreign(block) => patch.remove(block),
                        _ => {}
                    }
                }
            }
            Dialect::Chat => {
                let choices = event.list("choices");
                for message in choices.filter_map(|it| it.get("delta").or(it.get("message"))) {
                    if let Some(details) = message.get("reasoning_details") {
                        patch.remove(details);
                    }
                    // Mistral and OpenAI have no such fields. They are kept for the cloud
                    // platforms, which also host models that want them back.
                    if matches!(self.home, Platform::Mistral | Platform::OpenAi) {
                        let fields = message
                            .named("reasoning_content")
                            .chain(message.named("reasoning"));
                        fields.for_each(|it| patch.remove(it));
                    }
                    self.owes_reasoning &= message.word("reasoning_content").is_empty();
                    for call in message.list("tool_calls") {
                        if std::mem::take(&mut self.owes_reasoning) {
                            patch.set(message, "reasoning_content", " ");
                        }
                        call.named("extra_content").for_each(|it| patch.remove(it));
                        self.fit_call_id(call.get("id"), &mut patch);
                    }
                }
            }
            Dialect::Responses => self.edit_responses(event, follows_removed, &mut patch),
            Dialect::Gemini => {
                let parts = event.find("candidates.content.parts");
                for part in parts.into_iter().flat_map(Value::elements) {
                    let call = part.get("functionCall");
                    let placeholder = self.home.placeholder_signature();
                    match (part.get("thoughtSignature"), call) {
                        (Some(it), Some(_)) => patch.replace(it, placeholder),
                        (Some(it), None) => patch.remove(it),
                        // Later pieces of a call that streams have no name.
                        (None, Some(call)) if call.get("name").is_some() => {
                            patch.set(part, "thoughtSignature", placeholder);
                        }
                        (None, _) => {}
                    }
                    let id = call.and_then(|it| it.get("id"));
                    if let Some(id) = id.filter(|_| self.home == Platform::Vertex) {
                        patch.remove(id);
                    }
                }
            }
        }
        patch.finish()
    }

    /// An item that follows reasoning gets a new id, since the route would demand that reasoning
    /// along with an item that it knows. So does whatever has a short id, since a kept answer is
    /// found by its ids, and must not take the place of another conversation's.
    fn edit_responses<'a>(&self, event: Value<'a>, follows_removed: bool, patch: &mut Patch<'a>) {
        let rename = |id: Option<Value<'a>>, follows_removed: bool, patch: &mut Patch<'a>| {
            let must_change =
                |id: &&str| follows_removed || (1..SHORTEST_UNIQUE_ID).contains(&id.len());
            if let Some((place, id)) = id.and_then(|id| Some((id, id.text().filter(must_change)?)))
            {
                let prefix = id.split_once('_').map_or("", |(prefix, _)| prefix);
                patch.replace(place, format!("{prefix}_{}", self.new_id(id)));
            }
        };
        let place = event.get("sequence_number");
        let number = place.and_then(Value::number);
        if let (Some(place), Some(number), 1..) = (place, number, self.removed_events) {
            patch.replace(place, number.saturating_sub(self.removed_events));
        }
        let item = event.get("item");
        self.fit_call_id(item.and_then(|it| it.get("call_id")), patch);
        rename(event.get("item_id"), follows_removed, patch);
        rename(item.and_then(|it| it.get("id")), follows_removed, patch);
        let (response, mut follows_removed) = (event.get("response").unwrap_or(event), false);
        rename(response.get("id"), false, patch);
        for item in response.list("output") {
            self.fit_call_id(item.get("call_id"), patch);
            if self.is_foreign(item) {
                follows_removed = true;
                patch.remove(item);
            } else {
                rename(item.get("id"), follows_removed, patch);
            }
        }
    }

    fn fit_call_id<'a>(&self, id: Option<Value<'a>>, patch: &mut Patch<'a>) {
        let Some((place, id)) = id.and_then(|id| Some((id, id.text()?))) else {
            return;
        };
        let is_accepted = match self.home {
            Platform::Mistral => is_minted_shape(id),
            _ => is_identifier(id, LONGEST),
        };
        if !id.is_empty() && (!is_accepted || self.used_ids.contains(&digest([id]))) {
            patch.replace(place, self.new_id(id));
        }
    }

    fn new_id(&self, old: &str) -> String {
        base62(self.seed.hash_one(old))
    }

    fn is_foreign(&self, block: Value<'_>) -> bool {
        !self.keeps_signed && matches!(block.kind(), "thinking" | "redacted_thinking" | "reasoning")
    }
}

fn shares_signatures(dialect: Dialect, from: Platform, home: Platform) -> bool {
    use Platform::{Anthropic, Bedrock, Vertex};
    let is_claude = |platform| matches!(platform, Anthropic | Bedrock | Vertex);
    dialect == Dialect::Anthropic && is_claude(from) && is_claude(home)
}

fn call_ids(request: &RawRequest) -> HashSet<u64> {
    let Some(tree) = request.tree() else {
        return HashSet::new();
    };
    let paths = [
        "input.call_id",
        "messages.content.id",
        "messages.tool_calls.id",
    ];
    let ids = paths.into_iter().flat_map(|path| tree.root().find(path));
    ids.filter_map(|id| Some(digest([id.text()?]))).collect()
}
