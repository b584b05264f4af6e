//! The assistant's turn, as a client builds it from the chunks.

use std::collections::HashMap;

use super::read::function_call;
use super::rewrite::ASSISTANT;
use crate::Transcript;
use crate::answer::{ToolCall, TurnPart, WholeTurn};
use crate::event::Marks;
use crate::json::{self, Array, Encode, Object, Raw, object, quote};
use crate::rewrite::{push_text, text_block};
use crate::turn::{EndedStream, is_cut};

/// What a message holds besides the answer's own text and calls.
#[derive(Default)]
struct Message {
    reasoning: Reasoning,
    /// By id.
    calls: HashMap<String, SentCall>,
    /// The id of the latest call under each of the provider's indices.
    ids: HashMap<u64, String>,
    annotations: Vec<String>,
    extra_content: Option<String>,
    audio_id: Option<String>,
    has_function_call: bool,
}

/// What a call came with.
struct SentCall {
    /// Its first piece.
    opening: String,
    /// The latest, which may hold a signature.
    extra_content: Option<String>,
}

#[derive(Default)]
struct Reasoning {
    /// The field that its text came in.
    field: Option<&'static str>,
    /// Whether it came in parts of the content instead.
    in_content: bool,
    text: String,
    details: Vec<String>,
    /// The detail that the text from `open_from` on belongs to.
    open: Option<String>,
    open_from: usize,
}

impl Message {
    fn of(transcript: &Transcript) -> Self {
        let mut message = Self::default();
        let has_others = transcript.marks().contains(Marks::UNSPLICEABLE);
        for entry in transcript.entries() {
            let chunk = Object::parse(&entry.data).unwrap_or_default();
            let is_first = |choice: &Object<'_>| !has_others || choice.number("index") <= Some(0);
            let mut reasoning = Some(entry.reasoning);
            for choice in chunk.objects("choices").filter(is_first) {
                let body = choice.get("delta").or(choice.get("message"));
                let body = body.and_then(Object::parse).unwrap_or_default();
                message
                    .reasoning
                    .add(&body, reasoning.take().unwrap_or_default());
                message.add(&body);
            }
        }
        message.reasoning.close_unsigned();
        message
    }

    fn add(&mut self, body: &Object<'_>) {
        for piece in body.list("tool_calls") {
            let index = json::number(piece, "index").unwrap_or(0);
            let id = self.ids.entry(index).or_default();
            if let Some(given) = json::string(piece, "id").filter(|given| !given.is_empty()) {
                *id = given;
            }
            let call = self.calls.entry(id.clone()).or_insert_with(|| SentCall {
                opening: json::remove(piece, "index"),
                extra_content: None,
            });
            if let Some(extra) = json::get(piece, "extra_content") {
                call.extra_content = Some(extra.to_owned());
            }
        }
        let annotations = body.list("annotations").into_iter();
        self.annotations.extend(annotations.map(str::to_owned));
        let extra = body.get("extra_content").map(str::to_owned);
        self.extra_content = extra.or(self.extra_content.take());
        self.audio_id = self.audio_id.take().or(body.object("audio").string("id"));
        self.has_function_call |= function_call(body).is_some();
    }

    /// The message without its content.
    fn json(&self, calls: &[&ToolCall]) -> String {
        let list = |values: &[String]| (!values.is_empty()).then(|| json::array(values));
        let calls = calls.iter();
        let calls: Vec<_> = calls
            .map(|call| whole_call(call, self.calls.get(&call.id)))
            .collect();
        let calls = match calls.first().filter(|_| self.has_function_call) {
            Some(call) => ("function_call", json::get(call, "function").map(Into::into)),
            None => ("tool_calls", list(&calls)),
        };
        let reasoning = &self.reasoning;
        let thought = reasoning.field.map(|_| quote(&reasoning.text));
        let fields = [
            (reasoning.field.unwrap_or_default(), thought),
            ("reasoning_details", list(&reasoning.details)),
            ("annotations", list(&self.annotations)),
            ("extra_content", self.extra_content.clone()),
            ("audio.id", self.audio_id.as_deref().map(quote)),
            calls,
        ];
        let given = fields.iter().filter_map(|(k, v)| Some((*k, v.as_ref()?)));
        json::set_all(ASSISTANT, given)
    }
}

