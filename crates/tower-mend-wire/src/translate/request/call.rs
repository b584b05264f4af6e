//! A tool call in a request's history, and its result.

use std::borrow::Cow;

use super::{Name, Part, Text, is_blank};
use crate::fit::{Ineligible, Result};
use crate::json::{Encode, Escaped, Object, Raw, Value, unescape};

pub(crate) struct PastCall<'a> {
    pub(crate) id: Text<'a>,
    pub(crate) name: Name<'a>,
    pub(crate) arguments: Arguments<'a>,
    /// Empty until it has come, and never after; a finished conversation has them all.
    pub(crate) result: Vec<Part<'a>>,
    /// Whether the tool failed.
    pub(crate) failed: bool,
}

pub(crate) enum Arguments<'a> {
    Json(Cow<'a, str>),
    InString(&'a str),
}

impl<'a> Arguments<'a> {
    /// OpenAI's arguments are a string, but some compatible servers take an object. Groq writes
    /// `null` in that string for none.
    pub(crate) fn of(value: Option<Value<'a>>) -> Self {
        match value.map(|value| value.text().ok_or(value.json())) {
            Some(Err(json)) => Self::Json(json.into()),
            Some(Ok("null")) | None => Self::InString(""),
            Some(Ok(escaped)) => Self::InString(escaped),
        }
    }

    /// Makes them a JSON object, which the model that wrote them may not have managed.
    pub(super) fn make_object(&mut self) -> Result {
        match self {
            Self::Json(json) if json.starts_with('{') => {}
            Self::InString(escaped) if is_blank(escaped) => *self = Self::Json("{}".into()),
            Self::InString(escaped) => {
                let json = unescape(escaped);
                Object::parse(&json).ok_or_else(|| Ineligible::part("arguments"))?;
                *self = Self::Json(json.into());
            }
            Self::Json(_) => return Err(Ineligible::part("arguments")),
        }
        Ok(())
    }

    /// As a JSON object, once they have been made one.
    pub(crate) fn object(&self) -> Raw<&str> {
        match self {
            Self::Json(json) => Raw(json),
            Self::InString(_) => Raw("{}"),
        }
    }
}

/// As a string.
impl Encode for Arguments<'_> {
    fn encode(&self, out: &mut String) {
        match self {
            Self::Json(json) => json.encode(out),
            Self::InString(escaped) if is_blank(escaped) => "{}".encode(out),
            Self::InString(escaped) => Escaped(escaped).encode(out),
        }
    }
}

impl<'a> PastCall<'a> {
    /// Says in words that the tool failed, for a dialect that has no flag for that.
    pub(super) fn spell_out_failure(&mut self) {
        match self.result.first_mut() {
            _ if !self.failed => {}
            Some(Part::Text(Escaped(text))) => text.to_mut().insert_str(0, "Error: "),
            _ => self.result.insert(0, Part::text("Error: ")),
        }
    }

    /// Takes any media out of the result, and gives it after words that say where it belongs.
    pub(super) fn take_media(&mut self) -> Vec<Part<'a>> {
        let parts = &mut self.result;
        if !parts.iter().any(Part::is_media) {
            return Vec::new();
        }
        let mut media: Vec<_>;
        (media, *parts) = parts.drain(..).partition(Part::is_media);
        if parts.is_empty() {
            parts.push(Part::text("The result is attached below."));
        }
        let (name, id) = (&self.name.flat.0, &self.id.0);
        let label = format!("Attached to the result of {name} (call {id}):");
        media.insert(0, Part::text(label));
        media
    }
}
