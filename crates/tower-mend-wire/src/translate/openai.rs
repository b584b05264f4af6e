//! What OpenAI's two dialects have in common.

use crate::json::Object;
use crate::translate::answer::Usage;
use crate::translate::ids::is_word;
use crate::translate::index::Value;
use crate::translate::request::schema::{Census, Enforcer, keep_strict};
use crate::translate::request::{Carried, Format, Losses, Name, Tool, Uncarried, required};

/// Reads a function's declaration.
pub(crate) fn function<'a>(
    function: Value<'a>,
    namespace: Option<&'a str>,
    losses: &mut Losses<'_>,
) -> Carried<Tool<'a>> {
    let names = [
        "name",
        "description",
        "parameters",
        "strict",
        "output_schema",
        "type",
    ];
    let [name, description, schema, strict, output, _] = losses.fields(function, names)?;
    losses.drop_any(output, "output_schema");
    let name = Name::within(namespace, required(name, "name")?);
    Ok(Tool {
        strict: strict.is_some_and(Value::is_true),
        ..Tool::function(name, description, schema)?
    })
}

/// Writes the members of a function's declaration. Responses takes a missing `strict` for true.
pub(crate) fn write_function(
    tool: &Tool<'_>,
    always_say_strict: bool,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    tool.write_heading(out);
    match tool.strict_parameters(Enforcer::OpenAi, &mut Census::default(), losses)? {
        Some(schema) => put!(out, r#","strict":true,"parameters":"#, schema),
        None if always_say_strict => put!(out, r#","strict":false,"parameters":"#, tool.parameters),
        None => put!(out, r#","parameters":"#, tool.parameters),
    }
    Ok(())
}

/// Reads an output format of this `kind`, whose schema is in `holder`.
pub(crate) fn format<'a>(
    kind: &str,
    holder: Option<Value<'a>>,
    losses: &mut Losses<'_>,
) -> Carried<Option<Format<'a>>> {
    let names = ["name", "description", "schema", "strict", "type"];
    let [name, description, schema, strict, _] = losses.fields(holder, names)?;
    Ok(match (kind, schema) {
        ("text", _) => None,
        ("json_object" | "json_schema", None) => Some(Format::AnyJson),
        ("json_schema" | "json_object", Some(schema)) => Some(Format::Schema {
            name: name.and_then(Value::text),
            description: description.and_then(Value::text),
            schema: schema.json().into(),
            strict: strict.is_some_and(Value::is_true),
        }),
        (other, _) => return Err(Uncarried::part(other)),
    })
}

/// Writes an output format. Chat has a schema's members one level down, under `nest`.
pub(crate) fn write_format(
    format: &Format<'_>,
    nest: [&str; 2],
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    let Format::Schema {
        name,
        description,
        schema,
        strict,
    } = format
    else {
        put!(out, r#"{"type":"json_object"}"#);
        return Ok(());
    };
    let name = name.filter(|name| is_word(name, 64)).unwrap_or("output");
    put!(
        out,
        r#"{"type":"json_schema","#,
        nest[0],
        r#""name":""#,
        name,
        "\""
    );
    if let Some(description) = description {
        put!(out, r#","description":""#, description, "\"");
    }
    let enforced = match strict {
        true => keep_strict(schema, Enforcer::OpenAi, &mut Census::default(), losses)?,
        false => None,
    };
    put!(out, r#","strict":"#, enforced.is_some(), r#","schema":"#);
    put!(out, enforced.as_deref().unwrap_or(schema), nest[1], "}");
    Ok(())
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
