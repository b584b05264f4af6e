//! Gemini.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Entry, Event, Format, Rejection, Writer, list, stream_error};
use crate::provider::{Answer, Finish, Received, answer::Block, ids::sign};

pub(in crate::provider) struct Gemini;

impl Format for Gemini {
    fn entries<'a>(&self, request: &'a Value) -> Vec<Entry<'a>> {
        let of_turn = |turn: &'a Value| {
            let of_part =
                move |part: &'a Value| match (turn["role"] == "model", part["text"].as_str()) {
                    (true, text) => self.native_entry(part).or(text.map(Entry::Assistant)),
                    (false, text) => Some(text.map_or(Entry::Other, Entry::User)),
                };
            list(&turn["parts"]).iter().filter_map(of_part)
        };
        list(&request["contents"])
            .iter()
            .flat_map(of_turn)
            .collect()
    }

    fn native_entry(&self, part: &Value) -> Option<Entry<'static>> {
        if part["thought"] == true {
            Some(Entry::Reasoning)
        } else {
            let is_result = ["codeExecutionResult", "toolResponse"]
                .iter()
                .any(|f| part[f].is_object());
            is_result.then_some(Entry::ToolResult)
        }
    }

    fn check(&self, request: &Received, _: &Answer) -> Result<(), Rejection> {
        fn parts_with<'a>(turn: &'a [Value], field: &str) -> Vec<&'a Value> {
            let parts = turn.iter().flat_map(|content| list(&content["parts"]));
            parts.filter(|part| part[field].is_object()).collect()
        }
        let contents = list(&request.json()["contents"]);
        if let Some(index) = contents
            .iter()
            .position(|content| list(&content["parts"]).is_empty())
        {
            return Err(
                format!("contents[{index}].parts: contents.parts must not be empty.").into(),
            );
        }
        // The Python SDK sends a streamed turn back as one content for each chunk.
        let turns: Vec<_> = contents.chunk_by(|a, b| a["role"] == b["role"]).collect();
        for (index, turn) in turns.iter().enumerate() {
            let calls = parts_with(turn, "functionCall");
            let Some(first) = calls.first() else { continue };
            let results = turns
                .get(index + 1)
                .map(|next| parts_with(next, "functionResponse"));
            if results.unwrap_or_default().len() != calls.len() {
                return Err(
                    "Please ensure that the number of function response parts is equal to \
                            the number of function call parts of the function call turn."
                        .into(),
                );
            }
            if request.model().starts_with("gemini-3") && first["thoughtSignature"].is_null() {
                return Err("Function call is missing a thought_signature.".into());
            }
        }
        Ok(())
    }

    fn write(&self, answer: &Answer, out: &mut Writer<'_>) -> Value {
        let mut turn = Turn {
            id: out.ids.id(""),
            ..Turn::default()
        };
        for block in &answer.blocks {
            turn.write(block, out);
        }
        let reason = match &answer.finish {
            Finish::Other(reason) => reason,
            Finish::Length => "MAX_TOKENS",
            Finish::Stop if answer.refusal_text().is_some() => "SAFETY",
            Finish::Stop => "STOP",
        };
        let mut last = json!({"text": ""});
        if let Some(signature) = turn.signature.take() {
            last["thoughtSignature"] = signature.into();
            turn.parts.push(last.clone());
        }
        let finished = |parts: &[Value]| {
            let mut response = turn.response(out, parts);
            let candidate = &mut response["candidates"][0];
            candidate["finishReason"] = reason.into();
            if !turn.sources.is_empty() {
                candidate["groundingMetadata"] =
                    json!({"groundingChunks": turn.sources, "groundingSupports": turn.supports});
            }
            response
        };
        let (chunk, whole) = (finished(&[last]), finished(&turn.parts));
        out.event(frame(&chunk));
        whole
    }

    fn error(&self, status: u16, rejection: &Rejection, hint: Option<Duration>) -> Value {
        let (code, name) = match status {
            401 => (status, "UNAUTHENTICATED"),
            403 => (status, "PERMISSION_DENIED"),
            404 => (status, "NOT_FOUND"),
            402 | 429 => (status, "RESOURCE_EXHAUSTED"),
            408 | 504 => (status, "DEADLINE_EXCEEDED"),
            499 => (status, "CANCELLED"),
            503 | 529 => (503, "UNAVAILABLE"),
            500.. => (status, "INTERNAL"),
            _ => (status, "INVALID_ARGUMENT"),
        };
        let mut error = json!({"code": code, "message": rejection.message, "status": name});
        if let Some(delay) = hint {
            error["details"] = json!([{
                "@type": "type.googleapis.com/google.rpc.RetryInfo",
                "retryDelay": format!("{}s", delay.as_secs_f64()),
            }]);
        }
        json!({"error": error})
    }

    /// Bare JSON over several lines: it is no event at all.
    fn error_event(&self, status: u16, _: &[Event]) -> String {
        format!("{:#}\n", self.error(status, &stream_error(status), None))
    }

    fn ping(&self) -> &'static str {
        "\r\n"
    }

    fn request_id_header(&self) -> Option<&'static str> {
        None
    }

    fn no_prefill(&self) -> &'static str {
        "Requests ending with a model turn are not supported."
    }
}

