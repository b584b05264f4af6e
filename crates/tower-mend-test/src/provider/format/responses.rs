//! OpenAI Responses.

use serde_json::{Value, json};

use super::{
    CREATED, Entry, Event, Format, Rejection, Writer, list, message_entries, openai, quoted,
    stream_error, string, unclosed,
};
use crate::provider::{Answer, Finish, Received, answer::Block, ids::sign};

pub(in crate::provider) struct Responses;

impl Format for Responses {
    fn entries<'a>(&self, request: &'a Value) -> Vec<Entry<'a>> {
        if let Some(text) = request["input"].as_str() {
            return vec![Entry::User(text)];
        }
        let of_item = |item| {
            self.native_entry(item)
                .map_or_else(|| message_entries(item), |work| vec![work])
        };
        list(&request["input"]).iter().flat_map(of_item).collect()
    }

    fn native_entry(&self, item: &Value) -> Option<Entry<'static>> {
        match string(&item["type"]) {
            "reasoning" => Some(Entry::Reasoning),
            "function_call" | "custom_tool_call" => None,
            kind => kind.ends_with("_call").then_some(Entry::ToolResult),
        }
    }

    fn check(&self, request: &Received, _: &Answer) -> Result<(), Rejection> {
        let items = request.input();
        for (index, item) in items.iter().enumerate() {
            let later = &items[index + 1..];
            let is_output = |next: &Value| {
                next["role"] == "assistant" || string(&next["type"]).ends_with("_call")
            };
            let following = || later.iter().find(|next| next["type"] != "reasoning");
            if item["type"] == "reasoning" && !following().is_some_and(is_output) {
                let id = string(&item["id"]);
                return Err(format!(
                    "Item '{id}' of type 'reasoning' was provided without its required following item."
                )
                .into());
            }
            let is_result = |next: &Value| {
                next["type"] == "function_call_output" && next["call_id"] == item["call_id"]
            };
            if item["type"] == "function_call" && !later.iter().any(is_result) {
                let id = string(&item["call_id"]);
                return Err(format!("No tool output found for function call {id}.").into());
            }
        }
        Ok(())
    }

    fn write(&self, answer: &Answer, out: &mut Writer<'_>) -> Value {
        let request = out.request.json();
        let background = request["background"] == true;
        let store = request["store"] != false;
        let id = out.ids.id("resp_");
        let mut response = json!({
            "id": id, "object": "response", "created_at": CREATED, "model": out.request.model(),
            "status": if background { "queued" } else { "in_progress" },
            "background": background, "store": store, "error": null, "incomplete_details": null,
            "instructions": request["instructions"], "metadata": {}, "output": [], "usage": null,
            "previous_response_id": request["previous_response_id"], "parallel_tool_calls": true,
            "temperature": 1.0, "top_p": 1.0, "tool_choice": "auto", "tools": list(&request["tools"]),
        });
        send(out, "created", json!({"response": response}));
        if background {
            send(out, "queued", json!({"response": response}));
        }
        response["status"] = "in_progress".into();
        send(out, "in_progress", json!({"response": response}));

        let mut output = Vec::new();
        let is_text = |block: &Block| matches!(block, Block::Text { .. });
        for run in answer.blocks.chunk_by(|a, b| is_text(a) && is_text(b)) {
            if let Some(item) = lower(run, out) {
                write_item(output.len(), &item, out);
                output.push(item);
            }
        }
        let reason = match &answer.finish {
            Finish::Stop => None,
            Finish::Length => Some("max_output_tokens"),
            Finish::Other(reason) => Some(reason.as_str()),
        };
        let status = if reason.is_some() {
            "incomplete"
        } else {
            "completed"
        };
        let (input, written) = out.usage();
        response["status"] = status.into();
        response["incomplete_details"] = reason.map(|reason| json!({"reason": reason})).into();
        response["output"] = output.into();
        response["usage"] = json!({
            "input_tokens": input,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written, "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input + written,
        });
        send(out, status, json!({"response": response}));
        response
    }

    /// A nested `error`, then `response.failed` if the response was announced.
    fn error_event(&self, status: u16, sent: &[Event]) -> String {
        let data = |event: Option<&Event>| -> Option<Value> {
            let (_, json) = std::str::from_utf8(&event?.bytes)
                .ok()?
                .split_once("data:")?;
            serde_json::from_str(json).ok()
        };
        let last = data(sent.last()).and_then(|event| event["sequence_number"].as_u64());
        let number = last.map_or(0, |last| last.saturating_add(1));
        let mut fields = openai::error(status, &stream_error(status));
        let error = json!({"code": fields["error"]["code"], "message": fields["error"]["message"]});
        fields["sequence_number"] = number.into();
        let mut wire = frame("error", &fields);
        if let Some(mut fields) = data(sent.first()).filter(|first| first["response"].is_object()) {
            fields["response"]["status"] = "failed".into();
            fields["response"]["error"] = error;
            let number = number.saturating_add(1);
            let fields = json!({"response": fields["response"], "sequence_number": number});
            wire += &frame("response.failed", &fields);
        }
        wire
    }

    fn ping(&self) -> &'static str {
        "event: keepalive\ndata: {\"type\":\"keepalive\",\"sequence_number\":0}\n\n"
    }
}

