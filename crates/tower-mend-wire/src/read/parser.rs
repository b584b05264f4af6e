//! What a dialect must provide for its responses to be read.

use bytes::Bytes;

use super::EventBuilder;
use crate::answer::Usage;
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
        builder: &mut EventBuilder<'a, '_>,
    ) -> Result<(), ParseError<'a>>;

    /// Reads a non-streaming answer.
    fn whole<'a>(
        &mut self,
        answer: &Object<'a>,
        builder: &mut EventBuilder<'a, '_>,
    ) -> Result<(), ParseError<'a>>;

    /// The events that say what a non-streaming answer does, if it is one.
    fn as_stream(&self, answer: &str) -> Option<Vec<Bytes>>;

    /// Tells the parser how many answers the stream should hold.
    fn expect_choices(&mut self, _choices: u64) {}

    /// Whether more may follow the finish reason than a terminator, once `usage` has been counted.
    fn may_go_on(&self, _usage: &Usage) -> bool {
        false
    }

    /// Whether `data: [DONE]` completes a stream.
    fn ends_with_done(&self) -> bool {
        false
    }
}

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

    pub(super) fn into_failure(self, data: &str) -> WireError {
        match self {
            Self::Reported(error) => errors::in_stream(error),
            Self::Means(kind, summary) => errors::quoting(WireError::new(kind, summary), data),
        }
    }
}
