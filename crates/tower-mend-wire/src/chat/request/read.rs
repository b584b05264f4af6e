use crate::fit::{Drops, Ineligible, Result, required, required_list};
use crate::json::{Value, each};
use crate::translate::openai;
use crate::translate::request::{
    Arguments, FieldNames, Media, MediaKind, MediaSource, Name, Part, Prompt, Request, Role, Strict,
};

const NAMES: FieldNames = FieldNames {
    output_limit: "max_tokens",
    stops: "stop",
    effort: "reasoning_effort",
    format: "response_format",
    single_call: "parallel_tool_calls",
};

pub(super) fn request<'a>(body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>> {
    #[rustfmt::skip]
    let [
        messages, limit, old_limit, stops, temperature, tools, choice, parallel, format, effort,
        reasoning, options, count, logprobs, modalities, store, ..,
    ] = drops.fields(body, [
        "messages", "max_completion_tokens", "max_tokens", "stop", "temperature", "tools",
        "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning",
        "stream_options", "n", "logprobs", "modalities", "store", "model", "stream",
    ])?;
    drops.refuse_unless(count, "n", "1")?;
    drops.refuse_unless(logprobs, "logprobs", "false")?;
    drops.refuse_unless(modalities, "modalities", "\"text\"")?;
    drops.add_if_set(store, "store");
    let mut request = Request::new(NAMES);
    request.read_limit(limit.or(old_limit))?;
    request.read_stops(stops)?;
    request.read_temperature(temperature, drops);
    // OpenRouter has an object for it.
    request.read_effort(effort.or_else(|| reasoning?.get("effort")), drops);
    drops.add_if_set(reasoning.filter(|_| request.effort.is_none()), "reasoning");
    let include_usage = options.and_then(|options| options.get("include_usage"));
    request.wants_usage = include_usage.is_some_and(Value::is_true);
    let messages = required_list(messages, "messages")?;
    let labelled = labelled_roles(messages.clone());
    for one in messages {
        message(one, &labelled, &mut request.conversation, drops)?;
    }
    for tool in each(tools) {
        if !matches!(tool.kind(), "function" | "") {
            drops.refuse(tool.kind())?;
            continue;
        }
        let [function, _] = drops.fields(tool, ["function", "type"])?;
        let function = function.ok_or_else(|| Ineligible::part("function"))?;
        let function = openai::function(function, None, Strict::No, drops)?;
        request.tools.list.push(function);
    }
    let chosen = |tool: Value<'a>| Some(Name::new(tool.get("function")?.get("name")?.text()?));
    openai::tool_choice(choice, parallel, chosen, &mut request.tools)?;
    let [kind, holder] = drops.fields(format, ["type", "json_schema"])?;
    request.format = openai::format(kind.and_then(Value::text).unwrap_or("text"), holder, drops)?;
    Ok(request)
}

/// The roles whose messages begin with their speaker's name, for which no other dialect has a
/// field. A lone assistant goes without, since the model would begin its answer the same way.
fn labelled_roles<'a>(messages: impl Iterator<Item = Value<'a>>) -> Vec<Role> {
    let (mut labelled, mut first_assistant) = (Vec::new(), None);
    for message in messages {
        let name = message.word("name");
        let role = match message.word("role") {
            "assistant" if *first_assistant.get_or_insert(name) != name => Role::Assistant,
            "user" if !name.is_empty() => Role::User,
            "system" | "developer" if !name.is_empty() => Role::System,
            _ => continue,
        };
        if !labelled.contains(&role) {
            labelled.push(role);
        }
    }
    labelled
}

fn message<'a>(
    message: Value<'a>,
    labelled: &[Role],
    conversation: &mut Prompt<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    #[rustfmt::skip]
    let [role, content, calls, answered, refusal, name, reasoning, _] = drops.fields(message, [
        "role", "content", "tool_calls", "tool_call_id", "refusal", "name", "reasoning", "parsed",
    ])?;
    drops.add_if_set(reasoning, "reasoning");
    let content = each(content).chain(each(refusal));
    let role = required(role, "role")?;
    if role == "tool" {
        let parts = content.map(|it| part(it, drops)).collect::<Result<_>>()?;
        let id = required(answered, "tool_call_id")?;
        return conversation.add_result(&[id], parts, false);
    }
    let role = Role::named(role)?;
    conversation.begin(role);
    let mut label = match name.and_then(Value::text) {
        _ if !labelled.contains(&role) => None,
        None if role == Role::System => None,
        name => Some(name.unwrap_or(message.word("role"))),
    };
    drops.add_if_set(name.filter(|_| label.is_none()), "messages.name");
    for one in content {
        if one.kind() == "thinking" {
            drops.add("thinking");
            continue;
        }
        let mut part = part(one, drops)?;
        match (label.take(), &mut part) {
            (Some(name), Part::Text(text)) => text.0 = format!("{name}: {}", text.0).into(),
            (Some(name), _) => conversation.push(role, Part::text(format!("{name}:")))?,
            (None, _) => {}
        }
        conversation.push(role, part)?;
    }
    for call in each(calls) {
        if !matches!(call.kind(), "function" | "") {
            return Err(Ineligible::part(call.kind()));
        }
        let [id, function, ..] = drops.fields(call, ["id", "function", "type", "index"])?;
        let [name, arguments, _] =
            drops.fields(function, ["name", "arguments", "parsed_arguments"])?;
        let (id, name) = (required(id, "id")?, Name::new(required(name, "name")?));
        conversation.add_call(id, name, Arguments::of(arguments), &[id]);
    }
    Ok(())
}

fn part<'a>(part: Value<'a>, drops: &mut Drops<'_>) -> Result<Part<'a>> {
    if let Some(text) = part.text() {
        return Ok(Part::text(text));
    }
    let kind = part.kind();
    if !["text", "refusal", "image_url", "file", "input_audio"].contains(&kind) {
        return Err(Ineligible::part(kind));
    }
    let [inner, _] = drops.fields(part, [kind, "type"])?;
    Ok(Part::Media(match (kind, inner.and_then(Value::text)) {
        ("text" | "refusal", _) => return Ok(Part::text(required(inner, kind)?)),
        ("image_url", Some(url)) => Media::at(url, MediaKind::Image)?,
        ("image_url", None) => {
            let [url, detail] = drops.fields(inner, ["url", "detail"])?;
            drops.add_if_set(detail, "detail");
            Media::at(required(url, "url")?, MediaKind::Image)?
        }
        ("file", _) => {
            let [data, name] = drops.fields(inner, ["file_data", "filename"])?;
            Media::file(required(data, "file_data")?, name.and_then(Value::text))?
        }
        _ => {
            let [data, format] = drops.fields(inner, ["data", "format"])?;
            let media_type = match required(format, "format")? {
                "wav" => "audio/wav",
                "mp3" => "audio/mp3",
                _ => return Err(Ineligible::part(kind)),
            };
            Media::new(
                media_type,
                MediaSource::Base64(required(data, "data")?.into()),
            )?
        }
    }))
}
