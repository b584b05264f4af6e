//! Checks JSON and finds where its values end, without building anything.
//!
//! This is every call's hot path, and serde_json's `RawValue` takes several times as long over it.
//! A property test holds the two to the same verdicts. Positions are byte offsets, and `None`
//! means that the text is not JSON.
//!
//! Four functions are `inline(always)`. Left to the compiler, an event takes a fifth more
//! instructions to scan.

use std::ops::Range;

use smallvec::SmallVec;

/// Calls `member` with the places of each key, quotes included, and value of the object that is
/// all of `json`.
#[inline]
pub(super) fn member_places(
    json: &[u8],
    member: impl FnMut(Range<usize>, Range<usize>) -> Option<()>,
) -> Option<()> {
    members(json, value_end, member)
}

/// The same, without checking what is inside the values. Nearly all of a request is the text of its
/// conversation, which this passes over several times as fast.
pub(crate) fn unchecked_member_places(
    json: &[u8],
    member: impl FnMut(Range<usize>, Range<usize>) -> Option<()>,
) -> Option<()> {
    members(json, unchecked_value_end, member)
}

#[inline]
fn members(
    json: &[u8],
    value_end: impl Fn(&[u8], usize) -> Option<usize>,
    mut member: impl FnMut(Range<usize>, Range<usize>) -> Option<()>,
) -> Option<()> {
    entries(json, b'{', |start| {
        let (key_end, value_start) = key(json, start)?;
        let end = value_end(json, value_start)?;
        member(start..key_end, value_start..end).map(|()| end)
    })
}

