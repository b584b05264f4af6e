//! Checks JSON that arrives in pieces, without keeping it.

use smallvec::SmallVec;

/// How far a JSON text has come. Lone surrogates pass, as they do in the providers' SDKs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Syntax {
    state: State,
    /// The bracket that closes each open object and array.
    closers: SmallVec<[u8; 8]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Start,
    /// Just inside a bracket.
    Opened,
    Key,
    Colon,
    Value,
    AfterValue,
    /// `escape` is how many bytes an escape still needs, or [`AFTER_BACKSLASH`].
    String {
        is_key: bool,
        escape: u8,
    },
    /// The rest of `true`, `false` or `null`.
    Word(&'static [u8]),
    Number(Number),
    Invalid,
}

const AFTER_BACKSLASH: u8 = u8::MAX;

/// The last part of a number to have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Number {
    Minus,
    Zero,
    Integer,
    Point,
    Fraction,
    E,
    ExponentSign,
    Exponent,
}

impl Syntax {
    /// Takes the next byte, and says whether it means anything, as whitespace between values
    /// does not.
    #[inline]
    pub(crate) fn push(&mut self, byte: u8) -> bool {
        let in_string = matches!(self.state, State::String { .. });
        self.state = self.after(self.state, byte).unwrap_or(State::Invalid);
        in_string || !is_space(byte)
    }

    /// Whether nothing has come but whitespace.
    pub(crate) fn is_blank(&self) -> bool {
        self.state == State::Start
    }

    /// Whether the bytes so far are one JSON value.
    pub(crate) fn is_whole(&self) -> bool {
        self.closers.is_empty()
            && match self.state {
                State::Number(number) => number.may_end(),
                state => state == State::AfterValue,
            }
    }

    /// Whether no more bytes could make it JSON.
    pub(crate) fn is_invalid(&self) -> bool {
        self.state == State::Invalid
    }

    /// Whether the bytes so far are the start of an object or an array, and no more.
    pub(crate) fn is_open(&self) -> bool {
        !self.closers.is_empty() && !self.is_invalid()
    }

    #[inline]
    fn after(&mut self, state: State, byte: u8) -> Option<State> {
        let string = |is_key, escape| State::String { is_key, escape };
        Some(match (state, byte) {
            (State::String { is_key, escape }, _) => match (escape, byte) {
                (0, b'"') if is_key => State::Colon,
                (0, b'"') => State::AfterValue,
                (0, b'\\') => string(is_key, AFTER_BACKSLASH),
                (0, 0x20..) => state,
                (AFTER_BACKSLASH, b'u') => string(is_key, 4),
                (AFTER_BACKSLASH, _) if br#""\/bfnrt"#.contains(&byte) => string(is_key, 0),
                (1..=4, _) if byte.is_ascii_hexdigit() => string(is_key, escape - 1),
                _ => return None,
            },
            (State::Word(word), _) => match word.strip_prefix(&[byte])? {
                [] => State::AfterValue,
                rest => State::Word(rest),
            },
            (State::Number(number), _) => match number.after(byte) {
                Some(next) => State::Number(next),
                None if number.may_end() => self.after(State::AfterValue, byte)?,
                None => return None,
            },
            (State::Invalid, _) => return None,
            _ if is_space(byte) => state,
            (State::Opened | State::AfterValue, b'}' | b']') => {
                self.closers.pop().filter(|closer| *closer == byte)?;
                State::AfterValue
            }
            (State::Opened, _) => self.after(self.next_entry()?, byte)?,
            (State::AfterValue, b',') => self.next_entry()?,
            (State::Key, b'"') => string(true, 0),
            (State::Colon, b':') => State::Value,
            (State::Start | State::Value, _) => match byte {
                b'{' | b'[' => {
                    self.closers.push(if byte == b'{' { b'}' } else { b']' });
                    State::Opened
                }
                b'"' => string(false, 0),
                b't' => State::Word(b"rue"),
                b'f' => State::Word(b"alse"),
                b'n' => State::Word(b"ull"),
                b'-' => State::Number(Number::Minus),
                _ => State::Number(Number::Minus.after(byte)?),
            },
            _ => return None,
        })
    }

    fn next_entry(&self) -> Option<State> {
        let in_object = *self.closers.last()? == b'}';
        Some(if in_object { State::Key } else { State::Value })
    }
}

impl Number {
    fn after(self, byte: u8) -> Option<Self> {
        Some(match (self, byte) {
            (Self::Minus, b'0') => Self::Zero,
            (Self::Minus | Self::Integer, b'0'..=b'9') => Self::Integer,
            (Self::Zero | Self::Integer, b'.') => Self::Point,
            (Self::Point | Self::Fraction, b'0'..=b'9') => Self::Fraction,
            (Self::Zero | Self::Integer | Self::Fraction, b'e' | b'E') => Self::E,
            (Self::E, b'+' | b'-') => Self::ExponentSign,
            (Self::E | Self::ExponentSign | Self::Exponent, b'0'..=b'9') => Self::Exponent,
            _ => return None,
        })
    }

    fn may_end(self) -> bool {
        matches!(
            self,
            Self::Zero | Self::Integer | Self::Fraction | Self::Exponent
        )
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use serde::de::IgnoredAny;

    use super::*;

    const TOKENS: &[&str] = &[
        "{", "}", "[", "]", "[", "]", ",", ":", "\"a\":", "\"", "\\", "u00e9", "n", "\n", " ", "0",
        "1", "-", ".", "e", "+", "true", "nul", "l",
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_verdict_is_serde_jsons(tokens in prop::collection::vec(select(TOKENS), 0..7)) {
            let inside = tokens.concat();
            for text in [format!("[{inside}]"), format!("{{\"k\":{inside}}}"), inside] {
                let mut syntax = Syntax::default();
                text.bytes().for_each(|byte| _ = syntax.push(byte));
                let parses = serde_json::from_str::<IgnoredAny>(&text).is_ok();
                prop_assert_eq!(syntax.is_whole(), parses, "{}", text);
            }
        }
    }
}
