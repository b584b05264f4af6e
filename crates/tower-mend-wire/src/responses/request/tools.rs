//! Reads the caller's tools. Those that only this dialect has become functions.

use crate::translate::index::Value;
use crate::translate::openai;
use crate::translate::output::Plain;
use crate::translate::request::{
    CUSTOM_INPUT, Carried, Choice, Losses, Name, Tool, ToolKind, Tools, Uncarried, required,
};

/// The type of the tool that finds more tools, and the name of the function that stands for it.
pub(super) const SEARCH: &str = "tool_search";

pub(super) fn is_run_by_caller(search: Value<'_>) -> bool {
    search.get("execution").and_then(Value::text) == Some("client")
}

pub(super) fn declare<'a>(
    list: Option<Value<'a>>,
    tools: &mut Tools<'a>,
    losses: &mut Losses<'_>,
) -> Carried {
    for each in list.into_iter().flat_map(Value::elements) {
        match each.kind() {
            "namespace" => namespace(each, tools, losses)?,
            _ => tools.list.extend(tool(each, None, losses)?),
        }
    }
    Ok(())
}

fn namespace<'a>(group: Value<'a>, tools: &mut Tools<'a>, losses: &mut Losses<'_>) -> Carried {
    let [name, description, members, _] =
        losses.fields(group, ["name", "description", "tools", "type"])?;
    let name = required(name, "name")?;
    for member in members.into_iter().flat_map(Value::elements) {
        let Some(mut tool) = tool(member, Some(name), losses)? else {
            continue;
        };
        if let Some(shared) = description
            .and_then(Value::text)
            .filter(|it| !it.is_empty())
        {
            // Each member repeats it, so a long one is said only by the first.
            let is_said =
                shared.len() > 512 && tools.list.last().is_some_and(|it| it.name.is_in(name));
            let own = tool.description.take().unwrap_or_default();
            tool.description = Some(if is_said {
                own
            } else {
                format!("{shared}\\n\\n{own}").into()
            });
        }
        tools.list.push(tool);
    }
    Ok(())
}

fn tool<'a>(
    tool: Value<'a>,
    namespace: Option<&'a str>,
    losses: &mut Losses<'_>,
) -> Carried<Option<Tool<'a>>> {
    match tool.kind() {
        "function" => openai::function(tool, namespace, losses).map(Some),
        "custom" => custom(tool, namespace, losses).map(Some),
        SEARCH if is_run_by_caller(tool) => {
            let [description, schema, ..] =
                losses.fields(tool, ["description", "parameters", "execution", "type"])?;
            let function = Tool::function(Name::new(SEARCH), description, schema)?;
            Ok(Some(Tool {
                kind: ToolKind::Search,
                ..function
            }))
        }
        other => losses.refuse(other).map(|()| None),
    }
}

/// A tool that takes free text becomes a function of one string. Its grammar is shown to the
/// model, but nothing enforces it.
fn custom<'a>(
    tool: Value<'a>,
    namespace: Option<&'a str>,
    losses: &mut Losses<'_>,
) -> Carried<Tool<'a>> {
    let [name, description, format, _] =
        losses.fields(tool, ["name", "description", "format", "type"])?;
    let [syntax, definition, _] = losses.fields(format, ["syntax", "definition", "type"])?;
    let mut schema = String::new();
    put!(
        &mut schema,
        r#"{"type":"object","required":[""#,
        CUSTOM_INPUT,
        r#""],"properties":{""#
    );
    put!(
        &mut schema,
        CUSTOM_INPUT,
        r#"":{"type":"string","description":"The tool's whole input, as raw text."#
    );
    if let Some((syntax, definition)) = syntax
        .and_then(Value::text)
        .zip(definition.and_then(Value::text))
    {
        losses.drop("grammar");
        put!(
            &mut schema,
            " It must match this ",
            syntax,
            Plain(" grammar:\n"),
            definition
        );
    }
    put!(&mut schema, "\"}}}");
    Ok(Tool {
        parameters: schema.into(),
        kind: ToolKind::Custom,
        ..Tool::function(
            Name::within(namespace, required(name, "name")?),
            description,
            None,
        )?
    })
}

pub(super) fn tool_choice<'a>(choice: Value<'a>, tools: &mut Tools<'a>) -> Carried {
    let name_in = |tool: Value<'a>| {
        let is_callers = matches!(tool.kind(), "function" | "custom");
        let name = tool
            .get("name")
            .and_then(Value::text)
            .filter(|_| is_callers);
        let name = name.ok_or_else(|| Uncarried::part("tool_choice"))?;
        Ok(Name::within(
            tool.get("namespace").and_then(Value::text),
            name,
        ))
    };
    if let Some(mode) = choice.text() {
        tools.choice = Choice::named(mode)?;
    } else if choice.kind() == "allowed_tools" {
        let list = choice.get("tools").into_iter().flat_map(Value::elements);
        let names = list.map(name_in).collect::<Carried<_>>()?;
        tools.limit_to(names, Choice::named(required(choice.get("mode"), "mode")?)?);
    } else {
        tools.limit_to(vec![name_in(choice)?], Choice::Required);
    }
    Ok(())
}
