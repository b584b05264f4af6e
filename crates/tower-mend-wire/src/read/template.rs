//! The fast path. Nearly every event of a stream is the one before it with other text, so it is
//! enough to compare the bytes around the text, and to check the text itself.

use std::ops::Range;

use smallvec::SmallVec;

use crate::json::{self, closing_quote};

/// Larger events are parsed each time, so that an open stream's memory stays small.
const MOST_LITERAL_BYTES: usize = 1024;

/// An event as it was on the wire, with holes where the next event may differ.
#[derive(Debug, Default)]
pub(super) struct Template {
    literals: Vec<u8>,
    /// Each hole, and how many literal bytes come before it.
    holes: SmallVec<[(Hole, u16); 8]>,
    /// Where the JSON starts. Only whitespace follows it.
    pub(super) data_start: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hole {
    /// The inside of the string that the event is about.
    Piece,
    /// The inside of any other string.
    String,
    Number,
    /// Spaces before the closing brace.
    Padding,
}

impl Template {
    /// Learns from a frame whose `data` is a valid JSON object, of which `piece` is a slice. The
    /// values of `volatile` keys become holes too.
    pub(super) fn learn(
        &mut self,
        wire: &[u8],
        data: &str,
        piece: &str,
        volatile: &[&str],
    ) -> Option<()> {
        self.literals.clear();
        self.holes.clear();
        let data = json::range_in(wire, data.as_bytes())?;
        let piece = json::range_in(wire, piece.as_bytes())?;
        let closing = &wire[data.end + spaces(&wire[data.end..])..];
        // A byte order mark and a last CR each mean something else in another place.
        let is_usual = wire[..data.start].is_ascii() && matches!(closing, b"\n\n" | b"\r\n\r\n");
        if !is_usual || wire.len() - piece.len() > MOST_LITERAL_BYTES {
            return None;
        }
        self.data_start = data.start;
        let (mut at, mut copied) = (data.start, 0);
        while let Some(quote) = memchr::memchr(b'"', &wire[at..]) {
            let start = at + quote + 1;
            let end = closing_quote(wire, start)?;
            at = end + 1;
            let hole = if start == piece.start {
                Some((Hole::Piece, start..end))
            } else if volatile
                .iter()
                .any(|key| key.as_bytes() == &wire[start..end])
            {
                value_after_key(wire, at).filter(|(_, place)| place.start != piece.start)
            } else {
                None
            };
            if let Some((hole, place)) = hole {
                self.add(&wire[copied..place.start], hole)?;
                copied = place.end;
                at = place.end + usize::from(hole != Hole::Number);
            }
        }
        let rest = wire[copied..data.end].strip_suffix(b"}")?;
        let padding = rest.iter().rev().take_while(|byte| **byte == b' ').count();
        self.add(&rest[..rest.len() - padding], Hole::Padding)?;
        self.literals.extend_from_slice(closing);
        Some(())
    }

    fn add(&mut self, literal: &[u8], hole: Hole) -> Option<()> {
        self.literals.extend_from_slice(literal);
        self.holes.push((hole, u16::try_from(literal.len()).ok()?));
        Some(())
    }

    /// The length and the piece of the frame that `bytes` start with, if it fits and its piece is
    /// not empty.
    #[inline]
    pub(super) fn fit<'a>(&self, bytes: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let (mut literals, mut rest) = (&self.literals[..], bytes);
        let mut piece = &[][..];
        for &(hole, before) in &self.holes {
            let literal;
            (literal, literals) = literals.split_at_checked(before.into())?;
            rest = rest.strip_prefix(literal)?;
            let len = match hole {
                Hole::Piece => {
                    piece = inside_of_string(rest)?;
                    piece.len()
                }
                Hole::String => inside_of_string(rest)?.len(),
                Hole::Number => number_len(rest)?,
                Hole::Padding => spaces(rest),
            };
            rest = &rest[len..];
        }
        let after = rest.strip_prefix(b"}")?;
        let after = after[spaces(after)..].strip_prefix(literals)?;
        (!piece.is_empty()).then_some((bytes.len() - after.len(), piece))
    }
}

#[inline(always)]
fn inside_of_string(bytes: &[u8]) -> Option<&[u8]> {
    let inside = &bytes[..closing_quote(bytes, 0)?];
    (inside.is_ascii() || std::str::from_utf8(inside).is_ok()).then_some(inside)
}

/// The string or whole number after the key that ends at `at`, if that was a key.
fn value_after_key(data: &[u8], at: usize) -> Option<(Hole, Range<usize>)> {
    let value = data[at..]
        .trim_ascii_start()
        .strip_prefix(b":")?
        .trim_ascii_start();
    let start = data.len() - value.len();
    if let Some(inside) = value.strip_prefix(b"\"") {
        return Some((
            Hole::String,
            start + 1..start + 1 + closing_quote(inside, 0)?,
        ));
    }
    let len = number_len(value)?;
    let is_whole = !matches!(value.get(len), Some(b'.' | b'e' | b'E'));
    is_whole.then_some((Hole::Number, start..start + len))
}

/// How many digits `bytes` starts with, if they are a valid JSON number.
#[inline]
fn number_len(bytes: &[u8]) -> Option<usize> {
    let len = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    (len == 1 || (len > 1 && len < 19 && bytes[0] != b'0')).then_some(len)
}

#[inline]
fn spaces(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| **byte == b' ').count()
}
