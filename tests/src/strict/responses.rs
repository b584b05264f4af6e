//! OpenAI Responses.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Block, Checked, Event, Message, Quirk, Read, list, number, required, string};

#[derive(Default)]
pub(super) struct Reader {
    started: bool,
    sequence_number: Option<u64>,
    items: Vec<Item>,
    ids: BTreeSet<String>,
}

#[derive(Default)]
struct Item {
    added: Value,
    done: Option<Value>,
    /// The parts of `content` and of `summary`.
    parts: BTreeMap<&'static str, Vec<Part>>,
    /// Deltas that belong to no part, such as a call's arguments.
    own: Deltas,
}

#[derive(Default)]
struct Part {
    deltas: Deltas,
    annotations: Vec<Value>,
    done: bool,
}

#[derive(Default)]
struct Deltas {
    text: String,
    done: bool,
}

impl Read for Reader {
    fn event(&mut self, event: &Event, message: &mut Message) -> Checked {
        let ended = !message.finish.is_empty();
        if event.is_done() {
            ensure!(
                ended && message.quirks.insert(Quirk::DoneSentinel),
                "a stray [DONE]"
            );
            return Ok(());
        }
        let json = event.json()?;
        let kind = required(&json, "type")?;
        ensure!(
            event.name.as_ref().is_none_or(|name| name == kind),
            "misnamed {:?}",
            event.name
        );
        if kind == "keepalive" {
            return Ok(());
        }
        ensure!(!ended, "an event after the terminal one");
        let kind = kind.strip_prefix("response.").ok_or("an unknown event")?;
        ensure!(
            self.started != (kind == "created"),
            "response.created is not first and once"
        );
        self.count(json["sequence_number"].as_u64(), message)?;
        self.started = true;
        let response = &json["response"];
        if response.is_object() {
            required(response, "id")?;
            // Clients take the closing response as it comes, so a mended one has an id of its own.
            if !matches!(kind, "completed" | "incomplete") {
                message.identify(&response["id"], &response["model"])?;
            }
        }
        match kind {
            "created" | "queued" | "in_progress" => {
                ensure!(self.items.is_empty(), "an opening event after output");
                Ok(())
            }
            "completed" | "incomplete" => self.finish(kind, response, message),
            "failed" => Err("the response failed".into()),
            "output_item.added" => self.add(&json, message),
            _ => {
                let item = self.items.get_mut(number(&json, "output_index")?);
                item.ok_or("no such item")?.event(kind, &json)
            }
        }
    }

    fn end(self, message: &mut Message) -> Checked {
        ensure!(!message.finish.is_empty(), "no terminal event");
        Ok(())
    }
}

impl Reader {
    fn count(&mut self, number: Option<u64>, message: &mut Message) -> Checked {
        match (std::mem::replace(&mut self.sequence_number, number), number) {
            (Some(last), Some(number)) => ensure!(number > last, "the sequence number was {last}"),
            (None, Some(_)) if !self.started => {}
            (None, None) => drop(message.quirks.insert(Quirk::NoSequenceNumbers)),
            _ => return Err("only some events have a sequence number".into()),
        }
        Ok(())
    }

    fn add(&mut self, json: &Value, message: &mut Message) -> Checked {
        let expected = self.items.len();
        ensure!(
            number(json, "output_index")? == expected,
            "output_index should be {expected}"
        );
        ensure!(
            self.ids.insert(required(&json["item"], "id")?.into()),
            "the item's id is in use"
        );
        if let Some(open) = self.items.last().filter(|item| item.done.is_none()) {
            ensure!(
                open.added["type"] == "reasoning",
                "an item starts inside another"
            );
            message.quirks.insert(Quirk::OverlappingReasoning);
        }
        self.items.push(Item {
            added: json["item"].clone(),
            ..Item::default()
        });
        Ok(())
    }

    fn finish(&self, kind: &str, response: &Value, message: &mut Message) -> Checked {
        ensure!(response["status"] == kind, "the status is not {kind}");
        let output = list(&response["output"]);
        let (stated, streamed) = (output.len(), self.items.len());
        ensure!(
            stated == streamed,
            "{stated} items are stated and {streamed} were streamed"
        );
        for (index, (stated, item)) in output.iter().zip(&self.items).enumerate() {
            let mut done = item
                .done
                .clone()
                .ok_or(format!("item {index} is still open"))?;
            if stated["type"] == "reasoning" {
                if done["id"] != stated["id"] {
                    message.quirks.insert(Quirk::RenamedReasoning);
                }
                // The ciphertext differs each time it is sent.
                for field in ["id", "encrypted_content"] {
                    if let (Some(done), Some(stated)) = (done.get_mut(field), stated.get(field)) {
                        done.clone_from(stated);
                    }
                }
            }
            ensure!(
                done == *stated,
                "item {index} differs from its output_item.done"
            );
            ensure!(
                kind == "incomplete" || done["status"] != "incomplete",
                "item {index} is incomplete"
            );
            collect(stated, message)?;
        }
        message.history = output.to_vec();
        message.finish = match kind {
            "incomplete" => required(&response["incomplete_details"], "reason")?,
            completed => completed,
        }
        .to_owned();
        Ok(())
    }
}

