//! Text with its JSON and URL escapes undone, and the way back to where each byte came from.

use std::ops::Range;

pub(super) struct Unescaped {
    text: Vec<u8>,
    /// Where each escape ends, here and in the source.
    ends: Vec<(usize, usize)>,
}

impl Unescaped {
    pub(super) fn new(source: &[u8]) -> Self {
        let (mut text, mut ends, mut at) = (Vec::with_capacity(source.len()), Vec::new(), 0);
        while let Some(&byte) = source.get(at) {
            let (byte, length) = escape(&source[at..]).unwrap_or((byte, 1));
            text.push(byte);
            at += length;
            if length > 1 {
                ends.push((text.len(), at));
            }
        }
        Self { text, ends }
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.text
    }

    /// The part of the source that gave `range`.
    pub(super) fn source(&self, range: Range<usize>) -> Range<usize> {
        let place = |at: usize| {
            let passed = &self.ends[..self.ends.partition_point(|(end, _)| *end <= at)];
            passed
                .last()
                .map_or(at, |(end, source)| source + (at - end))
        };
        place(range.start)..place(range.end)
    }
}

/// The byte that an escape at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let hex = |high: &u8, low: &u8| {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        u8::try_from(digit(high)? * 16 + digit(low)?).ok()
    };
    match text {
        [b'%', high, low, ..] => Some((hex(high, low)?, 3)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => Some((hex(high, low)?, 6)),
        [b'\\', byte @ (b'/' | b'"' | b'\\'), ..] => Some((*byte, 2)),
        _ => None,
    }
}
