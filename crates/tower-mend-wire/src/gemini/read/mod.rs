mod partial_args;

use self::partial_args::ArgumentWriter;
use super::rewrite::SIGNATURE;
use super::{is_thought, pause, usage};
use crate::answer::Finish;
use crate::event::Marks;
use crate::json::Object;
use crate::read::{
    EventBuilder, FinishedChoices, ParseError, Parsed, Parser, ReaderOptions, given_calls,
};

#[derive(Default)]
pub(super) struct GeminiParser {
    candidates: FinishedChoices,
    follows_pauses: bool,
    tool_calls: usize,
    /// Provider-run tools that have no result yet.
    awaited: usize,
    /// Whether the provider has run a tool since the last text. `STOP` can come early then.
    awaits_answer: bool,
    /// The last call, while its arguments are coming in pieces.
    open_call: Option<Box<(Option<String>, ArgumentWriter)>>,
}

impl Parser for GeminiParser {
    fn event<'a>(
        &mut self,
        _: &str,
        chunk: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        builder.identity(chunk, "responseId", "modelVersion");
        let counts = chunk.object("usageMetadata");
        builder.usage(usage::read(&counts));
        if !super::is_response(chunk) {
            builder.unknown_event();
        }
        let blocked = chunk.object("promptFeedback").get("blockReason");
        if blocked.is_some_and(|reason| !reason.contains("UNSPECIFIED")) {
            builder.finish(Finish::Refused);
        }
        let candidates = chunk.list("candidates");
        let mut plain = candidates.len() == 1;
        for candidate in candidates {
            let candidate = Object::parse(candidate).ok_or(ParseError::SHAPE)?;
            let index = candidate.number("index").unwrap_or(0);
            let content = candidate.object("content");
            if index == 0 {
                let parts = content.list("parts");
                let is_alone = plain && parts.len() == 1 && candidate.get("finishReason").is_none();
                for part in parts.into_iter().filter_map(Object::parse) {
                    plain &= self.part(&part, is_alone, builder);
                }
            } else {
                builder.other_choice(&content);
            }
            let reason = candidate.escaped("finishReason");
            let mut finish = self.finish(builder.finish_of(reason)?);
            let has_token = || candidate.get("continuationToken").is_some();
            if self.follows_pauses && reason == Some(pause::REASON) && has_token() {
                finish = Some(Finish::Other);
                builder.marks |= Marks::PAUSED;
            }
            let grounding = candidate.object("groundingMetadata");
            let sources = grounding.any_of(["groundingSupports", "groundingChunks"]);
            plain &= finish.is_none() && sources.is_none();
            finish
                .filter(|_| index == 0)
                .inspect(|finish| builder.finish_reason(*finish));
            // A finish can be taken back, so whatever is held stays held until the stream ends.
            self.candidates.note(index, finish.is_some(), builder);
            if finish.is_some() {
                builder.marks -= Marks::REASONING;
                // Gemini leaves out a count of zero, so a finish with only the input's has no output.
                if counts.get(usage::FIELDS.input).is_some() {
                    builder.served.usage.output_tokens.get_or_insert(0);
                }
            }
        }
        if plain {
            builder.plain();
        }
        Ok(())
    }

    fn whole<'a>(&mut self, answer: &Object<'a>, builder: &mut EventBuilder<'a>) -> Parsed<'a> {
        let said = answer.get("candidates").or(answer.get("promptFeedback"));
        said.ok_or(ParseError::SHAPE)?;
        self.event("", answer, builder)?;
        if !builder.marks.contains(Marks::FINISHED) {
            builder.finish(Finish::Other);
        }
        Ok(())
    }

    fn may_go_on(&self) -> bool {
        self.awaits_answer
    }
}

impl GeminiParser {
    pub(super) fn new(options: &ReaderOptions) -> Self {
        Self {
            candidates: FinishedChoices::expecting(options.choices),
            follows_pauses: options.follows_pauses && options.choices <= 1,
            ..Self::default()
        }
    }

