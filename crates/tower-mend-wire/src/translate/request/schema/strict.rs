//! Whether a provider can hold its model to a schema.

use std::collections::{HashMap, HashSet};

use super::{DEEPEST, holds_schemas, names_schemas};
use crate::fit::is_union;
use crate::json::{Array, Patch, Raw, Tree, Value, unescape};

/// The part of JSON Schema that one provider can enforce.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subset {
    Anthropic,
    OpenAi,
    Gemini,
}

/// What Anthropic limits over all the strict schemas of a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    schemas: usize,
    optional: usize,
    unions: usize,
}

/// Why a schema is outside a subset.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unenforceable {
    /// The schema would be within the subset but for this keyword.
    Keyword(String),
    /// What else is wrong with the schema, in words that can follow "a schema with".
    Shape(&'static str),
}

/// The largest whole number that JavaScript holds exactly. zod bounds every integer by it.
const SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

/// The formats of strings that OpenAI enforces. Anthropic adds `uri`.
const FORMATS: &str = "date date-time duration email hostname ipv4 ipv6 time uuid";

/// `schema` within `subset`, and the keywords that were taken out to that end: those that
/// constrain nothing, and those that `may_drop` lets go.
///
/// An object that lists its properties is closed to others, as Anthropic and OpenAI demand. What
/// fits the closed schema fits the caller's.
pub(crate) fn enforceable(
    schema: &str,
    subset: Subset,
    totals: &mut Totals,
    may_drop: &dyn Fn(&str) -> bool,
) -> Result<(String, Vec<String>), Unenforceable> {
    let tree = Tree::parse(schema).ok_or(Unenforceable::Shape("no `type`"))?;
    let root = tree.root();
    let mut check = StrictCheck {
        subset,
        may_drop,
        totals: *totals,
        definition: "#",
        references: HashMap::new(),
        patch: Patch::new(root),
        dropped: Vec::new(),
    };
    check.schema(root, 0)?;
    check.totals.schemas += 1;
    let Totals {
        schemas,
        optional,
        unions,
    } = check.totals;
    match subset {
        Subset::Anthropic => {
            require(!check.recurses(), "a recursive `$ref`")?;
            let is_small = schemas <= 20 && optional <= 24 && unions <= 16;
            require(is_small, "so many others, optional properties or unions")?;
        }
        Subset::OpenAi => {
            let is_object = root.kind() == "object" && !is_union(root);
            require(is_object, "anything but one object at its root")?;
        }
        Subset::Gemini => {}
    }
    *totals = check.totals;
    let fitted = check.patch.finish().unwrap_or_else(|| schema.to_owned());
    Ok((fitted, check.dropped))
}

fn require(holds: bool, fault: &'static str) -> Result<(), Unenforceable> {
    holds.then_some(()).ok_or(Unenforceable::Shape(fault))
}

struct StrictCheck<'a> {
    subset: Subset,
    may_drop: &'a dyn Fn(&str) -> bool,
    totals: Totals,
    /// The name of the definition that is being checked, or `#` outside any.
    definition: &'a str,
    references: HashMap<&'a str, Vec<&'a str>>,
    patch: Patch<'a>,
    dropped: Vec<String>,
}

impl<'a> StrictCheck<'a> {
    fn schema(&mut self, schema: Value<'a>, depth: usize) -> Result<(), Unenforceable> {
        require(depth <= DEEPEST, "so many levels")?;
        if self.subset != Subset::Gemini && schema.is_object() {
            self.shape(schema, depth)?;
        }
        for (keyword, value) in schema.members() {
            if keyword == "const" && self.subset == Subset::Gemini {
                self.patch.remove(value);
                self.patch.add(schema, "enum", Array([Raw(value.json())]));
            } else if !self.subset.has(keyword, value) {
                require(keyword != "oneOf", "`oneOf`")?;
                require(keyword != "allOf", "`allOf`")?;
                if !constrains_nothing(keyword, value) && !(self.may_drop)(keyword) {
                    return Err(Unenforceable::Keyword(keyword.to_owned()));
                }
                self.patch.remove(value);
                self.dropped.push(keyword.to_owned());
            } else if holds_schemas(keyword) {
                let mut inner = value.elements();
                inner.try_for_each(|inner| self.schema(inner, depth + 1))?;
            } else if names_schemas(keyword) {
                let outer = self.definition;
                for (name, inner) in value.members() {
                    self.definition = if keyword == "properties" { outer } else { name };
                    self.schema(inner, depth + 1)?;
                }
                self.definition = outer;
            } else if let ("$ref", Some(path)) = (keyword, value.text()) {
                let referred = self.references.entry(self.definition).or_default();
                referred.extend(path.rsplit('/').next());
            }
        }
        Ok(())
    }

