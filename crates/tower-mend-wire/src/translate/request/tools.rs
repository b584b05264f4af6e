//! The caller's tools, as plain functions under names that the target takes.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::{Capabilities, Text};
use crate::fit::{Drops, Ineligible, Result};
use crate::json::{Encode, Escaped, Raw, Value, object, unescape};
use crate::translate::ids::{base62, digest, is_identifier, is_identifier_byte};

const LONGEST_NAME: usize = 64;

/// The namespace of the tools that are in no other.
const DEFAULT_NAMESPACE: &str = "functions";

/// The one parameter of the function that stands for a tool which takes free text.
pub(crate) const CUSTOM_INPUT: &str = "input";

#[derive(Default)]
pub(crate) struct Tools<'a> {
    pub(crate) list: Vec<Tool<'a>>,
    pub(crate) choice: Choice,
    /// The tools that the choice is limited to; empty for all.
    pub(crate) allowed: Vec<Name<'a>>,
    pub(crate) single_call: bool,
    /// Filled when the request is prepared for a target.
    pub(crate) renamed: ToolNames,
}

pub(crate) struct Tool<'a> {
    pub(crate) name: Name<'a>,
    pub(crate) description: Option<Text<'a>>,
    /// JSON text of a schema with an object at its root.
    pub(crate) parameters: Cow<'a, str>,
    /// Whether that root has alternatives, which only Gemini takes.
    pub(crate) has_root_union: bool,
    pub(crate) has_properties: bool,
    pub(crate) strict: Strict,
    pub(crate) kind: ToolKind,
}

/// Whether the model is held to a tool's schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strict {
    No,
    /// Responses does this by default, and does without for a schema that it cannot enforce.
    IfPossible,
    Yes,
}

impl Strict {
    /// What a tool's `strict` asks for, where leaving it out means `default`.
    pub(crate) fn of(field: Option<Value<'_>>, default: Self) -> Self {
        let asked = |it: Value<'_>| if it.is_true() { Self::Yes } else { Self::No };
        field.map_or(default, asked)
    }
}

impl<'a> Tool<'a> {
    /// A function whose parameters have this `schema`.
    pub(crate) fn function(
        name: Name<'a>,
        description: Option<Value<'a>>,
        schema: Option<Value<'a>>,
    ) -> Result<Self> {
        let parameters = match schema {
            None => r#"{"type":"object","properties":{}}"#.into(),
            Some(schema) if !schema.is_object() => return Err(Ineligible::part("parameters")),
            Some(schema) if schema.get("type").is_some() => schema.json().into(),
            Some(schema) => crate::json::set(schema.json(), "type", "\"object\"").into(),
        };
        let description = description
            .and_then(Value::text)
            .filter(|it| !it.is_empty());
        Ok(Self {
            name,
            description: description.map(|text| Escaped(text.into())),
            parameters,
            has_root_union: schema.is_some_and(crate::fit::is_union),
            has_properties: schema.is_none_or(|it| it.get("properties").is_some()),
            strict: Strict::No,
            kind: ToolKind::Function,
        })
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.strict != Strict::No
    }

    /// Its declaration, with the schema under `key`. That says `strict` only if it `is_strict`.
    pub(crate) fn declaration(&self, key: &'static str, is_strict: bool) -> impl Encode {
        object! { move
            "name": self.name.flat,
            "description"?: self.description,
            "strict"?: is_strict.then_some(true),
            key: Raw(&self.parameters),
        }
    }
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
    pub(crate) own: &'a str,
    /// What the target is told, once the name has been fitted.
    pub(crate) flat: Text<'a>,
}

impl<'a> Name<'a> {
    pub(crate) fn new(own: &'a str) -> Self {
        Self::within(None, own)
    }

    pub(crate) fn within(namespace: Option<&'a str>, own: &'a str) -> Self {
        // A call to a deferred tool that is in no namespace gives the tool's own name as its
        // namespace.
        let flat = match namespace.filter(|space| ![DEFAULT_NAMESPACE, own].contains(space)) {
            Some(space) => format!("{space}__{own}").into(),
            None => own.into(),
        };
        Self {
            namespace,
            own,
            flat: Escaped(flat),
        }
    }

