//! Anthropic Messages.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Entry, Event, Format, Rejection, Writer, list, message_entries, quoted, stream_error, string,
    unclosed,
};
use crate::provider::{Answer, Finish, Received, answer::Block, ids::sign};

const PING: &str = "event: ping\ndata: {\"type\": \"ping\"}\n\n";

pub(in crate::provider) struct Anthropic;

impl Format for Anthropic {
    fn entries<'a>(&self, request: &'a Value) -> Vec<Entry<'a>> {
        let of_message = |message: &'a Value| {
            let Some(blocks) = message["content"].as_array() else {
                return message_entries(message);
            };
            let of_block = |block: &'a Value| match string(&block["type"]) {
                "text" if message["role"] == "user" => Some(Entry::User(string(&block["text"]))),
                "text" if message["role"] == "system" => None,
                "text" => Some(Entry::Assistant(string(&block["text"]))),
                _ if message["role"] == "user" => Some(Entry::Other),
                _ => self.native_entry(block),
            };
            blocks.iter().filter_map(of_block).collect()
        };
        list(&request["messages"])
            .iter()
            .flat_map(of_message)
            .collect()
    }

    fn native_entry(&self, block: &Value) -> Option<Entry<'static>> {
        match string(&block["type"]) {
            "thinking" | "redacted_thinking" => Some(Entry::Reasoning),
            kind if kind == "compaction" || kind.ends_with("_tool_result") => {
                Some(Entry::ToolResult)
            }
            _ => None,
        }
    }

    fn check(&self, request: &Received, answer: &Answer) -> Result<(), Rejection> {
        let messages = list(&request.json()["messages"]);
        for (index, message) in messages.iter().enumerate() {
            check_message(message, messages.get(index + 1), answer)
                .map_err(|problem| format!("messages.{index}: {problem}"))?;
        }
        match request.entries().last() {
            Some(Entry::Assistant(text)) if text.ends_with(char::is_whitespace) => {
                Err("messages: final assistant content cannot end with trailing whitespace".into())
            }
            _ => Ok(()),
        }
    }

    fn write(&self, answer: &Answer, out: &mut Writer<'_>) -> Value {
        let mut message = json!({
            "id": out.ids.id("msg_"), "type": "message", "role": "assistant",
            "model": out.request.model(), "content": [], "stop_reason": null, "stop_sequence": null,
            "usage": usage(out),
        });
        send(out, "message_start", &json!({"message": message}));
        let mut content = Vec::new();
        for scripted in &answer.blocks {
            // Streamed as scripted, so that they can be spaced oddly or be no JSON at all.
            let arguments = match scripted {
                Block::Call { arguments, .. } | Block::Mcp { arguments, .. } => {
                    Some(arguments.as_str())
                }
                _ => None,
            };
            for block in lower(scripted, out) {
                write_block(content.len(), &block, arguments, out);
                content.push(block);
            }
        }
        let reason = match (&answer.finish, answer.refusal_text()) {
            (Finish::Other(reason), _) => reason,
            (Finish::Length, _) => "max_tokens",
            (Finish::Stop, Some(_)) => "refusal",
            (Finish::Stop, None) if answer.calls_tools() => "tool_use",
            (Finish::Stop, None) => "end_turn",
        };
        let details = answer
            .refusal_text()
            .map(|text| json!({"type": "refusal", "explanation": text}));
        let delta = json!({"stop_reason": reason, "stop_sequence": null, "stop_details": details});
        message["usage"] = usage(out);
        send(
            out,
            "message_delta",
            &json!({"delta": delta, "usage": message["usage"]}),
        );
        send(out, "message_stop", &json!({}));
        message["content"] = content.into();
        message["stop_reason"] = reason.into();
        message["stop_details"] = details.into();
        message
    }

    fn error(&self, status: u16, rejection: &Rejection, _: Option<Duration>) -> Value {
        let kind = match status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            409 => "conflict_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            408 | 504 => "timeout_error",
            503 | 529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": rejection.message}})
    }

    fn error_event(&self, status: u16, _: &[Event]) -> String {
        let error = &self.error(status, &stream_error(status), None)["error"];
        format!("event: error\ndata: {{\"type\":\"error\",\"error\":{error}}}\n\n")
    }

    fn ping(&self) -> &'static str {
        PING
    }

    fn request_id_header(&self) -> Option<&'static str> {
        Some("request-id")
    }

    fn overloaded(&self) -> u16 {
        529
    }

    fn cites_before_text(&self) -> bool {
        true
    }
}