impl Reasoning {
    fn add(&mut self, body: &Object<'_>, text: &str) {
        self.text.push_str(text);
        if body.get("reasoning_content").is_some() {
            self.field = Some("reasoning_content");
        } else if body.string("reasoning").is_some() {
            self.field.get_or_insert("reasoning");
        }
        self.in_content |= body
            .objects("content")
            .any(|part| part.kind() == "thinking");
        for detail in body.list("reasoning_details") {
            if is_cut(detail, "signature") || is_cut(detail, "data") {
                self.text.truncate(self.open_from);
                self.open = None;
            } else if json::string(detail, "signature")
                .is_some_and(|signature| !signature.is_empty())
            {
                self.close(detail);
            } else if json::get(detail, "data").is_some() {
                self.close_unsigned();
                self.details.push(detail.to_owned());
            } else {
                self.open.get_or_insert_with(|| detail.to_owned());
            }
        }
    }

    fn close(&mut self, detail: &str) {
        let field = json::get(detail, "summary").map_or("text", |_| "summary");
        self.details.push(match &self.text[self.open_from..] {
            "" if json::get(detail, field).is_some() => detail.to_owned(),
            text => json::set(detail, field, &quote(text)),
        });
        (self.open, self.open_from) = (None, self.text.len());
    }

    /// Reasoning that should have had a signature would be refused without one.
    fn close_unsigned(&mut self) {
        let needs_no_signature = |detail: &String| {
            let format = json::string(detail, "format").unwrap_or_default();
            json::get(detail, "signature").is_none() && !format.starts_with("anthropic")
        };
        if let Some(detail) = self.open.take().filter(needs_no_signature) {
            self.close(&detail);
        }
    }
}

fn whole_call(call: &ToolCall, sent: Option<&SentCall>) -> String {
    let extra = sent.and_then(|sent| Some(("extra_content", sent.extra_content.as_ref()?)));
    let opening = &json::set_all(sent.map_or("{}", |sent| &sent.opening), extra);
    if json::get(opening, "custom").is_some() {
        return json::set(opening, "custom.input", &quote(&call.arguments));
    }
    // Some servers parse the arguments in the history, and refuse broken ones.
    let arguments = Object::parse(&call.arguments).map_or("{}", |_| &call.arguments);
    let fields = [
        ("id", &*call.id),
        ("type", "function"),
        ("function.name", &call.name),
        ("function.arguments", arguments),
    ];
    json::set_all(opening, fields.map(|(path, value)| (path, quote(value))))
}

/// The turn so far: its text and, if it has calls, the rest of its message as one native part.
pub(super) fn parts(transcript: &Transcript) -> Vec<TurnPart> {
    let answer = transcript.so_far();
    let mut turn = Vec::new();
    push_text(&mut turn, answer.text());
    // Providers want back the reasoning and signatures that came with a tool call.
    if !answer.tool_calls().is_empty() {
        let calls: Vec<_> = answer.tool_calls().iter().collect();
        turn.push(TurnPart::Native(Message::of(transcript).json(&calls)));
    }
    turn
}

pub(super) fn whole(stream: &EndedStream<'_>) -> WholeTurn {
    let (answer, built) = (stream.transcript.so_far(), Message::of(stream.transcript));
    let calls: Vec<_> = stream.calls.iter().flatten().copied().collect();
    let says_more = !calls.is_empty() || answer.refusal().is_some() || built.audio_id.is_some();
    let content = match answer.text() {
        "" if !says_more => return WholeTurn::of(None::<&str>),
        text if built.reasoning.in_content => {
            let thought = text_block(&built.reasoning.text);
            let thinking =
                object! { "type": "thinking", "thinking": Array([Raw(&thought)]) }.to_json();
            let text = (!text.is_empty()).then(|| text_block(text));
            json::array([thinking].into_iter().chain(text))
        }
        "" => "null".to_owned(),
        text => quote(text),
    };
    let mut message = json::set(&built.json(&calls), "content", &content);
    if let Some(refusal) = answer.refusal() {
        message = json::set(&message, "refusal", &quote(refusal));
    }
    WholeTurn::of([message])
}
