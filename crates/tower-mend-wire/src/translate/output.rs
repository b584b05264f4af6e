//! Writing JSON straight into a buffer.

use std::fmt::Write as _;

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

#[inline]
pub(crate) fn separate(out: &mut String) {
    if !matches!(out.as_bytes().last(), Some(b'[' | b'{')) {
        out.push(',');
    }
}

pub(crate) use super::request::is_blank;
