use std::collections::BTreeMap;

use super::{items, step};
use crate::answer::Finish;
use crate::cursor::Cursor;
use crate::errors::{FailureKind, reported_in};
use crate::event::{Channel, Marks};
use crate::json::Object;
use crate::read::{
    EventBuilder, ParseError, Parsed, Parser, ReaderOptions, given_calls, string_or_empty,
};
use crate::usage::openai;

#[derive(Default)]
pub(super) struct ResponsesParser {
    /// The open items, each with whether deltas have come; some servers send only the finished item.
    open: BTreeMap<u64, (ItemKind, bool)>,
    cursor: Cursor,
    tool_calls: usize,
    messages: usize,
    /// The index after that of the last item that has come.
    next_item: u64,
    /// How many provider-run tools are not done yet.
    awaited: usize,
    /// How many of those have a finished call, and a result that is still to come as its own item.
    unanswered: usize,
    /// Whether `response.created` has come again after content, as it would in a restart.
    started_again: bool,
    /// Whether any item has been announced. Some servers send only deltas and finished items.
    announces_items: bool,
    /// Whether deltas have come for an item that was not announced.
    has_unannounced_deltas: bool,
    commentary_is_reasoning: bool,
}

#[derive(Clone, Copy)]
enum ItemKind {
    Message,
    /// A message that is read as reasoning.
    Commentary,
    Reasoning {
        encrypted: bool,
    },
    ToolCall(usize),
    ProviderTool,
    /// A provider-run tool whose result will be an item of its own.
    SeparateResult,
}

impl Parser for ResponsesParser {
    fn event<'a>(
        &mut self,
        kind: &str,
        event: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        // The rest of a background response restates items that came before it.
        let is_fetched = builder.marks.contains(Marks::RESUMABLE);
        match step(kind) {
            "keepalive" => builder.marks |= Marks::KEEP_ALIVE,
            "created" | "queued" | "in_progress" => {
                let response = event.object("response");
                if step(kind) == "created" && builder.follows_content {
                    if response.string("id") != builder.served.id {
                        return Err(ParseError::STARTED_OVER);
                    }
                    self.started_again = true;
                    builder.marks |= Marks::KEEP_ALIVE;
                }
                builder.identity(&response, "id", "model");
                if response.get("background") == Some("true")
                    && event.get("sequence_number").is_some()
                {
                    builder.marks |= Marks::RESUMABLE;
                }
            }
            "completed" | "done" | "incomplete" | "failed" => {
                let text = event.get("response").ok_or(ParseError::SHAPE)?;
                let response = event.object("response");
                // Some servers send the whole output in this event, and no deltas before it.
                if !builder.follows_content && !is_fetched {
                    self.output(&response, builder);
                } else if !is_fetched && step(kind) != "failed" {
                    self.catch_up(&response, builder);
                }
                let concluded = self.conclude(&response, step(kind), builder);
                if step(kind) == "failed" || reported_in(&response) {
                    return Err(ParseError::Reported(text));
                }
                concluded?;
                builder.marks |= Marks::LAST;
            }
            "output_item.added" => {
                self.announces_items = true;
                let index = self.cursor.add(event);
                self.next_item = self.next_item.max(index.saturating_add(1));
                if self.started_again && index == 0 {
                    return Err(ParseError::STARTED_OVER);
                }
                let item = self.begin(&event.object("item"), builder);
                self.open.insert(index, (item, false));
            }
            "output_item.done" => {
                let item = event.object("item");
                let index = self.cursor.follow(event);
                if let Some((kind, streamed)) = self.open.remove(&index) {
                    self.end(kind, streamed, &item, builder);
                } else if (!self.announces_items || index >= self.next_item) && !is_fetched {
                    self.next_item = self.next_item.max(index.saturating_add(1));
                    let kind = self.begin(&item, builder);
                    let is_said = matches!(kind, ItemKind::Message | ItemKind::Reasoning { .. });
                    let streamed = std::mem::take(&mut self.has_unannounced_deltas) && is_said;
                    self.end(kind, streamed, &item, builder);
                }
            }
            "content_part.added"
            | "content_part.done"
            | "output_text.done"
            | "reasoning_text.done" => {
                builder.marks |= Marks::UNSETTLED;
                if step(kind) == "output_text.done" {
                    builder.marks |= Marks::TEXT_ENDED;
                }
            }
            other => match other.strip_suffix(".delta") {
                Some(what) => self.delta(what, event, builder)?,
                None => {
                    builder.marks.set(Marks::CONTENT, self.awaited > 0);
                    if !is_known(other) {
                        builder.unknown_event();
                    }
                }
            },
        }
        Ok(())
    }

    fn whole<'a>(&mut self, response: &Object<'a>, builder: &mut EventBuilder<'a>) -> Parsed<'a> {
        response.get("output").ok_or(ParseError::SHAPE)?;
        self.output(response, builder);
        self.conclude(response, "completed", builder)
    }
}

