//! What is left out of a request, and what may not be.

use super::ties::STATE_FIELDS;
use super::{Ineligible, Result};
use crate::json::{Value, each, is_snake_case_of};

/// Sampling, caching, accounting and other hints, which change neither the question nor what is
/// promised of the answer. They are dropped wherever they stand.
pub(super) const HINTS: &[&str] = &[
    "annotations",
    "block_binding",
    "cache_control",
    "cache_prompt",
    "client_metadata",
    "context_management",
    "defer_loading",
    "diagnostics",
    "eager_input_streaming",
    "extra_content",
    "frequencyPenalty",
    "frequency_penalty",
    "input_examples",
    "internal_chat_message_metadata_passthrough",
    "labels",
    "mediaResolution",
    "metadata",
    "min_p",
    "phase",
    "prediction",
    "presencePenalty",
    "presence_penalty",
    "prompt_cache_breakpoint",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "random_seed",
    "reasoning_content",
    "reasoning_details",
    "repeat_penalty",
    "repetition_penalty",
    "safety_identifier",
    "seed",
    "server_timeout_minutes",
    "serviceTier",
    "service_tier",
    "speed",
    "thoughtSignature",
    "topK",
    "topP",
    "top_k",
    "top_p",
    "truncation",
    "user",
    "verbosity",
];

/// The names of what has been left out of one request.
#[derive(Debug)]
pub struct Drops<'t> {
    /// What the user lets go if it cannot be carried.
    allowed: &'t [String],
    /// Whether the caller's dialect takes `snake_case` for its `camelCase` keys.
    pub(crate) either_case: bool,
    names: Vec<String>,
}

impl<'t> Drops<'t> {
    /// An empty list. Hints can be dropped, and so can the parts that are `allowed` by name.
    pub fn new(allowed: &'t [String]) -> Self {
        Self {
            allowed,
            either_case: false,
            names: Vec::new(),
        }
    }

    /// The names, each once.
    pub fn into_names(self) -> Vec<String> {
        self.names
    }

    /// Notes that `name` is left out.
    pub(crate) fn add(&mut self, name: &str) {
        if !self.names.iter().any(|known| known == name) {
            self.names.push(name.to_owned());
        }
    }

    /// Notes that `name` is left out, if the request asks for anything with it.
    pub(crate) fn add_if_set(&mut self, value: Option<Value<'_>>, name: &str) {
        if value.is_some_and(|value| !matches!(value.json(), "false" | "\"auto\"")) {
            self.add(name);
        }
    }

    /// The user's name for `name`, if they let it be dropped. It needs no date: `web_search`
    /// covers `web_search_20250305`.
    pub(crate) fn allowed(&self, name: &str) -> Option<&'t str> {
        let is_dated = |rest: &str| rest.starts_with("_20");
        self.allowed.iter().map(String::as_str).find(|allowed| {
            self.is_key(name, allowed) || name.strip_prefix(allowed).is_some_and(is_dated)
        })
    }

    /// Fails, unless the user lets `name` be dropped.
    pub fn refuse(&mut self, name: &str) -> Result {
        let allowed = self.allowed(name);
        self.add(allowed.ok_or_else(|| Ineligible::unless_dropped(name))?);
        Ok(())
    }

    /// Refuses the field `name` unless it is absent, or has or lists only the JSON value `usual`.
    pub(crate) fn refuse_unless(
        &mut self,
        value: Option<Value<'_>>,
        name: &str,
        usual: &str,
    ) -> Result {
        match each(value).all(|it| it.json().eq_ignore_ascii_case(usual)) {
            true => Ok(()),
            false => self.refuse(name),
        }
    }

    /// The members of `object` that have these `names`. Of its others, hints are dropped and the
    /// rest refused, so that nothing is lost unseen.
    #[inline]
    pub(crate) fn fields<'a, const N: usize>(
        &mut self,
        object: impl Into<Option<Value<'a>>>,
        names: [&str; N],
    ) -> Result<[Option<Value<'a>>; N]> {
        let mut found = [None; N];
        let Some(object) = object.into() else {
            return Ok(found);
        };
        if !object.is_object() {
            let name = names.first().unwrap_or(&"?");
            let reason = format!("what should hold `{name}` is not an object");
            return Err(Ineligible::because(reason));
        }
        for (key, value) in object.members() {
            let value = Some(value).filter(|value| !value.is_nothing());
            match names.iter().position(|name| self.is_key(key, name)) {
                Some(place) => found[place] = value,
                None if value.is_some() => self.other(key)?,
                None => {}
            }
        }
        Ok(found)
    }

    fn other(&mut self, key: &str) -> Result {
        let among = |names: &[&'static str]| names.iter().copied().find(|it| self.is_key(key, it));
        match among(HINTS) {
            Some(hint) => self.add(hint),
            None if among(&STATE_FIELDS).is_some() => return Err(Ineligible::part(key)),
            None => self.refuse(key)?,
        }
        Ok(())
    }

    #[inline]
    fn is_key(&self, key: &str, name: &str) -> bool {
        key == name || (self.either_case && key.len() > name.len() && is_snake_case_of(key, name))
    }
}
