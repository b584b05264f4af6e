//! A request in no dialect. It borrows its text from the caller's JSON.

mod call;
mod conversation;
mod losses;
mod media;
pub(crate) mod schema;
mod tools;

use crate::Dialect;
use crate::endpoint::Platform;
use crate::translate::Target;
use crate::translate::ids::Ids;
use crate::translate::index::Value;
use crate::translate::output::Escaped;

pub(crate) use self::call::{Arguments, Call, ToolResult};
pub(crate) use self::conversation::{Conversation, Part, Role, Said, Turn, calls};
pub use self::losses::Uncarried;
pub(crate) use self::losses::{Carried, Losses, required};
pub(crate) use self::media::{Media, MediaKind, Source};
pub(crate) use self::tools::{
    CUSTOM_INPUT, Choice, Declared, Name, Tool, ToolKind, ToolNames, Tools,
};

pub(crate) struct Request<'a> {
    pub(crate) spelling: &'static Spelling,
    pub(crate) conversation: Conversation<'a>,
    pub(crate) tools: Tools<'a>,
    pub(crate) output_limit: Option<u64>,
    pub(crate) stops: Vec<&'a str>,
    pub(crate) effort: Option<Effort>,
    /// Whether the temperature is zero, the one value that means the same to every model.
    pub(crate) is_greedy: bool,
    pub(crate) format: Option<Format<'a>>,
    /// Whether the caller expects token counts in a stream.
    pub(crate) wants_usage: bool,
}

/// The caller's names for what a writer may have to refuse or drop.
pub(crate) struct Spelling {
    pub(crate) output_limit: &'static str,
    pub(crate) stops: &'static str,
    pub(crate) effort: &'static str,
    pub(crate) format: &'static str,
    pub(crate) single_call: &'static str,
}

/// The form that the answer's text must have.
pub(crate) enum Format<'a> {
    AnyJson,
    Schema {
        name: Option<&'a str>,
        description: Option<&'a str>,
        /// JSON text.
        schema: Escaped<'a>,
        /// Whether the caller's provider would guarantee it.
        strict: bool,
    },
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
    pub(crate) fn new(spelling: &'static Spelling) -> Self {
        Self {
            spelling,
            conversation: Conversation::default(),
            tools: Tools::default(),
            output_limit: None,
            stops: Vec::new(),
            effort: None,
            is_greedy: false,
            format: None,
            wants_usage: true,
        }
    }

    pub(crate) fn read_limit(&mut self, limit: Option<Value<'_>>) -> Carried {
        // Zero asks Anthropic only to warm its cache.
        let tokens = |limit: Value<'_>| u64::try_from(limit.number()?).ok().filter(|n| *n > 0);
        let read = |limit| tokens(limit).ok_or_else(|| Uncarried::part(self.spelling.output_limit));
        self.output_limit = limit.map(read).transpose()?;
        Ok(())
    }

    pub(crate) fn read_stops(&mut self, stops: Option<Value<'a>>) -> Carried {
        for stop in stops.into_iter().flat_map(Value::elements) {
            self.stops.push(required(Some(stop), self.spelling.stops)?);
        }
        Ok(())
    }

    pub(crate) fn read_temperature(&mut self, value: Option<Value<'_>>, losses: &mut Losses<'_>) {
        self.is_greedy = value.and_then(Value::number) == Some(0);
        losses.drop_any(value.filter(|_| !self.is_greedy), "temperature");
    }

    pub(crate) fn read_effort(&mut self, level: Option<Value<'_>>, losses: &mut Losses<'_>) {
        let Some(level) = level else { return };
        let is_it = |name: &str| level.text().is_some_and(|it| it.eq_ignore_ascii_case(name));
        match Effort::NAMES.into_iter().find(|(_, name)| is_it(name)) {
            Some((effort, _)) => self.effort = Some(effort),
            None => losses.drop(self.spelling.effort),
        }
    }

    /// Does what every writer needs done first. Gives what the answer's way back needs to know.
    pub(crate) fn fit(
        &mut self,
        target: &Target<'_>,
        losses: &mut Losses<'_>,
    ) -> Carried<(ToolNames, Ids)> {
        self.conversation.finish()?;
        if matches!(target.dialect, Dialect::Anthropic | Dialect::Gemini) {
            self.conversation.hoist_system_turns(losses);
        }
        let ids = self
            .conversation
            .fit_ids(target.platform == Platform::Mistral);
        let names = self.tools.fit(target.dialect, losses)?;
        for call in self.conversation.calls_mut() {
            call.name.fit(target.dialect);
        }
        if let Some(most) = target.output_limit {
            self.output_limit = self.output_limit.map(|limit| limit.min(most));
        }
        if target.adjustments.without_effort && self.effort.take().is_some() {
            losses.drop(self.spelling.effort);
        }
        // The large providers' recent models refuse any temperature.
        let may_refuse = !matches!(target.platform, Platform::Other | Platform::Mistral);
        if (may_refuse || target.adjustments.without_temperature) && self.is_greedy {
            self.is_greedy = false;
            losses.drop("temperature");
        }
        Ok((names, ids))
    }

    /// Writes the stop strings as the member `key`, if the target takes as many.
    pub(crate) fn write_stops(
        &self,
        key: &str,
        most: usize,
        losses: &mut Losses<'_>,
        out: &mut String,
    ) -> Carried {
        if self.stops.len() > most {
            return losses.refuse(self.spelling.stops);
        }
        if !self.stops.is_empty() {
            put_next!(out, "\"", key, "\":[");
            for stop in &self.stops {
                put_next!(out, "\"", stop, "\"");
            }
            put!(out, "]");
        }
        Ok(())
    }
}
