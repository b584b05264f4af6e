use std::collections::BTreeMap;

use super::{is_thinking, usage};
use crate::answer::Finish;
use crate::cursor::Cursor;
use crate::errors::FailureKind;
use crate::event::Marks;
use crate::json::Object;
use crate::read::{EventBuilder, ParseError, Parsed, Parser, ReaderOptions, string_or_empty};

#[derive(Default)]
pub(super) struct AnthropicParser {
    counts_message_only: bool,
    started: bool,
    /// Whether `message_start` has come again since the first block, as it would in a restart.
    started_again: bool,
    /// The finish that `message_start` gave, until a block shows that it was too early.
    early_finish: Option<(Finish, Option<u64>)>,
    cursor: Cursor,
    /// A call's input as its start gave it, which counts unless deltas replace it.
    opening_input: Option<(usize, String)>,
    open: BTreeMap<u64, BlockKind>,
    tool_calls: usize,
    /// Provider-run tools that have no result yet.
    awaited: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BlockKind {
    Text,
    Thinking,
    ToolCall(usize),
    ProviderCall,
    /// A provider-run tool's result, or a compaction.
    ProviderResult,
    Unknown,
}

impl Parser for AnthropicParser {
    fn event<'a>(
        &mut self,
        kind: &str,
        event: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        let (index, latest) = (event.number("index"), self.cursor.latest());
        match kind {
            "message_start" if self.started => self.start_again(event, builder)?,
            "message_start" => self.start_message(&event.object("message"), builder)?,
            "content_block_start" => {
                let index = self.cursor.begin(index);
                if self.started_again && index <= latest {
                    return Err(ParseError::STARTED_OVER);
                }
                let block = self.start(&event.object("content_block"), builder);
                self.open.insert(index, block);
                self.early_finish = None;
            }
            "content_block_delta" => {
                self.delta(index.unwrap_or(latest), &event.object("delta"), builder)?
            }
            "content_block_stop" => {
                let block = self.open.remove(&index.unwrap_or(latest));
                self.stop(block, builder);
                if event.get("incomplete") == Some("true") {
                    // The block is withdrawn, and its index will be used again.
                    builder.marks |= Marks::WITHDRAWS | Marks::UNSPLICEABLE;
                }
            }
            "message_delta" => {
                self.end_input(builder);
                self.count(event, builder);
                if let Some(reason) = event.object("delta").escaped("stop_reason") {
                    finish(Some(reason), builder)?;
                }
            }
            "message_stop" => {
                if !builder.marks.contains(Marks::FINISHED) {
                    let summary = "the stream stopped with no stop reason";
                    let cut = ParseError::Means(FailureKind::Truncated, summary);
                    let (finish, output) = self.early_finish.ok_or(cut)?;
                    let counted = &mut builder.served.usage.output_tokens;
                    *counted = counted.or(output);
                    builder.finish(finish);
                }
                builder.marks |= Marks::LAST;
            }
            "ping" => builder.marks |= Marks::KEEP_ALIVE,
            _ => builder.unknown_event(),
        }
        if builder.marks.contains(Marks::CONTENT) && kind.starts_with("content_block") {
            // A stop reason that content follows has ended nothing.
            builder.marks -= Marks::FINISHED;
        }
        Ok(())
    }

    fn whole<'a>(&mut self, message: &Object<'a>, builder: &mut EventBuilder<'a>) -> Parsed<'a> {
        message.get("content").ok_or(ParseError::SHAPE)?;
        builder.identity(message, "id", "model");
        self.count(message, builder);
        for block in message.objects("content") {
            if self.start(&block, builder) != BlockKind::Text {
                builder.marks |= Marks::CONTENT;
            }
        }
        self.end_input(builder);
        finish(message.escaped("stop_reason"), builder)
    }
}

impl AnthropicParser {
    pub(super) fn new(options: &ReaderOptions) -> Self {
        Self {
            counts_message_only: options.counts_message_only,
            ..Self::default()
        }
    }

    fn count(&self, holder: &Object<'_>, builder: &mut EventBuilder<'_>) {
        let (counts, before) = (holder.object("usage"), builder.served.usage);
        builder.usage(usage::read(&counts, before, self.counts_message_only));
    }

