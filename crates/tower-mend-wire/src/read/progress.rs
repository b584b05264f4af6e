//! Whether a stream's pieces get anywhere. A model can fall into writing whitespace for ever.

use super::nesting::Nesting;
use crate::answer::Delta;
use crate::event::Channel;
use crate::json;

/// Whitespace is part of text, but no text has this much of it in a row.
const MOST_BLANK_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The arguments of each tool call.
    calls: Vec<Nesting>,
    /// The whitespace at the end of the text.
    blank_bytes: usize,
}

impl Progress {
    /// Says whether the inside of a JSON string is progress.
    #[inline]
    pub(super) fn piece(&mut self, channel: Channel, escaped: &str) -> bool {
        match channel {
            Channel::Arguments(call) if escaped.contains('\\') => {
                self.arguments(call as usize, &json::unescape(escaped))
            }
            Channel::Arguments(call) => self.arguments(call as usize, escaped),
            _ if is_blank(escaped.as_bytes()) => {
                self.blank_bytes += escaped.len();
                self.blank_bytes <= MOST_BLANK_BYTES
            }
            _ => {
                self.blank_bytes = 0;
                true
            }
        }
    }

    /// Says whether `delta` is progress.
    pub(super) fn delta(&mut self, delta: &Delta) -> bool {
        match delta {
            Delta::ToolCall { .. } => self.calls.push(Nesting::default()),
            Delta::ToolArguments { index, json, .. } => return self.arguments(*index, json),
            _ => {}
        }
        true
    }

    /// Whether a call's arguments are cut, or the last call has none yet.
    pub(super) fn is_inside_call(&self) -> bool {
        self.calls.iter().any(Nesting::is_open)
            || self.calls.last().is_some_and(|last| !last.has_begun())
    }

    fn arguments(&mut self, call: usize, json: &str) -> bool {
        let Some(nesting) = self.calls.get_mut(call) else {
            return true;
        };
        json.bytes()
            .fold(false, |any, byte| nesting.push(byte) | any)
    }
}

#[inline]
fn is_blank(mut escaped: &[u8]) -> bool {
    while let [b' ', rest @ ..] | [b'\\', b'n' | b'r' | b't', rest @ ..] = escaped {
        escaped = rest;
    }
    escaped.is_empty()
}
