use std::fmt;
use std::str::FromStr;

use http::request::Parts;

use crate::Format;
use crate::anthropic::Anthropic;
use crate::chat::Chat;
use crate::gemini::Gemini;
use crate::responses::Responses;

/// A provider's wire format.
///
/// It is normally told from the request's path. For another path, put a `Dialect` in the request's
/// extensions, or set one on `ClassifyLayer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Anthropic Messages, also on Vertex.
    Anthropic,
    /// OpenAI Chat Completions, also on Azure and the many compatible servers.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Gemini's `generateContent`, also on Vertex.
    Gemini,
}

/// Only these are told from a path or a name.
pub(crate) const ALL: [Dialect; 4] = [
    Dialect::Anthropic,
    Dialect::Chat,
    Dialect::Responses,
    Dialect::Gemini,
];

/// Its name in reports: `anthropic`, `chat`, `responses` or `gemini`.
impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads the name that `Display` gives, in any letter case.
impl FromStr for Dialect {
    type Err = ParseDialectError;

    fn from_str(name: &str) -> Result<Self, ParseDialectError> {
        Self::named(&name.trim().to_ascii_lowercase()).ok_or(ParseDialectError(()))
    }
}

/// A name that is not a [`Dialect`]'s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseDialectError(());

impl fmt::Display for ParseDialectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ALL.map(Dialect::name).join(", ");
        write!(f, "unknown dialect; expected one of {names}")
    }
}

impl std::error::Error for ParseDialectError {}

#[doc(hidden)]
impl Dialect {
    /// The dialect that a head names in its extensions or by its path.
    pub fn named_by(head: &Parts) -> Option<Self> {
        let by_path = || Self::all().find(|dialect| dialect.format().claims(head));
        head.extensions.get().copied().or_else(by_path)
    }

    /// Every dialect.
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.into_iter()
    }

    /// The dialect with this name in reports.
    pub fn named(name: &str) -> Option<Self> {
        ALL.into_iter().find(|dialect| dialect.name() == name)
    }

    /// Its name in reports and stored answers.
    pub fn name(self) -> &'static str {
        self.format().name()
    }

    /// How the dialect is read and written.
    pub fn format(self) -> &'static dyn Format {
        match self {
            Self::Anthropic => &Anthropic,
            Self::Chat => &Chat,
            Self::Responses => &Responses,
            Self::Gemini => &Gemini,
        }
    }
}
