use std::collections::HashSet;

use crate::fit::{Drops, Ineligible, Result, required, required_list};
use crate::json::{Value, each};
use crate::translate::request::{
    Arguments, Choice, Effort, FieldNames, Media, MediaKind, MediaSource, Name, OutputFormat, Part,
    Request, Role, Strict, Tool,
};

const NAMES: FieldNames = FieldNames {
    output_limit: "max_tokens",
    stops: "stop_sequences",
    effort: "effort",
    format: "output_config.format",
    single_call: "disable_parallel_tool_use",
};

/// How the block begins that Claude Code puts first in `system`, and that only Anthropic strips.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";

/// How the names begin of the tools with which the provider searches those that are deferred. The
/// target is given all of those, so it needs no search.
const SEARCH: &str = "tool_search";

pub(super) fn request<'a>(body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>> {
    #[rustfmt::skip]
    let [messages, system, limit, stops, temperature, tools, choice, thinking, config, old_format, ..] = drops.fields(body, [
        "messages", "system", "max_tokens", "stop_sequences", "temperature", "tools", "tool_choice",
        "thinking", "output_config", "output_format", "model", "stream", "anthropic_version",
    ])?;
    let mut request = Request::new(NAMES);
    request.read_limit(limit)?;
    request.read_stops(stops)?;
    request.read_temperature(temperature, drops);
    for block in each(system) {
        match part(block, drops)? {
            Part::Text(text) if text.0.starts_with(ATTRIBUTION) && !text.0.contains("\\n") => {
                drops.add("system.attribution");
            }
            part => request.conversation.push(Role::System, part)?,
        }
    }
    for one in each(tools) {
        request.tools.list.extend(tool(one, drops)?);
    }
    tool_choice(choice, &mut request, drops)?;

    let [kind, budget, _] = drops.fields(thinking, ["type", "budget_tokens", "display"])?;
    request.effort = match kind.and_then(Value::text) {
        Some("disabled") => Some(Effort::None),
        _ => budget.and_then(Value::number).and_then(Effort::of_budget),
    };
    let [effort, format] = drops.fields(config, ["effort", "format"])?;
    if request.effort != Some(Effort::None) {
        request.read_effort(effort, drops);
    }
    let mut removed = HashSet::new();
    // A message may change the effort from there on.
    for one in required_list(messages, "messages")? {
        message(one, &mut request, &mut removed, drops)?;
    }
    let tools = &mut request.tools;
    tools.keep_last_of_each_name();
    tools.list.retain(|tool| !removed.contains(tool.name.own));
    drops.add_if_set(thinking.filter(|_| request.effort.is_none()), "thinking");
    if let Some(format) = format.or(old_format) {
        let [schema, _] = drops.fields(format, ["schema", "type"])?;
        let schema = schema.ok_or_else(|| Ineligible::part(NAMES.format))?;
        request.format = Some(OutputFormat::strict(schema.json().into()));
    }
    Ok(request)
}

/// `removed` has the names of the tools that the conversation has taken away so far.
fn message<'a>(
    message: Value<'a>,
    request: &mut Request<'a>,
    removed: &mut HashSet<&'a str>,
    drops: &mut Drops<'_>,
) -> Result {
    let [role, content, config] = drops.fields(message, ["role", "content", "output_config"])?;
    let [effort] = drops.fields(config, ["effort"])?;
    if request.effort != Some(Effort::None) {
        request.read_effort(effort, drops);
    }
    let role = Role::named(required(role, "role")?)?;
    let conversation = &mut request.conversation;
    conversation.begin(role);
    for block in each(content) {
        match (block.kind(), role) {
            (kind @ ("thinking" | "redacted_thinking"), _) => drops.add(kind),
            ("server_tool_use", _) if block.word("name").starts_with(SEARCH) => drops.add(SEARCH),
            ("tool_search_tool_result", _) => drops.add(SEARCH),
            ("tool_use", Role::Assistant) => {
                let [id, name, input, caller, _] =
                    drops.fields(block, ["id", "name", "input", "caller", "type"])?;
                if caller.is_some_and(|caller| caller.kind() != "direct") {
                    return Err(Ineligible::part("caller"));
                }
                let (id, name) = (required(id, "id")?, Name::new(required(name, "name")?));
                let input = Arguments::Json(input.map_or("{}", Value::json).into());
                conversation.add_call(id, name, input, &[id]);
            }
            ("tool_result", Role::User) => {
                let names = ["tool_use_id", "content", "is_error", "status", "type"];
                let [id, content, is_error, status, _] = drops.fields(block, names)?;
                let failed = match status.and_then(Value::text) {
                    Some("running") => return Err(Ineligible::part("status")),
                    status => status == Some("failed") || is_error.is_some_and(Value::is_true),
                };
                let parts = each(content).map(|it| part(it, drops));
                let parts = parts.collect::<Result<_>>()?;
                let id = required(id, "tool_use_id")?;
                conversation.add_result(&[id], parts, failed)?;
            }
            (kind @ ("tool_addition" | "tool_removal"), Role::System) => {
                let [changed, _] = drops.fields(block, ["tool", "type"])?;
                let [form, name, definition] =
                    drops.fields(changed, ["type", "name", "definition"])?;
                let name = match (required(form, kind)?, definition) {
                    ("tool_reference", _) => required(name, "name")?,
                    (_, Some(definition)) => {
                        request.tools.list.extend(tool(definition, drops)?);
                        definition.word("name")
                    }
                    (other, None) => return Err(Ineligible::part(other)),
                };
                match kind {
                    "tool_removal" => removed.insert(name),
                    _ => removed.remove(name),
                };
            }
            _ => conversation.push(role, part(block, drops)?)?,
        }
    }
    Ok(())
}

