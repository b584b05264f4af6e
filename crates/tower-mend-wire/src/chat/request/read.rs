use crate::translate::index::Value;
use crate::translate::openai;
use crate::translate::request::{
    Arguments, Carried, Choice, Conversation, Losses, Media, MediaKind, Name, Part, Request, Role,
    Source, Spelling, ToolResult, Tools, Uncarried, required,
};

const SPELLING: Spelling = Spelling {
    output_limit: "max_tokens",
    stops: "stop",
    effort: "reasoning_effort",
    format: "response_format",
    single_call: "parallel_tool_calls",
};

pub(super) fn request<'a>(body: Value<'a>, losses: &mut Losses<'_>) -> Carried<Request<'a>> {
    #[rustfmt::skip]
    let [
        messages, limit, old_limit, stops, temperature, tools, choice, parallel, format, effort,
        reasoning, options, count, logprobs, modalities, store, ..,
    ] = losses.fields(body, [
        "messages", "max_completion_tokens", "max_tokens", "stop", "temperature", "tools",
        "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning",
        "stream_options", "n", "logprobs", "modalities", "store", "model", "stream",
    ])?;
    losses.refuse_unless(count, "n", "1")?;
    losses.refuse_unless(logprobs, "logprobs", "false")?;
    for modality in modalities.into_iter().flat_map(Value::elements) {
        losses.refuse_unless(Some(modality), "modalities", "\"text\"")?;
    }
    losses.drop_any(store, "store");
    let mut request = Request::new(&SPELLING);
    request.read_limit(limit.or(old_limit))?;
    request.read_stops(stops)?;
    request.read_temperature(temperature, losses);
    // OpenRouter has an object for it.
    request.read_effort(effort.or_else(|| reasoning?.get("effort")), losses);
    losses.drop_any(reasoning.filter(|_| request.effort.is_none()), "reasoning");
    let include_usage = options.and_then(|options| options.get("include_usage"));
    request.wants_usage = include_usage.is_some_and(Value::is_true);
    for each in messages
        .ok_or_else(|| Uncarried::part("messages"))?
        .elements()
    {
        message(each, &mut request.conversation, losses)?;
    }
    for tool in tools.into_iter().flat_map(Value::elements) {
        if !matches!(tool.kind(), "function" | "") {
            losses.refuse(tool.kind())?;
            continue;
        }
        let [function, _] = losses.fields(tool, ["function", "type"])?;
        let function = function.ok_or_else(|| Uncarried::part("function"))?;
        request
            .tools
            .list
            .push(openai::function(function, None, losses)?);
    }
    request.tools.single_call = parallel.is_some_and(|parallel| !parallel.is_true());
    choice.map_or(Ok(()), |choice| tool_choice(choice, &mut request.tools))?;
    let [kind, holder] = losses.fields(format, ["type", "json_schema"])?;
    request.format = openai::format(kind.and_then(Value::text).unwrap_or("text"), holder, losses)?;
    Ok(request)
}

fn message<'a>(
    message: Value<'a>,
    conversation: &mut Conversation<'a>,
    losses: &mut Losses<'_>,
) -> Carried {
    let names = [
        "role",
        "content",
        "tool_calls",
        "tool_call_id",
        "refusal",
        "name",
        "reasoning",
        "parsed",
    ];
    let [role, content, calls, answered, refusal, name, reasoning, _] =
        losses.fields(message, names)?;
    losses.drop_any(reasoning, "reasoning");
    let content = content.into_iter().chain(refusal).flat_map(Value::elements);
    let role = required(role, "role")?;
    if role == "tool" {
        let parts = content.map(|it| part(it, losses)).collect::<Carried<_>>()?;
        let id = required(answered, "tool_call_id")?;
        return conversation.answer(
            &[id],
            ToolResult {
                parts,
                failed: false,
            },
        );
    }
    let role = Role::named(role)?;
    losses.drop_any(name, "messages.name");
    conversation.begin(role);
    for each in content {
        match each.kind() {
            "thinking" => losses.drop("thinking"),
            _ => conversation.push(role, part(each, losses)?)?,
        }
    }
    for call in calls.into_iter().flat_map(Value::elements) {
        if !matches!(call.kind(), "function" | "") {
            return Err(Uncarried::part(call.kind()));
        }
        let [id, function, ..] = losses.fields(call, ["id", "function", "type", "index"])?;
        let [name, arguments, _] =
            losses.fields(function, ["name", "arguments", "parsed_arguments"])?;
        let (id, name) = (required(id, "id")?, Name::new(required(name, "name")?));
        conversation.call(id, name, Arguments::of(arguments), &[id]);
    }
    Ok(())
}

fn part<'a>(part: Value<'a>, losses: &mut Losses<'_>) -> Carried<Part<'a>> {
    if let Some(text) = part.text() {
        return Ok(Part::Text(text.into()));
    }
    let kind = part.kind();
    if !matches!(
        kind,
        "text" | "refusal" | "image_url" | "file" | "input_audio"
    ) {
        return Err(Uncarried::part(kind));
    }
    let [inner, _] = losses.fields(part, [kind, "type"])?;
    Ok(Part::Media(match (kind, inner.and_then(Value::text)) {
        ("text" | "refusal", _) => return Ok(Part::Text(required(inner, kind)?.into())),
        ("image_url", Some(url)) => Media::at(url, MediaKind::Image)?,
        ("image_url", None) => {
            let [url, detail] = losses.fields(inner, ["url", "detail"])?;
            losses.drop_any(detail, "detail");
            Media::at(required(url, "url")?, MediaKind::Image)?
        }
        ("file", _) => {
            let [data, name] = losses.fields(inner, ["file_data", "filename"])?;
            Media::file(required(data, "file_data")?, name.and_then(Value::text))?
        }
        _ => {
            let [data, format] = losses.fields(inner, ["data", "format"])?;
            let media_type = match required(format, "format")? {
                "wav" => "audio/wav",
                "mp3" => "audio/mp3",
                _ => return Err(Uncarried::part(kind)),
            };
            Media::new(media_type, Source::Base64(required(data, "data")?.into()))?
        }
    }))
}

fn tool_choice<'a>(choice: Value<'a>, tools: &mut Tools<'a>) -> Carried {
    let name_in = |tool: Value<'a>| {
        let name = tool.get("function").and_then(|it| it.get("name")?.text());
        name.map(Name::new)
            .ok_or_else(|| Uncarried::part("tool_choice"))
    };
    if let Some(mode) = choice.text() {
        tools.choice = Choice::named(mode)?;
    } else if let Some(allowed) = choice.get("allowed_tools") {
        let list = allowed.get("tools").into_iter().flat_map(Value::elements);
        let names = list.map(name_in).collect::<Carried<_>>()?;
        tools.limit_to(
            names,
            Choice::named(required(allowed.get("mode"), "mode")?)?,
        );
    } else {
        tools.limit_to(vec![name_in(choice)?], Choice::Required);
    }
    Ok(())
}