    /// Replaces a name that the target would refuse. The new one depends on the old one alone, so a
    /// call in the history and its declaration get the same.
    pub(super) fn fit(&mut self, target: &Capabilities) {
        let is_letter = |first: char| first.is_ascii_alphabetic() || first == '_';
        let starts_well = !target.names_start_with_letter || self.flat.0.starts_with(is_letter);
        if starts_well && is_identifier(&self.flat.0, LONGEST_NAME) {
            return;
        }
        let name = unescape(&self.flat.0);
        let tail = base62(digest([&name]));
        let kept = name.bytes().take(LONGEST_NAME - tail.len() - 2);
        let kept = kept.map(|byte| char::from(if is_identifier_byte(byte) { byte } else { b'_' }));
        let start = if starts_well { "" } else { "_" };
        self.flat.0 = format!("{start}{}_{tail}", kept.collect::<String>()).into();
    }
}

/// How the caller declared the tools that the target knows differently, by the target's names.
pub(crate) type ToolNames = HashMap<String, DeclaredTool>;

#[derive(Clone, Debug, Default)]
pub(crate) struct DeclaredTool {
    pub(crate) namespace: Option<String>,
    /// Escaped.
    pub(crate) name: String,
    pub(crate) kind: ToolKind,
}

impl<'a> Tools<'a> {
    /// Removes repeated declarations, since a tool search may find a tool that is already declared.
    pub(crate) fn keep_last_of_each_name(&mut self) {
        let mut seen = HashSet::new();
        self.list.reverse();
        self.list
            .retain(|tool| seen.insert((tool.name.namespace, tool.name.own)));
        self.list.reverse();
    }

    /// Gives the tools names that the target takes, and a choice that it can be told.
    pub(super) fn fit(&mut self, target: &Capabilities, drops: &mut Drops<'_>) -> Result {
        for Tool { name, kind, .. } in &mut self.list {
            name.fit(target);
            if *kind != ToolKind::Function || name.namespace.is_some() || name.flat.0 != name.own {
                let declared = DeclaredTool {
                    namespace: name.namespace.map(str::to_owned),
                    name: name.own.to_owned(),
                    kind: *kind,
                };
                self.renamed.insert(name.flat.0.to_string(), declared);
            }
        }
        if !self.renamed.is_empty() && self.names().len() < self.list.len() {
            return Err(Ineligible::because("two tools would have the same name"));
        }
        self.allowed.iter_mut().for_each(|name| name.fit(target));
        self.fit_choice(target, drops)
    }

    fn fit_choice(&mut self, target: &Capabilities, drops: &mut Drops<'_>) -> Result {
        if self.allowed.is_empty() {
            return match self.choice == Choice::Required && self.list.is_empty() {
                true => Err(Ineligible::part("tool_choice")),
                false => Ok(()),
            };
        }
        let allowed: HashSet<_> = self.allowed.iter().map(|name| &*name.flat.0).collect();
        if !allowed.is_subset(&self.names()) {
            return Err(Ineligible::part("tool_choice"));
        }
        if self.forced().is_some() {
            return Ok(());
        }
        // A target with no list of allowed tools is offered only those. The model has the same
        // choice, but the prompt cache misses.
        if allowed.len() < self.list.len() {
            if target.allowed_tools {
                return Ok(());
            }
            self.list
                .retain(|tool| allowed.contains(&*tool.name.flat.0));
            drops.add("tools.not_allowed");
        }
        self.allowed.clear();
        Ok(())
    }

    fn names(&self) -> HashSet<&str> {
        self.list.iter().map(|tool| &*tool.name.flat.0).collect()
    }

    /// Whether the answer may have one call and no more.
    pub(crate) fn allow_one_call(&self) -> bool {
        self.single_call && self.choice != Choice::None && !self.list.is_empty()
    }

    /// The one tool that must be called.
    pub(crate) fn forced(&self) -> Option<&Text<'a>> {
        match (self.choice, &self.allowed[..]) {
            (Choice::Required, [name]) => Some(&name.flat),
            _ => None,
        }
    }
}

impl Choice {
    /// The choice that OpenAI's dialects give this name.
    pub(crate) fn named(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "required" | "any" => Ok(Self::Required),
            _ => Err(Ineligible::part("tool_choice")),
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
