use crate::answer::Finish;
use crate::json::Object;
use crate::translate::answer::{Block, Call, Ending, Facts, Identity, Writer, refusal_in};
use crate::translate::openai::{UsageNames, read_usage, write_usage};
use crate::translate::output::Plain;

const USAGE: UsageNames = [
    "prompt_tokens",
    "prompt_tokens_details",
    "completion_tokens",
    "completion_tokens_details",
];

pub(super) fn read_facts(chunk: &Object<'_>, facts: &mut Facts) {
    facts.identify(chunk, ["id", "model", "created"]);
    let groqs = || read_usage(&chunk.object("x_groq"), USAGE);
    facts.usage = read_usage(chunk, USAGE).or_else(groqs).or(facts.usage);
    for choice in chunk.objects("choices") {
        let mut said = ["delta", "message"]
            .into_iter()
            .map(|key| choice.object(key));
        facts.has_media |=
            said.any(|it| it.get("audio").is_some() || !it.list("images").is_empty());
    }
}

pub(super) struct Stream {
    /// How every chunk begins, up to its choices.
    heading: String,
    wants_usage: bool,
    /// How many calls have ended.
    calls: u64,
    has_refused: bool,
}

impl Stream {
    pub(super) fn new(identity: Identity, wants_usage: bool) -> Self {
        let mut start = String::from("data: ");
        heading(&identity, "chat.completion.chunk", &mut start);
        Self {
            heading: start,
            wants_usage,
            calls: 0,
            has_refused: false,
        }
    }

    #[inline]
    fn chunk(&self, out: &mut String, delta: impl FnOnce(&mut String)) {
        put!(out, self.heading, r#"{"index":0,"delta":{"#);
        delta(out);
        put!(out, r#"},"finish_reason":null}]}"#, "\n\n");
    }
}

impl Writer for Stream {
    fn open(&mut self, out: &mut String) {
        self.chunk(out, |out| put!(out, r#""role":"assistant""#));
    }

    fn text(&mut self, escaped: &str, out: &mut String) {
        self.chunk(out, |out| put!(out, r#""content":""#, escaped, "\""));
    }

    fn refusal(&mut self, escaped: &str, out: &mut String) {
        self.has_refused = true;
        self.chunk(out, |out| put!(out, r#""refusal":""#, escaped, "\""));
    }

    fn begin_call(&mut self, call: &Call, out: &mut String) {
        self.chunk(out, |out| {
            put!(out, r#""tool_calls":[{"index":"#, self.calls, ",");
            call_members(call, out);
            put!(out, "}]");
        });
    }

    fn arguments(&mut self, escaped: &str, out: &mut String) {
        self.chunk(out, |out| {
            put!(out, r#""tool_calls":[{"index":"#, self.calls);
            put!(out, r#","function":{"arguments":""#, escaped, "\"}}]");
        });
    }

    fn end_call(&mut self, _: &Call, _: &mut String) {
        self.calls += 1;
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        put!(
            out,
            self.heading,
            r#"{"index":0,"delta":{},"finish_reason":""#
        );
        put!(out, reason(end.finish, self.has_refused), "\"}]}\n\n");
        if let Some(usage) = end.usage.filter(|_| self.wants_usage) {
            put!(out, self.heading, "]");
            write_usage(usage, USAGE, out);
            put!(out, "}\n\n");
        }
        put!(out, "data: [DONE]\n\n");
    }
}

pub(super) fn write_whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    let (mut text, mut calls, refusal) = (String::new(), Vec::new(), refusal_in(blocks));
    for block in blocks {
        match block {
            Block::Text(more) => text.push_str(more),
            Block::Call(call) => calls.push(call),
            Block::Refusal(_) => {}
        }
    }
    heading(identity, "chat.completion", out);
    put!(
        out,
        r#"{"index":0,"message":{"role":"assistant","content":"#
    );
    match text.is_empty() && !(calls.is_empty() && refusal.is_empty()) {
        true => put!(out, "null"),
        false => put!(out, "\"", text, "\""),
    }
    if !refusal.is_empty() {
        put!(out, r#","refusal":""#, refusal, "\"");
    }
    if !calls.is_empty() {
        put!(out, r#","tool_calls":["#);
        for call in calls {
            put_next!(out, "{");
            call_members(call, out);
            put!(out, "}");
        }
        put!(out, "]");
    }
    put!(
        out,
        r#"},"finish_reason":""#,
        reason(end.finish, !refusal.is_empty()),
        "\"}]"
    );
    end.usage.inspect(|usage| write_usage(*usage, USAGE, out));
    put!(out, "}");
}

fn heading(identity: &Identity, object: &str, out: &mut String) {
    put!(
        out,
        r#"{"id":"chatcmpl-"#,
        identity.id,
        r#"","object":""#,
        object
    );
    put!(
        out,
        r#"","created":"#,
        identity.created,
        r#","model":""#,
        identity.model
    );
    put!(out, r#"","choices":["#);
}

fn call_members(call: &Call, out: &mut String) {
    put!(
        out,
        r#""id":""#,
        call.id,
        r#"","type":"function","function":{"name":""#
    );
    put!(
        out,
        call.tool.name,
        r#"","arguments":""#,
        Plain(&call.arguments),
        "\"}"
    );
}

fn reason(finish: Finish, has_refused: bool) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::ToolUse => "tool_calls",
        Finish::Refused if has_refused => "stop",
        Finish::Refused => "content_filter",
        // No other reason says that the text may be cut short.
        _ => "length",
    }
}