    /// With programmatic tool calling, the start can hold the whole message.
    fn start_message<'a>(
        &mut self,
        message: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        self.started = true;
        builder.identity(message, "id", "model");
        self.count(message, builder);
        // Unless the message is whole, this counts only its first few tokens.
        let output = builder.served.usage.output_tokens.take();
        self.early_finish = builder
            .finish_of(message.escaped("stop_reason"))?
            .map(|finish| (finish, output));
        let is_placeholder = |block: &Object<'_>| block.escaped("text") == Some("");
        for block in message
            .objects("content")
            .filter(|block| !is_placeholder(block))
        {
            let block = self.start(&block, builder);
            self.stop(Some(block), builder);
        }
        Ok(())
    }

    /// Some proxies send the start twice. A start of another message is a break.
    fn start_again(
        &mut self,
        event: &Object<'_>,
        builder: &mut EventBuilder<'_>,
    ) -> Parsed<'static> {
        let is_same = event.object("message").string("id") == builder.served.id;
        if !is_same || builder.marks.contains(Marks::FINISHED) {
            return Err(ParseError::STARTED_OVER);
        }
        self.started_again = !self.cursor.is_unused();
        builder.marks |= Marks::KEEP_ALIVE;
        Ok(())
    }

    /// Gives the last call the input that it started with, since no delta has.
    fn end_input(&mut self, builder: &mut EventBuilder<'_>) {
        if let Some((call, input)) = self.opening_input.take() {
            builder.arguments_json(call, &input);
        }
    }

    fn start<'a>(&mut self, block: &Object<'a>, builder: &mut EventBuilder<'a>) -> BlockKind {
        self.end_input(builder);
        // Until a block has something to show, a cut would leave it empty, which history may not be.
        builder.marks |= Marks::UNSETTLED;
        match block.kind() {
            "text" => {
                builder.text(block.escaped("text").unwrap_or_default());
                BlockKind::Text
            }
            kind if is_thinking(kind) => {
                builder.marks |= Marks::REASONING | Marks::AWAITS_SIGNATURE;
                builder.reasoning(block.escaped("thinking").unwrap_or_default());
                BlockKind::Thinking
            }
            "tool_use" => {
                let index = self.tool_calls;
                self.tool_calls += 1;
                builder.tool_call(index, block.string("id"), block.string("name"), false);
                if !block.object("input").members().is_empty() {
                    self.opening_input = block.get("input").map(|input| (index, input.to_owned()));
                }
                BlockKind::ToolCall(index)
            }
            kind if kind.ends_with("_tool_use") => {
                self.awaited += 1;
                builder.provider_tool(kind == "mcp_tool_use");
                BlockKind::ProviderCall
            }
            kind if kind.ends_with("_tool_result") || kind == "compaction" => {
                self.awaited = self
                    .awaited
                    .saturating_sub(usize::from(kind != "compaction"));
                builder.provider_tool(kind == "mcp_tool_result");
                BlockKind::ProviderResult
            }
            _ => BlockKind::Unknown,
        }
    }

    fn delta<'a>(
        &mut self,
        index: u64,
        delta: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        let string = |name| string_or_empty(delta, name);
        match (delta.kind(), self.open.get(&index)) {
            ("text_delta", _) => builder.text(string("text")?),
            ("thinking_delta", _) => builder.reasoning(string("thinking")?),
            ("input_json_delta", Some(BlockKind::ToolCall(call))) => {
                let more = string("partial_json")?;
                self.opening_input
                    .take_if(|(own, _)| own == call && !more.is_empty());
                builder.arguments(*call, more);
            }
            ("", _) if delta.members().is_empty() => {}
            ("", _) => return Err(ParseError::SHAPE),
            (kind, block) => {
                let shows_nothing =
                    kind == "citations_delta" || block == Some(&BlockKind::Thinking);
                builder.marks.set(Marks::CONTENT, !shows_nothing);
                return Ok(());
            }
        }
        builder.plain();
        Ok(())
    }

    fn stop(&mut self, block: Option<BlockKind>, builder: &mut EventBuilder<'_>) {
        self.end_input(builder);
        builder.marks -= Marks::UNSETTLED;
        match block {
            Some(BlockKind::Text) => builder.marks |= Marks::TEXT_ENDED,
            Some(BlockKind::Thinking) => {
                builder.marks -= Marks::REASONING | Marks::AWAITS_SIGNATURE;
                builder.marks |= Marks::CONTENT;
            }
            Some(BlockKind::ProviderResult) if self.awaited == 0 => builder.provider_tools_done(),
            Some(BlockKind::Unknown) => builder.marks |= Marks::CONTENT,
            _ => {}
        }
    }
}

fn finish<'a>(reason: Option<&'a str>, builder: &mut EventBuilder<'a>) -> Parsed<'static> {
    let finish = builder.finish_of(reason)?.unwrap_or(Finish::Other);
    builder.finish(finish);
    Ok(())
}
