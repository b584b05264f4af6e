//! From the OpenAPI subset of Gemini's `parameters` and `responseSchema` to JSON Schema.

use std::collections::HashMap;

use super::{DEEPEST, holds_schemas, names_schemas};
use crate::fit::{Ineligible, Result};
use crate::json::{Array, Encode, Escaped, ObjectWriter, Raw, Value, is_snake_case_of, object};

/// Protobuf writes these as strings.
const COUNTS: [&str; 6] = [
    "maxItems",
    "maxLength",
    "maxProperties",
    "minItems",
    "minLength",
    "minProperties",
];
const OTHERS: [&str; 3] = ["additionalProperties", "anyOf", "propertyOrdering"];

pub(crate) fn from_openapi(schema: Value<'_>) -> Result<String> {
    match is_shallow(schema, 2 * DEEPEST) {
        true => Ok(Converted(schema).to_json()),
        false => Err(Ineligible::because("a schema is nested too deeply")),
    }
}

fn is_shallow(value: Value<'_>, levels: usize) -> bool {
    let mut members = value.members().map(|(_, inner)| inner);
    let fits = |inner| levels > 0 && is_shallow(inner, levels - 1);
    members.all(fits) && (!value.is_array() || value.elements().all(fits))
}

/// A schema, or a list of them.
struct Converted<'a>(Value<'a>);

impl Encode for Converted<'_> {
    fn encode(&self, out: &mut String) {
        let Self(schema) = *self;
        if schema.is_array() {
            Array(schema.elements().map(Self)).encode(out);
        } else if !schema.is_object() {
            Raw(schema.json()).encode(out);
        } else if schema.get("nullable").is_some_and(Value::is_true) {
            let mut union = ObjectWriter::new(out);
            let mut alternatives = union.array("anyOf");
            write_keywords(schema, alternatives.object());
            alternatives.push(object! { "type": "null" });
        } else {
            write_keywords(schema, ObjectWriter::new(out));
        }
    }
}

fn write_keywords(schema: Value<'_>, mut out: ObjectWriter<'_>) {
    let kind = schema.kind();
    let is_numeric = kind.eq_ignore_ascii_case("integer") || kind.eq_ignore_ascii_case("number");
    // Other providers' models write properties in the order of the schema's text.
    let ordering = schema.named("propertyOrdering").flat_map(Value::elements);
    let ranks: HashMap<_, _> = ordering.filter_map(Value::text).zip(0_usize..).collect();
    for (key, value) in schema.members() {
        let mut known = COUNTS.into_iter().chain(OTHERS);
        let keyword = match key {
            "ref" => "$ref",
            "defs" => "$defs",
            _ => known.find(|it| is_snake_case_of(key, it)).unwrap_or(key),
        };
        let key = Escaped(keyword);
        match (keyword, value.json()) {
            ("nullable" | "propertyOrdering", _) | (_, "null") => &mut out,
            ("format", "\"enum\"") | ("type", "\"TYPE_UNSPECIFIED\"") => &mut out,
            ("type", kind) => out.member(key, Raw(kind.to_ascii_lowercase())),
            ("$ref", path) => out.member(key, Raw(path.replace("#/defs/", "#/$defs/"))),
            ("enum", _) if is_numeric => out.member(key, Array(value.elements().map(as_number))),
            _ if COUNTS.contains(&keyword) => out.member(key, as_number(value)),
            _ if holds_schemas(keyword) => out.member(key, Converted(value)),
            _ if names_schemas(keyword) => {
                let (mut named, mut members) = (out.object(key), Vec::from_iter(value.members()));
                members.sort_by_key(|(name, _)| ranks.get(name).unwrap_or(&usize::MAX));
                for (name, inner) in members {
                    named.member(Escaped(name), Converted(inner));
                }
                continue;
            }
            (_, json) => out.member(key, Raw(json)),
        };
    }
}

fn as_number(value: Value<'_>) -> Raw<String> {
    let number = value.number().map(|number| number.to_string());
    Raw(number.unwrap_or_else(|| value.json().to_owned()))
}
