//! serde_json's unescaping allocates for each string and rejects half a surrogate pair; the text
//! of a stream needs neither.

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    super::Encode::to_json(text)
}

/// `text` as it stands between the quotes of a JSON string.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len() + text.len() / 4);
    super::escape_into(text, &mut escaped);
    escaped
}

/// The text that the inside of a valid JSON string stands for.
pub fn unescape(escaped: &str) -> String {
    let mut text = String::with_capacity(escaped.len());
    push_unescaped(escaped, &mut text);
    text
}

/// Appends what [`unescape`] gives, for a piece of a stream that is known to be UTF-8.
#[inline]
pub(crate) fn unescape_into(mut escaped: &[u8], text: &mut String) {
    // The usual piece is a short ASCII word, which is quicker to copy than to check once more.
    while let [byte @ (..=b'[' | b']'..0x80), rest @ ..] = escaped {
        text.push(char::from(*byte));
        escaped = rest;
    }
    if !escaped.is_empty() {
        push_unescaped(as_text(escaped), text);
    }
}

/// The text of bytes that are known to be UTF-8.
pub(crate) fn as_text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

/// A lone surrogate becomes U+FFFD.
fn push_unescaped(mut escaped: &str, text: &mut String) {
    while let Some(at) = escaped.bytes().position(|byte| byte == b'\\') {
        text.push_str(&escaped[..at]);
        let (character, rest) = read_escape(&escaped[at..]);
        text.push(character);
        escaped = rest;
    }
    text.push_str(escaped);
}

/// The characters that [`unescape`] gives.
pub(crate) fn unescaped_chars(mut escaped: &str) -> impl Iterator<Item = char> {
    std::iter::from_fn(move || {
        let mut characters = escaped.chars();
        let next;
        (next, escaped) = match characters.next()? {
            '\\' => read_escape(escaped),
            plain => (plain, characters.as_str()),
        };
        Some(next)
    })
}

/// Reads the escape that `escaped` starts with.
fn read_escape(escaped: &str) -> (char, &str) {
    if let Some((unit, rest)) = code_unit(escaped) {
        let low = code_unit(rest).filter(|(low, _)| (0xDC00..0xE000).contains(low));
        let (second, rest) = match low {
            Some((low, rest)) if (0xD800..0xDC00).contains(&unit) => (Some(low), rest),
            _ => (None, rest),
        };
        let decoded = char::decode_utf16([unit].into_iter().chain(second)).next();
        let character = decoded.and_then(Result::ok);
        return (character.unwrap_or(char::REPLACEMENT_CHARACTER), rest);
    }
    let mut characters = escaped[1..].chars();
    let character = match characters.next() {
        Some('n') => '\n',
        Some('t') => '\t',
        Some('r') => '\r',
        Some('b') => '\u{8}',
        Some('f') => '\u{c}',
        other => other.unwrap_or('\\'),
    };
    (character, characters.as_str())
}

fn code_unit(escaped: &str) -> Option<(u16, &str)> {
    let (digits, rest) = escaped.strip_prefix("\\u")?.split_at_checked(4)?;
    Some((u16::from_str_radix(digits, 16).ok()?, rest))
}
