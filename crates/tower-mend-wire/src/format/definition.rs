//! The facts of a dialect, and the functions that its other files provide.

use super::Format;
use crate::answer::{TurnPart, WholeTurn};
use crate::read::{Parser, ReaderOptions};
use crate::{Addition, EndedStream, FollowUp, RawRequest, Splicer, Transcript, UsageFields, json};

/// A dialect, as plain data. A field with no comment is described at its method below.
///
/// A function that always gives `None` turns off what needs it, such as continuations.
#[derive(Debug)]
pub struct Definition {
    pub(crate) name: &'static str,
    pub(crate) conversation_field: &'static str,
    pub(crate) previous_response_field: Option<&'static str>,
    pub(crate) output_limit_paths: &'static [&'static str],
    pub(crate) usage_fields: UsageFields,
    /// Keys, such as a timestamp's, whose values change from one text event to the next. An event
    /// that differs from the last only in these and its text is read without being parsed.
    pub(crate) volatile_keys: &'static [&'static str],
    pub(crate) counts_as_it_goes: bool,
    pub(crate) restates: bool,
    /// Whether a signature ties reasoning to the exact turns that came before it.
    pub(crate) binds_reasoning: bool,
    pub(crate) terminator: Option<Terminator>,
    pub(crate) ends_with_done: bool,
    pub(crate) allows_ids: bool,
    pub(crate) keep_alive: &'static str,
    /// A parser for one response.
    pub(crate) parser: fn(&ReaderOptions) -> Box<dyn Parser>,
    /// Writes a non-streaming answer as the stream that says the same, for a server that ignores
    /// `stream: true`. Gives `None` if the JSON is no answer.
    pub(crate) write_as_stream: fn(&str, &mut String) -> Option<()>,
    pub(crate) turn: fn(&Transcript) -> Vec<TurnPart>,
    /// The assistant's turn in a stream that ended well, with all that a client would send back.
    pub(crate) whole_turn: fn(&EndedStream<'_>) -> Option<WholeTurn>,
    pub(crate) extend: fn(&str, &[TurnPart], FollowUp<'_>) -> Option<String>,
    pub(crate) append: fn(&str, Addition<'_>) -> Option<String>,
    pub(crate) splicer: fn(&Transcript) -> Option<Box<dyn Splicer>>,
}

/// The event that ends a stream.
#[derive(Clone, Copy, Debug)]
pub struct Terminator {
    /// Its bytes.
    pub wire: &'static str,
    /// Whether a healthy stream may end without it.
    pub optional: bool,
}

impl dyn Format + '_ {
    /// The dialect's name in reports and stored answers.
    pub fn name(&self) -> &'static str {
        self.definition().name
    }

    /// The request's field that holds its conversation.
    pub fn conversation_field(&self) -> &'static str {
        self.definition().conversation_field
    }

    /// The request's field that names an earlier, stored response.
    pub fn previous_response_field(&self) -> Option<&'static str> {
        self.definition().previous_response_field
    }

    /// Where a request may keep its output limit. A later path is preferred to an earlier one.
    pub fn output_limit_paths(&self) -> &'static [&'static str] {
        self.definition().output_limit_paths
    }

    /// The output limit that `request` sets.
    pub fn output_limit(&self, request: &RawRequest) -> Option<u64> {
        let mut paths = self.output_limit_paths().iter();
        paths.find_map(|path| match path.split_once('.') {
            Some((field, rest)) => json::number(request.field(field)?, rest),
            None => request.field(path)?.parse().ok(),
        })
    }

    /// Where its events keep their token counts.
    pub fn usage_fields(&self) -> &'static UsageFields {
        &self.definition().usage_fields
    }

    /// Whether some of its volatile keys are running token counts.
    #[inline]
    pub fn counts_as_it_goes(&self) -> bool {
        self.definition().counts_as_it_goes
    }

    /// Whether its streams repeat each text and each call whole, after the pieces.
    pub fn restates(&self) -> bool {
        self.definition().restates
    }

    /// The event that follows the finish reason and says nothing else, so that we can supply it if
    /// it is lost. A last event that carries the finish reason is none: its parser marks it `LAST`.
    pub fn terminator(&self) -> Option<Terminator> {
        self.definition().terminator
    }

    /// Whether `data: [DONE]` ends a stream, and can stand in for its finish reason.
    pub fn ends_with_done(&self) -> bool {
        self.definition().ends_with_done
    }

    /// Whether the dialect's clients can read an event that has an `id:` line.
    pub fn allows_ids(&self) -> bool {
        self.definition().allows_ids
    }

    /// Bytes that the dialect's clients skip between events.
    pub fn keep_alive(&self) -> &'static str {
        self.definition().keep_alive
    }

    /// The assistant's turn in a stream that may have been cut: its text and its complete blocks.
    /// An empty one stands for the text alone.
    pub fn turn(&self, transcript: &Transcript) -> Vec<TurnPart> {
        (self.definition().turn)(transcript)
    }

    /// The JSON `request` with such a turn, and what is to come `next`, added to its conversation.
    pub fn extend(&self, request: &str, turn: &[TurnPart], next: FollowUp<'_>) -> Option<String> {
        (self.definition().extend)(request, turn, next)
    }

    /// The JSON `request` with `addition` at the end of its conversation.
    pub fn append(&self, request: &str, addition: Addition<'_>) -> Option<String> {
        (self.definition().append)(request, addition)
    }

    /// Joins a later response to the `delivered` stream.
    pub fn splicer(&self, delivered: &Transcript) -> Option<Box<dyn Splicer>> {
        (self.definition().splicer)(delivered)
    }
}
