//! The caller's tools, as plain functions under names that the target takes.

use std::collections::{HashMap, HashSet};

use super::{Carried, Losses, Uncarried};
use crate::Dialect;
use crate::json::unescape;
use crate::translate::ids::{digest, is_word, is_word_byte, letters};
use crate::translate::output::Escaped;

const LONGEST_NAME: usize = 64;

/// The one parameter of the function that stands for a tool which takes free text.
pub(crate) const CUSTOM_INPUT: &str = "input";

#[derive(Default)]
pub(crate) struct Tools<'a> {
    pub(crate) list: Vec<Tool<'a>>,
    pub(crate) choice: Choice,
    /// The tools that the choice is limited to; empty for all.
    pub(crate) allowed: Vec<Name<'a>>,
    pub(crate) single_call: bool,
}

pub(crate) struct Tool<'a> {
    pub(crate) name: Name<'a>,
    pub(crate) description: Option<Escaped<'a>>,
    /// JSON text of a schema with an object at its root.
    pub(crate) parameters: Escaped<'a>,
    /// Whether that root has alternatives, which only Gemini takes.
    pub(crate) has_root_choice: bool,
    pub(crate) strict: bool,
    pub(crate) kind: ToolKind,
}

/// What the caller declared. The target sees a function in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ToolKind {
    #[default]
    Function,
    /// It takes free text.
    Custom,
    /// It finds more of the caller's tools.
    Search,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Choice {
    #[default]
    Auto,
    None,
    Required,
}

pub(crate) struct Name<'a> {
    namespace: Option<&'a str>,
    own: &'a str,
    /// What the target is told, once the name has been fitted.
    pub(crate) flat: Escaped<'a>,
}

impl<'a> Name<'a> {
    pub(crate) fn new(own: &'a str) -> Self {
        Self::within(None, own)
    }

    pub(crate) fn within(namespace: Option<&'a str>, own: &'a str) -> Self {
        let flat = namespace.map_or(own.into(), |space| format!("{space}__{own}").into());
        Self {
            namespace,
            own,
            flat,
        }
    }

    pub(crate) fn is_in(&self, namespace: &str) -> bool {
        self.namespace == Some(namespace)
    }

    /// The result depends on the name alone, so that history and declarations agree.
    pub(super) fn fit(&mut self, dialect: Dialect) {
        let starts_well = dialect != Dialect::Gemini
            || self
                .flat
                .starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        if starts_well && is_word(&self.flat, LONGEST_NAME) {
            return;
        }
        let name = unescape(&self.flat);
        let tail = letters(digest([&name]));
        let kept = name.bytes().take(LONGEST_NAME - tail.len() - 2);
        let kept = kept.map(|byte| char::from(if is_word_byte(byte) { byte } else { b'_' }));
        let start = if starts_well { "" } else { "_" };
        self.flat = format!("{start}{}_{tail}", kept.collect::<String>()).into();
    }
}

/// How the caller declared the tools that the target knows differently, by the target's names.
pub(crate) type ToolNames = HashMap<String, Declared>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Declared {
    pub(crate) namespace: Option<String>,
    /// Escaped.
    pub(crate) name: String,
    pub(crate) kind: ToolKind,
}

impl<'a> Tools<'a> {
    /// A search may find a tool that is already there.
    pub(crate) fn keep_last_of_each_name(&mut self) {
        let mut seen = HashSet::new();
        self.list.reverse();
        self.list
            .retain(|tool| seen.insert((tool.name.namespace, tool.name.own)));
        self.list.reverse();
    }

    /// Lets `choice` fall only on the tools with these `names`.
    pub(crate) fn limit_to(&mut self, names: Vec<Name<'a>>, choice: Choice) {
        self.choice = if names.is_empty() {
            Choice::None
        } else {
            choice
        };
        self.allowed = names;
    }

    pub(super) fn fit(&mut self, dialect: Dialect, losses: &mut Losses<'_>) -> Carried<ToolNames> {
        let mut renamed = ToolNames::new();
        for tool in &mut self.list {
            tool.name.fit(dialect);
            if tool.has_root_choice && dialect != Dialect::Gemini {
                return Err(Uncarried::because(
                    "a tool's schema with `anyOf`, `oneOf` or `allOf` at its root cannot be carried",
                ));
            }
            if tool.kind != ToolKind::Function || tool.name.flat != tool.name.own {
                let declared = Declared {
                    namespace: tool.name.namespace.map(str::to_owned),
                    name: tool.name.own.to_owned(),
                    kind: tool.kind,
                };
                renamed.insert(tool.name.flat.to_string(), declared);
            }
        }
        if !renamed.is_empty() && self.names().len() < self.list.len() {
            return Err(Uncarried::because("two tools would have the same name"));
        }
        self.allowed.iter_mut().for_each(|name| name.fit(dialect));
        self.fit_choice(dialect, losses)?;
        Ok(renamed)
    }

    fn fit_choice(&mut self, dialect: Dialect, losses: &mut Losses<'_>) -> Carried {
        if self.allowed.is_empty() {
            return match self.choice == Choice::Required && self.list.is_empty() {
                true => Err(Uncarried::part("tool_choice")),
                false => Ok(()),
            };
        }
        let allowed: HashSet<_> = self.allowed.iter().map(|name| &*name.flat).collect();
        if !allowed.is_subset(&self.names()) {
            return Err(Uncarried::part("tool_choice"));
        }
        if self.forced().is_some() {
            return Ok(());
        }
        // Anthropic has no such limit, and compatible servers ignore Chat's. To offer only the
        // allowed tools comes to the same.
        if allowed.len() < self.list.len() {
            if !matches!(dialect, Dialect::Anthropic | Dialect::Chat) {
                return Ok(());
            }
            self.list.retain(|tool| allowed.contains(&*tool.name.flat));
            losses.drop("tools.not_allowed");
        }
        self.allowed.clear();
        Ok(())
    }

    fn names(&self) -> HashSet<&str> {
        self.list.iter().map(|tool| &*tool.name.flat).collect()
    }

    /// The one tool that must be called.
    pub(crate) fn forced(&self) -> Option<&str> {
        match (self.choice, &self.allowed[..]) {
            (Choice::Required, [name]) => Some(&name.flat),
            _ => None,
        }
    }
}

impl Choice {
    /// The choice that OpenAI's dialects give this name.
    pub(crate) fn named(name: &str) -> Carried<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "required" | "any" => Ok(Self::Required),
            _ => Err(Uncarried::part("tool_choice")),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Required => "required",
        }
    }
}
