//! Gemini.

use serde_json::{Value, json};

use super::{Checked, Citation, Event, Message, Quirk, Read, list, number, required, string};

#[derive(Default)]
pub(super) struct Reader {
    parts: Vec<Value>,
    awaiting_result: bool,
    grounding: Vec<Value>,
}

impl Read for Reader {
    fn event(&mut self, event: &Event, message: &mut Message) -> Checked {
        ensure!(event.name.is_none(), "a named event");
        let json = event.json()?;
        required(&json, "responseId")?;
        message.identify(&json["responseId"], &json["modelVersion"])?;
        if !["", "CONTINUATION"].contains(&&*message.finish) {
            ensure!(
                message.finish == "STOP" && self.awaiting_result,
                "a chunk after the finish"
            );
            message.quirks.insert(Quirk::EarlyStop);
        }
        let [candidate] = list(&json["candidates"]) else {
            return Err("not exactly one candidate".into());
        };
        let parts = list(&candidate["content"]["parts"]);
        ensure!(
            !parts.is_empty(),
            "a chunk with no parts, which keeps the turn out of chat history"
        );
        ensure!(
            candidate["content"]["role"] == "model",
            "the role is not model"
        );
        for part in parts {
            self.part(part, message)?;
        }
        if candidate["groundingMetadata"]["groundingSupports"].is_array() {
            self.grounding.push(candidate["groundingMetadata"].clone());
        }
        message.finish = string(&candidate["finishReason"]).to_owned();
        Ok(())
    }

    fn end(self, message: &mut Message) -> Checked {
        ensure!(
            !["", "CONTINUATION"].contains(&&*message.finish),
            "no finish reason"
        );
        ensure!(
            !self.awaiting_result || message.hit_limit(),
            "code awaits its result"
        );
        for grounding in &self.grounding {
            for support in list(&grounding["groundingSupports"]) {
                cite(support, list(&grounding["groundingChunks"]), message)?;
            }
        }
        message.history = vec![json!({"role": "model", "parts": self.parts})];
        Ok(())
    }
}

impl Reader {
    fn part(&mut self, part: &Value, message: &mut Message) -> Checked {
        if let Some(text) = part["text"].as_str() {
            if part["thought"] == true {
                message.add_reasoning(text);
            } else {
                message.add_text(text);
            }
        } else if let Some(call) = part.get("functionCall") {
            ensure!(call["args"].is_object(), "a function call has no arguments");
            message.add_call(
                string(&call["id"]),
                string(&call["name"]),
                &call["args"].to_string(),
            );
        } else {
            if part["executableCode"].is_object() {
                ensure!(
                    !self.awaiting_result,
                    "more code before the last has its result"
                );
                self.awaiting_result = true;
            } else if part["codeExecutionResult"].is_object() {
                ensure!(self.awaiting_result, "a result with no code");
                self.awaiting_result = false;
            }
            message.add_provider_tool(part);
        }
        if *part != json!({"text": ""}) {
            self.parts.push(part.clone());
        }
        Ok(())
    }
}

/// A segment's offsets count bytes, and it restates the text that they select.
fn cite(support: &Value, chunks: &[Value], message: &mut Message) -> Checked {
    let segment = &support["segment"];
    let span = number(segment, "startIndex").unwrap_or(0)..number(segment, "endIndex")?;
    let stated = required(segment, "text")?;
    ensure!(
        message.text.get(span.clone()) == Some(stated),
        "{span:?} is not the segment {stated:?}"
    );
    for index in list(&support["groundingChunkIndices"]) {
        let chunk = index
            .as_u64()
            .and_then(|index| chunks.get(usize::try_from(index).ok()?));
        let source = string(&chunk.ok_or("a support names no grounding chunk")?["web"]["uri"]);
        message.citations.push(Citation {
            source: source.to_owned(),
            span: span.clone(),
        });
    }
    Ok(())
}