fn check_message(message: &Value, next: Option<&Value>, answer: &Answer) -> Result<(), String> {
    let blocks = list(&message["content"]);
    let is_blank = |text: &Value| text.as_str().is_some_and(|text| text.trim().is_empty());
    if is_blank(&message["content"]) || blocks.iter().any(|block| is_blank(&block["text"])) {
        return Err("text content blocks must contain non-whitespace text".into());
    }
    if message["content"] == json!([]) && (next.is_some() || message["role"] != "assistant") {
        return Err("all messages must have non-empty content".into());
    }
    if blocks
        .last()
        .and_then(|block| Anthropic.native_entry(block))
        == Some(Entry::Reasoning)
    {
        return Err("The final block in an assistant message cannot be `thinking`.".into());
    }
    let replies = next.map_or(&[][..], |next| list(&next["content"]));
    for block in blocks {
        let answered_in = |blocks: &[Value]| blocks.iter().any(|b| b["tool_use_id"] == block["id"]);
        let id = string(&block["id"]);
        match string(&block["type"]) {
            "thinking" if !is_signed(block, answer) => {
                return Err("Invalid `signature` in `thinking` block".into());
            }
            "tool_use" if !answered_in(replies) => {
                return Err(format!(
                    "`tool_use` ids were found without `tool_result` blocks immediately after: {id}"
                ));
            }
            // A paused turn may end with one, and is sent back as the last message.
            "server_tool_use" | "mcp_tool_use" if next.is_some() && !answered_in(blocks) => {
                return Err(format!(
                    "tool use with id `{id}` was found without its result block"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_signed(thinking: &Value, answer: &Answer) -> bool {
    let same = |native: &Value| {
        ["thinking", "signature"]
            .iter()
            .all(|f| native[f] == thinking[f])
    };
    thinking["signature"] == sign(string(&thinking["thinking"]))
        || answer
            .blocks
            .iter()
            .any(|block| matches!(block, Block::Native(native) if same(native)))
}

/// The content blocks that stand for a scripted block.
fn lower(block: &Block, out: &mut Writer<'_>) -> Vec<Value> {
    let input = |arguments| serde_json::from_str(arguments).unwrap_or_else(|_| json!({}));
    match block {
        Block::Text { text, .. } if text.is_empty() => vec![],
        Block::Text { text, sources } if sources.is_empty() => {
            vec![json!({"type": "text", "text": text})]
        }
        Block::Text { text, sources } => {
            let cite = |url: &String| {
                json!({
                    "type": "web_search_result_location", "url": url, "title": url,
                    "cited_text": text, "encrypted_index": sign(url),
                })
            };
            let citations: Vec<_> = sources.iter().map(cite).collect();
            vec![json!({"type": "text", "text": text, "citations": citations})]
        }
        Block::Reasoning { text, signed } => {
            let signature = if *signed { sign(text) } else { String::new() };
            vec![json!({"type": "thinking", "thinking": text, "signature": signature})]
        }
        Block::Call { name, arguments } => {
            let id = out.ids.id("toolu_");
            let call =
                json!({"type": "tool_use", "id": id, "name": name, "input": input(arguments)});
            vec![call]
        }
        Block::Search { query } => {
            let id = out.ids.id("srvtoolu_");
            let found = json!({
                "type": "web_search_result", "title": query, "url": "https://example.com/",
                "encrypted_content": sign(query), "page_age": null,
            });
            vec![
                json!({
                    "type": "server_tool_use", "id": id, "name": "web_search",
                    "input": {"query": query},
                }),
                json!({"type": "web_search_tool_result", "tool_use_id": id, "content": [found]}),
            ]
        }
        Block::Mcp {
            name,
            arguments,
            result,
        } => {
            let id = out.ids.id("mcptoolu_");
            let call = json!({
                "type": "mcp_tool_use", "id": id, "name": name, "server_name": "scripted",
                "input": input(arguments),
            });
            let result = json!({
                "type": "mcp_tool_result", "tool_use_id": id, "is_error": false,
                "content": [{"type": "text", "text": result}],
            });
            vec![call, result]
        }
        Block::Refusal(_) => vec![],
        Block::Native(native) => vec![out.refreshed(native)],
    }
}

fn write_block(index: usize, block: &Value, arguments: Option<&str>, out: &mut Writer<'_>) {
    let kind = string(&block["type"]);
    let mut start = block.clone();
    for (field, empty) in [
        ("text", json!("")),
        ("citations", json!([])),
        ("thinking", json!("")),
        ("signature", json!("")),
        ("input", json!({})),
    ] {
        if let Some(value) = start.get_mut(field) {
            *value = empty;
        }
    }
    if kind == "compaction" {
        start["content"] = Value::Null;
    }
    send(
        out,
        "content_block_start",
        &json!({"index": index, "content_block": start}),
    );
    if index == 0 {
        out.event(PING.to_owned());
    }

    let delta = |out: &mut Writer<'_>, kind: &str, field: &str, json: String| {
        let padding = out.ids.padding();
        format!(
            "event: content_block_delta\ndata: {{\"type\":\"content_block_delta\",\"index\":{index},\
             \"delta\":{{\"type\":\"{kind}\",\"{field}\":{json}}}{padding}}}\n\n"
        )
    };
    let whole = |out: &mut Writer<'_>, kind: &str, field: &str, value: &Value| {
        let event = delta(out, kind, field, value.to_string());
        out.event(event);
    };
    match kind {
        "text" => {
            for citation in list(&block["citations"]) {
                whole(out, "citations_delta", "citation", citation);
            }
            out.text(string(&block["text"]), |out, text| {
                delta(out, "text_delta", "text", quoted(text))
            });
        }
        "thinking" => {
            out.deltas(string(&block["thinking"]), |out, text| {
                delta(out, "thinking_delta", "thinking", quoted(text))
            });
            if !string(&block["signature"]).is_empty() {
                whole(out, "signature_delta", "signature", &block["signature"]);
            }
        }
        "compaction" => whole(out, "compaction_delta", "content", &block["content"]),
        _ if block.get("input").is_some() => {
            whole(out, "input_json_delta", "partial_json", &json!(""));
            out.deltas(
                arguments.unwrap_or(&block["input"].to_string()),
                |out, json| delta(out, "input_json_delta", "partial_json", quoted(json)),
            );
        }
        _ => {}
    }
    send(out, "content_block_stop", &json!({"index": index}));
}

fn send(out: &mut Writer<'_>, kind: &str, fields: &Value) {
    let padding = out.ids.padding();
    out.event(format!(
        "event: {kind}\ndata: {}{padding}}}\n\n",
        unclosed(kind, fields)
    ));
}

fn usage(out: &Writer<'_>) -> Value {
    let (input, output) = out.usage();
    json!({
        "input_tokens": input, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0,
        "output_tokens": output.max(1),
    })
}