/// Finds the end of an object or an array by its brackets and quotes alone.
fn unchecked_value_end(bytes: &[u8], start: usize) -> Option<usize> {
    if !matches!(bytes.get(start)?, b'{' | b'[') {
        return value_end(bytes, start);
    }
    let is_escaped = |quote: usize| {
        let backslashes = bytes[..quote].iter().rev().take_while(|it| **it == b'\\');
        backslashes.count() % 2 == 1
    };
    let (mut at, mut depth) = (start, 0_usize);
    loop {
        match bytes.get(at)? {
            b'"' => {
                let quotes = memchr::memchr_iter(b'"', &bytes[at + 1..]);
                at = quotes.map(|it| at + 1 + it).find(|it| !is_escaped(*it))?;
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// Calls `element` with each value of the array that is all of `json`.
#[inline]
pub(super) fn elements<'a>(json: &'a str, mut element: impl FnMut(&'a str)) -> Option<()> {
    entries(json.as_bytes(), b'[', |start| {
        let end = value_end(json.as_bytes(), start)?;
        element(json.get(start..end)?);
        Some(end)
    })
}

/// `entry` reads from an entry's start, and gives its end.
#[inline]
fn entries(bytes: &[u8], opener: u8, mut entry: impl FnMut(usize) -> Option<usize>) -> Option<()> {
    let (start, _) = token(bytes, 0).filter(|(_, first)| *first == opener)?;
    let (closer, (mut at, mut next)) = (closer(opener), token(bytes, start + 1)?);
    if next != closer {
        loop {
            (at, next) = token(bytes, entry(at)?)?;
            if next != b',' {
                break;
            }
            (at, _) = token(bytes, at + 1)?;
        }
    }
    (next == closer && token(bytes, at + 1).is_none()).then_some(())
}

#[inline(always)]
fn value_end(bytes: &[u8], at: usize) -> Option<usize> {
    match *bytes.get(at)? {
        b'{' | b'[' => nested_end(bytes, at, |_| {}),
        first => scalar_end(bytes, at, first),
    }
}

/// What the scan finds inside an object or an array.
pub(super) enum Token {
    /// An object or an array starts here.
    Start(usize),
    /// The innermost one ends here.
    End(usize),
    /// A key, or a value that holds no others.
    Leaf(Range<usize>),
}

/// Tells `visit` of everything in the object or array that is all of `json`.
pub(super) fn walk(json: &[u8], visit: impl FnMut(Token)) -> Option<()> {
    let (start, _) = token(json, 0).filter(|(_, first)| matches!(first, b'{' | b'['))?;
    let end = nested_end(json, start, visit)?;
    token(json, end).is_none().then_some(())
}

/// A loop and not a recursion, so that any depth is safe.
fn nested_end(bytes: &[u8], mut at: usize, mut visit: impl FnMut(Token)) -> Option<usize> {
    let mut outer = SmallVec::<[u8; 16]>::new();
    let mut awaited = 0;
    loop {
        let mut next = *bytes.get(at)?;
        let is_opener = matches!(next, b'{' | b'[');
        if is_opener {
            visit(Token::Start(at));
            outer.push(std::mem::replace(&mut awaited, closer(next)));
            (at, next) = token(bytes, at + 1)?;
        } else {
            let end = scalar_end(bytes, at, next)?;
            visit(Token::Leaf(at..end));
            (at, next) = token(bytes, end)?;
        }
        if !is_opener || next == awaited {
            while next == awaited {
                visit(Token::End(at + 1));
                awaited = outer.pop()?;
                if outer.is_empty() {
                    return Some(at + 1);
                }
                (at, next) = token(bytes, at + 1)?;
            }
            (at, _) = token(bytes, at + 1).filter(|_| next == b',')?;
        }
        if awaited == b'}' {
            let (end, value) = key(bytes, at)?;
            visit(Token::Leaf(at..end));
            at = value;
        }
    }
}

/// The end of the key at `at`, and the start of its value.
#[inline(always)]
fn key(bytes: &[u8], at: usize) -> Option<(usize, usize)> {
    (*bytes.get(at)? == b'"').then_some(())?;
    let end = closing_quote(bytes, at + 1)? + 1;
    let (colon, _) = token(bytes, end).filter(|(_, byte)| *byte == b':')?;
    Some((end, token(bytes, colon + 1)?.0))
}

#[inline(always)]
fn scalar_end(bytes: &[u8], at: usize, first: u8) -> Option<usize> {
    let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
    match first {
        b'"' => Some(closing_quote(bytes, at + 1)? + 1),
        b'n' => word(b"null"),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        _ => number_end(bytes, at + usize::from(first == b'-')),
    }
}

fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |at: usize| {
        let count = bytes
            .get(at..)?
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        (count > 0).then_some(at + count)
    };
    let mut end = digits_end(start).filter(|end| bytes[start] != b'0' || *end == start + 1)?;
    if bytes.get(end) == Some(&b'.') {
        end = digits_end(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits_end(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

/// Where the string whose inside starts at `at` closes, if it is a valid one.
#[inline(always)]
pub(crate) fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = plain_end(bytes, at);
        at += match *bytes.get(at)? {
            b'"' => return Some(at),
            b'\\' => match bytes.get(at + 1)? {
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 2,
                b'u' if bytes.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            },
            0..0x20 => return None,
            _ => 1,
        };
    }
}

/// Skips, eight at a time, bytes that are not a quote, a backslash or a control character.
#[inline]
fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        // Subtracting sets the top bit of each byte that was less than what is subtracted.
        let control = word.wrapping_sub(ONES * 0x20);
        let quote = (word ^ (ONES * u64::from(b'"'))).wrapping_sub(ONES);
        let backslash = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
        let found = (control | quote | backslash) & !word & (ONES << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at
}

/// The first byte from `at` that is not whitespace, and where it is.
#[inline]
fn token(bytes: &[u8], mut at: usize) -> Option<(usize, u8)> {
    loop {
        let byte = *bytes.get(at)?;
        if !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
            return Some((at, byte));
        }
        at += 1;
    }
}

#[inline]
fn closer(opener: u8) -> u8 {
    if opener == b'{' { b'}' } else { b']' }
}
