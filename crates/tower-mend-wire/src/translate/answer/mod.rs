//! An answer on its way back: read from the target's events, and written in the caller's dialect.

mod order;
mod reading;
mod stream;

use crate::Dialect;
use crate::answer::Finish;
use crate::errors::WireError;
use crate::event::Event;
use crate::json::Object;
use crate::read::{ResponseInfo, read_whole};
use crate::translate::Target;
use crate::translate::ids::{Ids, digest, is_word, letters};
use crate::translate::output::escape;
use crate::translate::request::{Declared, ToolNames};

pub use self::stream::StreamTranslator;

/// What is needed to bring one request's answer back into the caller's dialect.
#[derive(Debug)]
pub struct ReturnPath {
    caller: Dialect,
    target: Dialect,
    /// Escaped.
    model: String,
    streaming: bool,
    wants_usage: bool,
    tools: ToolNames,
    ids: Ids,
}

impl ReturnPath {
    pub(crate) fn new(
        caller: Dialect,
        target: &Target<'_>,
        tools: ToolNames,
        ids: Ids,
        wants_usage: bool,
    ) -> Self {
        Self {
            caller,
            target: target.dialect,
            model: escape(target.model),
            streaming: target.streaming,
            wants_usage,
            tools,
            ids,
        }
    }

    /// The dialect that the answer is wanted in.
    pub fn caller(&self) -> Dialect {
        self.caller
    }

    /// Whether the answer is wanted as a stream.
    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    /// Translates a non-streaming answer. It is usually one event, but some servers stream unasked.
    pub fn whole(
        self,
        events: impl Iterator<Item = Event>,
        limit: usize,
        now: u64,
    ) -> Result<Event, WireError> {
        let (caller, mut reading) = (self.caller, reading::Reading::new(self, limit, now));
        let (mut blocks, mut json, mut identity) = (Vec::<Block>::new(), String::new(), None);
        for event in events {
            reading.read_facts(&event)?;
            identity.get_or_insert_with(|| reading.identity());
            reading.read_content(&event, &mut blocks, &mut json)?;
        }
        let identity = identity.unwrap_or_else(|| reading.identity());
        let ending = reading.end(&mut blocks, &mut json)?;
        super::codec(caller).write_answer(&identity, &blocks, &ending, &mut json);
        read_whole(caller, json.into(), &mut ResponseInfo::default())
    }
}

/// Writes one stream. It is told of one thing at a time, so nothing interrupts a call.
pub(crate) trait Writer: Send {
    fn open(&mut self, out: &mut String);
    fn text(&mut self, escaped: &str, out: &mut String);
    fn refusal(&mut self, escaped: &str, out: &mut String);
    fn begin_call(&mut self, call: &Call, out: &mut String);
    /// More of the arguments of a call to a function.
    fn arguments(&mut self, escaped: &str, out: &mut String);
    fn end_call(&mut self, call: &Call, out: &mut String);
    fn finish(&mut self, end: &Ending, out: &mut String);
}

/// What a response says beside its content. Strings are escaped.
#[derive(Default)]
pub(crate) struct Facts {
    id: Option<String>,
    model: Option<String>,
    created: Option<u64>,
    pub(crate) usage: Option<Usage>,
    /// Whether it has images or sound, which no other dialect's answer could show.
    pub(crate) has_media: bool,
}

impl Facts {
    /// Notes the first id, model and time that `object` gives under these keys.
    pub(crate) fn identify(&mut self, object: &Object<'_>, [id, model, created]: [&str; 3]) {
        let given = |key| object.escaped(key).filter(|it| !it.is_empty());
        if self.id.is_none() || self.model.is_none() {
            self.id = self.id.take().or(given(id).map(str::to_owned));
            self.model = self.model.take().or(given(model).map(str::to_owned));
            self.created = self.created.or(object.number(created).filter(|it| *it > 0));
        }
    }
}

/// Token counts. Both totals include their parts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) input: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_written: u64,
    pub(crate) output: u64,
    pub(crate) reasoning: u64,
}

impl Usage {
    pub(crate) fn uncached(self) -> u64 {
        self.input
            .saturating_sub(self.cache_read.saturating_add(self.cache_written))
    }

    pub(crate) fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// What a translated answer calls itself.
#[derive(Clone)]
pub(crate) struct Identity {
    /// Letters and digits, to which each dialect adds its prefix.
    pub(crate) id: String,
    /// Escaped.
    pub(crate) model: String,
    pub(crate) created: u64,
}

impl Identity {
    fn new(facts: &Facts, asked_model: &str, now: u64) -> Self {
        let random = || fastrand::u64(..).to_string();
        let theirs = facts.id.clone().unwrap_or_else(random);
        let own = theirs.rsplit(['_', '-']).next().unwrap_or_default();
        Self {
            id: match is_word(own, 48) && own.len() >= 16 {
                true => own.to_owned(),
                false => letters(digest([&theirs])) + &letters(digest([&theirs, "."])),
            },
            model: facts.model.as_deref().unwrap_or(asked_model).to_owned(),
            created: facts.created.unwrap_or(now),
        }
    }
}

pub(crate) struct Ending {
    pub(crate) finish: Finish,
    pub(crate) usage: Option<Usage>,
}

/// A call to one of the caller's tools.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) tool: Declared,
    /// Once it has ended: JSON text, or the text for a custom tool.
    pub(crate) arguments: String,
    /// Whether the answer stopped inside it.
    pub(crate) is_cut: bool,
}

impl Call {
    /// Its arguments as a JSON object on one line; an empty one unless they are whole.
    pub(crate) fn object(&self) -> String {
        match self.is_cut || self.arguments.is_empty() {
            true => "{}".to_owned(),
            // A line break can only be between tokens, and would end an event's line.
            false => self.arguments.replace(['\r', '\n'], " "),
        }
    }
}

/// A stretch of an answer. Strings are escaped.
pub(crate) enum Block {
    Text(String),
    Refusal(String),
    Call(Call),
}

/// Collects an answer, and writes nothing.
impl Writer for Vec<Block> {
    fn open(&mut self, _: &mut String) {}

    fn text(&mut self, escaped: &str, _: &mut String) {
        match self.last_mut() {
            Some(Block::Text(text)) => text.push_str(escaped),
            _ => self.push(Block::Text(escaped.to_owned())),
        }
    }

    fn refusal(&mut self, escaped: &str, _: &mut String) {
        match self.last_mut() {
            Some(Block::Refusal(text)) => text.push_str(escaped),
            _ => self.push(Block::Refusal(escaped.to_owned())),
        }
    }

    fn begin_call(&mut self, _: &Call, _: &mut String) {}

    fn arguments(&mut self, _: &str, _: &mut String) {}

    fn end_call(&mut self, call: &Call, _: &mut String) {
        self.push(Block::Call(call.clone()));
    }

    fn finish(&mut self, _: &Ending, _: &mut String) {}
}

/// All the refusal in `blocks`.
pub(crate) fn refusal_in(blocks: &[Block]) -> String {
    let refusals = blocks.iter().filter_map(|block| match block {
        Block::Refusal(text) => Some(text.as_str()),
        _ => None,
    });
    refusals.collect()
}
