//! The subsets of JSON Schema that Anthropic and OpenAI take where they enforce one.

use serde_json::Value;

use super::{Verdict, list, string};

const FORMATS: [&str; 9] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uuid",
];

pub(super) fn check_anthropic(root: &Value) -> Verdict {
    schemas(root).into_iter().try_for_each(|schema| {
        let bounds = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength maxItems oneOf";
        for keyword in bounds.split(' ') {
            demand!(schema[keyword].is_null(), "For this type, property '{keyword}' is not supported");
        }
        demand!(schema["minItems"].as_u64() <= Some(1), "'minItems' values other than 0 or 1 are not supported");
        check_common(schema, "uri")
    })
}

/// `holder` has the schema under `key`, and says whether it is strict.
pub(super) fn check_openai(holder: &Value, key: &str) -> Verdict {
    if holder["strict"] != true {
        return Ok(());
    }
    schemas(&holder[key]).into_iter().try_for_each(|schema| {
        for keyword in ["oneOf", "allOf"] {
            demand!(
                schema[keyword].is_null(),
                "Invalid schema: '{keyword}' is not permitted"
            );
        }
        for (name, _) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = list(&schema["required"]).iter().any(|it| it == name);
            demand!(
                is_required,
                "Invalid schema: 'required' must include every key in properties"
            );
        }
        check_common(schema, "")
    })
}

fn check_common(schema: &Value, other_format: &str) -> Verdict {
    demand!(
        schema["type"] != "object" || schema["additionalProperties"] == false,
        "Invalid schema: 'additionalProperties' must be set to false"
    );
    let format = string(&schema["format"]);
    demand!(
        format.is_empty() || format == other_format || FORMATS.contains(&format),
        "Invalid schema: '{format}' is not a valid format"
    );
    let pattern = string(&schema["pattern"]);
    demand!(
        !["(?=", "(?!", "(?<=", "(?<!"]
            .iter()
            .any(|it| pattern.contains(it)),
        "Invalid schema: regex lookaround is not supported"
    );
    Ok(())
}

/// `root` and every schema inside it.
fn schemas(root: &Value) -> Vec<&Value> {
    let (mut found, mut open) = (Vec::new(), vec![root]);
    while let Some(schema) = open.pop() {
        found.push(schema);
        let named = ["properties", "$defs"]
            .into_iter()
            .filter_map(|it| schema[it].as_object());
        open.extend(named.flat_map(|it| it.values()));
        open.extend(list(&schema["anyOf"]).iter().chain(schema.get("items")));
    }
    found
}
