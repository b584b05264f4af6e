//! A tool call in a request's history, and its result.

use std::borrow::Cow;

use super::{Carried, Media, Name, Part, Uncarried};
use crate::json::{Object, unescape};
use crate::translate::index::Value;
use crate::translate::output::{Escaped, Paragraphs, Piece, Plain, is_blank};

pub(crate) struct Call<'a> {
    pub(crate) id: Escaped<'a>,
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

    /// Writes them as a JSON object, which the model that wrote them may not have managed.
    pub(crate) fn write_object(&self, out: &mut String) -> Carried {
        match self {
            Self::Json(json) if json.starts_with('{') => put!(out, json),
            Self::InString(escaped) if is_blank(escaped) => put!(out, "{}"),
            Self::InString(escaped) => {
                let json = unescape(escaped);
                Object::parse(&json).ok_or_else(|| Uncarried::part("arguments"))?;
                put!(out, json);
            }
            Self::Json(_) => return Err(Uncarried::part("arguments")),
        }
        Ok(())
    }
}

/// Writes them as the inside of a string.
impl Piece for Arguments<'_> {
    fn put_into(&self, out: &mut String) {
        match self {
            Self::Json(json) => put!(out, Plain(json)),
            Self::InString(escaped) if is_blank(escaped) => put!(out, "{}"),
            Self::InString(escaped) => put!(out, escaped),
        }
    }
}

impl<'a> ToolResult<'a> {
    pub(crate) fn text(&self) -> Paragraphs<impl Iterator<Item = &str> + Clone> {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(&**text),
            Part::Media(_) => None,
        });
        let is_all_media = texts.clone().next().is_none();
        Paragraphs(texts.chain(is_all_media.then_some("The result is attached below.")))
    }

    pub(crate) fn media(&self) -> impl Iterator<Item = &Media<'a>> {
        self.parts.iter().filter_map(|part| match part {
            Part::Media(media) => Some(media),
            Part::Text(_) => None,
        })
    }

    /// What goes before its text in a dialect that has no flag for a failure.
    pub(crate) fn prefix(&self) -> &'static str {
        if self.failed { "Error: " } else { "" }
    }
}

impl Call<'_> {
    /// The words that introduce the result's media where that cannot stand in the result.
    pub(crate) fn media_label(&self) -> Option<String> {
        let label = || {
            format!(
                "Attached to the result of {} (call {}):",
                self.name.flat, self.id
            )
        };
        self.result.media().next().map(|_| label())
    }
}
