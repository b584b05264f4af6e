//! Whether text has opened something that it has yet to close: JSON, or a code fence.

use crate::json::{self, Syntax};

#[derive(Debug, Default)]
pub(super) struct Openness {
    /// The text, for as long as it could be JSON.
    json: Syntax,
    /// The character and the length of the fence that is open.
    fence: Option<(u8, u32)>,
    line: Line,
}

/// What the current line has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Indentation,
    /// This many of a fence's character.
    Run(u8, u32),
    /// A fence's opening, and then the language's name.
    Opening(u8, u32),
    Words,
}

impl Openness {
    /// Takes the inside of a JSON string.
    #[inline]
    pub(super) fn push(&mut self, escaped: &[u8]) {
        // Nearly all text is in the middle of a line of prose, and changes nothing.
        if self.line != Line::Words || !self.json.is_invalid() || escaped.contains(&b'\\') {
            json::unescaped_chars(json::as_text(escaped)).for_each(|next| self.push_char(next));
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.json.is_open() || self.fence_after_line().is_some()
    }

    fn push_char(&mut self, next: char) {
        // Beyond ASCII, all characters mean the same here.
        let byte = u8::try_from(next).unwrap_or(u8::MAX);
        self.json.push(byte);
        self.line = match (self.line, byte) {
            (_, b'\n') => {
                self.fence = self.fence_after_line();
                Line::Indentation
            }
            (line, b' ' | b'\t' | b'\r') => line,
            (Line::Indentation, b'`' | b'~') => Line::Run(byte, 1),
            (Line::Run(mark, len), _) if mark == byte => Line::Run(mark, len.saturating_add(1)),
            // Backticks later on the line make it inline code.
            (Line::Run(mark, len @ 3..) | Line::Opening(mark, len), _) if byte != b'`' => {
                Line::Opening(mark, len)
            }
            _ => Line::Words,
        };
    }

    fn fence_after_line(&self) -> Option<(u8, u32)> {
        match (self.fence, self.line) {
            (None, Line::Run(mark, len @ 3..) | Line::Opening(mark, len)) => Some((mark, len)),
            (Some((open, least)), Line::Run(mark, len)) if mark == open && len >= least => None,
            (fence, _) => fence,
        }
    }
}
