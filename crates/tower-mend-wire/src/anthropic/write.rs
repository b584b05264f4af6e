use crate::answer::Finish;
use crate::json::Object;
use crate::translate::answer::{Block, Call, Ending, Facts, Identity, Usage, Writer, refusal_in};
use crate::translate::output::is_blank;

pub(super) fn read_facts(event: &Object<'_>, facts: &mut Facts) {
    let nested = event.get("message").and_then(Object::parse);
    let message = nested.as_ref().unwrap_or(event);
    facts.identify(message, ["id", "model", ""]);
    let Some(counts) = message.get("usage").and_then(Object::parse) else {
        return;
    };
    // A later event overwrites the counts that it has, and leaves the others.
    let before = facts.usage.unwrap_or_default();
    let count = |name, before| counts.number(name).unwrap_or(before);
    let cache_read = count("cache_read_input_tokens", before.cache_read);
    let cache_written = count("cache_creation_input_tokens", before.cache_written);
    let thinking = counts
        .object("output_tokens_details")
        .number("thinking_tokens");
    let usage = Usage {
        input: count("input_tokens", before.uncached())
            .saturating_add(cache_read)
            .saturating_add(cache_written),
        cache_read,
        cache_written,
        output: count("output_tokens", before.output),
        reasoning: thinking.unwrap_or(before.reasoning),
    };
    // No request has no input: proxies fill in zeros for what they do not repeat.
    let of_input = if usage.input == 0 { before } else { usage };
    facts.usage = Some(Usage {
        output: usage.output,
        reasoning: usage.reasoning,
        ..of_input
    });
}

pub(super) struct Stream {
    identity: Identity,
    /// The index of the open block, or else of the next.
    index: u64,
    in_text: bool,
    /// Whitespace that waits for more text, since the API takes no blank block back.
    blank: String,
    refusal: String,
}

impl Stream {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            index: 0,
            in_text: false,
            blank: String::new(),
            refusal: String::new(),
        }
    }

    #[inline]
    fn block_event(&self, step: &str, out: &mut String) {
        put!(out, "event: content_block_", step, "\ndata: ");
        put!(
            out,
            r#"{"type":"content_block_"#,
            step,
            r#"","index":"#,
            self.index
        );
    }

    fn stop_block(&mut self, out: &mut String) {
        self.block_event("stop", out);
        put!(out, "}\n\n");
        self.index += 1;
    }

    fn stop_text(&mut self, out: &mut String) {
        if std::mem::take(&mut self.in_text) {
            self.stop_block(out);
        }
    }
}

impl Writer for Stream {
    fn open(&mut self, out: &mut String) {
        put!(
            out,
            "event: message_start\ndata: ",
            r#"{"type":"message_start","message":"#
        );
        heading(&self.identity, out);
        put!(
            out,
            r#""content":[],"stop_reason":null,"stop_sequence":null,"#
        );
        put!(
            out,
            r#""usage":{"input_tokens":0,"output_tokens":0}}}"#,
            "\n\n"
        );
    }

    fn text(&mut self, escaped: &str, out: &mut String) {
        if !self.in_text {
            if is_blank(escaped) {
                return self.blank.push_str(escaped);
            }
            self.block_event("start", out);
            put!(
                out,
                r#","content_block":{"type":"text","text":""}}"#,
                "\n\n"
            );
            self.in_text = true;
        }
        self.block_event("delta", out);
        put!(
            out,
            r#","delta":{"type":"text_delta","text":""#,
            self.blank,
            escaped,
            "\"}}\n\n"
        );
        self.blank.clear();
    }

    fn refusal(&mut self, escaped: &str, _: &mut String) {
        self.refusal.push_str(escaped);
    }

    fn begin_call(&mut self, call: &Call, out: &mut String) {
        self.stop_text(out);
        self.block_event("start", out);
        put!(out, r#","content_block":"#);
        tool_use(call, "{}", out);
        put!(out, "}\n\n");
    }

    fn arguments(&mut self, escaped: &str, out: &mut String) {
        self.block_event("delta", out);
        put!(
            out,
            r#","delta":{"type":"input_json_delta","partial_json":""#,
            escaped,
            "\"}}\n\n"
        );
    }

    fn end_call(&mut self, _: &Call, out: &mut String) {
        self.stop_block(out);
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        self.stop_text(out);
        put!(
            out,
            "event: message_delta\ndata: ",
            r#"{"type":"message_delta","delta":{"#
        );
        stop_reason(end.finish, &self.refusal, out);
        put!(out, "}");
        usage(end, out);
        put!(
            out,
            "}\n\nevent: message_stop\ndata: ",
            r#"{"type":"message_stop"}"#,
            "\n\n"
        );
    }
}

pub(super) fn write_whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    heading(identity, out);
    put!(out, r#""content":["#);
    for block in blocks {
        match block {
            Block::Text(text) if !is_blank(text) => {
                put_next!(out, r#"{"type":"text","text":""#, text, "\"}");
            }
            Block::Call(call) if !call.is_cut => {
                put_next!(out, "");
                tool_use(call, &call.arguments, out);
            }
            _ => {}
        }
    }
    put!(out, "],");
    stop_reason(end.finish, &refusal_in(blocks), out);
    usage(end, out);
    put!(out, "}");
}

fn heading(identity: &Identity, out: &mut String) {
    put!(
        out,
        r#"{"id":"msg_"#,
        identity.id,
        r#"","type":"message","role":"assistant","#
    );
    put!(out, r#""model":""#, identity.model, "\",");
}

fn tool_use(call: &Call, input: &str, out: &mut String) {
    put!(
        out,
        r#"{"type":"tool_use","id":""#,
        call.id,
        r#"","name":""#,
        call.tool.name
    );
    put!(out, r#"","input":"#, input, "}");
}

fn stop_reason(finish: Finish, refusal: &str, out: &mut String) {
    let reason = match finish {
        Finish::Stop => "end_turn",
        Finish::ToolUse => "tool_use",
        Finish::Refused => "refusal",
        // It is the reason that callers check for text that was cut short.
        _ => "max_tokens",
    };
    put!(
        out,
        r#""stop_reason":""#,
        reason,
        r#"","stop_sequence":null"#
    );
    if !refusal.is_empty() {
        put!(
            out,
            r#","stop_details":{"type":"refusal","explanation":""#,
            refusal,
            "\"}"
        );
    }
}

/// Every count is written, since clients keep an earlier provider's for any that is left out.
fn usage(end: &Ending, out: &mut String) {
    let usage = end.usage.unwrap_or_default();
    put!(out, r#","usage":{"input_tokens":"#, usage.uncached());
    put!(
        out,
        r#","cache_creation_input_tokens":"#,
        usage.cache_written
    );
    put!(out, r#","cache_read_input_tokens":"#, usage.cache_read);
    put!(out, r#","output_tokens":"#, usage.output);
    put!(
        out,
        r#","output_tokens_details":{"thinking_tokens":"#,
        usage.reasoning,
        "}}"
    );
}
