use std::collections::BTreeMap;

use tower_mend_core::api::{FailureKind, Finish};
use tower_mend_core::json::Object;
use tower_mend_core::stream::Marks;

use super::is_thinking;
use crate::read::{Notes, Parser, Problem};

#[derive(Default)]
pub(super) struct Reader {
    started: bool,
    open: BTreeMap<u64, Block>,
    tool_calls: usize,
    /// Provider-run tools that have no result yet.
    awaited: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Text,
    Thinking,
    ToolCall(usize),
    ProviderCall,
    /// A provider-run tool's result, or a compaction.
    ProviderResult,
    Unknown,
}

impl Parser for Reader {
    fn event<'a>(
        &mut self,
        kind: &str,
        event: &Object<'a>,
        notes: &mut Notes<'a, '_>,
    ) -> Result<(), Problem<'a>> {
        let index = || event.number("index").ok_or(Problem::SHAPE);
        match kind {
            "message_start" if self.started => return Err(Problem::SHAPE),
            "message_start" => {
                self.started = true;
                let message = event.object("message");
                notes.identity(&message, "id", "model");
                // Its output count is only the first few tokens'.
                let [input, _, read, written] = usage(&message);
                notes.usage([input, None, read, written]);
            }
            "content_block_start" => {
                let block = self.start(&event.object("content_block"), notes);
                self.open.insert(index()?, block);
            }
            "content_block_delta" => self.delta(index()?, &event.object("delta"), notes)?,
            "content_block_stop" => {
                self.stop(index()?, notes);
                if event.get("incomplete") == Some("true") {
                    // The block is withdrawn, and its index will be used again.
                    notes.marks |= Marks::WITHDRAWS | Marks::UNSPLICEABLE;
                }
            }
            "message_delta" => {
                notes.usage(usage(event));
                if let Some(reason) = event.object("delta").escaped("stop_reason") {
                    notes.finish(finish(reason));
                }
            }
            "message_stop" if notes.marks.contains(Marks::FINISHED) => notes.marks |= Marks::LAST,
            "message_stop" => {
                let summary = "the stream stopped with no stop reason";
                return Err(Problem::Means(FailureKind::Truncated, summary));
            }
            "ping" => notes.marks |= Marks::KEEP_ALIVE,
            _ => {}
        }
        Ok(())
    }

    fn whole<'a>(
        &mut self,
        message: &Object<'a>,
        notes: &mut Notes<'a, '_>,
    ) -> Result<(), Problem<'a>> {
        message.get("content").ok_or(Problem::SHAPE)?;
        notes.identity(message, "id", "model");
        notes.usage(usage(message));
        for block in message.objects("content") {
            self.start(&block, notes);
        }
        notes.finish(finish(message.escaped("stop_reason").unwrap_or_default()));
        Ok(())
    }
}

impl Reader {
    fn start<'a>(&mut self, block: &Object<'a>, notes: &mut Notes<'a, '_>) -> Block {
        // Until a block has something to show, a cut would leave it empty, which history may not be.
        notes.marks |= Marks::UNSETTLED;
        match block.kind() {
            "text" => {
                notes.text(block.escaped("text").unwrap_or_default());
                Block::Text
            }
            kind if is_thinking(kind) => {
                notes.marks |= Marks::REASONING | Marks::AWAITS_SIGNATURE;
                notes.reasoning(block.escaped("thinking").unwrap_or_default());
                Block::Thinking
            }
            "tool_use" => {
                let index = self.tool_calls;
                self.tool_calls += 1;
                notes.tool_call(index, block.string("id"), block.string("name"));
                if !block.object("input").members().is_empty() {
                    notes.arguments_json(index, block.get("input").unwrap_or_default());
                }
                Block::ToolCall(index)
            }
            kind if kind.ends_with("_tool_use") => {
                self.awaited += 1;
                notes.provider_tool(kind == "mcp_tool_use");
                Block::ProviderCall
            }
            kind if kind.ends_with("_tool_result") || kind == "compaction" => {
                self.awaited = self
                    .awaited
                    .saturating_sub(usize::from(kind != "compaction"));
                notes.provider_tool(kind == "mcp_tool_result");
                Block::ProviderResult
            }
            _ => Block::Unknown,
        }
    }

    fn delta<'a>(
        &self,
        index: u64,
        delta: &Object<'a>,
        notes: &mut Notes<'a, '_>,
    ) -> Result<(), Problem<'a>> {
        let string = |name| delta.escaped(name).ok_or(Problem::SHAPE);
        match (delta.kind(), self.open.get(&index)) {
            ("text_delta", _) => notes.text(string("text")?),
            ("thinking_delta", _) => notes.reasoning(string("thinking")?),
            ("input_json_delta", Some(Block::ToolCall(call))) => {
                notes.arguments(*call, string("partial_json")?)
            }
            ("", _) => return Err(Problem::SHAPE),
            (kind, block) => {
                let shows_nothing = kind == "citations_delta" || block == Some(&Block::Thinking);
                notes.marks.set(Marks::CONTENT, !shows_nothing);
                return Ok(());
            }
        }
        notes.plain();
        Ok(())
    }

    fn stop(&mut self, index: u64, notes: &mut Notes<'_, '_>) {
        notes.marks -= Marks::UNSETTLED;
        match self.open.remove(&index) {
            Some(Block::Text) => notes.marks |= Marks::TEXT_ENDED,
            Some(Block::Thinking) => {
                notes.marks -= Marks::REASONING | Marks::AWAITS_SIGNATURE;
                notes.marks |= Marks::CONTENT;
            }
            Some(Block::ProviderResult) if self.awaited == 0 => notes.provider_tools_done(),
            _ => {}
        }
    }
}

fn finish(reason: &str) -> Finish {
    match reason {
        "end_turn" | "stop_sequence" => Finish::Stop,
        "tool_use" => Finish::ToolUse,
        "max_tokens" | "model_context_window_exceeded" => Finish::Length,
        "refusal" => Finish::Refused,
        _ => Finish::Other,
    }
}

/// Anthropic counts cached input apart from the rest.
fn usage(holder: &Object<'_>) -> [Option<u64>; 4] {
    let usage = holder.object("usage");
    let read = usage.number("cache_read_input_tokens");
    let written = usage.number("cache_creation_input_tokens");
    let cached = read.unwrap_or(0).saturating_add(written.unwrap_or(0));
    let input = usage
        .number("input_tokens")
        .map(|fresh| fresh.saturating_add(cached));
    [input, usage.number("output_tokens"), read, written]
}