impl ResponsesParser {
    pub(super) fn new(options: &ReaderOptions) -> Self {
        Self {
            commentary_is_reasoning: options.commentary_is_reasoning,
            ..Self::default()
        }
    }

    fn begin(&mut self, item: &Object<'_>, builder: &mut EventBuilder<'_>) -> ItemKind {
        let after_shown_reasoning =
            builder.marks & (Marks::REASONING | Marks::UNSETTLED) == Marks::REASONING;
        builder.marks -= Marks::REASONING | Marks::UNSETTLED;
        self.messages += usize::from(item.kind() == "message");
        match item.kind() {
            "message"
                if self.commentary_is_reasoning && item.escaped("phase") == Some("commentary") =>
            {
                ItemKind::Commentary
            }
            "message" => {
                if self.unanswered > 0 {
                    // The model has gone on, so no result is coming.
                    let unanswered = std::mem::take(&mut self.unanswered);
                    self.provider_tools_done(unanswered, builder);
                }
                // The message is held until it has text, since a cut would leave it empty. After
                // reasoning that the caller has seen, it goes at once: history needs the two
                // together.
                builder.marks.set(Marks::UNSETTLED, !after_shown_reasoning);
                ItemKind::Message
            }
            "reasoning" => {
                // History may not have reasoning without the item after it, so until there is
                // something to show, the two go out together.
                builder.marks |= Marks::REASONING | Marks::AWAITS_SIGNATURE | Marks::UNSETTLED;
                let encrypted = item.string("encrypted_content").is_some();
                ItemKind::Reasoning { encrypted }
            }
            kind if items::is_run_by_caller(item) => {
                let id = item.string("call_id").or_else(|| item.string("id"));
                let name = item.string("name").or(Some(kind.to_owned()));
                builder.tool_call(self.tool_calls, id, name, kind == "custom_tool_call");
                self.tool_calls += 1;
                ItemKind::ToolCall(self.tool_calls - 1)
            }
            kind => {
                if kind.ends_with("_output") && self.unanswered > 0 {
                    self.unanswered -= 1;
                } else {
                    self.awaited += 1;
                }
                builder.provider_tool(items::has_side_effects(item));
                if kind == "image_generation_call" {
                    builder.marks |= Marks::MEDIA;
                }
                match items::has_separate_result(item) {
                    true => ItemKind::SeparateResult,
                    false => ItemKind::ProviderTool,
                }
            }
        }
    }