    /// Reads a part, and says whether its event can be marked [`Marks::PLAIN`]. `is_alone` is
    /// whether the chunk has no other part and no finish reason.
    fn part<'a>(
        &mut self,
        part: &Object<'a>,
        is_alone: bool,
        builder: &mut EventBuilder<'a>,
    ) -> bool {
        let has = |names: &[&str]| names.iter().any(|name| part.get(name).is_some());
        if let Some(text) = part.escaped("text") {
            if is_thought(part) {
                builder.reasoning(text);
            } else {
                builder.text(text);
                self.awaits_answer &= text.is_empty();
                // File search shows its code, but never a result.
                if !text.is_empty() && std::mem::take(&mut self.awaited) > 0 {
                    builder.provider_tools_done();
                }
            }
            return !has(&[SIGNATURE]);
        }
        if has(&["functionCall"]) {
            let is_alone = is_alone && !has(&[SIGNATURE]);
            return self.call(&part.object("functionCall"), is_alone, builder);
        }
        if has(&["executableCode", "toolCall"]) {
            (self.awaited, self.awaits_answer) = (self.awaited + 1, true);
            builder.provider_tool(false);
        } else if has(&["codeExecutionResult", "toolResponse"]) {
            self.awaited = self.awaited.saturating_sub(1);
            if self.awaited == 0 {
                builder.provider_tools_done();
            }
        } else if has(&["inlineData", "fileData"]) {
            builder.media();
        } else if part
            .members()
            .iter()
            .any(|(key, _)| !key.starts_with("\"thought"))
        {
            builder.marks |= Marks::CONTENT;
        }
        false
    }

    /// Reads a call, which comes whole or, on Vertex, in pieces. Says whether the event is plain:
    /// it only adds to a string in the arguments.
    fn call<'a>(
        &mut self,
        call: &Object<'a>,
        is_alone: bool,
        builder: &mut EventBuilder<'a>,
    ) -> bool {
        let (name, values) = (call.string("name"), call.list("partialArgs"));
        let goes_on = call.get("willContinue") == Some("true");
        let adds_to_open = self
            .open_call
            .as_ref()
            .is_some_and(|open| name.is_none() || (name == open.0 && !values.is_empty()));
        if !adds_to_open {
            self.end_call(builder);
            if name.is_none() && call.get("args").is_none() {
                return false;
            }
            builder.tool_call(self.tool_calls, call.string("id"), name.clone(), false);
            self.tool_calls += 1;
            let whole = call.get("args").filter(|args| args.contains(':'));
            if whole.is_some() || (!goes_on && values.is_empty()) {
                builder.arguments_json(self.tool_calls - 1, whole.unwrap_or("{}"));
                return false;
            }
        }
        let (_, writer) = &mut **self
            .open_call
            .get_or_insert_with(|| Box::new((name, ArgumentWriter::default())));
        let may_be_plain = is_alone && adds_to_open && goes_on && values.len() == 1;
        for value in values.into_iter().filter_map(Object::parse) {
            if let Some(more) = writer.more_of_string(&value).filter(|_| may_be_plain) {
                builder.argument_string(self.tool_calls - 1, more);
                return true;
            }
            builder.arguments_json(self.tool_calls - 1, &writer.write(&value));
        }
        if !goes_on {
            self.end_call(builder);
        }
        false
    }

    fn end_call(&mut self, builder: &mut EventBuilder<'_>) {
        if let Some(open) = self.open_call.take() {
            builder.arguments_json(self.tool_calls - 1, &open.1.end());
        }
    }

    fn finish(&self, given: Option<Finish>) -> Option<Finish> {
        // After code, the answer comes with its result; and a call in pieces ends before its turn.
        let is_early = (self.awaited > 0 && self.tool_calls == 0) || self.open_call.is_some();
        let finish = given.filter(|finish| !(*finish == Finish::Stop && is_early));
        finish.map(|finish| given_calls(finish, self.tool_calls > 0))
    }
}
