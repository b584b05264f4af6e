//! What a dialect must provide for its responses to be read.

use super::EventBuilder;
use crate::errors::{self, FailureKind, WireError};
use crate::json::Object;

/// Reads the events of one response.
///
/// An event that is noted as plain must be one that could come twice in a row, with
/// other text, and leave the parser as it was: such repeats are matched without being parsed.
pub trait Parser: Send {
    /// Reads an event's JSON. `kind` is its `type`, or else the event's name.
    fn event<'a>(
        &mut self,
        kind: &str,
        event: &Object<'a>,
        builder: &mut EventBuilder<'a>,
    ) -> Parsed<'a>;

    /// Reads a non-streaming answer.
    fn whole<'a>(&mut self, answer: &Object<'a>, builder: &mut EventBuilder<'a>) -> Parsed<'a>;

    /// Whether a finish reason at this point is one that the provider is known to send early.
    fn may_go_on(&self) -> bool {
        false
    }
}

/// What was read, or why the stream ends here.
pub type Parsed<'a, T = ()> = Result<T, ParseError<'a>>;

/// Why an event ends its stream.
#[derive(Debug)]
pub enum ParseError<'a> {
    /// This JSON is the provider's own error.
    Reported(&'a str),
    /// The event means failure, or makes no sense.
    Means(FailureKind, &'static str),
}

impl ParseError<'_> {
    pub(crate) const SHAPE: Self = Self::Means(
        FailureKind::Malformed,
        "the response does not have its dialect's shape",
    );

    pub(crate) const STARTED_OVER: Self = Self::Means(
        FailureKind::Malformed,
        "the stream started over with another message",
    );

    /// vLLM, for one, says `tool_calls` when the output limit falls inside a call.
    pub(crate) const UNPARSED_CALL: Self = Self::Means(
        FailureKind::Server,
        "the answer ended with a tool call whose arguments are not JSON",
    );

    pub(super) fn into_error(self, data: &str) -> WireError {
        match self {
            Self::Reported(error) => errors::in_stream(error),
            Self::Means(kind, summary) => errors::quoting(WireError::new(kind, summary), data),
        }
    }
}