fn part<'a>(block: Value<'a>, drops: &mut Drops<'_>) -> Result<Part<'a>> {
    if let Some(text) = block.text() {
        return Ok(Part::text(text));
    }
    match block.kind() {
        "text" => {
            let [text, citations, _] = drops.fields(block, ["text", "citations", "type"])?;
            drops.add_if_set(citations, "citations");
            Ok(Part::text(required(text, "text")?))
        }
        // What the caller's own tool search found. Every tool is declared, deferred or not.
        "tool_reference" => {
            let [name, _] = drops.fields(block, ["tool_name", "type"])?;
            let name = required(name, "tool_name")?;
            Ok(Part::text(format!("You can now call the tool {name}.")))
        }
        "image" => attachment(block, MediaKind::Image, drops),
        "document" => attachment(block, MediaKind::Pdf, drops),
        other => Err(Ineligible::part(other)),
    }
}

fn attachment<'a>(block: Value<'a>, kind: MediaKind, drops: &mut Drops<'_>) -> Result<Part<'a>> {
    let [source, title, citations, _] =
        drops.fields(block, ["source", "title", "citations", "type"])?;
    let cites = citations.and_then(|it| it.get("enabled"));
    drops.refuse_unless(cites, "citations", "false")?;
    let [form, media_type, data, url, content] =
        drops.fields(source, ["type", "media_type", "data", "url", "content"])?;
    let title = title.and_then(Value::text);
    let media = match required(form, "source")? {
        "base64" => {
            let data = MediaSource::Base64(required(data, "data")?.into());
            Media::new(required(media_type, "media_type")?, data)?
        }
        "url" => Media::at(required(url, "url")?, kind)?,
        "text" | "content" => {
            let text = required(data.or(content), "source")?;
            let titled = |title| Part::text(format!("{title}\\n\\n{text}"));
            return Ok(title.map_or(Part::text(text), titled));
        }
        other => return Err(Ineligible::part(other)),
    };
    let file_name = title;
    Ok(Part::Media(Media { file_name, ..media }))
}

fn tool<'a>(tool: Value<'a>, drops: &mut Drops<'_>) -> Result<Option<Tool<'a>>> {
    if tool.kind().starts_with(SEARCH) {
        drops.add(SEARCH);
        return Ok(None);
    }
    if !matches!(tool.kind(), "" | "custom") {
        return drops.refuse(tool.kind()).map(|()| None);
    }
    #[rustfmt::skip]
    let [name, description, schema, strict, callers, _] = drops.fields(tool, [
        "name", "description", "input_schema", "strict", "allowed_callers", "type",
    ])?;
    drops.refuse_unless(callers, "allowed_callers", "\"direct\"")?;
    Ok(Some(Tool {
        strict: Strict::of(strict, Strict::No),
        ..Tool::function(Name::new(required(name, "name")?), description, schema)?
    }))
}

fn tool_choice<'a>(
    choice: Option<Value<'a>>,
    request: &mut Request<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    let [kind, name, single] = drops.fields(choice, ["type", "name", NAMES.single_call])?;
    let tools = &mut request.tools;
    tools.single_call = single.is_some_and(Value::is_true);
    tools.choice = match kind.and_then(Value::text).unwrap_or("auto") {
        "tool" => {
            tools.allowed.push(Name::new(required(name, "name")?));
            Choice::Required
        }
        kind => Choice::named(kind)?,
    };
    Ok(())
}
