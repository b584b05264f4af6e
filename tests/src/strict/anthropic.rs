//! Anthropic Messages.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Block, Checked, Citation, Event, Message, Quirk, Read, list, number, required, string,
};

#[derive(Default)]
pub(super) struct Reader {
    started: bool,
    stopped: bool,
    content: Vec<Value>,
    open: Option<Value>,
    /// The open block's tool input.
    input: String,
    ids: BTreeSet<String>,
    awaiting_results: BTreeSet<String>,
}

impl Read for Reader {
    fn event(&mut self, event: &Event, message: &mut Message) -> Checked {
        let json = event.json()?;
        let kind = required(&json, "type")?;
        ensure!(
            event.name.as_deref() == Some(kind),
            "the event is named {:?}",
            event.name
        );
        if kind == "ping" {
            return Ok(());
        }
        ensure!(!self.stopped, "an event after message_stop");
        ensure!(
            self.started != (kind == "message_start"),
            "message_start is not first and once"
        );
        if kind.starts_with("content_block_") {
            ensure!(message.finish.is_empty(), "content after the stop reason");
            let expected = self.content.len();
            ensure!(
                number(&json, "index")? == expected,
                "the index should be {expected}"
            );
        }
        match kind {
            "message_start" => {
                self.started = true;
                let start = &json["message"];
                required(start, "id")?;
                ensure!(start["role"] == "assistant", "the role is not assistant");
                ensure!(
                    start["content"] == json!([]),
                    "the message does not start empty"
                );
                message.identify(&start["id"], &start["model"])?;
            }
            "content_block_start" => {
                ensure!(self.open.is_none(), "a block starts inside another");
                required(&json["content_block"], "type")?;
                self.open = Some(json["content_block"].clone());
            }
            "content_block_delta" => self.delta(&json["delta"])?,
            "content_block_stop" => self.close(message)?,
            "message_delta" => {
                ensure!(self.open.is_none(), "a block is still open");
                number(&json["usage"], "output_tokens")?;
                if let Some(reason) = json["delta"]["stop_reason"].as_str() {
                    ensure!(message.finish.is_empty(), "a second stop reason");
                    message.finish = reason.to_owned();
                    message.refusal =
                        string(&json["delta"]["stop_details"]["explanation"]).to_owned();
                }
            }
            "message_stop" => {
                ensure!(!message.finish.is_empty(), "no stop reason");
                self.stopped = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn end(self, message: &mut Message) -> Checked {
        ensure!(self.stopped, "no message_stop");
        let may_wait =
            message.hit_limit() || ["pause_turn", "tool_use"].contains(&&*message.finish);
        ensure!(
            self.awaiting_results.is_empty() || may_wait,
            "a provider-run tool has no result"
        );
        // Adaptive thinking opens with a blank block, which the provider would not take back.
        let mut content = self.content;
        if matches!(&content[..], [text, next, ..] if next["type"] == "thinking"
            && text["text"].as_str().is_some_and(|text| text.trim().is_empty()))
        {
            content.remove(0);
        }
        message.history = vec![json!({"role": "assistant", "content": content})];
        Ok(())
    }
}

impl Reader {
    fn delta(&mut self, delta: &Value) -> Checked {
        let block = self.open.as_mut().ok_or("a delta outside a block")?;
        let kind = string(&block["type"]).to_owned();
        match (required(delta, "type")?, kind.as_str()) {
            ("text_delta", "text") => append(block, delta, "text")?,
            ("thinking_delta", "thinking") => {
                ensure!(
                    string(&block["signature"]).is_empty(),
                    "thinking after its signature"
                );
                append(block, delta, "thinking")?;
            }
            ("signature_delta", "thinking") => {
                ensure!(string(&block["signature"]).is_empty(), "a second signature");
                append(block, delta, "signature")?;
            }
            ("compaction_delta", "compaction") => append(block, delta, "content")?,
            ("citations_delta", "text") => {
                let earlier = list(&block["citations"]).iter();
                block["citations"] = earlier.chain([&delta["citation"]]).cloned().collect();
            }
            ("input_json_delta", kind) if kind.ends_with("tool_use") => {
                self.input.push_str(required(delta, "partial_json")?);
            }
            (delta, kind) => return Err(format!("a {delta} in a {kind} block")),
        }
        Ok(())
    }

    fn close(&mut self, message: &mut Message) -> Checked {
        let mut block = self.open.take().ok_or("a stop outside a block")?;
        let input = std::mem::take(&mut self.input);
        let parsed = serde_json::from_str::<Value>(&input).ok();
        let input_is_whole = input.is_empty() || parsed.is_some();
        if let Some(parsed) = parsed {
            block["input"] = parsed;
        }
        match string(&block["type"]) {
            "text" => close_text(&block, message)?,
            kind @ ("thinking" | "redacted_thinking") => {
                let proof = if kind == "thinking" {
                    "signature"
                } else {
                    "data"
                };
                ensure!(!string(&block[proof]).is_empty(), "unsigned thinking");
                message.reasoning.push_str(string(&block["thinking"]));
                message.blocks.push(Block::Native(block.clone()));
            }
            "tool_use" => {
                let input = if input.is_empty() {
                    block["input"].to_string()
                } else {
                    input
                };
                message.add_call(string(&block["id"]), string(&block["name"]), &input);
            }
            _ => {
                ensure!(input_is_whole, "a provider-run tool has broken input");
                if let Some(id) = block["id"].as_str() {
                    ensure!(
                        self.ids.insert(id.to_owned()),
                        "two provider-run tools are {id}"
                    );
                    self.awaiting_results.insert(id.to_owned());
                }
                if let Some(id) = block["tool_use_id"].as_str() {
                    ensure!(
                        self.awaiting_results.remove(id),
                        "a result for no open call: {id}"
                    );
                }
                message.add_provider_tool(&block);
            }
        }
        self.content.push(block);
        Ok(())
    }
}

fn close_text(block: &Value, message: &mut Message) -> Checked {
    let text = required(block, "text")?;
    ensure!(!text.is_empty(), "an empty text block");
    if text.trim().is_empty() {
        message.quirks.insert(Quirk::BlankText);
    }
    let span = message.add_text(text);
    for citation in list(&block["citations"]) {
        let source = citation["url"]
            .as_str()
            .unwrap_or(string(&citation["document_title"]));
        message.citations.push(Citation {
            source: source.to_owned(),
            span: span.clone(),
        });
    }
    Ok(())
}

fn append(block: &mut Value, delta: &Value, field: &str) -> Checked {
    let more = required(delta, field)?;
    match &mut block[field] {
        Value::String(text) => text.push_str(more),
        unset => *unset = more.into(),
    }
    Ok(())
}
