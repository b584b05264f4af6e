//! A tool call in a request's history, and its result.

use std::borrow::Cow;

use super::{Name, Part, Text, is_blank, paragraphs};
use crate::fit::{Ineligible, Result};
use crate::json::{Encode, Escaped, Object, Raw, Value, unescape};

pub(crate) struct PastCall<'a> {
    pub(crate) id: Text<'a>,
    pub(crate) name: Name<'a>,
    pub(crate) arguments: Arguments<'a>,
    /// Empty until it has come; a finished conversation has them all.
    pub(crate) result: ToolResult<'a>,
    pub(super) is_answered: bool,
}

pub(crate) enum Arguments<'a> {
    Json(Cow<'a, str>),
    InString(&'a str),
}

#[derive(Default)]
pub(crate) struct ToolResult<'a> {
    pub(crate) parts: Vec<Part<'a>>,
    pub(crate) failed: bool,
}

impl<'a> Arguments<'a> {
    /// OpenAI's arguments are a string, but some compatible servers take an object.
    pub(crate) fn of(value: Option<Value<'a>>) -> Self {
        match value.map(|value| value.text().ok_or(value.json())) {
            Some(Err(json)) => Self::Json(json.into()),
            Some(Ok(escaped)) => Self::InString(escaped),
            None => Self::InString(""),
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

impl<'a> ToolResult<'a> {
    /// The result of a tool that did not fail.
    pub(crate) fn new(parts: Vec<Part<'a>>) -> Self {
        let failed = false;
        Self { parts, failed }
    }

    /// All its text, as one string.
    pub(crate) fn text(&self) -> impl Encode {
        paragraphs(self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text),
            Part::Media(_) => None,
        }))
    }

    /// Says in words that the tool failed, for a dialect that has no flag for that.
    pub(super) fn spell_out_failure(&mut self) {
        match self.parts.first_mut() {
            _ if !self.failed => {}
            Some(Part::Text(Escaped(text))) => text.to_mut().insert_str(0, "Error: "),
            _ => self.parts.insert(0, Part::text("Error: ")),
        }
    }
}

impl<'a> PastCall<'a> {
    /// Takes any media out of the result, and gives it after words that say where it belongs.
    pub(super) fn take_media(&mut self) -> Vec<Part<'a>> {
        let parts = &mut self.result.parts;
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
