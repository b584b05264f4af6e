use std::collections::BTreeMap;

use super::calls::Calls;
use crate::answer::Finish;
use crate::errors::reported_in;
use crate::event::Marks;
use crate::json::{self, Object, Syntax};
use crate::read::{
    EventBuilder, FinishedChoices, ParseError, Parsed, Parser, ReaderOptions, given_calls,
    is_unparsed,
};
use crate::usage::openai;

pub(super) struct ChatParser {
    choices: FinishedChoices,
    /// Some relays number the parts of the one answer that was asked for as if they were choices.
    has_one_choice: bool,
    calls: Calls,
    /// The arguments of the other choices' calls, by choice and call. They are only checked.
    other_calls: BTreeMap<(u64, u64), Syntax>,
}

impl Parser for ChatParser {
    fn event<'a>(
        &mut self,
        _: &str,
        chunk: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        let has_choices = chunk.get("choices").is_some_and(|list| list.contains('{'));
        if !has_choices && chunk.get("usage").is_none() {
            builder.unknown_event();
            // If it turns out to have been an error, it is best dropped with the cut.
            if builder.follows_content {
                builder.marks |= Marks::UNSETTLED;
            }
        }
        self.completion(chunk, "delta", builder)
    }

    fn whole<'a>(&mut self, answer: &Object<'a>, builder: &mut EventBuilder<'a>) -> Parsed<'a> {
        answer
            .get("choices")
            .filter(|list| list.contains('{'))
            .ok_or(ParseError::SHAPE)?;
        self.calls = Calls::each_whole();
        self.completion(answer, "message", builder)
    }

    fn may_go_on(&self) -> bool {
        self.choices.has_unfinished()
    }
}

impl ChatParser {
    pub(super) fn new(options: &ReaderOptions) -> Self {
        Self {
            choices: FinishedChoices::expecting(options.choices),
            has_one_choice: options.choices == 1,
            calls: Calls::default(),
            other_calls: BTreeMap::new(),
        }
    }

    fn completion<'a>(
        &mut self,
        chunk: &Object<'a>,
        body: &str,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a> {
        builder.identity(chunk, "id", "model");
        read_usage(chunk, builder);
        if let Some(groq) = chunk.get("x_groq") {
            json::get(groq, "error").map_or(Ok(()), |_| Err(ParseError::Reported(groq)))?;
            read_usage(&chunk.object("x_groq"), builder);
        }
        let choices = chunk.list("choices");
        let mut plain = choices.len() == 1;
        for text in choices.into_iter().filter(|text| *text != "null") {
            let choice = Object::parse(text).ok_or(ParseError::SHAPE)?;
            if reported_in(&choice) {
                return Err(ParseError::Reported(text));
            }
            // Moonshot counts tokens here.
            read_usage(&choice, builder);
            let finish = finish(chunk, &choice, builder)?;
            let mut index = choice.number("index").unwrap_or(0);
            // Some servers stream one chunk, which is the whole completion.
            let is_whole = choice.get(body).is_none() && !builder.follows_content;
            let delta = choice.object(if is_whole { "message" } else { body });
            if self.has_one_choice && std::mem::take(&mut index) > 0 {
                // Text there could also be a second answer, asked for in some other way.
                if delta.string("content").is_some() {
                    builder.contradicts();
                    plain = false;
                }
            }
            if index == 0 {
                plain &= self.delta(&delta, builder) && finish.is_none() && !is_whole;
                finish.inspect(|finish| {
                    builder.finish_reason(given_calls(*finish, self.calls.count() > 0))
                });
            } else {
                builder.other_choice(&delta);
                self.check_other_calls(index, &delta, finish)?;
            }
            self.choices.note(index, finish.is_some(), builder);
        }
        if self.choices.all_finished() {
            builder.finished();
        }
        if plain {
            builder.plain();
        }
        Ok(())
    }

