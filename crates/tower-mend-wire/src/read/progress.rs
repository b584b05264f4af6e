//! Where a stream's pieces have got to: whether they get anywhere, since a model can fall into
//! writing whitespace for ever, and whether they could end here.

use super::ReaderOptions;
use super::builder::Fragment;
use super::openness::Openness;
use crate::answer::{Delta, Usage};
use crate::event::Channel;
use crate::json::{self, Syntax};

/// Whitespace is part of text, but no text has this much of it in a row.
const MOST_BLANK_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct ContentSoFar {
    /// The arguments of each tool call; `None` for a freeform tool, whose input is any text.
    calls: Vec<Option<Syntax>>,
    /// How many calls have arguments that do not parse, so far.
    unparsed: usize,
    /// The whitespace at the end of the text.
    blank_bytes: usize,
    /// Followed only in a dialect whose streams can end with no finish reason.
    text: Option<Openness>,
    /// The most output tokens that the request allows.
    output_limit: Option<u64>,
    /// The characters of text and arguments that have come in pieces and have not been restated.
    /// Counted only in a dialect that restates them. Servers differ in the whitespace.
    pub(super) unrestated: Option<u32>,
}

impl ContentSoFar {
    pub(super) fn new(follows_text: bool, options: &ReaderOptions) -> Self {
        Self {
            output_limit: options.output_limit,
            text: follows_text.then(Openness::default),
            ..Self::default()
        }
    }

    /// Takes the whole of a text or of a call's arguments, and says whether its pieces have all come.
    pub(super) fn restate(&mut self, channel: Channel, escaped: &str) -> bool {
        let left = self
            .unrestated
            .map(|count| count.checked_sub(visible(escaped.as_bytes())));
        self.unrestated = left.flatten();
        let mut was_whole = left != Some(None);
        // Most clients run the call as it is restated.
        if let (Channel::Arguments(call), false) = (channel, is_blank(escaped.as_bytes())) {
            if let Some(Some(syntax)) = self.calls.get_mut(call as usize) {
                let was_unparsed = is_unparsed(&std::mem::take(syntax));
                self.unparsed -= usize::from(was_unparsed);
                let others = self.unparsed;
                self.arguments(call as usize, json::unescape(escaped).as_bytes());
                let is_mended = was_unparsed && self.unparsed == others;
                was_whole &= !is_mended || left.is_none();
            }
        }
        was_whole
    }

    /// Says whether the inside of a JSON string is progress.
    #[inline]
    pub(super) fn piece(&mut self, channel: Channel, escaped: &[u8]) -> bool {
        if let (Some(count), false) = (&mut self.unrestated, channel == Channel::Reasoning) {
            *count = count.saturating_add(visible(escaped));
        }
        match (channel, &mut self.text) {
            (Channel::Arguments(call), _) if escaped.contains(&b'\\') => {
                let json = json::unescape(json::as_text(escaped));
                return self.arguments(call as usize, json.as_bytes());
            }
            (Channel::Arguments(call), _) => return self.arguments(call as usize, escaped),
            (Channel::Text, Some(text)) => text.push(escaped),
            _ => {}
        }
        self.blank_bytes = match is_blank(escaped) {
            true => self.blank_bytes + escaped.len(),
            false => 0,
        };
        self.blank_bytes <= MOST_BLANK_BYTES
    }

    /// Says whether `fragment` is progress.
    pub(super) fn fragment(&mut self, fragment: &Fragment<'_>) -> bool {
        match fragment {
            Fragment::Piece(channel, escaped) => return self.piece(*channel, escaped.as_bytes()),
            Fragment::Call { is_freeform, .. } => {
                self.calls.push((!is_freeform).then(Syntax::default));
            }
            Fragment::Delta(Delta::ToolArguments { index, json }) => {
                return self.arguments(*index, json.as_bytes());
            }
            Fragment::Delta(_) => {}
        }
        true
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether some call has arguments that are not JSON. None at all stand for `{}`, unless the
    /// output limit fell just before them.
    pub(super) fn has_half_call(&self, usage: &Usage) -> bool {
        let is_at_limit = self.output_limit.is_some() && usage.output_tokens >= self.output_limit;
        self.unparsed > 0 || (is_at_limit && self.ends_with_bare_call())
    }

    /// Whether the last call has no arguments yet.
    pub(super) fn ends_with_bare_call(&self) -> bool {
        matches!(self.calls.last(), Some(Some(arguments)) if arguments.is_blank())
    }

    pub(super) fn has_open_text(&self) -> bool {
        self.text.as_ref().is_some_and(Openness::is_open)
    }

    /// Whether a call's own look shows that it may not be whole. It can never show the opposite.
    pub(super) fn may_lack_arguments(&self) -> bool {
        // Nothing shows whether a freeform input is whole.
        let may_go_on = |last: &Option<Syntax>| last.as_ref().is_none_or(Syntax::is_blank);
        self.unparsed > 0 || self.calls.last().is_some_and(may_go_on)
    }

    fn arguments(&mut self, call: usize, json: &[u8]) -> bool {
        let Some(Some(syntax)) = self.calls.get_mut(call) else {
            return true;
        };
        self.unparsed -= usize::from(is_unparsed(syntax));
        let is_progress = json
            .iter()
            .fold(false, |any, byte| syntax.push(*byte) | any);
        self.unparsed += usize::from(is_unparsed(syntax));
        is_progress
    }
}

/// Whether these are arguments that no tool could take.
pub(crate) fn is_unparsed(arguments: &Syntax) -> bool {
    !arguments.is_blank() && !arguments.is_whole()
}

/// How many characters the inside of a JSON string has, apart from whitespace.
fn visible(escaped: &[u8]) -> u32 {
    let in_plain_ascii = escaped.iter().try_fold(0, |count, byte| {
        (byte.is_ascii() && *byte != b'\\').then_some(count + usize::from(*byte != b' '))
    });
    let count = in_plain_ascii.unwrap_or_else(|| {
        let characters = json::unescaped_chars(json::as_text(escaped));
        characters.filter(|it| !it.is_whitespace()).count()
    });
    count.try_into().unwrap_or(u32::MAX)
}

#[inline]
fn is_blank(mut escaped: &[u8]) -> bool {
    while let [b' ', rest @ ..] | [b'\\', b'n' | b'r' | b't', rest @ ..] = escaped {
        escaped = rest;
    }
    escaped.is_empty()
}
