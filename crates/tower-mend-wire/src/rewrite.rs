//! The terms and helpers for adding to a request's conversation.

use crate::Format;
use crate::answer::{ToolCall, TurnPart, WholeTurn};
use crate::json::{self, Encode, Object, object};

/// How a server is told to go on from the end of an assistant's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefill {
    /// The conversation simply ends with that turn: llama.cpp, OpenRouter, Claude up to 4.5.
    Plain,
    /// With `continue_final_message: true` and `add_generation_prompt: false`, as vLLM wants.
    Vllm,
    /// With `prefix: true` on the turn, as Mistral and DeepSeek want.
    PrefixFlag,
}

/// What follows the assistant's turn in an extended request.
#[derive(Clone, Copy, Debug)]
pub enum FollowUp<'a> {
    /// Nothing: the model goes on with the turn.
    Prefill(Prefill),
    /// The user says this.
    User(&'a str),
    /// Each of the turn's tool calls gets its text back as an error.
    ToolErrors(&'a [(&'a ToolCall, String)]),
}

impl FollowUp<'_> {
    /// `request`, which ends with the assistant's turn, with this added by the dialect's `append`.
    pub(crate) fn after(
        self,
        request: String,
        append: fn(&str, Addition<'_>) -> Option<String>,
    ) -> Option<String> {
        match self {
            Self::Prefill(_) => Some(request),
            Self::User(text) => append(&request, Addition::User(text)),
            Self::ToolErrors(errors) => {
                let results = errors.iter().map(|(call, output)| ToolResult {
                    call,
                    output,
                    is_error: true,
                });
                let results: Vec<_> = results.collect();
                append(&request, Addition::ToolResults(&results))
            }
        }
    }
}

/// What a conversation goes on with.
#[derive(Clone, Copy, Debug)]
pub enum Addition<'a> {
    /// The assistant's turn, which goes on from a prefill if there is one.
    Turn(&'a WholeTurn),
    /// The user says this.
    User(&'a str),
    /// Results for calls of the last turn, which join those that are there already.
    ToolResults(&'a [ToolResult<'a>]),
}

/// What a tool gave.
#[derive(Clone, Copy, Debug)]
pub struct ToolResult<'a> {
    /// The call.
    pub call: &'a ToolCall,
    /// What the tool gave.
    pub output: &'a str,
    /// Whether that is an error.
    pub is_error: bool,
}

/// The text of a turn.
pub(crate) fn text_of(turn: &[TurnPart]) -> String {
    let texts = turn.iter().filter_map(|part| match part {
        TurnPart::Text { text, .. } => Some(text.as_str()),
        TurnPart::Native(_) => None,
    });
    texts.collect()
}

/// Adds `more` to a turn, joined to any text before it.
pub(crate) fn push_text(turn: &mut Vec<TurnPart>, more: &str) {
    match turn.last_mut() {
        Some(TurnPart::Text { text, .. }) => text.push_str(more),
        _ if more.is_empty() => {}
        _ => turn.push(TurnPart::text(more)),
    }
}

/// A turn as JSON blocks. Providers refuse a blank block, so blank text joins the next text.
pub(crate) fn blocks(
    turn: &[TurnPart],
    block: impl Fn(&str, Option<&str>) -> String,
) -> Vec<String> {
    let mut blank = String::new();
    let mut blocks = Vec::new();
    for part in turn {
        match part {
            TurnPart::Native(json) => blocks.push(json.clone()),
            TurnPart::Text { text, .. } if text.trim().is_empty() => blank.push_str(text),
            TurnPart::Text { text, label } => {
                let text = std::mem::take(&mut blank) + text;
                blocks.push(block(&text, label.as_deref()));
            }
        }
    }
    blocks
}

/// Copies of the elements at `path`, or `None` if there is no array there.
pub(crate) fn owned_list(json: &str, path: &str) -> Option<Vec<String>> {
    let list = json::get(json, path).filter(|value| value.starts_with('['))?;
    let elements = json::elements(list).into_iter();
    Some(elements.map(str::to_owned).collect())
}

/// Takes off a last message of the assistant's: the caller's own prefill, which the answer extends.
pub(crate) fn pop_prefill(messages: &mut Vec<String>) -> Option<String> {
    let is_prefill = |last: &Object<'_>| {
        last.escaped("role") == Some("assistant") && last.list("tool_calls").is_empty()
    };
    Object::parse(messages.last()?).filter(is_prefill)?;
    messages.pop()
}

/// Takes off a last message whose list `field` ends with a tool's result, and gives that list.
pub(crate) fn pop_results(
    messages: &mut Vec<String>,
    field: &str,
    is_result: impl Fn(&str) -> bool,
) -> Vec<String> {
    let list = messages.last().and_then(|last| owned_list(last, field));
    let results = list.filter(|list| list.last().is_some_and(|last| is_result(last)));
    results.inspect(|_| _ = messages.pop()).unwrap_or_default()
}

/// Whether the last message of `conversation` is by `role`, and its `content` ends with text.
pub(crate) fn ends_with_text_by(conversation: Option<&str>, role: &str, content: &str) -> bool {
    let last = conversation.and_then(|list| Object::parse(json::last_element(list)?));
    last.filter(|message| message.escaped("role") == Some(role))
        .and_then(|message| {
            let last_part = || message.objects(content).last()?.string("text");
            message.string(content).or_else(last_part)
        })
        .is_some()
}

/// Whether the conversation of `request` ends with the assistant saying `text`, in however many
/// messages and blocks.
pub fn ends_with_said(format: &dyn Format, request: &str, text: &str) -> bool {
    let messages = json::list(request, format.conversation_field())
        .into_iter()
        .rev();
    let is_said = |message: &Object<'_>| {
        message.kind() == "reasoning"
            || matches!(message.escaped("role"), Some("assistant" | "model"))
    };
    let turn = Vec::from_iter(messages.filter_map(Object::parse).take_while(is_said));
    let mut said = String::new();
    for message in turn.iter().rev().filter(|it| it.kind() != "reasoning") {
        let blocks = message.objects("content").chain(message.objects("parts"));
        let texts = blocks
            .filter(|it| it.get("thought").is_none())
            .filter_map(|it| it.string("text"));
        said.extend(message.string("content").into_iter().chain(texts));
    }
    said.trim_end().ends_with(text.trim_end())
}

/// `json` with each element of the array at `path` replaced by what `edit` gives, or left out if
/// that is `None`. Gives `None` if the array stays as it was.
pub(crate) fn edit_each(
    json: &str,
    path: &str,
    edit: impl FnMut(&str) -> Option<String>,
) -> Option<String> {
    let old = json::list(json, path);
    let new: Vec<_> = old.iter().copied().filter_map(edit).collect();
    (new != old[..]).then(|| json::set(json, path, &json::array(new)))
}

/// `json` without the elements of the array at `path` that are `unwanted`, if it has any.
pub(crate) fn without(json: &str, path: &str, unwanted: impl Fn(&str) -> bool) -> Option<String> {
    edit_each(json, path, |it| (!unwanted(it)).then(|| it.to_owned()))
}

/// The JSON of a block of text, in the form that Anthropic and Chat share.
pub(crate) fn text_block(text: impl Encode) -> String {
    object! { "type": "text", "text": text }.to_json()
}

/// The JSON of a message.
pub(crate) fn message(role: &str, content: impl Encode) -> String {
    object! { "role": role, "content": content }.to_json()
}
