//! Citations that a continuation could lose, or leave naming the wrong source.

use crate::json;

/// The citations in one event, if they concern more than the text next to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Citations {
    /// They point into the whole text, and come once, after it.
    Spans,
    /// The text names these sources by number, as in `[1]`. Each request makes its own list.
    Numbered(Vec<String>),
}

impl Citations {
    /// The numbered list at `path` in the event with this `data`, unless it is empty.
    pub(crate) fn numbered(data: &str, path: &str) -> Option<Self> {
        let source = |entry| json::get(entry, "url").unwrap_or(entry).to_owned();
        let sources: Vec<_> = json::list(data, path).into_iter().map(source).collect();
        (!sources.is_empty()).then_some(Self::Numbered(sources))
    }
}
