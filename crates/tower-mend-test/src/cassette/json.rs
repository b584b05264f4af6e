//! JSON by its meaning. `serde_json::Value` would round long integers, and so confuse them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

/// Bounds the recursion here. A deeper body is matched by its bytes.
const DEEPEST: u8 = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Json {
    /// A number in one fixed spelling, `true`, `false` or `null`.
    Word(String),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub(super) fn parse(text: &str) -> serde_json::Result<Self> {
        Self::from_raw(serde_json::from_str(text)?, DEEPEST)
    }

    fn from_raw(raw: &RawValue, levels: u8) -> serde_json::Result<Self> {
        let inner = |raw| match levels.checked_sub(1) {
            Some(levels) => Self::from_raw(raw, levels),
            None => Err(de::Error::custom("nested too deep")),
        };
        let text = raw.get();
        Ok(match text.as_bytes().first() {
            Some(b'"') => Self::String(serde_json::from_str(text)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                Self::Array(items.into_iter().map(inner).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let members: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
                let members = members
                    .into_iter()
                    .map(|(name, raw)| Ok((name, inner(raw)?)));
                Self::Object(members.collect::<serde_json::Result<_>>()?)
            }
            _ => Self::Word(match text.parse::<f64>() {
                Ok(number) if number.is_finite() && text.contains(['.', 'e', 'E']) => {
                    number.to_string()
                }
                _ => text.to_owned(),
            }),
        })
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Word(word) => RawValue::from_string(word.clone())
                .map_err(ser::Error::custom)?
                .serialize(serializer),
            Self::String(string) => string.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(members) => members.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The inner error's place would be relative to the body, so the outer one is used.
        Self::parse(<&RawValue>::deserialize(deserializer)?.get()).map_err(|_| {
            de::Error::custom("a request body is nested too deep, or has a bad string")
        })
    }
}
