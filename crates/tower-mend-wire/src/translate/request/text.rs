//! A request's text, which stays escaped all the way.

use std::borrow::Cow;

use super::Part;
use crate::json::{Encode, Escaped};

pub(crate) type Text<'a> = Escaped<Cow<'a, str>>;

/// One string of several pieces, which are already escaped.
pub(super) struct Joined<I>(pub(super) I);

impl<'a, I: IntoIterator<Item = &'a str> + Clone> Encode for Joined<I> {
    fn encode(&self, out: &mut String) {
        out.push('"');
        out.extend(self.0.clone());
        out.push('"');
    }
}

pub(crate) fn texts<'p, 'a>(parts: &'p [Part<'a>]) -> impl Iterator<Item = &'p Text<'a>> + Clone {
    parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text),
        _ => None,
    })
}

/// One string of the texts among `parts`, with a blank line between them.
pub(crate) fn paragraphs(parts: &[Part<'_>]) -> impl Encode {
    Joined(texts(parts).flat_map(|text| ["\\n\\n", &*text.0]).skip(1))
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
    use proptest::proptest;

    use super::is_blank;
    use crate::json::quote;

    proptest! {
        #[test]
        fn blank_is_what_trimming_empties(text in "[ \n\t\r\u{b}\u{a0}n\\\\]{0,4}") {
            let quoted = quote(&text);
            assert_eq!(is_blank(&quoted[1..quoted.len() - 1]), text.trim().is_empty());
        }
    }
}
