//! Whether a provider can hold its model to a schema.

use std::collections::{HashMap, HashSet};

use super::{DEEPEST, holds_schemas, is_combinator, names_schemas};
use crate::translate::index::{Index, Value};

/// Whose rules a schema is held to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Enforcer {
    Anthropic,
    OpenAi,
    Gemini,
}

/// What Anthropic limits over all the strict schemas of a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    schemas: usize,
    optional: usize,
    unions: usize,
}

/// `schema` as `enforcer` takes it, if that can enforce all of it.
///
/// An object that lists its properties is closed to others, as Anthropic and OpenAI demand. What
/// fits the closed schema fits the caller's.
pub(crate) fn enforceable(schema: &str, enforcer: Enforcer, census: &mut Census) -> Option<String> {
    let index = Index::new(schema)?;
    let root = index.root();
    let mut check = Check {
        enforcer,
        census: *census,
        definition: "#",
        references: HashMap::new(),
        open_objects: Vec::new(),
    };
    check.schema(root, 0)?;
    check.census.schemas += 1;
    let Census {
        schemas,
        optional,
        unions,
    } = check.census;
    let fits = match enforcer {
        Enforcer::Anthropic => schemas <= 20 && optional <= 24 && unions <= 16 && !check.recurses(),
        Enforcer::OpenAi => {
            root.kind() == "object" && !root.members().any(|(key, _)| is_combinator(key))
        }
        Enforcer::Gemini => true,
    };
    fits.then_some(())?;
    *census = check.census;
    let (mut closed, mut copied) = (String::with_capacity(schema.len() + 32), 0);
    for object in check.open_objects {
        let inside = object.as_ptr().addr() - schema.as_ptr().addr() + 1;
        put!(
            &mut closed,
            schema[copied..inside],
            r#""additionalProperties":false,"#
        );
        copied = inside;
    }
    Some(closed + &schema[copied..])
}

struct Check<'a> {
    enforcer: Enforcer,
    census: Census,
    /// The name of the definition that is being checked, or `#` outside any.
    definition: &'a str,
    references: HashMap<&'a str, Vec<&'a str>>,
    /// The objects to close, in the order in which they begin.
    open_objects: Vec<&'a str>,
}

impl<'a> Check<'a> {
    fn schema(&mut self, schema: Value<'a>, depth: usize) -> Option<()> {
        (depth <= DEEPEST).then_some(())?;
        if self.enforcer != Enforcer::Gemini && schema.is_object() {
            self.shape(schema)?;
        }
        for (keyword, value) in schema.members() {
            self.allows(keyword, value).then_some(())?;
            if holds_schemas(keyword) {
                let mut inner = value.elements();
                inner.try_for_each(|inner| self.schema(inner, depth + 1))?;
            } else if names_schemas(keyword) {
                let outer = self.definition;
                for (name, inner) in value.members() {
                    self.definition = if keyword == "properties" { outer } else { name };
                    self.schema(inner, depth + 1)?;
                }
                self.definition = outer;
            } else if keyword == "$ref" {
                let name = value.text()?.rsplit('/').next()?;
                self.references
                    .entry(self.definition)
                    .or_default()
                    .push(name);
            }
        }
        Some(())
    }

    fn shape(&mut self, schema: Value<'a>) -> Option<()> {
        let kinds = schema.get("type");
        let is = |kind| kinds.is_some_and(|it| it.elements().any(|it| it.text() == Some(kind)));
        let has = |keyword| schema.get(keyword).is_some();
        let is_openai = self.enforcer == Enforcer::OpenAi;
        let is_typed = ["type", "anyOf", "allOf", "$ref", "enum", "const"]
            .into_iter()
            .any(has);
        let has_siblings = has("$ref") && schema.members().count() > 1;
        (is_typed && !(is_openai && (has_siblings || (is("array") && !has("items")))))
            .then_some(())?;
        self.census.unions += usize::from(has("anyOf") || kinds.is_some_and(Value::is_array));
        if !is("object") {
            return Some(());
        }
        match schema.get("additionalProperties").map(Value::json) {
            Some("false") => {}
            None if has("properties") => self.open_objects.push(schema.json()),
            _ => return None,
        }
        let required = schema.get("required").into_iter().flat_map(Value::elements);
        let required: HashSet<_> = required.filter_map(Value::text).collect();
        let properties = schema
            .get("properties")
            .into_iter()
            .flat_map(Value::members);
        let optional = properties
            .filter(|(name, _)| !required.contains(name))
            .count();
        self.census.optional += optional;
        // To require them all would have the model invent values.
        (optional == 0 || !is_openai).then_some(())
    }

