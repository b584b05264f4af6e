//! From a stream that ended well to its answer, with the assistant's turn.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::answer::{Answer, ToolCall};
use crate::event::Event;
use crate::{Dialect, RawRequest, Transcript, data_of, json};

/// The signature with which reasoning that a cut left open is closed.
pub const CUT_SIGNATURE: &str = "tower-mend-cut";

/// A stream that ended well.
#[derive(Debug)]
pub struct EndedStream<'a> {
    pub(crate) transcript: &'a Transcript,
    /// Each tool call that the stream began, or `None` if the output limit left it unfinished.
    pub(crate) calls: Vec<Option<&'a ToolCall>>,
    /// The JSON of its terminator; empty if it had none.
    pub(crate) last: String,
}

/// Whether `json` has at `path` the signature with which we closed reasoning that was cut.
pub(crate) fn is_cut(json: &str, path: &str) -> bool {
    json::get(json, path).and_then(json::unquote) == Some(CUT_SIGNATURE)
}

impl Transcript {
    /// The answer of a stream that ended well, perhaps with the terminator `last`.
    pub fn answer(&self, dialect: Dialect, last: Option<&Event>) -> Answer {
        let mut answer = self.whole();
        let mut finished = answer.tool_calls().iter();
        let mut unfinished = answer.unfinished_tool_calls().iter().peekable();
        let began = self.so_far().tool_calls().iter();
        let calls = began.map(|call| match unfinished.next_if_eq(&call) {
            Some(_) => None,
            None => finished.next(),
        });
        let turn = (dialect.format().definition().whole_turn)(&EndedStream {
            transcript: self,
            calls: calls.collect(),
            last: last.map(data_of).unwrap_or_default(),
        });
        if let Some(mut turn) = turn {
            turn.dialect = dialect.name().to_owned();
            answer.set_whole_turn(turn);
        }
        answer
    }
}

/// Whether [`CUT_SIGNATURE`] is anywhere in the request. Every call asks, so the search is prepared
/// once.
pub fn mentions_cut_signature(request: &RawRequest) -> bool {
    static SIGNATURE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(CUT_SIGNATURE));
    SIGNATURE.find(request.body()).is_some()
}
