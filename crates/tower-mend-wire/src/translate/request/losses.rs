//! What a translation leaves out, and what it cannot do without.

use std::fmt;

use crate::translate::ids::is_word_byte;
use crate::translate::index::Value;

/// Sampling, caching, accounting and other hints, which change neither the question nor what is
/// promised of the answer. They are dropped wherever they stand.
const HINTS: [&str; 42] = [
    "annotations",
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

/// Fields that stand for a part of the conversation which the provider keeps.
const KEPT_BY_PROVIDER: [&str; 7] = [
    "cachedContent",
    "continuationToken",
    "conversation",
    "file_id",
    "previous_response_id",
    "prompt",
    "thread",
];

pub(crate) type Carried<T = ()> = Result<T, Uncarried>;

/// Why a request cannot be translated. It names a field, and quotes nothing else of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uncarried(String);

impl Uncarried {
    pub(crate) fn because(reason: &str) -> Self {
        Self(reason.to_owned())
    }

    /// For a part of the request that not even the user may drop.
    pub(crate) fn part(name: &str) -> Self {
        Self(format!("`{}` cannot be carried", shown(name)))
    }
}

impl fmt::Display for Uncarried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Uncarried {}

/// Names come from the caller and go into logs.
fn shown(name: &str) -> &str {
    let is_plain = |byte| is_word_byte(byte) || matches!(byte, b'.' | b'/');
    match (1..=64).contains(&name.len()) && name.bytes().all(is_plain) {
        true => name,
        false => "?",
    }
}

/// The string that the field `name` must be.
pub(crate) fn required<'a>(value: Option<Value<'a>>, name: &str) -> Carried<&'a str> {
    let missing = || Uncarried(format!("`{name}` is missing, or is not a string"));
    value.and_then(Value::text).ok_or_else(missing)
}

pub(crate) struct Losses<'t> {
    droppable: &'t [String],
    /// Whether the caller's dialect takes `snake_case` for its `camelCase` keys.
    either_case: bool,
    dropped: Vec<String>,
}

impl<'t> Losses<'t> {
    pub(crate) fn new(droppable: &'t [String], either_case: bool) -> Self {
        Self {
            droppable,
            either_case,
            dropped: Vec::new(),
        }
    }

    /// Notes that `name` is left out.
    pub(crate) fn drop(&mut self, name: &str) {
        if !self.dropped.iter().any(|known| known == name) {
            self.dropped.push(name.to_owned());
        }
    }

    /// Notes that `name` is left out, if the request has it.
    pub(crate) fn drop_any(&mut self, value: Option<Value<'_>>, name: &str) {
        if value.is_some_and(|value| !matches!(value.json(), "false" | "\"auto\"")) {
            self.drop(name);
        }
    }

    /// Fails, unless the user lets `name` be dropped.
    pub(crate) fn refuse(&mut self, name: &str) -> Carried {
        let is_dated = |rest: &str| rest.starts_with("_20");
        let mut droppable = self.droppable.iter();
        let allowed = droppable.find(|allowed| {
            self.is_key(name, allowed) || name.strip_prefix(*allowed).is_some_and(is_dated)
        });
        match allowed {
            Some(allowed) => self.drop(allowed),
            None => return Err(Uncarried::part(name)),
        }
        Ok(())
    }

    /// Refuses the field `name` unless it is absent or has the JSON value `usual`.
    pub(crate) fn refuse_unless(
        &mut self,
        value: Option<Value<'_>>,
        name: &str,
        usual: &str,
    ) -> Carried {
        match value.is_none_or(|value| value.json() == usual) {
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
    ) -> Carried<[Option<Value<'a>>; N]> {
        let mut found = [None; N];
        let Some(object) = object.into() else {
            return Ok(found);
        };
        if !object.is_object() {
            let name = names.first().unwrap_or(&"?");
            return Err(Uncarried(format!(
                "what should hold `{name}` is not an object"
            )));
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

    fn other(&mut self, key: &str) -> Carried {
        if let Some(hint) = HINTS.iter().find(|hint| self.is_key(key, hint)) {
            self.drop(hint);
            return Ok(());
        }
        match KEPT_BY_PROVIDER.iter().any(|name| self.is_key(key, name)) {
            true => Err(Uncarried::part(key)),
            false => self.refuse(key),
        }
    }

    #[inline]
    pub(crate) fn is_key(&self, key: &str, name: &str) -> bool {
        key == name || (self.either_case && key.len() > name.len() && is_snake_case_of(key, name))
    }

    pub(crate) fn into_dropped(self) -> Vec<String> {
        self.dropped
    }
}

pub(super) fn is_snake_case_of(key: &str, name: &str) -> bool {
    let mut key = key.bytes();
    let mut next_is = |byte| key.next() == Some(byte);
    let fits = name.bytes().all(|byte| {
        (!byte.is_ascii_uppercase() || next_is(b'_')) && next_is(byte.to_ascii_lowercase())
    });
    fits && key.next().is_none()
}