/// The output item that stands for one scripted block, or for a run of text blocks.
fn lower(run: &[Block], out: &mut Writer<'_>) -> Option<Value> {
    let message = |out: &mut Writer<'_>, part: Value| {
        json!({
            "id": out.ids.id("msg_"), "type": "message", "status": "completed", "role": "assistant",
            "content": [part],
        })
    };
    Some(match run.first()? {
        Block::Text { .. } => message(out, text_part(run)?),
        Block::Refusal(text) => message(out, json!({"type": "refusal", "refusal": text})),
        Block::Reasoning { text, signed: true } => json!({
            "id": out.ids.id("rs_"), "type": "reasoning", "encrypted_content": sign(text),
            "summary": [{"type": "summary_text", "text": text}],
        }),
        Block::Reasoning {
            text,
            signed: false,
        } => json!({
            "id": out.ids.id("rs_"), "type": "reasoning", "summary": [],
            "content": [{"type": "reasoning_text", "text": text}],
        }),
        Block::Call { name, arguments } => json!({
            "id": out.ids.id("fc_"), "type": "function_call", "status": "completed",
            "call_id": out.ids.id("call_"), "name": name, "arguments": arguments,
        }),
        Block::Search { query } => json!({
            "id": out.ids.id("ws_"), "type": "web_search_call", "status": "completed",
            "action": {"type": "search", "query": query},
        }),
        Block::Mcp {
            name,
            arguments,
            result,
        } => json!({
            "id": out.ids.id("mcp_"), "type": "mcp_call", "status": "completed",
            "server_label": "scripted", "name": name, "arguments": arguments, "output": result,
        }),
        Block::Native(item) => out.refreshed(item),
    })
}

fn text_part(run: &[Block]) -> Option<Value> {
    let (mut whole, mut annotations, mut characters) = (String::new(), Vec::new(), 0);
    for block in run {
        let Block::Text { text, sources } = block else {
            continue;
        };
        whole.push_str(text);
        for citation in openai::citations(text, sources, &mut characters) {
            annotations.push(with(&citation, "type", "url_citation"));
        }
    }
    let part =
        json!({"type": "output_text", "text": whole, "annotations": annotations, "logprobs": []});
    (characters > 0).then_some(part)
}

