//! How files, times, names and lists are read, and set. These errors do not quote the value.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{FailureKind, Prefill};

/// The text of a file of settings or keys.
pub fn read_text(path: &Path) -> io::Result<String> {
    const LONGEST: u64 = 1024 * 1024;
    match io::read_to_string(File::open(path)?.take(LONGEST + 1))? {
        text if text.len() as u64 > LONGEST => Err(io::Error::other("it is over 1 MiB")),
        text => Ok(text),
    }
}

pub fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    struct Time;

    impl Visitor<'_> for Time {
        type Value = Duration;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(r#"a time with its unit, such as "3s" or "20ms""#)
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Duration, E> {
            let expected: &dyn serde::de::Expected = &self;
            humantime::parse_duration(text).map_err(|_| E::custom(format!("expected {expected}")))
        }
    }

    from.deserialize_str(Time).map(Some)
}

/// A time in which something must happen, so that zero would fail every call.
pub fn time_limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    match time(from)? {
        Some(Duration::ZERO) => Err(D::Error::custom("the time must be more than zero")),
        limit => Ok(limit),
    }
}

pub fn one_or_more<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    struct Names;

    impl<'de> Visitor<'de> for Names {
        type Value = Vec<String>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a name or a list of names")
        }

        fn visit_str<E: Error>(self, name: &str) -> Result<Vec<String>, E> {
            Ok(vec![name.to_owned()])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Vec<String>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(names))
        }
    }

    from.deserialize_any(Names)
}

pub fn name<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    let name = String::deserialize(from)?;
    name.parse().map(Some).map_err(D::Error::custom)
}

pub(super) fn kinds<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<FailureKind>, D::Error> {
    let names = one_or_more(from)?;
    let kinds = names.iter().map(|name| name.parse());
    kinds.collect::<Result<_, _>>().map_err(D::Error::custom)
}

pub(super) fn prefill<'de, D>(from: D) -> Result<Option<Option<Prefill>>, D::Error>
where
    D: Deserializer<'de>,
{
    let name = String::deserialize(from)?.trim().to_ascii_lowercase();
    Ok(Some(match name.as_str() {
        "plain" => Some(Prefill::Plain),
        "vllm" => Some(Prefill::Vllm),
        "prefix_flag" => Some(Prefill::PrefixFlag),
        "off" => None,
        _ => {
            return Err(D::Error::custom(
                "expected one of `plain`, `vllm`, `prefix_flag`, `off`",
            ));
        }
    }))
}

pub(super) fn price<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: From<f64>,
{
    match f64::deserialize(from)? {
        price @ 0.0..=f64::MAX => Ok(price.into()),
        _ => Err(D::Error::custom("a price must be zero or more")),
    }
}

/// Calls `setter` only for a value that the user set, since some layers act on a setting's absence.
pub trait Set: Sized {
    fn set<T>(self, value: Option<T>, setter: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => setter(self, value),
            None => self,
        }
    }

    /// The same, for a number that the file may not set to zero.
    fn set_count<T>(self, value: Option<impl Into<T>>, setter: fn(Self, T) -> Self) -> Self {
        self.set(value.map(Into::into), setter)
    }
}

impl<T> Set for T {}
