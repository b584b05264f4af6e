//! The message that a stream amounts to.

use std::{collections::BTreeSet, fmt::Debug, ops::Range};

use serde_json::{Value, json};
use tower_mend_test::Api;

use super::{Checked, number, string};

/// The message that a stream amounts to.
#[derive(Clone, Debug)]
pub struct Message {
    /// The API it was read as.
    pub api: Api,
    /// The message's id.
    pub id: String,
    /// The model that the stream first names.
    pub model: String,
    /// All the visible text, of the first choice if there are several.
    pub text: String,
    /// The text of the other choices.
    pub other_choices: Vec<String>,
    /// All the reasoning text.
    pub reasoning: String,
    /// The text of a refusal.
    pub refusal: String,
    /// Calls to the client's tools.
    pub tool_calls: Vec<ToolCall>,
    /// The blocks of provider-run tools and compaction, in the dialect's JSON.
    pub provider_tools: Vec<Value>,
    /// Citations.
    pub citations: Vec<Citation>,
    /// The finish reason in the dialect's words. For Responses, `completed` or why it is not.
    pub finish: String,
    /// The order in which all that came.
    pub blocks: Vec<Block>,
    /// The messages, items or contents to send back as the assistant's turn.
    pub history: Vec<Value>,
    /// The lapses that were let through.
    pub quirks: BTreeSet<Quirk>,
}

/// A call to one of the client's tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    /// The id that its result must give. Gemini's may be empty.
    pub id: String,
    /// The tool.
    pub name: String,
    /// JSON text, which is whole unless the message hit its output limit.
    pub arguments: String,
}

/// A source cited for some of the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Citation {
    /// A URL, or a document's title.
    pub source: String,
    /// The bytes of [`Message::text`] that it covers.
    pub span: Range<usize>,
}

/// One stretch of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Block {
    /// These bytes of [`Message::text`].
    Text(Range<usize>),
    /// Reasoning in a dialect that gives it no block of its own.
    Reasoning(String),
    /// A reasoning or provider-tool block in the dialect's JSON.
    Native(Value),
    /// A call to one of the client's tools.
    ToolCall(ToolCall),
}

/// A lapse that a real server has been recorded committing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    /// Anthropic: a text block of only whitespace.
    BlankText,
    /// Chat: the role is on every chunk, not just the first.
    RepeatedRole,
    /// Chat: no chunk has a role.
    NoRole,
    /// Chat: no chunk has an id.
    NoId,
    /// Chat: a finish reason, but no `[DONE]`.
    NoDone,
    /// Chat: `[DONE]`, but no finish reason.
    NoFinishReason,
    /// Responses: no event has a sequence number.
    NoSequenceNumbers,
    /// Responses: a reasoning item stays open while a later item streams.
    OverlappingReasoning,
    /// Responses: a reasoning item has another id in the terminal event.
    RenamedReasoning,
    /// Responses: `[DONE]` follows the terminal event.
    DoneSentinel,
    /// Gemini: `STOP` on code that awaits its result.
    EarlyStop,
}

impl Message {
    /// Checks that this says what `original` says, and has no new quirk but a missing `[DONE]`.
    ///
    /// Ids, the spelling of arguments, reasoning, citations and the division into blocks are not
    /// compared, since an honest recovery may change them.
    pub fn same_answer_as(&self, original: &Self) -> Result<(), String> {
        if self.text != original.text {
            let pairs = self.text.chars().zip(original.text.chars());
            let same = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            let near = |text: &str| {
                text.chars()
                    .skip(same.saturating_sub(30))
                    .take(90)
                    .collect::<String>()
            };
            let (ours, theirs) = (near(&self.text), near(&original.text));
            return Err(format!(
                "the text differs at character {same}: {ours:?}, not {theirs:?}"
            ));
        }
        agree(
            "the other choices",
            &self.other_choices,
            &original.other_choices,
        )?;
        agree("the refusal", &self.refusal, &original.refusal)?;
        agree("the tool calls", self.calls(), original.calls())?;
        agree(
            "the provider's tools",
            self.provider_tool_kinds(),
            original.provider_tool_kinds(),
        )?;
        if !original.quirks.contains(&Quirk::NoFinishReason) {
            agree("the finish", &self.finish, &original.finish)?;
        }
        let new = self
            .quirks
            .difference(&original.quirks)
            .find(|quirk| **quirk != Quirk::NoDone);
        new.map_or(Ok(()), |quirk| Err(format!("a new quirk: {quirk:?}")))
    }

    /// Whether it stopped at the output limit.
    pub fn hit_limit(&self) -> bool {
        ["max_tokens", "length", "max_output_tokens", "MAX_TOKENS"].contains(&self.finish.as_str())
    }

    /// The body of the next request after `request`: this turn, then tool results or a thank-you.
    pub fn follow_up(&self, request: &Value) -> Value {
        let words = match self.tool_calls.is_empty() {
            true => "Thanks!",
            false => "ok",
        };
        let mut request = request.clone();
        let turns = &mut request[crate::conversation_field(self.api)];
        let earlier = match turns.take() {
            Value::Array(earlier) => earlier,
            prompt => vec![json!({"role": "user", "content": prompt})],
        };
        *turns = [earlier, self.history.clone(), self.replies(words)]
            .concat()
            .into();
        request
    }

