//! What OpenAI's two dialects have in common.

use crate::fit::{Drops, Ineligible, Result, required};
use crate::json::{Escaped, ObjectWriter, Raw, Value, members};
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
