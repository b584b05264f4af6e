use crate::answer::Finish;
use crate::json::Object;
use crate::translate::answer::{Block, Call, Ending, Facts, Identity, Writer};
use crate::translate::openai::{UsageNames, read_usage, write_usage};
use crate::translate::output::Plain;
use crate::translate::request::ToolKind;

const USAGE: UsageNames = [
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
];

pub(super) fn read_facts(event: &Object<'_>, facts: &mut Facts) {
    let nested = event.get("response").and_then(Object::parse);
    let response = nested.as_ref().unwrap_or(event);
    facts.identify(response, ["id", "model", "created_at"]);
    facts.usage = read_usage(response, USAGE).or(facts.usage);
    let mut items = response.objects("output");
    facts.has_media |= items.any(|item| item.kind() == "image_generation_call");
}

/// Each block is one item, and a message has one part.
pub(super) struct Stream {
    identity: Identity,
    sequence: u64,
    /// The items so far. The last may be an open message.
    blocks: Vec<Block>,
    in_message: bool,
    /// The members that say which item and part the open one is.
    place: String,
}

impl Stream {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            sequence: 0,
            blocks: Vec::new(),
            in_message: false,
            place: String::new(),
        }
    }

    /// Writes an event up to its own members.
    #[inline]
    fn event(&mut self, step: &str, out: &mut String) {
        put!(
            out,
            "event: response.",
            step,
            "\ndata: ",
            r#"{"type":"response."#,
            step
        );
        put!(out, r#"","sequence_number":"#, self.sequence);
        self.sequence += 1;
    }

    fn item_event(&mut self, step: &str, status: &str, out: &mut String) {
        self.event(step, out);
        if let Some((block, before)) = self.blocks.split_last() {
            put!(
                out,
                r#","output_index":"#,
                (before.len() as u64),
                r#","item":"#
            );
            item(&self.identity, before.len(), block, status, out);
        }
        put!(out, "}\n\n");
    }

    fn part_event(&mut self, step: &str, out: &mut String) {
        self.event(step, out);
        put!(out, self.place, r#","part":"#);
        self.blocks.last().inspect(|block| part(block, out));
        put!(out, "}\n\n");
    }

    fn add(&mut self, block: Block, out: &mut String) {
        self.close_message("completed", out);
        self.in_message = !matches!(block, Block::Call(_));
        self.place.clear();
        let (place, index) = (&mut self.place, self.blocks.len());
        put!(place, r#","item_id":"#);
        item_id(&self.identity, index, &block, place);
        put!(place, r#","output_index":"#, (index as u64));
        put!(
            place,
            if self.in_message {
                r#","content_index":0"#
            } else {
                ""
            }
        );
        self.blocks.push(block);
        self.item_event("output_item.added", "in_progress", out);
        if self.in_message {
            self.part_event("content_part.added", out);
        }
    }

    fn close_message(&mut self, status: &str, out: &mut String) {
        if !std::mem::take(&mut self.in_message) {
            return;
        }
        let is_text = matches!(self.blocks.last(), Some(Block::Text(_)));
        self.event(
            if is_text {
                "output_text.done"
            } else {
                "refusal.done"
            },
            out,
        );
        match self.blocks.last() {
            Some(Block::Text(text)) => put!(out, self.place, r#","logprobs":[],"text":""#, text),
            Some(Block::Refusal(text)) => put!(out, self.place, r#","refusal":""#, text),
            _ => {}
        }
        put!(out, "\"}\n\n");
        self.part_event("content_part.done", out);
        self.item_event("output_item.done", status, out);
    }
}

impl Writer for Stream {
    fn open(&mut self, out: &mut String) {
        for step in ["created", "in_progress"] {
            self.event(step, out);
            put!(out, r#","response":"#);
            heading(&self.identity, out);
            put!(out, r#","status":"in_progress","output":[]}}"#, "\n\n");
        }
    }

    fn text(&mut self, escaped: &str, out: &mut String) {
        if !matches!(self.blocks.last(), Some(Block::Text(_))) {
            self.add(Block::Text(String::new()), out);
        }
        self.blocks.text(escaped, out);
        self.event("output_text.delta", out);
        put!(
            out,
            self.place,
            r#","logprobs":[],"delta":""#,
            escaped,
            "\"}\n\n"
        );
    }

    fn refusal(&mut self, escaped: &str, out: &mut String) {
        if !matches!(self.blocks.last(), Some(Block::Refusal(_))) {
            self.add(Block::Refusal(String::new()), out);
        }
        self.blocks.refusal(escaped, out);
        self.event("refusal.delta", out);
        put!(out, self.place, r#","delta":""#, escaped, "\"}\n\n");
    }

    fn begin_call(&mut self, call: &Call, out: &mut String) {
        self.add(Block::Call(call.clone()), out);
    }

    fn arguments(&mut self, escaped: &str, out: &mut String) {
        self.event("function_call_arguments.delta", out);
        put!(out, self.place, r#","delta":""#, escaped, "\"}\n\n");
    }

    fn end_call(&mut self, call: &Call, out: &mut String) {
        let arguments = Plain(&call.arguments);
        match call.tool.kind {
            ToolKind::Function => {
                self.event("function_call_arguments.done", out);
                put!(out, self.place, r#","name":""#, call.tool.name);
                put!(out, r#"","arguments":""#, arguments, "\"}\n\n");
            }
            ToolKind::Custom => {
                for (step, member) in [("delta", "delta"), ("done", "input")] {
                    self.event(&format!("custom_tool_call_input.{step}"), out);
                    put!(
                        out, self.place, ",\"", member, "\":\"", arguments, "\"}\n\n"
                    );
                }
            }
            ToolKind::Search => {}
        }
        self.blocks.pop();
        self.blocks.end_call(call, out);
        self.item_event("output_item.done", call_status(call), out);
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        let status = status(incomplete_reason(&self.blocks, end));
        self.close_message(status, out);
        self.event(status, out);
        put!(out, r#","response":"#);
        write_whole(&self.identity, &self.blocks, end, out);
        put!(out, "}\n\n");
    }
}

pub(super) fn write_whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    let reason = incomplete_reason(blocks, end);
    heading(identity, out);
    put!(out, r#","status":""#, status(reason), "\"");
    reason.inspect(|reason| put!(out, r#","incomplete_details":{"reason":""#, reason, "\"}"));
    put!(out, r#","output":["#);
    for (index, block) in blocks.iter().enumerate() {
        let status = match block {
            Block::Call(call) => call_status(call),
            _ => status(reason.filter(|_| index + 1 == blocks.len())),
        };
        put_next!(out, "");
        item(identity, index, block, status, out);
    }
    put!(out, "]");
    end.usage.inspect(|usage| write_usage(*usage, USAGE, out));
    put!(out, "}");
}

/// The members that the SDKs' types require are there, but do not echo the request.
fn heading(identity: &Identity, out: &mut String) {
    put!(
        out,
        r#"{"id":"resp_"#,
        identity.id,
        r#"","object":"response","created_at":"#
    );
    put!(
        out,
        identity.created,
        r#","model":""#,
        identity.model,
        r#"","store":false,"error":null,"#
    );
    put!(
        out,
        r#""parallel_tool_calls":true,"tool_choice":"auto","tools":[]"#
    );
}

fn incomplete_reason(blocks: &[Block], end: &Ending) -> Option<&'static str> {
    match (end.finish, blocks.last()) {
        (Finish::Stop | Finish::ToolUse, _) | (Finish::Refused, Some(Block::Refusal(_))) => None,
        (Finish::Refused, _) => Some("content_filter"),
        (Finish::Length, _) => Some("max_output_tokens"),
        _ => Some("interrupted"),
    }
}

fn status(incomplete_reason: Option<&str>) -> &'static str {
    incomplete_reason.map_or("completed", |_| "incomplete")
}

fn call_status(call: &Call) -> &'static str {
    if call.is_cut {
        "incomplete"
    } else {
        "completed"
    }
}

fn item_id(identity: &Identity, index: usize, block: &Block, out: &mut String) {
    let prefix = match block {
        Block::Call(call) => match call.tool.kind {
            ToolKind::Function => "fc_",
            ToolKind::Custom => "ctc_",
            ToolKind::Search => "tsc_",
        },
        _ => "msg_",
    };
    put!(out, "\"", prefix, identity.id, "_", (index as u64), "\"");
}

fn item(identity: &Identity, index: usize, block: &Block, status: &str, out: &mut String) {
    put!(out, r#"{"id":"#);
    item_id(identity, index, block, out);
    put!(out, r#","status":""#, status, r#"","type":"#);
    let Block::Call(call) = block else {
        put!(out, r#""message","role":"assistant","content":["#);
        if status != "in_progress" {
            part(block, out);
        }
        return put!(out, "]}");
    };
    match call.tool.kind {
        ToolKind::Function => put!(out, r#""function_call","arguments":""#),
        ToolKind::Custom => put!(out, r#""custom_tool_call","input":""#),
        ToolKind::Search => {
            put!(
                out,
                r#""tool_search_call","execution":"client","call_id":""#,
                call.id
            );
            return put!(out, r#"","arguments":"#, call.object(), "}");
        }
    }
    put!(
        out,
        Plain(&call.arguments),
        r#"","call_id":""#,
        call.id,
        r#"","name":""#,
        call.tool.name
    );
    if let Some(namespace) = &call.tool.namespace {
        put!(out, r#"","namespace":""#, namespace);
    }
    put!(out, "\"}");
}

fn part(block: &Block, out: &mut String) {
    match block {
        Block::Text(text) => {
            put!(
                out,
                r#"{"type":"output_text","annotations":[],"logprobs":[],"text":""#,
                text,
                "\"}"
            );
        }
        Block::Refusal(text) => put!(out, r#"{"type":"refusal","refusal":""#, text, "\"}"),
        Block::Call(_) => {}
    }
}
