//! What OpenAI's two dialects have in common.

use crate::fit::{Drops, Ineligible, Result, required};
use crate::json::{Escaped, Object, ObjectWriter, Raw, Value, members};
use crate::translate::answer::Usage;
use crate::translate::ids::is_word;
use crate::translate::request::{Name, OutputFormat, Strict, Tool};

/// Reads a function's declaration.
pub(crate) fn function<'a>(
    function: Value<'a>,
    namespace: Option<&'a str>,
    by_default: Strict,
    drops: &mut Drops<'_>,
) -> Result<Tool<'a>> {
    let names = [
        "name",
        "description",
        "parameters",
        "strict",
        "output_schema",
        "type",
    ];
    let [name, description, schema, strict, output, _] = drops.fields(function, names)?;
    drops.add_if_set(output, "output_schema");
    let name = Name::within(namespace, required(name, "name")?);
    Ok(Tool {
        strict: Strict::of(strict, by_default),
        ..Tool::function(name, description, schema)?
    })
}

/// Reads an output format of this `kind`, whose schema is in `holder`.
pub(crate) fn format<'a>(
    kind: &str,
    holder: Option<Value<'a>>,
    drops: &mut Drops<'_>,
) -> Result<Option<OutputFormat<'a>>> {
    let names = ["name", "description", "schema", "strict", "type"];
    let [name, description, schema, strict, _] = drops.fields(holder, names)?;
    Ok(match (kind, schema) {
        ("text", _) => None,
        ("json_object" | "json_schema", None) => Some(OutputFormat::AnyJson),
        ("json_schema" | "json_object", Some(schema)) => Some(OutputFormat::Schema {
            name: name.and_then(Value::text),
            description: description.and_then(Value::text),
            schema: schema.json().into(),
            strict: strict.is_some_and(Value::is_true),
        }),
        (other, _) => return Err(Ineligible::part(other)),
    })
}

/// Writes an output format. Chat has a schema's members one level down, under `nest`.
pub(crate) fn write_format(
    format: &OutputFormat<'_>,
    nest: Option<&str>,
    mut out: ObjectWriter<'_>,
) {
    let OutputFormat::Schema {
        name,
        description,
        schema,
        strict,
    } = format
    else {
        out.member("type", "json_object");
        return;
    };
    let write = |out: &mut ObjectWriter<'_>| {
        members!(
            out,
            "name": name.filter(|name| is_word(name, 64)).unwrap_or("output"),
            "description"?: description.map(Escaped),
            "strict": strict,
            "schema": Raw(schema),
        );
    };
    out.member("type", "json_schema");
    match nest {
        Some(key) => write(&mut out.object(key)),
        None => write(&mut out),
    }
}

/// A dialect's names for input tokens, their details, output tokens and theirs.
pub(crate) type UsageNames = [&'static str; 4];

pub(crate) fn read_usage(holder: &Object<'_>, names: UsageNames) -> Option<Usage> {
    let counts = Object::parse(holder.get("usage")?)?;
    let (of_input, of_output) = (counts.object(names[1]), counts.object(names[3]));
    let (input, output) = (
        counts.number(names[0])?,
        counts.number(names[2]).unwrap_or(0),
    );
    // DeepSeek and Mistral have their own names for cached tokens.
    let cached = ["prompt_cache_hit_tokens", "num_cached_tokens"].map(|name| counts.number(name));
    let cached = of_input.number("cached_tokens").or(cached[0]).or(cached[1]);
    // xAI and Gemini count reasoning only in the total.
    let beyond_input = counts
        .number("total_tokens")
        .map(|total| total.saturating_sub(input));
    Some(Usage {
        input,
        cache_read: cached.unwrap_or(0),
        cache_written: of_input.number("cache_write_tokens").unwrap_or(0),
        output: output.max(beyond_input.unwrap_or(0)),
        reasoning: of_output.number("reasoning_tokens").unwrap_or(0),
    })
}

pub(crate) fn write_usage(usage: Usage, names: UsageNames, out: &mut String) {
    put!(
        out,
        r#","usage":{""#,
        names[0],
        "\":",
        usage.input,
        ",\"",
        names[1]
    );
    put!(out, r#"":{"cached_tokens":"#, usage.cache_read);
    put!(
        out,
        r#","cache_write_tokens":"#,
        usage.cache_written,
        "},\"",
        names[2],
        "\":"
    );
    put!(
        out,
        usage.output,
        ",\"",
        names[3],
        r#"":{"reasoning_tokens":"#,
        usage.reasoning
    );
    put!(out, r#"},"total_tokens":"#, usage.total(), "}");
}
