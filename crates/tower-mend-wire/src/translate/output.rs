//! Writing JSON straight into a buffer.

use std::borrow::Cow;
use std::fmt::Write as _;

/// Text as it stands between the quotes of a JSON string.
pub(crate) type Escaped<'a> = Cow<'a, str>;

/// Appends each piece, which is JSON text or a count.
macro_rules! put {
    ($out:expr, $($piece:expr),+ $(,)?) => {{
        #[allow(unused_imports, reason = "it is in scope where it is implemented")]
        use $crate::translate::output::Piece as _;
        $($piece.put_into($out);)+
    }};
}

/// Appends the next element or member, with a comma if one is due.
macro_rules! put_next {
    ($out:expr, $($piece:expr),+ $(,)?) => {{
        $crate::translate::output::separate($out);
        put!($out, $($piece),+);
    }};
}

pub(crate) trait Piece {
    fn put_into(&self, out: &mut String);
}

impl Piece for str {
    #[inline]
    fn put_into(&self, out: &mut String) {
        out.push_str(self);
    }
}

impl Piece for u64 {
    #[inline]
    fn put_into(&self, out: &mut String) {
        match u8::try_from(*self) {
            Ok(digit @ 0..10) => out.push(char::from(b'0' + digit)),
            _ => _ = write!(out, "{self}"),
        }
    }
}

impl Piece for bool {
    fn put_into(&self, out: &mut String) {
        out.push_str(if *self { "true" } else { "false" });
    }
}

/// Text that has yet to be escaped.
pub(crate) struct Plain<'a>(pub(crate) &'a str);

impl Piece for Plain<'_> {
    fn put_into(&self, out: &mut String) {
        let mut rest = self.0;
        let is_special = |byte| matches!(byte, b'"' | b'\\' | 0..0x20);
        while let Some(at) = rest.bytes().position(is_special) {
            out.push_str(&rest[..at]);
            match rest.as_bytes()[at] {
                b'"' => out.push_str("\\\""),
                b'\\' => out.push_str("\\\\"),
                b'\n' => out.push_str("\\n"),
                control => _ = write!(out, "\\u{control:04x}"),
            }
            rest = &rest[at + 1..];
        }
        out.push_str(rest);
    }
}

pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len() + text.len() / 4);
    Plain(text).put_into(&mut escaped);
    escaped
}

/// Texts with a blank line between them.
pub(crate) struct Paragraphs<I>(pub(crate) I);

impl<I: Iterator<Item: AsRef<str>> + Clone> Piece for Paragraphs<I> {
    fn put_into(&self, out: &mut String) {
        for (index, text) in self.0.clone().enumerate() {
            out.push_str(if index == 0 { "" } else { "\\n\\n" });
            out.push_str(text.as_ref());
        }
    }
}

#[inline]
pub(crate) fn separate(out: &mut String) {
    if !matches!(out.as_bytes().last(), Some(b'[' | b'{')) {
        out.push(',');
    }
}

/// Whether escaped text is nothing but whitespace.
pub(crate) fn is_blank(escaped: &str) -> bool {
    let mut rest = escaped;
    loop {
        rest = rest.trim_start();
        let Some(escape) = rest.strip_prefix('\\') else {
            return rest.is_empty();
        };
        let is_space = |digits| {
            let code = u32::from_str_radix(digits, 16).ok();
            code.and_then(char::from_u32)
                .is_some_and(char::is_whitespace)
        };
        rest = match escape.as_bytes().first() {
            Some(b'n' | b'r' | b't' | b'f') => &escape[1..],
            Some(b'u') if escape.get(1..5).is_some_and(is_space) => &escape[5..],
            _ => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use crate::json::quote;
    use proptest::proptest;

    use super::*;

    proptest! {
        #[test]
        fn escaped_text_reads_back(text in "(?s).{0,20}") {
            let read: String = serde_json::from_str(&format!("\"{}\"", escape(&text))).unwrap();
            assert_eq!(read, text);
        }

        #[test]
        fn blank_is_what_trimming_empties(text in "[ \n\t\r\u{b}\u{a0}n\\\\]{0,4}") {
            let quoted = quote(&text);
            assert_eq!(is_blank(&quoted[1..quoted.len() - 1]), text.trim().is_empty());
        }
    }
}