    fn delta<'a>(
        &mut self,
        what: &str,
        event: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        let delta = || string_or_empty(event, "delta");
        let index = self.cursor.follow(event);
        let open = self.open.get_mut(&index);
        match (what, open.as_ref().map(|(kind, _)| *kind)) {
            ("output_text", Some(ItemKind::Commentary)) => builder.reasoning(delta()?),
            ("output_text", _) => builder.text(delta()?),
            ("refusal", _) => builder.refusal(delta()?),
            ("reasoning_text", Some(ItemKind::Reasoning { encrypted: false })) => {
                builder.marks -= Marks::AWAITS_SIGNATURE;
                builder.reasoning(delta()?);
            }
            ("reasoning_text" | "reasoning_summary_text", _) => builder.reasoning(delta()?),
            (
                "function_call_arguments" | "custom_tool_call_input",
                Some(ItemKind::ToolCall(call)),
            ) => {
                builder.arguments(call, delta()?);
            }
            _ => {
                builder.marks |= Marks::CONTENT;
                if what.starts_with("audio") {
                    builder.media();
                }
                return Ok(());
            }
        }
        let streamed = open.map_or(&mut self.has_unannounced_deltas, |(_, streamed)| streamed);
        *streamed |= builder.marks.contains(Marks::CONTENT);
        if event.list("logprobs").is_empty() {
            builder.plain();
        }
        Ok(())
    }

    fn end<'a>(
        &mut self,
        kind: ItemKind,
        streamed: bool,
        item: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) {
        if !streamed {
            read_item(kind, item, builder);
        }
        restate(kind, item, builder);
        // An empty message is nothing to show, and may yet be retried unseen.
        if streamed || !matches!(kind, ItemKind::Message) {
            builder.marks |= Marks::CONTENT;
        }
        match kind {
            ItemKind::Message => {
                builder.marks = (builder.marks - Marks::UNSETTLED) | Marks::TEXT_ENDED
            }
            ItemKind::Reasoning { .. } => {
                builder.marks -= Marks::AWAITS_SIGNATURE;
                if streamed {
                    builder.marks -= Marks::UNSETTLED;
                }
            }
            ItemKind::Commentary | ItemKind::ToolCall(_) => {}
            ItemKind::SeparateResult => self.unanswered += 1,
            ItemKind::ProviderTool => self.provider_tools_done(1, builder),
        }
    }

    fn provider_tools_done(&mut self, count: usize, builder: &mut EventBuilder<'_>) {
        self.awaited = self.awaited.saturating_sub(count);
        if self.awaited == 0 {
            builder.provider_tools_done();
        }
    }

    fn output<'a>(&mut self, response: &Object<'a>, builder: &mut EventBuilder<'a>) {
        for item in response.objects("output") {
            read_item(self.begin(&item, builder), &item, builder);
        }
    }

    /// Reads what the finished `response` has that no event before it has said.
    fn catch_up<'a>(&mut self, response: &Object<'a>, builder: &mut EventBuilder<'a>) {
        let (mut calls, mut messages) = (self.tool_calls, self.messages);
        let is_new = |seen: &mut usize| seen.checked_sub(1).map(|left| *seen = left).is_none();
        for (index, item) in (0..).zip(response.objects("output")) {
            if items::is_run_by_caller(&item) && is_new(&mut calls) {
                read_item(self.begin(&item, builder), &item, builder);
            } else if item.kind() == "message" && is_new(&mut messages) {
                // Its text may have come under another item, so it is only checked.
                restate(ItemKind::Message, &item, builder);
            } else if let Some((kind, streamed)) = self.open.remove(&index) {
                self.end(kind, streamed, &item, builder);
            }
        }
    }

    fn conclude<'a>(
        &self,
        response: &Object<'a>,
        step: &str,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'static> {
        builder.identity(response, "id", "model");
        let usage = response.object("usage");
        builder.usage(openai::RESPONSES.read(&usage));
        let reason = builder.finish_of(response.object("incomplete_details").escaped("reason"))?;
        let status = response.escaped("status");
        let last = response.list("output").pop().and_then(Object::parse);
        let has_cut_item = last.is_some_and(|item| item.escaped("status") == Some("incomplete"));
        builder.admits_cut = matches!(status.unwrap_or(step), "cancelled" | "incomplete");
        let finish = match (status.unwrap_or(step), reason) {
            ("failed", _) => {
                let summary = "the response failed";
                return Err(ParseError::Means(FailureKind::Server, summary));
            }
            (_, Some(finish)) => given_calls(finish, self.tool_calls > 0),
            ("completed" | "done", None) if has_cut_item => Finish::Other,
            ("completed" | "done", None) => given_calls(Finish::Stop, self.tool_calls > 0),
            ("cancelled" | "in_progress" | "incomplete" | "queued", None) => Finish::Other,
            // A relay's own status may name a failure, but is no promise that the answer is whole.
            _ => builder.finish_of(status).map(|_| Finish::Other)?,
        };
        builder.finish(finish);
        Ok(())
    }
}

/// Whether an event that adds nothing to the answer is of a family that the dialect has.
fn is_known(step: &str) -> bool {
    const FAMILIES: [&str; 7] = [
        "_call",
        "audio",
        "compaction",
        "mcp_",
        "output_text",
        "reasoning",
        "refusal",
    ];
    FAMILIES.iter().any(|family| step.contains(family))
}

/// Has what a finished item says checked against the pieces that came before it.
fn restate<'a>(kind: ItemKind, item: &Object<'a>, builder: &mut EventBuilder<'a>) {
    // The rest of a background response lacks the first pieces.
    if builder.marks.contains(Marks::RESUMABLE) {
        return;
    }
    match kind {
        ItemKind::Message => item.objects("content").for_each(|part| {
            let text = part.escaped("text").or(part.escaped("refusal"));
            builder.restates(Channel::Text, text.unwrap_or_default());
        }),
        ItemKind::ToolCall(index) => {
            let arguments = item.escaped("arguments").or(item.escaped("input"));
            let channel = Channel::Arguments(index as u32);
            builder.restates(channel, arguments.unwrap_or_default());
        }
        _ => {}
    }
}

/// Reads all of a finished item, for which no deltas have come.
fn read_item<'a>(kind: ItemKind, item: &Object<'a>, builder: &mut EventBuilder<'a>) {
    match kind {
        ItemKind::Message => item.objects("content").for_each(|part| {
            builder.text(part.escaped("text").unwrap_or_default());
            builder.refusal(part.escaped("refusal").unwrap_or_default());
        }),
        ItemKind::Commentary | ItemKind::Reasoning { .. } => {
            for part in item.objects("summary").chain(item.objects("content")) {
                builder.reasoning(part.escaped("text").unwrap_or_default());
            }
        }
        ItemKind::ToolCall(index) => match item.escaped("arguments").or(item.escaped("input")) {
            Some(arguments) => builder.arguments(index, arguments),
            None => {
                let action = item.any_of(["action", "operation", "arguments"]);
                builder.arguments_json(index, action.unwrap_or("{}"));
            }
        },
        ItemKind::ProviderTool | ItemKind::SeparateResult => {}
    }
}