    /// What follows this turn: `words` as the result of each call, or else from the user.
    pub fn replies(&self, words: &str) -> Vec<Value> {
        let calls = self.tool_calls.iter();
        match (self.api, self.tool_calls.is_empty()) {
            (Api::Gemini, true) => vec![json!({"role": "user", "parts": [{"text": words}]})],
            (_, true) => vec![json!({"role": "user", "content": words})],
            (Api::Anthropic, false) => {
                let results = calls
                    .map(|c| json!({"type": "tool_result", "tool_use_id": c.id, "content": words}));
                vec![json!({"role": "user", "content": results.collect::<Vec<_>>()})]
            }
            (Api::Gemini, false) => {
                let results =
                    calls.map(|c| json!({"functionResponse": {"name": c.name, "response": {"output": words}}}));
                vec![json!({"role": "user", "parts": results.collect::<Vec<_>>()})]
            }
            (Api::Responses, false) => calls
                .map(|c| json!({"type": "function_call_output", "call_id": c.id, "output": words}))
                .collect(),
            (_, false) => calls
                .map(|c| json!({"role": "tool", "tool_call_id": c.id, "content": words}))
                .collect(),
        }
    }

    pub(super) fn new(api: Api) -> Self {
        Self {
            api,
            id: String::new(),
            model: String::new(),
            text: String::new(),
            other_choices: Vec::new(),
            reasoning: String::new(),
            refusal: String::new(),
            tool_calls: Vec::new(),
            provider_tools: Vec::new(),
            citations: Vec::new(),
            finish: String::new(),
            blocks: Vec::new(),
            history: Vec::new(),
            quirks: BTreeSet::new(),
        }
    }

    /// Takes the first id and model that are given, and refuses any other id.
    pub(super) fn identify(&mut self, id: &Value, model: &Value) -> Checked {
        if self.id.is_empty() {
            string(id).clone_into(&mut self.id);
            string(model).clone_into(&mut self.model);
        }
        ensure!(string(id) == self.id, "the id changes from {}", self.id);
        Ok(())
    }

    pub(super) fn add_text(&mut self, text: &str) -> Range<usize> {
        let span = self.text.len()..self.text.len() + text.len();
        self.text.push_str(text);
        match self.blocks.last_mut() {
            Some(Block::Text(earlier)) => earlier.end = span.end,
            _ if text.is_empty() => {}
            _ => self.blocks.push(Block::Text(span.clone())),
        }
        span
    }

    pub(super) fn add_reasoning(&mut self, text: &str) {
        self.reasoning.push_str(text);
        match self.blocks.last_mut() {
            Some(Block::Reasoning(earlier)) => earlier.push_str(text),
            _ if text.is_empty() => {}
            _ => self.blocks.push(Block::Reasoning(text.to_owned())),
        }
    }

    pub(super) fn add_call(&mut self, id: &str, name: &str, arguments: &str) {
        let call = ToolCall {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        };
        self.blocks.push(Block::ToolCall(call.clone()));
        self.tool_calls.push(call);
    }

    pub(super) fn add_provider_tool(&mut self, block: &Value) {
        self.blocks.push(Block::Native(block.clone()));
        self.provider_tools.push(block.clone());
    }

    /// Adds one of OpenAI's annotations, whose offsets count characters within `part`.
    pub(super) fn annotate(&mut self, annotation: &Value, part: Range<usize>) -> Checked {
        if annotation["start_index"].is_null() {
            return Ok(());
        }
        let text = &self.text[part.clone()];
        let offset = |field| {
            let mut offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
            let offset = offsets.nth(number(annotation, field)?);
            offset
                .map(|at| part.start + at)
                .ok_or(format!("an annotation's {field} is out of range"))
        };
        let span = offset("start_index")?..offset("end_index")?;
        ensure!(
            span.start <= span.end,
            "an annotation ends before it starts"
        );
        self.citations.push(Citation {
            source: string(&annotation["url"]).to_owned(),
            span,
        });
        Ok(())
    }

    pub(super) fn check_tool_calls(&self) -> Checked {
        let mut ids = BTreeSet::new();
        for (index, call) in self.tool_calls.iter().enumerate() {
            ensure!(!call.name.is_empty(), "tool call {index} has no name");
            ensure!(
                !call.id.is_empty() || self.api == Api::Gemini,
                "tool call {index} has no id"
            );
            ensure!(
                call.id.is_empty() || ids.insert(&call.id),
                "two tool calls are {}",
                call.id
            );
            let excused = self.hit_limit() && index + 1 == self.tool_calls.len();
            let is_json = serde_json::from_str::<Value>(&call.arguments).is_ok();
            ensure!(
                is_json || excused,
                "tool call {index} has broken arguments: {:.200}",
                call.arguments
            );
        }
        Ok(())
    }

    fn calls(&self) -> Vec<(&str, Value)> {
        let parse = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.into());
        self.tool_calls
            .iter()
            .map(|call| (call.name.as_str(), parse(&call.arguments)))
            .collect()
    }

    fn provider_tool_kinds(&self) -> Vec<&str> {
        // A Gemini part has no type but the name of its one object.
        let kinds = self.provider_tools.iter().filter_map(|block| {
            let mut fields = block.as_object()?.iter();
            block["type"]
                .as_str()
                .or_else(|| Some(fields.find(|(_, v)| v.is_object())?.0.as_str()))
        });
        kinds.collect()
    }
}

fn agree<T: PartialEq + Debug>(what: &str, ours: T, original: T) -> Checked {
    ensure!(ours == original, "{what}: {ours:?}, not {original:?}");
    Ok(())
}