fn write_item(index: usize, item: &Value, out: &mut Writer<'_>) {
    let mut added = emptied(item, &["content", "summary", "arguments", "input"]);
    if let Some(fields) = added.as_object_mut() {
        fields
            .retain(|name, _| !["encrypted_content", "action", "output"].contains(&name.as_str()));
        fields
            .entry("status")
            .and_modify(|status| *status = "in_progress".into());
    }
    send(
        out,
        "output_item.added",
        json!({"output_index": index, "item": added}),
    );
    let place = json!({"item_id": item["id"], "output_index": index});
    for (field, family) in [
        ("summary", "reasoning_summary_part"),
        ("content", "content_part"),
    ] {
        for (index, part) in list(&item[field]).iter().enumerate() {
            let place = with(&place, &format!("{field}_index"), index);
            write_part(family, &place, part, out);
        }
    }
    let kind = string(&item["type"]);
    let progress =
        |out: &mut Writer<'_>, stage| send(out, &format!("{kind}.{stage}"), place.clone());
    match kind {
        "function_call" => {
            write_deltas("function_call_arguments", &place, "arguments", item, out);
        }
        "custom_tool_call" => write_deltas("custom_tool_call_input", &place, "input", item, out),
        "mcp_call" => {
            progress(out, "in_progress");
            write_deltas("mcp_call_arguments", &place, "arguments", item, out);
            progress(out, "completed");
        }
        "web_search_call" => {
            for stage in ["in_progress", "searching", "completed"] {
                progress(out, stage);
            }
        }
        _ => {}
    }
    send(
        out,
        "output_item.done",
        json!({"output_index": index, "item": item}),
    );
}

fn write_part(family: &str, place: &Value, part: &Value, out: &mut Writer<'_>) {
    let added = emptied(part, &["text", "refusal", "annotations"]);
    send(out, &format!("{family}.added"), with(place, "part", added));
    match string(&part["type"]) {
        "output_text" => {
            let place = with(place, "logprobs", json!([]));
            write_deltas("output_text", &place, "text", part, out);
        }
        "refusal" => write_deltas("refusal", place, "refusal", part, out),
        "summary_text" => write_deltas("reasoning_summary_text", place, "text", part, out),
        _ => write_deltas("reasoning_text", place, "text", part, out),
    }
    send(
        out,
        &format!("{family}.done"),
        with(place, "part", part.clone()),
    );
}

/// Streams `owner[field]`, with each annotation after the text that it ends at, and then the event
/// that restates it.
fn write_deltas(family: &str, place: &Value, field: &str, owner: &Value, out: &mut Writer<'_>) {
    let kind = format!("response.{family}.delta");
    let head = unclosed(&kind, place);
    let delta = |out: &mut Writer<'_>, text: &str| {
        format!(
            "event: {kind}\ndata: {head},\"delta\":{},\"obfuscation\":\"{}\",\"sequence_number\":{}}}\n\n",
            quoted(text),
            out.ids.obfuscation(),
            out.count()
        )
    };
    let write = |out: &mut Writer<'_>, text: &str| match family {
        "output_text" => out.text(text, delta),
        _ => out.deltas(text, delta),
    };
    let (text, mut written) = (string(&owner[field]), 0);
    for (index, annotation) in list(&owner["annotations"]).iter().enumerate() {
        let characters = annotation["end_index"]
            .as_u64()
            .or(annotation["index"].as_u64());
        let after = characters.and_then(|count| text.char_indices().nth(count as usize));
        let end = after.map_or(text.len(), |(offset, _)| offset.max(written));
        write(out, &text[written..end]);
        written = end;
        let mut fields = with(place, "annotation_index", index);
        fields["annotation"] = annotation.clone();
        send(out, "output_text.annotation.added", fields);
    }
    write(out, &text[written..]);
    send(
        out,
        &format!("{family}.done"),
        with(place, field, owner[field].clone()),
    );
}

/// A copy of `value` in which those of `fields` that it has are empty.
fn emptied(value: &Value, fields: &[&str]) -> Value {
    let mut value = value.clone();
    for field in fields {
        match value.get_mut(field) {
            Some(Value::String(text)) => text.clear(),
            Some(Value::Array(items)) => items.clear(),
            _ => {}
        }
    }
    value
}

fn with(object: &Value, field: &str, value: impl Into<Value>) -> Value {
    let mut object = object.clone();
    object[field] = value.into();
    object
}

fn send(out: &mut Writer<'_>, kind: &str, mut fields: Value) {
    fields["sequence_number"] = out.count().into();
    out.event(frame(&format!("response.{kind}"), &fields));
}

fn frame(kind: &str, fields: &Value) -> String {
    format!("event: {kind}\ndata: {}}}\n\n", unclosed(kind, fields))
}
