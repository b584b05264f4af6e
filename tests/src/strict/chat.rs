//! OpenAI Chat Completions.

use serde_json::{Value, json};
use tower_mend_test::Api;

use super::{Checked, Event, Message, Quirk, Read, ToolCall, list, number, required, string};

#[derive(Default)]
pub(super) struct Reader {
    choices: Vec<Choice>,
    done: bool,
}

struct Choice {
    message: Message,
    chunks: usize,
    roles: usize,
    calls: Vec<ToolCall>,
    annotations: Vec<Value>,
}

impl Read for Reader {
    fn event(&mut self, event: &Event, message: &mut Message) -> Checked {
        ensure!(!self.done, "an event after [DONE]");
        if event.is_done() {
            self.done = true;
            return Ok(());
        }
        let json = event.json()?;
        let choices = json["choices"].as_array().ok_or("no choices")?;
        // Azure's filter results have neither.
        if choices.is_empty() && string(&json["id"]).is_empty() {
            return Ok(());
        }
        message.identify(&json["id"], &json["model"])?;
        for choice in choices {
            let index = number(choice, "index")?;
            if index == self.choices.len() {
                let message = Message::new(Api::Chat);
                self.choices.push(Choice {
                    message,
                    chunks: 0,
                    roles: 0,
                    calls: vec![],
                    annotations: vec![],
                });
            }
            self.choices
                .get_mut(index)
                .ok_or("a gap in the choices")?
                .chunk(choice)?;
        }
        Ok(())
    }

    fn end(self, message: &mut Message) -> Checked {
        let choices = self.choices.into_iter().map(|choice| choice.end(self.done));
        let mut choices = choices.collect::<Checked<Vec<_>>>()?.into_iter();
        let mut first = choices.next().ok_or("no choice")?;
        for other in choices {
            other.check_tool_calls()?;
            first.quirks.extend(other.quirks);
            first.other_choices.push(other.text);
        }
        if message.id.is_empty() {
            first.quirks.insert(Quirk::NoId);
        }
        *message = Message {
            id: message.id.clone(),
            model: message.model.clone(),
            ..first
        };
        Ok(())
    }
}

impl Choice {
    fn chunk(&mut self, choice: &Value) -> Checked {
        let delta = &choice["delta"];
        if let Some(role) = delta["role"].as_str() {
            ensure!(role == "assistant", "the role is {role}");
            ensure!(
                self.roles == 0 || self.roles == self.chunks,
                "the role comes again"
            );
            self.roles += 1;
        }
        self.chunks += 1;

        let message = &mut self.message;
        let size = |m: &Message| m.text.len() + m.reasoning.len() + m.refusal.len();
        let size_before = size(message);
        message.add_reasoning(
            delta["reasoning_content"]
                .as_str()
                .unwrap_or(string(&delta["reasoning"])),
        );
        message.add_text(string(&delta["content"]));
        // Mistral's content is a list of parts while it thinks.
        for part in list(&delta["content"]) {
            message.add_text(string(&part["text"]));
            for thought in list(&part["thinking"]) {
                message.add_reasoning(string(&thought["text"]));
            }
        }
        message.refusal.push_str(string(&delta["refusal"]));
        let calls = list(&delta["tool_calls"]);
        let has_content = size(message) > size_before || !calls.is_empty();
        ensure!(
            message.finish.is_empty() || !has_content,
            "content after the finish reason"
        );
        if let Some(reason) = choice["finish_reason"].as_str() {
            ensure!(message.finish.is_empty(), "a second finish reason");
            let normal = [
                "stop",
                "length",
                "tool_calls",
                "content_filter",
                "function_call",
            ];
            ensure!(normal.contains(&reason), "the finish reason is a failure");
            message.finish = reason.to_owned();
        }
        self.annotations
            .extend_from_slice(list(&delta["annotations"]));
        calls.iter().try_for_each(|call| self.call(call))
    }

    fn call(&mut self, delta: &Value) -> Checked {
        let (index, function) = (number(delta, "index")?, &delta["function"]);
        if index == self.calls.len() {
            ensure!(delta["type"] == "function", "a tool call has no type");
            let (id, name) = (
                required(delta, "id")?.into(),
                required(function, "name")?.into(),
            );
            self.calls.push(ToolCall {
                id,
                name,
                arguments: String::new(),
            });
        } else {
            let repeats = !string(&delta["id"]).is_empty() || !string(&function["name"]).is_empty();
            ensure!(
                !repeats,
                "a tool call's id or name comes again, or after a gap"
            );
        }
        let call = self.calls.get_mut(index).ok_or("a gap in the tool calls")?;
        call.arguments.push_str(string(&function["arguments"]));
        Ok(())
    }

    fn end(self, done: bool) -> Checked<Message> {
        let mut message = self.message;
        let finished = !message.finish.is_empty();
        ensure!(finished || done, "neither a finish reason nor [DONE]");
        ensure!(
            message.finish != "tool_calls" || !self.calls.is_empty(),
            "the tool calls are missing"
        );
        let quirks = [
            (!finished, Quirk::NoFinishReason),
            (!done, Quirk::NoDone),
            (self.roles == 0, Quirk::NoRole),
            (self.roles > 1, Quirk::RepeatedRole),
        ];
        message.quirks.extend(
            quirks
                .iter()
                .filter(|(found, _)| *found)
                .map(|(_, quirk)| quirk),
        );
        for annotation in &self.annotations {
            message.annotate(&annotation["url_citation"], 0..message.text.len())?;
        }
        let mut turn = json!({"role": "assistant", "content": (!message.text.is_empty()).then_some(&message.text)});
        if !message.refusal.is_empty() {
            turn["refusal"] = message.refusal.as_str().into();
        }
        let calls: Vec<_> = self.calls.iter().map(|ToolCall { id, name, arguments }| {
            message.add_call(id, name, arguments);
            json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
        }).collect();
        if !calls.is_empty() {
            turn["tool_calls"] = calls.into();
        }
        message.history = vec![turn];
        Ok(message)
    }
}