impl Item {
    fn event(&mut self, kind: &str, json: &Value) -> Checked {
        ensure!(self.done.is_none(), "the item is done");
        if kind == "output_item.done" {
            return self.close(&json["item"]);
        }
        ensure!(
            json["item_id"] == self.added["id"],
            "item_id should be {}",
            self.added["id"]
        );
        let place = [("content", "content_index"), ("summary", "summary_index")];
        let Some((field, index)) = place
            .into_iter()
            .find(|(_, index)| json.get(index).is_some())
        else {
            ensure!(self.added["type"] != "message", "no content_index");
            return self.own.event(kind, json);
        };
        let (parts, index) = (self.parts.entry(field).or_default(), number(json, index)?);
        if kind.ends_with("part.added") {
            ensure!(
                index == parts.len(),
                "the part's index should be {}",
                parts.len()
            );
            ensure!(
                parts.last().is_none_or(|part| part.done),
                "a part starts inside another"
            );
            ensure!(
                text_of(&json["part"]).is_empty(),
                "the part does not start empty"
            );
            parts.push(Part::default());
            return Ok(());
        }
        let part = parts
            .get_mut(index)
            .filter(|part| !part.done)
            .ok_or("no such open part")?;
        if kind.ends_with("part.done") {
            part.done = true;
            part.agrees_with(&json["part"])
        } else if kind == "output_text.annotation.added" {
            let expected = part.annotations.len();
            ensure!(
                number(json, "annotation_index")? == expected,
                "the index should be {expected}"
            );
            part.annotations.push(json["annotation"].clone());
            Ok(())
        } else {
            part.deltas.event(kind, json)
        }
    }

    fn close(&mut self, item: &Value) -> Checked {
        for field in ["id", "type", "call_id", "name"] {
            ensure!(
                item[field] == self.added[field],
                "the item's {field} has changed"
            );
        }
        ensure!(
            item["status"] != "in_progress",
            "the item is still in progress"
        );
        for field in ["content", "summary"] {
            let (stated, parts) = (
                list(&item[field]),
                self.parts.remove(field).unwrap_or_default(),
            );
            ensure!(
                stated.len() == parts.len(),
                "{} parts of {field} were streamed",
                parts.len()
            );
            for (stated, part) in stated.iter().zip(parts) {
                ensure!(part.done, "a part is still open");
                part.agrees_with(stated)?;
            }
        }
        if item["type"] == "function_call" {
            ensure!(self.own.done, "the arguments are not done");
            ensure!(
                item["arguments"] == self.own.text,
                "the arguments differ from the deltas"
            );
        }
        self.done = Some(item.clone());
        Ok(())
    }
}

impl Part {
    fn agrees_with(&self, stated: &Value) -> Checked {
        ensure!(self.deltas.done, "the part's text is not done");
        ensure!(
            text_of(stated) == self.deltas.text,
            "the part differs from the deltas"
        );
        ensure!(
            list(&stated["annotations"]) == self.annotations,
            "the annotations differ from those added"
        );
        Ok(())
    }
}

impl Deltas {
    fn event(&mut self, kind: &str, json: &Value) -> Checked {
        if kind.ends_with(".delta") {
            ensure!(!self.done, "a delta after its .done");
            self.text.push_str(required(json, "delta")?);
        } else if kind.ends_with(".done") {
            ensure!(!self.done, "a second .done");
            ensure!(text_of(json) == self.text, ".done differs from the deltas");
            self.done = true;
        }
        Ok(())
    }
}

fn text_of(owner: &Value) -> &str {
    let fields = ["text", "refusal", "arguments", "input", "code"];
    fields
        .iter()
        .find_map(|field| owner[field].as_str())
        .unwrap_or_default()
}

fn collect(item: &Value, message: &mut Message) -> Checked {
    let content = list(&item["content"]);
    match string(&item["type"]) {
        "message" => {
            ensure!(!content.is_empty(), "a message with no content");
            for part in content {
                ensure!(!text_of(part).is_empty(), "an empty part");
                message.refusal.push_str(string(&part["refusal"]));
                let span = message.add_text(string(&part["text"]));
                for annotation in list(&part["annotations"]) {
                    message.annotate(annotation, span.clone())?;
                }
            }
        }
        "reasoning" => {
            message
                .reasoning
                .extend(list(&item["summary"]).iter().chain(content).map(text_of));
            message.blocks.push(Block::Native(item.clone()));
        }
        "function_call" => {
            message.add_call(
                string(&item["call_id"]),
                string(&item["name"]),
                text_of(item),
            );
        }
        _ => message.add_provider_tool(item),
    }
    Ok(())
}
