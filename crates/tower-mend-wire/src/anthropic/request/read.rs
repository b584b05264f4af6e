use crate::translate::index::Value;
use crate::translate::request::{
    Arguments, Carried, Choice, Effort, Format, Losses, Media, MediaKind, Name, Part, Request,
    Role, Source, Spelling, Tool, ToolResult, Uncarried, required,
};

const SPELLING: Spelling = Spelling {
    output_limit: "max_tokens",
    stops: "stop_sequences",
    effort: "effort",
    format: "output_config.format",
    single_call: "disable_parallel_tool_use",
};

/// How the block begins that Claude Code puts first in `system`, and that only Anthropic strips.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";

pub(super) fn request<'a>(body: Value<'a>, losses: &mut Losses<'_>) -> Carried<Request<'a>> {
    #[rustfmt::skip]
    let [messages, system, limit, stops, temperature, tools, choice, thinking, config, old_format, ..] = losses.fields(body, [
        "messages", "system", "max_tokens", "stop_sequences", "temperature", "tools", "tool_choice",
        "thinking", "output_config", "output_format", "model", "stream", "anthropic_version",
    ])?;
    let mut request = Request::new(&SPELLING);
    request.read_limit(limit)?;
    request.read_stops(stops)?;
    request.read_temperature(temperature, losses);
    for block in system.into_iter().flat_map(Value::elements) {
        match part(block, losses)? {
            Part::Text(text) if text.starts_with(ATTRIBUTION) && !text.contains("\\n") => {
                losses.drop("system.attribution");
            }
            part => request.conversation.push(Role::System, part)?,
        }
    }
    for each in tools.into_iter().flat_map(Value::elements) {
        request.tools.list.extend(tool(each, losses)?);
    }
    tool_choice(choice, &mut request, losses)?;

    let [kind, budget, _] = losses.fields(thinking, ["type", "budget_tokens", "display"])?;
    request.effort = match kind.and_then(Value::text) {
        Some("disabled") => Some(Effort::None),
        _ => budget.and_then(Value::number).and_then(Effort::of_budget),
    };
    let [effort, format] = losses.fields(config, ["effort", "format"])?;
    if request.effort != Some(Effort::None) {
        request.read_effort(effort, losses);
    }
    // A message may change the effort from there on.
    for each in messages
        .ok_or_else(|| Uncarried::part("messages"))?
        .elements()
    {
        message(each, &mut request, losses)?;
    }
    losses.drop_any(thinking.filter(|_| request.effort.is_none()), "thinking");
    if let Some(format) = format.or(old_format) {
        let [schema, _] = losses.fields(format, ["schema", "type"])?;
        request.format = Some(Format::Schema {
            name: None,
            description: None,
            schema: schema
                .ok_or_else(|| Uncarried::part(SPELLING.format))?
                .json()
                .into(),
            strict: true,
        });
    }
    Ok(request)
}

fn message<'a>(message: Value<'a>, request: &mut Request<'a>, losses: &mut Losses<'_>) -> Carried {
    let [role, content, config] = losses.fields(message, ["role", "content", "output_config"])?;
    let [effort] = losses.fields(config, ["effort"])?;
    if request.effort != Some(Effort::None) {
        request.read_effort(effort, losses);
    }
    let role = Role::named(required(role, "role")?)?;
    let conversation = &mut request.conversation;
    conversation.begin(role);
    for block in content.into_iter().flat_map(Value::elements) {
        match (block.kind(), role) {
            (kind @ ("thinking" | "redacted_thinking"), _) => losses.drop(kind),
            ("tool_use", Role::Assistant) => {
                let [id, name, input, caller, _] =
                    losses.fields(block, ["id", "name", "input", "caller", "type"])?;
                if caller.is_some_and(|caller| caller.kind() != "direct") {
                    return Err(Uncarried::part("caller"));
                }
                let (id, name) = (required(id, "id")?, Name::new(required(name, "name")?));
                let input = Arguments::Json(input.map_or("{}", Value::json).into());
                conversation.call(id, name, input, &[id]);
            }
            ("tool_result", Role::User) => {
                let names = ["tool_use_id", "content", "is_error", "status", "type"];
                let [id, content, is_error, status, _] = losses.fields(block, names)?;
                let failed = match status.and_then(Value::text) {
                    Some("running") => return Err(Uncarried::part("status")),
                    status => status == Some("failed") || is_error.is_some_and(Value::is_true),
                };
                let blocks = content.into_iter().flat_map(Value::elements);
                let parts = blocks.map(|it| part(it, losses)).collect::<Carried<_>>()?;
                conversation.answer(
                    &[required(id, "tool_use_id")?],
                    ToolResult { parts, failed },
                )?;
            }
            _ => conversation.push(role, part(block, losses)?)?,
        }
    }
    Ok(())
}

fn part<'a>(block: Value<'a>, losses: &mut Losses<'_>) -> Carried<Part<'a>> {
    if let Some(text) = block.text() {
        return Ok(Part::Text(text.into()));
    }
    match block.kind() {
        "text" => {
            let [text, citations, _] = losses.fields(block, ["text", "citations", "type"])?;
            losses.drop_any(citations, "citations");
            Ok(Part::Text(required(text, "text")?.into()))
        }
        "image" => attachment(block, MediaKind::Image, losses),
        "document" => attachment(block, MediaKind::Pdf, losses),
        other => Err(Uncarried::part(other)),
    }
}

fn attachment<'a>(block: Value<'a>, kind: MediaKind, losses: &mut Losses<'_>) -> Carried<Part<'a>> {
    let [source, title, citations, _] =
        losses.fields(block, ["source", "title", "citations", "type"])?;
    losses.refuse_unless(
        citations.and_then(|it| it.get("enabled")),
        "citations",
        "false",
    )?;
    let [form, media_type, data, url, content] =
        losses.fields(source, ["type", "media_type", "data", "url", "content"])?;
    let title = title.and_then(Value::text);
    let media = match required(form, "source")? {
        "base64" => {
            let data = Source::Base64(required(data, "data")?.into());
            Media::new(required(media_type, "media_type")?, data)?
        }
        "url" => Media::at(required(url, "url")?, kind)?,
        "text" | "content" => {
            let text = required(data.or(content), "source")?;
            let titled = |title| format!("{title}\\n\\n{text}").into();
            return Ok(Part::Text(title.map_or(text.into(), titled)));
        }
        other => return Err(Uncarried::part(other)),
    };
    let file_name = title;
    Ok(Part::Media(Media { file_name, ..media }))
}

fn tool<'a>(tool: Value<'a>, losses: &mut Losses<'_>) -> Carried<Option<Tool<'a>>> {
    if !matches!(tool.kind(), "" | "custom") {
        return losses.refuse(tool.kind()).map(|()| None);
    }
    let names = [
        "name",
        "description",
        "input_schema",
        "strict",
        "allowed_callers",
        "type",
    ];
    let [name, description, schema, strict, callers, _] = losses.fields(tool, names)?;
    for caller in callers.into_iter().flat_map(Value::elements) {
        losses.refuse_unless(Some(caller), "allowed_callers", "\"direct\"")?;
    }
    Ok(Some(Tool {
        strict: strict.is_some_and(Value::is_true),
        ..Tool::function(Name::new(required(name, "name")?), description, schema)?
    }))
}

fn tool_choice<'a>(
    choice: Option<Value<'a>>,
    request: &mut Request<'a>,
    losses: &mut Losses<'_>,
) -> Carried {
    let [kind, name, single] = losses.fields(choice, ["type", "name", SPELLING.single_call])?;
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
