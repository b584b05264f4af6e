use std::collections::BTreeMap;

use tower_mend_core::api::{FailureKind, Finish};
use tower_mend_core::json::Object;
use tower_mend_core::stream::Marks;

use super::cursor::Cursor;
use super::step;
use crate::read::{Notes, Parser, Problem};

/// Items that the caller must act on.
const CLIENT_TOOLS: [&str; 7] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "function_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
];

#[derive(Default)]
pub(super) struct Reader {
    open: BTreeMap<u64, Open>,
    cursor: Cursor,
    tool_calls: usize,
    /// Provider-run tools that are not done yet.
    awaited: usize,
}

struct Open {
    item: Item,
    /// Whether deltas have come; some servers send only the finished item.
    streamed: bool,
}

#[derive(Clone, Copy)]
enum Item {
    Message,
    Reasoning { encrypted: bool },
    ToolCall(usize),
    ProviderTool,
}

impl Parser for Reader {
    fn event<'a>(
        &mut self,
        kind: &str,
        event: &Object<'a>,
        notes: &mut Notes<'a, '_>,
    ) -> Result<(), Problem<'a>> {
        match step(kind) {
            "keepalive" => notes.marks |= Marks::KEEP_ALIVE,
            "created" | "queued" | "in_progress" => {
                let response = event.object("response");
                notes.identity(&response, "id", "model");
                if response.get("background") == Some("true")
                    && event.get("sequence_number").is_some()
                {
                    notes.marks |= Marks::RESUMABLE;
                }
            }
            "completed" | "incomplete" | "failed" => {
                let text = event.get("response").ok_or(Problem::SHAPE)?;
                let response = event.object("response");
                if self.cursor.is_unused() && !notes.marks.intersects(Marks::RESUMABLE) {
                    self.output(&response, notes);
                }
                let concluded = self.conclude(&response, step(kind), notes);
                if step(kind) == "failed" || response.get("error").is_some() {
                    return Err(Problem::Reported(text));
                }
                concluded?;
                notes.marks |= Marks::LAST;
            }
            "output_item.added" => {
                let index = self.cursor.add(event);
                let item = self.begin(&event.object("item"), notes);
                self.open.insert(
                    index,
                    Open {
                        item,
                        streamed: false,
                    },
                );
            }
            "output_item.done" => {
                if let Some(open) = self.open.remove(&self.cursor.follow(event)) {
                    self.end(&open, &event.object("item"), notes);
                }
            }
            "content_part.added"
            | "content_part.done"
            | "output_text.done"
            | "reasoning_text.done" => {
                notes.marks |= Marks::UNSETTLED;
                if step(kind) == "output_text.done" {
                    notes.marks |= Marks::TEXT_ENDED;
                }
            }
            other => match other.strip_suffix(".delta") {
                Some(what) => self.delta(what, event, notes)?,
                None => notes.marks.set(Marks::CONTENT, self.awaited > 0),
            },
        }
        Ok(())
    }

    fn whole<'a>(
        &mut self,
        response: &Object<'a>,
        notes: &mut Notes<'a, '_>,
    ) -> Result<(), Problem<'a>> {
        response.get("output").ok_or(Problem::SHAPE)?;
        self.output(response, notes);
        self.conclude(response, "completed", notes)
    }
}

impl Reader {
    fn begin(&mut self, item: &Object<'_>, notes: &mut Notes<'_, '_>) -> Item {
        let after_shown_reasoning =
            notes.marks & (Marks::REASONING | Marks::UNSETTLED) == Marks::REASONING;
        notes.marks -= Marks::REASONING | Marks::UNSETTLED;
        match item.kind() {
            "message" => {
                // A cut would leave it empty; but reasoning that has gone out needs this very item.
                notes.marks.set(Marks::UNSETTLED, !after_shown_reasoning);
                Item::Message
            }
            "reasoning" => {
                // History may not have reasoning without the item after it, so until there is
                // something to show, the two go out together.
                notes.marks |= Marks::REASONING | Marks::AWAITS_SIGNATURE | Marks::UNSETTLED;
                let encrypted = item.string("encrypted_content").is_some();
                Item::Reasoning { encrypted }
            }
            kind if CLIENT_TOOLS.contains(&kind) => {
                let id = item.string("call_id").or_else(|| item.string("id"));
                notes.tool_call(
                    self.tool_calls,
                    id,
                    item.string("name").or(Some(kind.to_owned())),
                );
                self.tool_calls += 1;
                Item::ToolCall(self.tool_calls - 1)
            }
            kind => {
                self.awaited += 1;
                notes.provider_tool(kind == "mcp_call");
                Item::ProviderTool
            }
        }
    }