#[derive(Default)]
struct Turn {
    id: String,
    parts: Vec<Value>,
    /// The signature of the last thought, which rides on the next part that is not one.
    signature: Option<String>,
    called: bool,
    text_length: usize,
    sources: Vec<Value>,
    supports: Vec<Value>,
}

impl Turn {
    fn write(&mut self, block: &Block, out: &mut Writer<'_>) {
        match block {
            Block::Text { text, .. } if text.is_empty() => {}
            Block::Text { text, sources } => {
                let mut signature = self.signature.take();
                self.parts
                    .push(signed(json!({"text": text}), signature.clone()));
                out.text(text, |out, text| {
                    frame(&self.response(out, &[signed(json!({"text": text}), signature.take())]))
                });
                self.cite(text, sources);
            }
            Block::Reasoning { text, signed } => {
                let thought = |text: &str| json!({"text": text, "thought": true});
                out.deltas(text, |out, text| {
                    frame(&self.response(out, &[thought(text)]))
                });
                self.parts.push(thought(text));
                self.signature = signed.then(|| sign(text));
            }
            Block::Call { name, arguments } => {
                if !std::mem::replace(&mut self.called, true) {
                    self.signature.get_or_insert_with(|| sign(name));
                }
                out.bytes_written += arguments.len();
                let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| json!({}));
                self.send(
                    out,
                    json!({"functionCall": {"name": name, "args": arguments}}),
                );
            }
            Block::Search { query } => self.execute(out, &format!("search({query:?})"), "1 result"),
            Block::Mcp {
                name,
                arguments,
                result,
            } => {
                self.execute(out, &format!("{name}({arguments})"), result);
            }
            Block::Native(part) => self.send(out, out.refreshed(part)),
            Block::Refusal(_) => {}
        }
    }

    fn cite(&mut self, text: &str, sources: &[String]) {
        let start = self.text_length;
        self.text_length += text.len();
        if sources.is_empty() {
            return;
        }
        let indices: Vec<_> = (self.sources.len()..).take(sources.len()).collect();
        self.sources.extend(
            sources
                .iter()
                .map(|url| json!({"web": {"uri": url, "title": url}})),
        );
        self.supports.push(json!({
            "segment": {"startIndex": start, "endIndex": self.text_length, "text": text},
            "groundingChunkIndices": indices,
        }));
    }

    fn execute(&mut self, out: &mut Writer<'_>, code: &str, output: &str) {
        self.send(
            out,
            json!({"executableCode": {"language": "PYTHON", "code": code}}),
        );
        self.send(
            out,
            json!({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": output}}),
        );
    }

    fn send(&mut self, out: &mut Writer<'_>, part: Value) {
        let part = signed(part, self.signature.take());
        out.event(frame(&self.response(out, std::slice::from_ref(&part))));
        self.parts.push(part);
    }

    fn response(&self, out: &Writer<'_>, parts: &[Value]) -> Value {
        let (input, output) = out.usage();
        json!({
            "candidates": [{"content": {"parts": parts, "role": "model"}, "index": 0}],
            "usageMetadata": {
                "promptTokenCount": input, "candidatesTokenCount": output,
                "totalTokenCount": input + output,
            },
            "modelVersion": out.request.model(), "responseId": self.id,
        })
    }
}

fn signed(mut part: Value, signature: Option<String>) -> Value {
    if let (Some(fields), Some(signature)) = (part.as_object_mut(), signature) {
        fields.insert("thoughtSignature".to_owned(), signature.into());
    }
    part
}

fn frame(response: &Value) -> String {
    format!("data: {response}\r\n\r\n")
}
