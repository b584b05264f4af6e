//! What OpenAI's two dialects have in common.

use crate::fit::{Drops, Ineligible, Result, required};
use crate::json::{Escaped, ObjectWriter, Raw, Value, members};
use crate::translate::ids::is_identifier;
use crate::translate::request::{Choice, Name, OutputFormat, Strict, Tool, Tools};

/// Reads a function's declaration.
pub(crate) fn function<'a>(
    function: Value<'a>,
    namespace: Option<&'a str>,
    by_default: Strict,
    drops: &mut Drops<'_>,
) -> Result<Tool<'a>> {
    #[rustfmt::skip]
    let [name, description, schema, strict, output, _] = drops.fields(function, [
        "name", "description", "parameters", "strict", "output_schema", "type",
    ])?;
    drops.add_if_set(output, "output_schema");
    let name = Name::within(namespace, required(name, "name")?);
    Ok(Tool {
        strict: Strict::of(strict, by_default),
        ..Tool::function(name, description, schema)?
    })
}

/// Reads `tool_choice` and `parallel_tool_calls`. `chosen` reads a mention of one tool.
pub(crate) fn tool_choice<'a>(
    choice: Option<Value<'a>>,
    parallel: Option<Value<'a>>,
    chosen: impl Fn(Value<'a>) -> Option<Name<'a>>,
    tools: &mut Tools<'a>,
) -> Result {
    tools.single_call = parallel.is_some_and(|parallel| !parallel.is_true());
    let Some(choice) = choice else { return Ok(()) };
    let name = |tool| chosen(tool).ok_or_else(|| Ineligible::part("tool_choice"));
    // Chat has the list one level down.
    let flat = Some(choice).filter(|it| it.kind() == "allowed_tools");
    (tools.allowed, tools.choice) = match (choice.text(), choice.get("allowed_tools").or(flat)) {
        (Some(mode), _) => (Vec::new(), Choice::named(mode)?),
        (None, None) => (vec![name(choice)?], Choice::Required),
        (None, Some(allowed)) if allowed.list("tools").next().is_none() => {
            (Vec::new(), Choice::None)
        }
        (None, Some(allowed)) => {
            let names = allowed.list("tools").map(name).collect::<Result<_>>()?;
            (names, Choice::named(allowed.word("mode"))?)
        }
    };
    Ok(())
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
            "name": name.filter(|name| is_identifier(name, 64)).unwrap_or("output"),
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
