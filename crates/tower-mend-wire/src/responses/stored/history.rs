//! Writes kept answers out in a request that names them.

use std::borrow::Cow;

use http::Method;

use super::{KeptItem, KeptResponse};
use crate::errors::{WireError, too_large};
use crate::json::{self, Encode, Object, Raw};
use crate::rewrite::message;
use crate::translate::ids::{base62, digest};
use crate::{Dialect, RawRequest};

const PREVIOUS: &str = "previous_response_id";

/// The conversation of a request that names earlier answers or their items by id.
#[expect(missing_debug_implementations, reason = "holds the prompt")]
pub struct History<'a> {
    body: &'a str,
    previous: Option<String>,
    /// The conversation of a previous response that has been written out.
    earlier: Vec<String>,
    /// `None` for an item that has been dropped.
    input: Vec<Option<Cow<'a, str>>>,
    /// The bytes that kept items may still add.
    room: usize,
    limit: usize,
    is_changed: bool,
    has_dropped_reasoning: bool,
}

impl<'a> History<'a> {
    /// Whether `request` may name anything. Most requests can be ruled out without a parse.
    ///
    /// A request to count tokens has a conversation and no `dialect`.
    #[inline]
    pub fn may_be_in(request: &RawRequest, dialect: Option<Dialect>) -> bool {
        let has_ids = || match request.field("store") {
            Some("false") => request.mentions("item_reference"),
            _ => request.mentions(r#""id""#),
        };
        matches!(dialect, None | Some(Dialect::Responses))
            && request.head().method == Method::POST
            && (request.field(PREVIOUS).is_some()
                || (request.field("input").is_some() && has_ids()))
    }

    /// The conversation of `request`, whose body may grow to `limit` bytes.
    pub fn of(request: &'a RawRequest, limit: usize) -> Option<Self> {
        Some(Self {
            body: request.json()?,
            previous: request.string(PREVIOUS).map(String::from),
            earlier: Vec::new(),
            input: input_items(request).into_iter().map(Some).collect(),
            room: limit.saturating_sub(request.body().len()),
            limit,
            is_changed: false,
            has_dropped_reasoning: false,
        })
    }

    /// The response that the request goes on from.
    pub fn previous(&self) -> Option<&str> {
        self.previous.as_deref()
    }

    /// Puts the conversation of `kept` in the place of its id.
    pub fn write_previous(&mut self, kept: KeptResponse) -> Result<(), WireError> {
        let input = json::elements(&kept.input).into_iter().map(str::to_owned);
        let output = json::list(&kept.response, "output").into_iter();
        self.earlier = input
            .chain(output.filter_map(|item| self.standalone(item)))
            .collect();
        (self.previous, self.is_changed) = (kept.previous, true);
        self.grow(self.earlier.iter().map(String::len).sum())
    }

    /// The place and the id of each item that has one.
    pub fn item_ids(&self) -> Vec<(usize, String)> {
        let items = self.input.iter().enumerate();
        let ids =
            items.filter_map(|(place, item)| Some((place, json::string(item.as_ref()?, "id")?)));
        ids.collect()
    }

    /// Whether the item at `place` is only an id.
    pub fn is_reference(&self, place: usize) -> bool {
        let item = self.input.get(place).and_then(Option::as_deref);
        item.is_some_and(is_reference)
    }

    /// Writes out the item at `place`, which is of a kept answer: from `kept` if it is a reference,
    /// and else from the caller's own copy.
    pub fn write_item(&mut self, place: usize, kept: Option<&KeptItem>) -> Result<(), WireError> {
        let Some(sent) = self.input.get_mut(place).and_then(Option::take) else {
            return Ok(());
        };
        let item = self.standalone(kept.map_or(&*sent, |kept| &kept.0));
        let length = item.as_ref().map_or(0, String::len);
        (self.input[place], self.is_changed) = (item.map(Cow::from), true);
        self.grow(length.saturating_sub(sent.len()))
    }

    /// Whether a kept answer's reasoning has been left out.
    pub fn has_dropped_reasoning(&self) -> bool {
        self.has_dropped_reasoning
    }

    /// The request's new body, if anything has changed.
    pub fn into_body(self) -> Option<String> {
        if !self.is_changed {
            return None;
        }
        let earlier = self.earlier.iter().map(String::as_str);
        let input = json::array(earlier.chain(self.input.iter().flatten().map(|item| &**item)));
        let body = match &self.previous {
            Some(id) => json::set(self.body, PREVIOUS, &id.to_json()),
            None => json::remove(self.body, PREVIOUS),
        };
        Some(json::set(&body, "input", &input))
    }

    /// An item of a kept answer, in a form that depends on nothing that a provider holds.
    ///
    /// Reasoning can be read only by the provider that wrote it, and only before the very item that
    /// followed it, so it is dropped. The items of tools that the provider runs must have an id,
    /// and their own would make the provider demand the reasoning that came before them.
    fn standalone(&mut self, item: &str) -> Option<String> {
        match json::kind(item) {
            "reasoning" => {
                self.has_dropped_reasoning = true;
                None
            }
            "" | "message" | "function_call" | "custom_tool_call" => Some(json::remove(item, "id")),
            kind if kind.ends_with("_call") && self.has_dropped_reasoning => {
                let id = json::string(item, "id").unwrap_or_default();
                let prefix = id.split('_').next().unwrap_or_default();
                let renamed = format!("{prefix}_{}", base62(digest([&id])));
                Some(json::set(item, "id", &renamed.to_json()))
            }
            _ => Some(item.to_owned()),
        }
    }

    fn grow(&mut self, bytes: usize) -> Result<(), WireError> {
        let what = "the request, with its kept responses written out,";
        let room = self.room.checked_sub(bytes);
        self.room = room.ok_or_else(|| too_large(what, self.limit, "request_bytes"))?;
        Ok(())
    }
}

/// A reference may leave out its type, as a message may.
fn is_reference(item: &str) -> bool {
    let item = Object::parse(item).unwrap_or_default();
    item.kind() == "item_reference" || (item.kind().is_empty() && item.get("role").is_none())
}

/// The items of a request's `input`. A bare string is one user message.
pub(super) fn input_items(request: &RawRequest) -> Vec<Cow<'_, str>> {
    match request.field("input").unwrap_or_default() {
        text if text.starts_with('"') => vec![message("user", Raw(text)).into()],
        list => json::elements(list).into_iter().map(Cow::from).collect(),
    }
}