    fn allows(&self, keyword: &str, value: Value<'_>) -> bool {
        use Enforcer::{Anthropic, Gemini, OpenAi};
        match (keyword, self.enforcer) {
            ("not" | "if" | "patternProperties" | "dependentRequired" | "uniqueItems", _) => false,
            ("minItems", Anthropic) => matches!(value.json(), "0" | "1"),
            ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum", Anthropic) => false,
            ("multipleOf" | "maxItems" | "oneOf", Anthropic) => false,
            ("minLength" | "maxLength", Anthropic | Gemini) => false,
            ("oneOf" | "allOf", OpenAi) => false,
            ("pattern" | "const" | "allOf", Gemini) => false,
            _ => true,
        }
    }

    /// Whether some definition refers to itself, by any way.
    fn recurses(&self) -> bool {
        let mut referrers: HashMap<&str, usize> = HashMap::new();
        for name in self.references.values().flatten() {
            *referrers.entry(name).or_default() += 1;
        }
        // Take away whatever nothing refers to; only cycles remain.
        let names = self.references.keys().copied();
        let mut free: Vec<_> = names.filter(|name| !referrers.contains_key(name)).collect();
        while let Some(name) = free.pop() {
            for referred in self.references.get(name).into_iter().flatten() {
                let count = referrers.entry(referred).or_default();
                *count -= 1;
                free.extend((*count == 0).then_some(referred));
            }
        }
        referrers.values().any(|count| *count > 0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Enforcer::{Anthropic, Gemini, OpenAi};
    use super::*;

    fn takers(property: serde_json::Value, required: &[&str]) -> [bool; 3] {
        let node = json!({"type": "object", "required": ["next"],
            "properties": {"next": {"$ref": "#/$defs/Node"}}});
        let mut schema =
            json!({"type": "object", "required": required, "properties": {"a": property}});
        if schema.to_string().contains("$ref") {
            schema["$defs"] = json!({"Node": node});
        }
        [Anthropic, OpenAi, Gemini].map(|enforcer| {
            enforceable(&schema.to_string(), enforcer, &mut Census::default()).is_some()
        })
    }

    #[test]
    fn each_provider_enforces_its_own_subset() {
        let all = &["a"];
        assert_eq!(takers(json!({"type": "string"}), all), [true, true, true]);
        assert_eq!(takers(json!({"type": "string"}), &[]), [true, false, true]);
        assert_eq!(
            takers(json!({"type": "integer", "minimum": 1}), all),
            [false, true, true]
        );
        assert_eq!(
            takers(json!({"type": "string", "pattern": "a"}), all),
            [true, true, false]
        );
        assert_eq!(takers(json!({"type": "object"}), all), [false, false, true]);
        assert_eq!(
            takers(json!({"$ref": "#/$defs/Node"}), all),
            [false, true, true]
        );
    }

    #[test]
    fn a_property_named_like_a_keyword_is_no_keyword() {
        let schema =
            r#"{"type":"object","properties":{"minimum":{"type":"object","properties":{}}}}"#;
        let closed = enforceable(schema, Anthropic, &mut Census::default()).unwrap();
        let closed: serde_json::Value = serde_json::from_str(&closed).unwrap();
        assert_eq!(closed["additionalProperties"], false);
        assert_eq!(
            closed["properties"]["minimum"]["additionalProperties"],
            false
        );
    }
}
