//! A request in no dialect. It borrows its text from the caller's JSON.

mod call;
mod conversation;
mod media;
mod prepare;
pub(crate) mod schema;
mod text;
mod tools;

use std::borrow::Cow;

pub(crate) use self::call::{Arguments, PastCall};
pub(crate) use self::conversation::{Part, Prompt, Role, Turn};
pub(crate) use self::media::{Media, MediaKind, MediaSource};
pub(crate) use self::prepare::Capabilities;
pub(crate) use self::text::{Text, is_blank, paragraphs, texts};
pub(crate) use self::tools::{
    CUSTOM_INPUT, Choice, DeclaredTool, Name, Strict, Tool, ToolKind, ToolNames, Tools,
};
use crate::fit::{Drops, Ineligible, Result, required};
use crate::json::{self, Array, Encode, Escaped, Value, each};
use crate::translate::ids::Ids;

#[derive(Default)]
pub(crate) struct Request<'a> {
    pub(crate) names: FieldNames,
    pub(crate) conversation: Prompt<'a>,
    pub(crate) tools: Tools<'a>,
    pub(crate) output_limit: Option<u64>,
    pub(crate) stops: Vec<Escaped<&'a str>>,
    pub(crate) effort: Option<Effort>,
    /// Whether the temperature is zero, the one value that means the same to every model.
    pub(crate) is_greedy: bool,
    pub(crate) format: Option<OutputFormat<'a>>,
    /// Whether the caller expects token counts in a stream.
    pub(crate) wants_usage: bool,
    /// Whether the target cannot be told to make one call only, so that later ones are left out.
    pub(crate) first_call_only: bool,
    /// The stop strings that the target does not take. We end its answer at them ourselves.
    pub(crate) emulated_stops: Vec<String>,
    /// The ids of its calls, once it is prepared for a target.
    pub(crate) ids: Ids,
}

/// The caller's names for what a writer may have to refuse or drop.
#[derive(Default)]
pub(crate) struct FieldNames {
    pub(crate) output_limit: &'static str,
    pub(crate) stops: &'static str,
    pub(crate) effort: &'static str,
    pub(crate) format: &'static str,
    pub(crate) single_call: &'static str,
}

/// The form that the answer's text must have.
pub(crate) enum OutputFormat<'a> {
    AnyJson,
    Schema {
        name: Option<&'a str>,
        description: Option<&'a str>,
        /// JSON text.
        schema: Cow<'a, str>,
        /// Whether the caller's provider would guarantee it.
        strict: bool,
    },
}

impl<'a> OutputFormat<'a> {
    /// A schema with no name, which the caller's provider would guarantee.
    pub(crate) fn strict(schema: Cow<'a, str>) -> Self {
        Self::Schema {
            name: None,
            description: None,
            schema,
            strict: true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
}

impl Effort {
    const NAMES: [(Self, &'static str); 7] = [
        (Self::None, "none"),
        (Self::Minimal, "minimal"),
        (Self::Low, "low"),
        (Self::Medium, "medium"),
        (Self::High, "high"),
        (Self::ExtraHigh, "xhigh"),
        (Self::Max, "max"),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// No provider converts budgets to levels. These steps put Anthropic's least budget at `low`.
    pub(crate) fn of_budget(tokens: i64) -> Option<Self> {
        match tokens {
            ..0 => None,
            0 => Some(Self::None),
            1..4096 => Some(Self::Low),
            4096..16384 => Some(Self::Medium),
            16384.. => Some(Self::High),
        }
    }
}

impl<'a> Request<'a> {
    pub(crate) fn new(names: FieldNames) -> Self {
        Self {
            names,
            wants_usage: true,
            ..Self::default()
        }
    }

    pub(crate) fn read_limit(&mut self, limit: Option<Value<'_>>) -> Result {
        // Zero asks Anthropic only to warm its cache.
        let tokens = |limit: Value<'_>| u64::try_from(limit.number()?).ok().filter(|n| *n > 0);
        let read = |limit| tokens(limit).ok_or_else(|| Ineligible::part(self.names.output_limit));
        self.output_limit = limit.map(read).transpose()?;
        Ok(())
    }

    pub(crate) fn read_stops(&mut self, stops: Option<Value<'a>>) -> Result {
        let read = |stop| required(Some(stop), self.names.stops).map(Escaped);
        self.stops = each(stops).map(read).collect::<Result<_>>()?;
        Ok(())
    }

    pub(crate) fn read_temperature(&mut self, value: Option<Value<'_>>, drops: &mut Drops<'_>) {
        self.is_greedy = value.and_then(Value::number) == Some(0);
        drops.add_if_set(value.filter(|_| !self.is_greedy), "temperature");
    }

    pub(crate) fn read_effort(&mut self, level: Option<Value<'_>>, drops: &mut Drops<'_>) {
        let Some(level) = level else { return };
        let is_it = |name: &str| level.text().is_some_and(|it| it.eq_ignore_ascii_case(name));
        match Effort::NAMES.into_iter().find(|(_, name)| is_it(name)) {
            Some((effort, _)) => self.effort = Some(effort),
            None => drops.add(self.names.effort),
        }
    }

    /// The output's schema with the format's description in it, for a dialect that has no other
    /// place for that.
    pub(crate) fn described_schema(&self, drops: &mut Drops<'_>) -> Option<Cow<'_, str>> {
        let Some(OutputFormat::Schema {
            description,
            schema,
            ..
        }) = &self.format
        else {
            return None;
        };
        let Some(description) = description else {
            return Some(Cow::Borrowed(schema));
        };
        // Providers take no other keyword beside a reference.
        if json::get(schema, "$ref").is_some() {
            drops.add("format.description");
            return Some(Cow::Borrowed(schema));
        }
        let own = json::get(schema, "description").and_then(json::unquote);
        let both = Vec::from_iter([*description].into_iter().chain(own)).join("\\n\\n");
        Some(json::set(schema, "description", &Escaped(both).to_json()).into())
    }

    /// The stop strings, if there are any.
    pub(crate) fn stops(&self) -> Option<impl Encode> {
        (!self.stops.is_empty()).then_some(Array(&self.stops))
    }

    /// The temperature, if it is to be sent.
    pub(crate) fn temperature(&self) -> Option<u64> {
        self.is_greedy.then_some(0)
    }
}
