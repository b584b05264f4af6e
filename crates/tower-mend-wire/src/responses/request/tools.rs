//! Reads the caller's tools. Those that only this dialect has become functions.

use crate::fit::{Drops, Ineligible, Result, required};
use crate::json::{Array, Encode, Escaped, Value, each, object};
use crate::translate::openai;
use crate::translate::request::{CUSTOM_INPUT, Name, Strict, Tool, ToolKind, Tools};

/// The type of the tool that finds more tools, and the name of the function that stands for it.
pub(super) const SEARCH: &str = "tool_search";

/// Twice what OpenAI allows. Each member repeats the name, so it must be short.
const LONGEST_NAMESPACE: usize = 128;

pub(super) fn is_run_by_caller(search: Value<'_>) -> bool {
    search.word("execution") == "client"
}

pub(super) fn declare<'a>(
    list: Option<Value<'a>>,
    tools: &mut Tools<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    for one in each(list) {
        match one.kind() {
            "namespace" => namespace(one, tools, drops)?,
            _ => tools.list.extend(tool(one, None, drops)?),
        }
    }
    Ok(())
}

fn namespace<'a>(group: Value<'a>, tools: &mut Tools<'a>, drops: &mut Drops<'_>) -> Result {
    let [name, description, members, _] =
        drops.fields(group, ["name", "description", "tools", "type"])?;
    let name = required(name, "name")?;
    if name.len() > LONGEST_NAMESPACE {
        return Err(Ineligible::because("the name of a `namespace` is too long"));
    }
    let shared = description.and_then(Value::text).unwrap_or_default();
    // Each member repeats the description, for as long as that at most doubles the group.
    let mut room = group.json().len();
    for member in each(members) {
        let Some(mut tool) = tool(member, Some(name), drops)? else {
            continue;
        };
        if (1..=room).contains(&shared.len()) {
            room -= shared.len();
            let Escaped(own) = tool.description.unwrap_or_default();
            tool.description = Some(Escaped(format!("{shared}\\n\\n{own}").into()));
        }
        tools.list.push(tool);
    }
    Ok(())
}

fn tool<'a>(
    tool: Value<'a>,
    namespace: Option<&'a str>,
    drops: &mut Drops<'_>,
) -> Result<Option<Tool<'a>>> {
    match tool.kind() {
        "function" => openai::function(tool, namespace, Strict::IfPossible, drops).map(Some),
        "custom" => custom(tool, namespace, drops).map(Some),
        SEARCH if is_run_by_caller(tool) => {
            let [description, schema, ..] =
                drops.fields(tool, ["description", "parameters", "execution", "type"])?;
            let function = Tool::function(Name::new(SEARCH), description, schema)?;
            Ok(Some(Tool {
                kind: ToolKind::Search,
                ..function
            }))
        }
        // The provider would search the tools that are deferred, and the target is given them all.
        SEARCH => {
            drops.add(SEARCH);
            Ok(None)
        }
        other => drops.refuse(other).map(|()| None),
    }
}

/// A tool that takes free text becomes a function of one string. Its grammar is shown to the
/// model, but nothing enforces it.
fn custom<'a>(
    tool: Value<'a>,
    namespace: Option<&'a str>,
    drops: &mut Drops<'_>,
) -> Result<Tool<'a>> {
    let [name, description, format, _] =
        drops.fields(tool, ["name", "description", "format", "type"])?;
    let [syntax, definition, _] = drops.fields(format, ["syntax", "definition", "type"])?;
    let mut about = "The tool's whole input, as raw text.".to_owned();
    if let [Some(syntax), Some(definition)] = [syntax, definition].map(|it| it?.text()) {
        drops.add("grammar");
        about += &format!(" It must match this {syntax} grammar:\\n{definition}");
    }
    let input = object! { "type": "string", "description": Escaped(&about) };
    let properties = object! { CUSTOM_INPUT: input };
    let schema =
        object! { "type": "object", "required": Array([CUSTOM_INPUT]), "properties": properties };
    let name = Name::within(namespace, required(name, "name")?);
    Ok(Tool {
        parameters: schema.to_json().into(),
        kind: ToolKind::Custom,
        ..Tool::function(name, description, None)?
    })
}

/// The tool of the caller's that a `tool_choice` names.
pub(super) fn chosen(tool: Value<'_>) -> Option<Name<'_>> {
    matches!(tool.kind(), "function" | "custom").then_some(())?;
    let namespace = tool.get("namespace").and_then(Value::text);
    Some(Name::within(namespace, tool.get("name")?.text()?))
}
