use crate::answer::Finish;
use crate::endpoint::tuning::PLACEHOLDER_SIGNATURE;
use crate::json::Object;
use crate::translate::answer::{Block, Call, Ending, Facts, Identity, Usage, Writer, refusal_in};

const OPENING: &str = r#"{"candidates":[{"index":0,"content":{"role":"model","parts":["#;

/// The SDK keeps a turn out of a chat's history if any of its chunks has no parts.
const NO_TEXT: &str = r#"{"text":""}"#;

pub(super) fn read_facts(chunk: &Object<'_>, facts: &mut Facts) {
    facts.identify(chunk, ["responseId", "modelVersion", ""]);
    let counts = chunk.object("usageMetadata");
    let count = |name| counts.number(name).unwrap_or(0);
    if let Some(prompt) = counts.number("promptTokenCount") {
        facts.usage = Some(Usage {
            input: prompt.saturating_add(count("toolUsePromptTokenCount")),
            cache_read: count("cachedContentTokenCount"),
            cache_written: 0,
            output: count("candidatesTokenCount").saturating_add(count("thoughtsTokenCount")),
            reasoning: count("thoughtsTokenCount"),
        });
    }
    for candidate in chunk.objects("candidates") {
        let mut parts = candidate.object("content").objects("parts");
        facts.has_media |= parts.any(|it| it.get("inlineData").or(it.get("fileData")).is_some());
    }
}

pub(super) struct Stream {
    /// How every chunk ends.
    tail: String,
    refusal: String,
}

impl Stream {
    pub(super) fn new(identity: Identity) -> Self {
        let mut tail = String::new();
        identify(&identity, &mut tail);
        Self {
            tail: tail + "\r\n\r\n",
            refusal: String::new(),
        }
    }
}

impl Writer for Stream {
    fn open(&mut self, _: &mut String) {}

    fn text(&mut self, escaped: &str, out: &mut String) {
        put!(
            out,
            "data: ",
            OPENING,
            r#"{"text":""#,
            escaped,
            "\"}]}}]",
            self.tail
        );
    }

    fn refusal(&mut self, escaped: &str, _: &mut String) {
        self.refusal.push_str(escaped);
    }

    fn begin_call(&mut self, _: &Call, _: &mut String) {}

    fn arguments(&mut self, _: &str, _: &mut String) {}

    /// A call comes whole here, so there is no way to show half of one.
    fn end_call(&mut self, call: &Call, out: &mut String) {
        if !call.is_cut {
            put!(out, "data: ", OPENING);
            function_call(call, out);
            put!(out, "]}}]", self.tail);
        }
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        put!(out, "data: ", OPENING, NO_TEXT);
        ending(end, &self.refusal, out);
        put!(out, self.tail);
    }
}

pub(super) fn write_whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    put!(out, OPENING);
    for block in blocks {
        match block {
            Block::Text(text) => put_next!(out, r#"{"text":""#, text, "\"}"),
            Block::Call(call) if !call.is_cut => function_call(call, out),
            _ => {}
        }
    }
    put!(out, if out.ends_with('[') { NO_TEXT } else { "" });
    ending(end, &refusal_in(blocks), out);
    identify(identity, out);
}

fn function_call(call: &Call, out: &mut String) {
    put_next!(
        out,
        r#"{"functionCall":{"id":""#,
        call.id,
        r#"","name":""#,
        call.tool.name
    );
    put!(out, r#"","args":"#, call.object());
    put!(
        out,
        r#"},"thoughtSignature":""#,
        PLACEHOLDER_SIGNATURE,
        "\"}"
    );
}

fn ending(end: &Ending, refusal: &str, out: &mut String) {
    let reason = match end.finish {
        Finish::Stop | Finish::ToolUse => "STOP",
        Finish::Length => "MAX_TOKENS",
        Finish::Refused => "SAFETY",
        _ => "OTHER",
    };
    put!(out, r#"]},"finishReason":""#, reason, "\"");
    if !refusal.is_empty() {
        put!(out, r#","finishMessage":""#, refusal, "\"");
    }
    put!(out, "}]");
    if let Some(usage) = end.usage {
        let thoughts = usage.reasoning.min(usage.output);
        put!(out, r#","usageMetadata":{"promptTokenCount":"#, usage.input);
        put!(out, r#","cachedContentTokenCount":"#, usage.cache_read);
        put!(
            out,
            r#","candidatesTokenCount":"#,
            (usage.output - thoughts)
        );
        put!(
            out,
            r#","thoughtsTokenCount":"#,
            thoughts,
            r#","totalTokenCount":"#,
            usage.total(),
            "}"
        );
    }
}

fn identify(identity: &Identity, out: &mut String) {
    put!(
        out,
        r#","modelVersion":""#,
        identity.model,
        r#"","responseId":""#,
        identity.id,
        "\"}"
    );
}
