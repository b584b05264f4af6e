//! Where a stream's pieces have got to: whether they get anywhere, since a model can fall into
//! writing whitespace for ever, and whether they could end here.

use super::builder::Fragment;
use super::openness::Openness;
use crate::answer::Delta;
use crate::event::Channel;
use crate::json::{self, Syntax};

/// Whitespace is part of text, but no text has this much of it in a row.
const MOST_BLANK_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The arguments of each tool call; `None` for a freeform tool, whose input is any text.
    calls: Vec<Option<Syntax>>,
    /// How many calls have arguments that do not parse, so far.
    unparsed: usize,
    /// The whitespace at the end of the text.
    blank_bytes: usize,
    /// Followed only in a dialect whose streams can end with no finish reason.
    text: Option<Openness>,
}

impl Progress {
    pub(super) fn new(follows_text: bool) -> Self {
        Self {
            text: follows_text.then(Openness::default),
            ..Self::default()
        }
    }

    /// Says whether the inside of a JSON string is progress.
    #[inline]
    pub(super) fn piece(&mut self, channel: Channel, escaped: &str) -> bool {
        match (channel, &mut self.text) {
            (Channel::Arguments(call), _) if escaped.contains('\\') => {
                return self.arguments(call as usize, &json::unescape(escaped));
            }
            (Channel::Arguments(call), _) => return self.arguments(call as usize, escaped),
            (Channel::Text, Some(text)) => text.push(escaped),
            _ => {}
        }
        self.blank_bytes = match is_blank(escaped.as_bytes()) {
            true => self.blank_bytes + escaped.len(),
            false => 0,
        };
        self.blank_bytes <= MOST_BLANK_BYTES
    }

    /// Says whether `fragment` is progress.
    pub(super) fn fragment(&mut self, fragment: &Fragment<'_>) -> bool {
        match fragment {
            Fragment::Piece(channel, escaped) => return self.piece(*channel, escaped),
            Fragment::Call { is_freeform, .. } => {
                self.calls.push((!is_freeform).then(Syntax::default));
            }
            Fragment::Delta(Delta::ToolArguments { index, json }) => {
                return self.arguments(*index, json);
            }
            Fragment::Delta(_) => {}
        }
        true
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether some call has arguments that are not JSON. None at all stand for `{}`.
    pub(super) fn has_unparsed_call(&self) -> bool {
        self.unparsed > 0
    }

    /// Whether the answer's own look shows that it is not whole. It can never show the opposite.
    pub(super) fn looks_cut(&self) -> bool {
        // Nothing shows whether a freeform input is whole.
        let may_go_on = |last: &Option<Syntax>| last.as_ref().is_none_or(Syntax::is_blank);
        self.has_unparsed_call()
            || self.calls.last().is_some_and(may_go_on)
            || self.text.as_ref().is_some_and(Openness::is_open)
    }

    fn arguments(&mut self, call: usize, json: &str) -> bool {
        let Some(Some(syntax)) = self.calls.get_mut(call) else {
            return true;
        };
        self.unparsed -= usize::from(is_unparsed(syntax));
        let is_progress = json
            .bytes()
            .fold(false, |any, byte| syntax.push(byte) | any);
        self.unparsed += usize::from(is_unparsed(syntax));
        is_progress
    }
}

/// Whether these are arguments that no tool could take.
pub(crate) fn is_unparsed(arguments: &Syntax) -> bool {
    !arguments.is_blank() && !arguments.is_whole()
}

#[inline]
fn is_blank(mut escaped: &[u8]) -> bool {
    while let [b' ', rest @ ..] | [b'\\', b'n' | b'r' | b't', rest @ ..] = escaped {
        escaped = rest;
    }
    escaped.is_empty()
}