    fn shape(&mut self, schema: Value<'a>, depth: usize) -> Result<(), Unenforceable> {
        let is = |kind| schema.list("type").any(|it| it.text() == Some(kind));
        let has = |keyword| schema.get(keyword).is_some();
        let is_openai = self.subset == Subset::OpenAi;
        let typing = ["type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"];
        require(typing.into_iter().any(has), "a value of any `type`")?;
        if is_openai {
            let has_siblings = has("$ref") && schema.members().count() > 1;
            require(!has_siblings, "other keywords beside a `$ref`")?;
            require(!is("array") || has("items"), "an array without `items`")?;
        }
        self.totals.unions += usize::from(has("anyOf") || schema.list("type").count() > 1);
        if !is("object") {
            return Ok(());
        }
        // A tool may take nothing, but an inner object with no properties is meant to hold any.
        let is_listed = |properties: Value<'_>| depth == 0 || properties.members().next().is_some();
        match schema.get("additionalProperties").map(Value::json) {
            Some("false") => {}
            None if schema.get("properties").is_some_and(is_listed) => {
                self.patch.set(schema, "additionalProperties", false)
            }
            _ => return Err(Unenforceable::Shape("`additionalProperties`")),
        }
        let required: HashSet<_> = schema.list("required").filter_map(Value::text).collect();
        let properties = schema.list("properties").flat_map(Value::members);
        let optional = properties.filter(|(name, _)| !required.contains(name));
        let optional = optional.count();
        self.totals.optional += optional;
        // To require them all would have the model invent values.
        require(optional == 0 || !is_openai, "an optional property")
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

impl Subset {
    fn has(self, keyword: &str, value: Value<'_>) -> bool {
        use Subset::{Anthropic, Gemini, OpenAi};
        let text = value.text().unwrap_or_default();
        match (keyword, self) {
            ("not" | "if" | "then" | "else" | "contains" | "uniqueItems", _) => false,
            ("patternProperties" | "dependentRequired" | "dependentSchemas", _) => false,
            ("propertyNames" | "minProperties" | "maxProperties", _) => false,
            ("minItems", Anthropic) => matches!(value.json(), "0" | "1"),
            ("minimum" | "maximum" | "maxItems" | "oneOf", Anthropic) => false,
            ("exclusiveMinimum" | "exclusiveMaximum" | "multipleOf", Anthropic | Gemini) => false,
            ("minLength" | "maxLength", Anthropic | Gemini) => false,
            ("oneOf" | "allOf", OpenAi) | ("pattern" | "allOf", Gemini) => false,
            ("format", Anthropic) if text == "uri" => true,
            ("format", Anthropic | OpenAi) => FORMATS.split(' ').any(|known| known == text),
            ("pattern", _) => is_plain_pattern(&unescape(text), self == OpenAi),
            _ => true,
        }
    }
}

/// Whether a regular expression has no lookaround and no back-reference.
fn is_plain_pattern(pattern: &str, allows_boundaries: bool) -> bool {
    let mut rest = pattern.as_bytes();
    loop {
        rest = match rest {
            [] => return true,
            [b'\\', b'1'..=b'9' | b'k', ..] => return false,
            [b'\\', b'b' | b'B', ..] if !allows_boundaries => return false,
            [b'(', b'?', b'=' | b'!', ..] | [b'(', b'?', b'<', b'=' | b'!', ..] => return false,
            [b'\\', _, rest @ ..] | [_, rest @ ..] => rest,
        };
    }
}

fn constrains_nothing(keyword: &str, value: Value<'_>) -> bool {
    let number = value.json().parse().unwrap_or(f64::NAN);
    match keyword {
        "minimum" | "exclusiveMinimum" => number <= -SAFE_INTEGER,
        "maximum" | "exclusiveMaximum" => number >= SAFE_INTEGER,
        "minLength" | "minProperties" => number == 0.0,
        "uniqueItems" => !value.is_true(),
        "format" => matches!(value.text(), Some("int32" | "int64" | "float" | "double")),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Subset::{Anthropic, Gemini, OpenAi};
    use super::*;

    fn takers(property: serde_json::Value, required: &[&str]) -> [bool; 3] {
        let node = json!({"type": "object", "required": ["next"],
            "properties": {"next": {"$ref": "#/$defs/Node"}}});
        let mut schema =
            json!({"type": "object", "required": required, "properties": {"a": property}});
        if schema.to_string().contains("$ref") {
            schema["$defs"] = json!({"Node": node});
        }
        [Anthropic, OpenAi, Gemini].map(|subset| {
            enforceable(&schema.to_string(), subset, &mut Totals::default(), &|_| {
                false
            })
            .is_ok()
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
        let schema = r#"{"type":"object","properties":
            {"minimum":{"type":"object","properties":{"a":{"type":"string"}}}}}"#;
        let (closed, _) =
            enforceable(schema, Anthropic, &mut Totals::default(), &|_| false).unwrap();
        let closed: serde_json::Value = serde_json::from_str(&closed).unwrap();
        assert_eq!(closed["additionalProperties"], false);
        assert_eq!(
            closed["properties"]["minimum"]["additionalProperties"],
            false
        );
    }
}
