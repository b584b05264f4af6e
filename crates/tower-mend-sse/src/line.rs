//! Lines, which end in CR, LF or CRLF and in nothing else.

/// The byte order mark, which is skipped once at the start of a stream.
pub(crate) const BOM: &[u8] = b"\xEF\xBB\xBF";

#[inline]
pub(crate) fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Finds the first line break at or after `from`.
#[inline]
pub(crate) fn find_break(bytes: &[u8], from: usize) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', bytes.get(from..)?).map(|at| from + at)
}

/// Steps over the line break at `at`.
#[inline]
pub(crate) fn skip_break(bytes: &[u8], at: usize) -> usize {
    match bytes.get(at..) {
        Some([b'\r', b'\n', ..]) => at + 2,
        _ => at + 1,
    }
}

/// The bounds of each line, without its break. What follows the last break is a line too, even
/// when it is empty.
pub(crate) fn lines(bytes: &[u8], from: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut next = Some(from);
    std::iter::from_fn(move || {
        let start = next?;
        let end = find_break(bytes, start);
        next = end.map(|end| skip_break(bytes, end));
        Some((start, end.unwrap_or(bytes.len())))
    })
}

/// The fields that a line can set.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Field {
    Data,
    Event,
    Id,
    Retry,
    Comment,
    Unknown,
}

/// Splits a line into its field and its value.
#[inline]
pub(crate) fn split_field(line: &[u8]) -> (Field, &[u8]) {
    let (field, rest) = if let Some(rest) = line.strip_prefix(b"data") {
        (Field::Data, rest)
    } else if let Some(rest) = line.strip_prefix(b"event") {
        (Field::Event, rest)
    } else if let Some(rest) = line.strip_prefix(b"id") {
        (Field::Id, rest)
    } else if let Some(rest) = line.strip_prefix(b"retry") {
        (Field::Retry, rest)
    } else {
        (Field::Comment, line)
    };
    match rest {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => (field, value),
        _ => (Field::Unknown, rest),
    }
}
