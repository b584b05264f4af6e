//! JSON Schemas, of which each provider takes its own subset.

mod openapi;
mod strict;

use crate::json;
use crate::translate::index::Value;
use crate::translate::output::Escaped;

pub(crate) use self::openapi::from_openapi;
pub(crate) use self::strict::{Census, Enforcer, enforceable};
use super::{Carried, Losses, Name, Tool, ToolKind, Uncarried};

/// Deeper than any provider allows, and shallow enough to recurse over.
const DEEPEST: usize = 64;

/// Whether a keyword's value is a schema or a list of them.
fn holds_schemas(keyword: &str) -> bool {
    matches!(
        keyword,
        "items" | "prefixItems" | "anyOf" | "oneOf" | "allOf" | "not" | "additionalProperties"
    )
}

/// Whether a keyword's value is an object of schemas.
fn names_schemas(keyword: &str) -> bool {
    matches!(keyword, "properties" | "$defs" | "definitions")
}

fn is_combinator(keyword: &str) -> bool {
    matches!(keyword, "anyOf" | "any_of" | "oneOf" | "allOf")
}

impl<'a> Tool<'a> {
    /// A function whose parameters have this `schema`.
    pub(crate) fn function(
        name: Name<'a>,
        description: Option<Value<'a>>,
        schema: Option<Value<'a>>,
    ) -> Carried<Self> {
        let parameters: Escaped<'_> = match schema {
            None => r#"{"type":"object","properties":{}}"#.into(),
            Some(schema) if !schema.is_object() => return Err(Uncarried::part("parameters")),
            Some(schema) if schema.get("type").is_some() => schema.json().into(),
            Some(schema) => json::set(schema.json(), "type", "\"object\"").into(),
        };
        let mut keywords = schema.into_iter().flat_map(Value::members);
        Ok(Self {
            name,
            description: description.and_then(Value::text).map(Into::into),
            parameters,
            has_root_choice: keywords.any(|(keyword, _)| is_combinator(keyword)),
            strict: false,
            kind: ToolKind::Function,
        })
    }

    /// Writes its name and description, which every dialect spells alike.
    pub(crate) fn write_heading(&self, out: &mut String) {
        put_next!(out, r#""name":""#, self.name.flat, "\"");
        if let Some(description) = self.description.as_ref().filter(|it| !it.is_empty()) {
            put!(out, r#","description":""#, description, "\"");
        }
    }

    /// The schema for `enforcer` to hold calls to, if the tool is strict and stays so.
    pub(crate) fn strict_parameters(
        &self,
        enforcer: Enforcer,
        census: &mut Census,
        losses: &mut Losses<'_>,
    ) -> Carried<Option<String>> {
        match self.strict {
            true => keep_strict(&self.parameters, enforcer, census, losses),
            false => Ok(None),
        }
    }
}

/// A strict `schema` for `enforcer`, or `None` if it cannot be one and the user allows that.
pub(crate) fn keep_strict(
    schema: &str,
    enforcer: Enforcer,
    census: &mut Census,
    losses: &mut Losses<'_>,
) -> Carried<Option<String>> {
    match enforceable(schema, enforcer, census) {
        None => losses.refuse("strict").map(|()| None),
        schema => Ok(schema),
    }
}