    fn check_other_calls(
        &mut self,
        choice: u64,
        delta: &Object<'_>,
        finish: Option<Finish>,
    ) -> Parsed<'static> {
        for (place, call) in (0..).zip(delta.objects("tool_calls")) {
            let key = (choice, call.number("index").unwrap_or(place));
            let syntax = self.other_calls.entry(key).or_default();
            if call.string("id").is_some() && syntax.is_whole() {
                *syntax = Syntax::default();
            }
            let arguments = call
                .object("function")
                .string("arguments")
                .unwrap_or_default();
            arguments.bytes().for_each(|byte| _ = syntax.push(byte));
        }
        let mut calls = self.other_calls.range((choice, 0)..=(choice, u64::MAX));
        let is_normal = matches!(finish, Some(Finish::Stop | Finish::ToolUse));
        match is_normal && calls.any(|(_, arguments)| is_unparsed(arguments)) {
            true => Err(ParseError::UNPARSED_CALL),
            false => Ok(()),
        }
    }

    /// Reads a delta, and says whether its event can be marked [`Marks::PLAIN`].
    fn delta<'a>(&mut self, delta: &Object<'a>, builder: &mut EventBuilder<'a>) -> bool {
        let reasoning = delta
            .escaped("reasoning_content")
            .filter(|text| !text.is_empty());
        builder.reasoning(reasoning.or(delta.escaped("reasoning")).unwrap_or_default());
        // The turn needs these, so the transcript must keep the event.
        let mut plain =
            delta.list("annotations").is_empty() && delta.get("extra_content").is_none();
        for detail in delta.objects("reasoning_details") {
            plain &= reasoning_detail(&detail, builder);
        }
        builder.text(delta.escaped("content").unwrap_or_default());
        for part in delta.objects("content") {
            for thought in part.objects("thinking") {
                builder.reasoning(thought.escaped("text").unwrap_or_default());
            }
            builder.text(part.escaped("text").unwrap_or_default());
        }
        builder.refusal(delta.escaped("refusal").unwrap_or_default());
        for call in delta.objects("tool_calls") {
            let function = call.get("custom").map_or("function", |_| "custom");
            plain &= self.calls.read(&call, &call.object(function), builder);
            plain &= call.get("extra_content").is_none();
        }
        if let Some(legacy) = function_call(delta) {
            plain &= self.calls.read(&Object::default(), &legacy, builder);
        }
        if delta.get("audio").is_some() || !delta.list("images").is_empty() {
            builder.media();
        }
        let in_reasoning = Marks::REASONING | Marks::UNSETTLED;
        if !builder.marks.intersects(in_reasoning) {
            builder.marks -= Marks::AWAITS_SIGNATURE;
        }
        plain
    }
}

/// The call in the older form that `message` has. Some servers send its field blank in every chunk.
pub(super) fn function_call<'a>(message: &Object<'a>) -> Option<Object<'a>> {
    let call = message.object("function_call");
    (call.string("name").is_some() || call.string("arguments").is_some()).then_some(call)
}

/// Follows the signatures that OpenRouter passes on. Says whether the event can still be plain.
fn reasoning_detail(detail: &Object<'_>, builder: &mut EventBuilder<'_>) -> bool {
    let signature = detail.escaped("signature");
    let seal = signature.or(detail.escaped("data"));
    if seal.is_some_and(|seal| !seal.is_empty()) {
        builder.marks -= Marks::AWAITS_SIGNATURE | Marks::UNSETTLED;
        return false;
    }
    let format = detail.escaped("format").unwrap_or_default();
    if signature.is_some() || format.starts_with("anthropic") {
        if !builder.marks.contains(Marks::REASONING) {
            builder.marks |= Marks::UNSETTLED;
        }
        builder.marks |= Marks::AWAITS_SIGNATURE;
    }
    true
}

/// A relay or a filter may say `stop`, and give the real reason beside it.
fn finish<'a>(
    chunk: &Object<'_>,
    choice: &Object<'a>,
    builder: &mut EventBuilder<'a>,
) -> Parsed<'static, Option<Finish>> {
    let finish = builder.finish_of(choice.escaped("finish_reason"))?;
    let native = builder.finish_of(choice.escaped("native_finish_reason"))?;
    let is_filtered = |flag| chunk.get(flag) == Some("true");
    Ok(finish.map(|finish| match (finish, native) {
        _ if is_filtered("input_sensitive") || is_filtered("output_sensitive") => Finish::Refused,
        (Finish::Stop, Some(native @ (Finish::Refused | Finish::Length))) => native,
        _ => finish,
    }))
}

fn read_usage(holder: &Object<'_>, builder: &mut EventBuilder<'_>) {
    if let Some(usage) = holder.get("usage").and_then(Object::parse) {
        builder.usage(openai::CHAT.read(&usage));
    }
}