    fn delta<'a>(
        &mut self,
        what: &str,
        event: &Object<'a>,
        notes: &mut Notes<'a, '_>,
    ) -> Result<(), Problem<'a>> {
        let delta = || event.escaped("delta").ok_or(Problem::SHAPE);
        let index = self.cursor.follow(event);
        let item = self.open.get_mut(&index).map(|open| {
            open.streamed = true;
            open.item
        });
        match (what, item) {
            ("output_text", _) => notes.text(delta()?),
            ("refusal", _) => notes.refusal(delta()?),
            ("reasoning_text", Some(Item::Reasoning { encrypted: false })) => {
                notes.marks -= Marks::AWAITS_SIGNATURE;
                notes.reasoning(delta()?);
            }
            ("reasoning_text" | "reasoning_summary_text", _) => notes.reasoning(delta()?),
            ("function_call_arguments" | "custom_tool_call_input", Some(Item::ToolCall(call))) => {
                notes.arguments(call, delta()?);
            }
            _ => {
                notes.marks |= Marks::CONTENT;
                if what.starts_with("audio") {
                    notes.marks |= Marks::UNSPLICEABLE;
                }
                return Ok(());
            }
        }
        if event.list("logprobs").is_empty() {
            notes.plain();
        }
        Ok(())
    }

    fn end<'a>(&mut self, open: &Open, item: &Object<'a>, notes: &mut Notes<'a, '_>) {
        if !open.streamed {
            say(open.item, item, notes);
        }
        notes.marks |= Marks::CONTENT;
        match open.item {
            Item::Message => notes.marks = (notes.marks - Marks::UNSETTLED) | Marks::TEXT_ENDED,
            Item::Reasoning { .. } => {
                notes.marks -= Marks::AWAITS_SIGNATURE;
                if open.streamed {
                    notes.marks -= Marks::UNSETTLED;
                }
            }
            Item::ToolCall(_) => {}
            Item::ProviderTool => {
                self.awaited = self.awaited.saturating_sub(1);
                if self.awaited == 0 {
                    notes.provider_tools_done();
                }
            }
        }
    }

    fn output<'a>(&mut self, response: &Object<'a>, notes: &mut Notes<'a, '_>) {
        for item in response.objects("output") {
            say(self.begin(&item, notes), &item, notes);
        }
    }

    fn conclude(
        &self,
        response: &Object<'_>,
        step: &str,
        notes: &mut Notes<'_, '_>,
    ) -> Result<(), Problem<'static>> {
        notes.identity(response, "id", "model");
        let usage = response.object("usage");
        let cached = usage.object("input_tokens_details").number("cached_tokens");
        notes.usage([
            usage.number("input_tokens"),
            usage.number("output_tokens"),
            cached,
            None,
        ]);
        let reason = response.object("incomplete_details").escaped("reason");
        notes.finish(match (response.escaped("status").unwrap_or(step), reason) {
            ("failed", _) => {
                return Err(Problem::Means(FailureKind::Server, "the response failed"));
            }
            (_, Some("max_output_tokens")) => Finish::Length,
            (_, Some("content_filter")) => Finish::Refused,
            ("completed", None) if self.tool_calls > 0 => Finish::ToolUse,
            ("completed", None) => Finish::Stop,
            _ => Finish::Other,
        });
        Ok(())
    }
}

/// Notes all that a finished item says.
fn say<'a>(kind: Item, item: &Object<'a>, notes: &mut Notes<'a, '_>) {
    match kind {
        Item::Message => item.objects("content").for_each(|part| {
            notes.text(part.escaped("text").unwrap_or_default());
            notes.refusal(part.escaped("refusal").unwrap_or_default());
        }),
        Item::Reasoning { .. } => {
            for part in item.objects("summary").chain(item.objects("content")) {
                notes.reasoning(part.escaped("text").unwrap_or_default());
            }
        }
        Item::ToolCall(index) => match item.escaped("arguments").or(item.escaped("input")) {
            Some(arguments) => notes.arguments(index, arguments),
            None => {
                let action = item.get("action").or(item.get("operation"));
                notes.arguments_json(index, action.unwrap_or("{}"));
            }
        },
        Item::ProviderTool => {}
    }
}
