use http::Method;
use http::request::Parts;
use tower_mend_core::call::Ledger;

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

const ALL: [Dialect; 4] = [
    Dialect::Anthropic,
    Dialect::Chat,
    Dialect::Responses,
    Dialect::Gemini,
];

/// The layers' access to a [`Dialect`].
pub trait DialectExt: Sized {
    /// The dialect that a request names in its extensions or by its path, or else `setting`.
    fn of_request(head: &Parts, setting: Option<Self>) -> Option<Self>;
    /// The dialect that a call's responses have been read in.
    fn of_call(ledger: &Ledger) -> Option<Self>;
    /// Every dialect.
    fn all() -> impl Iterator<Item = Self>;
    /// The dialect with this name in reports.
    fn named(name: &str) -> Option<Self>;
    /// How the dialect is read and written.
    fn format(self) -> &'static dyn Format;
}

#[doc(hidden)]
impl DialectExt for Dialect {
    fn of_request(head: &Parts, setting: Option<Self>) -> Option<Self> {
        let by_path = || {
            ALL.into_iter()
                .find(|dialect| dialect.format().claims(head))
        };
        let set = setting.filter(|_| head.method == Method::POST);
        head.extensions.get().copied().or_else(by_path).or(set)
    }

    fn of_call(ledger: &Ledger) -> Option<Self> {
        Self::named(ledger.dialect()?)
    }

    fn all() -> impl Iterator<Item = Self> {
        ALL.into_iter()
    }

    fn named(name: &str) -> Option<Self> {
        ALL.into_iter()
            .find(|dialect| dialect.format().name() == name)
    }

    fn format(self) -> &'static dyn Format {
        match self {
            Self::Anthropic => &Anthropic,
            Self::Chat => &Chat,
            Self::Responses => &Responses,
            Self::Gemini => &Gemini,
        }
    }
}
