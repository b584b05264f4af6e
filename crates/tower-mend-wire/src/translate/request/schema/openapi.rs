//! From the OpenAPI subset of Gemini's `parameters` and `responseSchema` to JSON Schema.

use super::{DEEPEST, holds_schemas, names_schemas};
use crate::translate::index::Value;
use crate::translate::request::losses::is_snake_case_of;
use crate::translate::request::{Carried, Uncarried};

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

pub(crate) fn from_openapi(schema: Value<'_>) -> Carried<String> {
    let mut out = String::with_capacity(schema.json().len());
    write(schema, 0, &mut out)?;
    Ok(out)
}

fn write(schema: Value<'_>, depth: usize, out: &mut String) -> Carried {
    if depth > DEEPEST {
        return Err(Uncarried::because("a schema is nested too deeply"));
    }
    if schema.is_array() {
        put!(out, "[");
        for alternative in schema.elements() {
            put_next!(out, "");
            write(alternative, depth + 1, out)?;
        }
        put!(out, "]");
    } else if !schema.is_object() {
        put!(out, schema.json());
    } else if schema.get("nullable").is_some_and(Value::is_true) {
        put!(out, r#"{"anyOf":["#);
        write_keywords(schema, depth, out)?;
        put!(out, r#",{"type":"null"}]}"#);
    } else {
        write_keywords(schema, depth, out)?;
    }
    Ok(())
}

fn write_keywords(schema: Value<'_>, depth: usize, out: &mut String) -> Carried {
    put!(out, "{");
    for (key, value) in schema.members() {
        let mut known = COUNTS.into_iter().chain(OTHERS);
        let keyword = match key {
            "ref" => "$ref",
            "defs" => "$defs",
            _ if !key.contains('_') => key,
            _ => known.find(|it| is_snake_case_of(key, it)).unwrap_or(key),
        };
        let says_nothing = matches!(
            (keyword, value.json()),
            ("nullable" | "propertyOrdering", _)
                | (_, "null")
                | ("format", "\"enum\"")
                | ("type", "\"TYPE_UNSPECIFIED\"")
        );
        if says_nothing {
            continue;
        }
        put_next!(out, "\"", keyword, "\":");
        match keyword {
            "type" => out.extend(value.json().chars().map(|it| it.to_ascii_lowercase())),
            "$ref" => put!(out, value.json().replace("#/defs/", "#/$defs/")),
            "enum" if is_numeric(schema.kind()) => {
                put!(out, "[");
                value
                    .elements()
                    .for_each(|it| put_next!(out, as_number(it)));
                put!(out, "]");
            }
            _ if COUNTS.contains(&keyword) => put!(out, as_number(value)),
            _ if holds_schemas(keyword) => write(value, depth + 1, out)?,
            _ if names_schemas(keyword) => {
                put!(out, "{");
                for (name, inner) in value.members() {
                    put_next!(out, "\"", name, "\":");
                    write(inner, depth + 1, out)?;
                }
                put!(out, "}");
            }
            _ => put!(out, value.json()),
        }
    }
    put!(out, "}");
    Ok(())
}

fn is_numeric(kind: &str) -> bool {
    kind.eq_ignore_ascii_case("integer") || kind.eq_ignore_ascii_case("number")
}

fn as_number(value: Value<'_>) -> String {
    let number = value.number().map(|number| number.to_string());
    number.unwrap_or_else(|| value.json().to_owned())
}
