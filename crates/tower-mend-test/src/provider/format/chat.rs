//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{
    CREATED, Entry, Event, Format, Rejection, Writer, list, message_entries, openai, quoted,
    stream_error, string,
};
use crate::provider::{Answer, Finish, Received, answer::Block, ids::sign};

pub(in crate::provider) struct Chat;

impl Format for Chat {
    fn entries<'a>(&self, request: &'a Value) -> Vec<Entry<'a>> {
        list(&request["messages"])
            .iter()
            .flat_map(message_entries)
            .collect()
    }

    fn check(&self, request: &Received, _: &Answer) -> Result<(), Rejection> {
        let request = request.json();
        if request["continue_final_message"] == true && request["add_generation_prompt"] != false {
            return Err(
                "Cannot set both `continue_final_message` and `add_generation_prompt`".into(),
            );
        }
        let messages = list(&request["messages"]);
        for (index, message) in messages.iter().enumerate() {
            let results = messages[index + 1..]
                .iter()
                .take_while(|next| next["role"] == "tool");
            let unanswered = list(&message["tool_calls"]).iter().find(|call| {
                !results
                    .clone()
                    .any(|result| result["tool_call_id"] == call["id"])
            });
            if let Some(call) = unanswered {
                return Err(format!(
                    "An assistant message with 'tool_calls' must be followed by tool messages. \
                     The following tool_call_ids did not have response messages: {}",
                    string(&call["id"])
                )
                .into());
            }
        }
        Ok(())
    }

    fn write(&self, answer: &Answer, out: &mut Writer<'_>) -> Value {
        let id = out.ids.id("chatcmpl-");
        let model = out.request.model();
        let mut turn = Turn {
            head: format!(
                r#""id":"{id}","object":"chat.completion.chunk","created":{CREATED},"model":{},"service_tier":"default","system_fingerprint":"fp_scripted""#,
                quoted(model)
            ),
            with_usage: out.request.json()["stream_options"]["include_usage"] == true,
            message: json!({"role": "assistant", "content": null, "refusal": null}),
            characters: 0,
        };
        turn.send(
            out,
            &json!({"role": "assistant", "content": "", "refusal": null}),
        );
        for block in &answer.blocks {
            turn.write(block, out);
        }
        if let Some(annotations) = turn.message.get("annotations") {
            turn.send(out, &json!({"annotations": annotations}));
        }
        let reason = match &answer.finish {
            Finish::Other(reason) => reason,
            Finish::Length => "length",
            Finish::Stop if answer.calls_tools() => "tool_calls",
            Finish::Stop => "stop",
        };
        let finish = turn.chunk(out, "{}", &quoted(reason));
        out.event(finish);
        let (input, output) = out.usage();
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        if turn.with_usage {
            out.event(format!(
                "data: {{{},\"choices\":[],\"usage\":{usage}}}\n\n",
                turn.head
            ));
        }
        out.event("data: [DONE]\n\n".to_owned());
        json!({
            "id": id, "object": "chat.completion", "created": CREATED, "model": model, "usage": usage,
            "choices": [{"index": 0, "message": turn.message, "logprobs": null, "finish_reason": reason}],
        })
    }

    fn error_event(&self, status: u16, _: &[Event]) -> String {
        format!("data: {}\n\n", openai::error(status, &stream_error(status)))
    }

    fn ping(&self) -> &'static str {
        ": keep-alive\n\n"
    }
}

struct Turn {
    /// The fields that every chunk repeats.
    head: String,
    with_usage: bool,
    message: Value,
    characters: usize,
}

impl Turn {
    fn write(&mut self, block: &Block, out: &mut Writer<'_>) {
        match block {
            Block::Text { text, sources } => {
                out.text(text, |out, text| self.field_chunk(out, "content", text));
                self.append("content", text);
                for citation in openai::citations(text, sources, &mut self.characters) {
                    self.push(
                        "annotations",
                        json!({"type": "url_citation", "url_citation": citation}),
                    );
                }
            }
            Block::Reasoning {
                text,
                signed: false,
            } => {
                out.deltas(text, |out, text| {
                    self.field_chunk(out, "reasoning_content", text)
                });
                self.append("reasoning_content", text);
            }
            Block::Reasoning { text, signed: true } => {
                const FORMAT: &str = "anthropic-claude-v1";
                let index = list(&self.message["reasoning_details"]).len();
                let detail = |field: &str, value: &str| json!({"type": "reasoning.text", "format": FORMAT, "index": index, field: value});
                out.deltas(text, |out, text| {
                    let delta =
                        json!({"reasoning": text, "reasoning_details": [detail("text", text)]});
                    self.chunk(out, &delta.to_string(), "null")
                });
                let mut signed = detail("signature", &sign(text));
                self.send(out, &json!({"reasoning_details": [signed]}));
                signed["text"] = text.as_str().into();
                self.append("reasoning", text);
                self.push("reasoning_details", signed);
            }
            Block::Call { name, arguments } => {
                let index = list(&self.message["tool_calls"]).len();
                let id = out.ids.id("call_");
                let call = |arguments: &str| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
                let mut opening = call("");
                opening["index"] = index.into();
                self.send(out, &json!({"tool_calls": [opening]}));
                out.deltas(arguments, |out, part| {
                    let part = quoted(part);
                    let delta =
                        format!(r#"{{"tool_calls":[{{"index":{index},"function":{{"arguments":{part}}}}}]}}"#);
                    self.chunk(out, &delta, "null")
                });
                self.push("tool_calls", call(arguments));
            }
            Block::Refusal(text) => {
                out.deltas(text, |out, text| self.field_chunk(out, "refusal", text));
                self.append("refusal", text);
            }
            Block::Native(delta) => self.send(out, delta),
            Block::Search { .. } | Block::Mcp { .. } => {}
        }
    }

    fn append(&mut self, field: &str, more: &str) {
        match &mut self.message[field] {
            Value::String(text) => text.push_str(more),
            unset => *unset = more.into(),
        }
    }

    fn push(&mut self, field: &str, item: Value) {
        match &mut self.message[field] {
            Value::Array(items) => items.push(item),
            unset => *unset = json!([item]),
        }
    }

    fn send(&self, out: &mut Writer<'_>, delta: &Value) {
        let chunk = self.chunk(out, &delta.to_string(), "null");
        out.event(chunk);
    }

    fn field_chunk(&self, out: &mut Writer<'_>, field: &str, text: &str) -> String {
        self.chunk(out, &format!(r#"{{"{field}":{}}}"#, quoted(text)), "null")
    }

    fn chunk(&self, out: &mut Writer<'_>, delta: &str, finish: &str) -> String {
        let usage = if self.with_usage {
            r#","usage":null"#
        } else {
            ""
        };
        format!(
            "data: {{{},\"choices\":[{{\"index\":0,\"delta\":{delta},\"logprobs\":null,\
             \"finish_reason\":{finish}}}]{usage},\"obfuscation\":\"{}\"}}\n\n",
            self.head,
            out.ids.obfuscation()
        )
    }
}
