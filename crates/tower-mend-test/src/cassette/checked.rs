//! `#[serde(try_from)]`, but with the error placed on the bad value.
//!
//! Serde's own converts after the parser has moved on, and so may blame the next line.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Implements `Deserialize` for each type, through `TryFrom` its written form.
macro_rules! deserialize_checked {
    ($($checked:ty: $written:ty as $expected:literal,)*) => {$(
        impl<'de> serde::Deserialize<'de> for $checked {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(super::checked::Checked::<$written, Self>::new($expected))
            }
        }
    )*};
}
pub(super) use deserialize_checked;

pub(super) struct Checked<Written, T> {
    expected: &'static str,
    types: PhantomData<(Written, T)>,
}

impl<'de, Written: Deserialize<'de>, T: TryFrom<Written, Error: fmt::Display>> Checked<Written, T> {
    pub(super) fn new(expected: &'static str) -> Self {
        Self {
            expected,
            types: PhantomData,
        }
    }

    fn check<D: Deserializer<'de>>(written: D) -> Result<T, D::Error> {
        T::try_from(Written::deserialize(written)?).map_err(D::Error::custom)
    }
}

impl<'de, Written: Deserialize<'de>, T: TryFrom<Written, Error: fmt::Display>> Visitor<'de>
    for Checked<Written, T>
{
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        Self::check(number.into_deserializer())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        Self::check(text.into_deserializer())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        Self::check(MapAccessDeserializer::new(map))
    }
}
