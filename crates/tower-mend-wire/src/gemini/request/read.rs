use std::borrow::Cow;

use crate::fit::{Drops, Ineligible, Result, required, required_list};
use crate::json::{Value, each, escape, unescape};
use crate::translate::request::schema::from_openapi;
use crate::translate::request::{
    Arguments, Choice, Effort, FieldNames, Media, MediaKind, MediaSource, Name, OutputFormat, Part,
    Prompt, Request, Role, Strict, Tool, Tools,
};

const NAMES: FieldNames = FieldNames {
    output_limit: "maxOutputTokens",
    stops: "stopSequences",
    effort: "thinkingConfig",
    format: "responseMimeType",
    single_call: "toolConfig",
};

/// Hosts whose files only Gemini can read.
const OWN_HOSTS: [&str; 3] = [
    "generativelanguage.googleapis.com",
    "youtube.com",
    "youtu.be",
];

pub(super) fn request<'a>(body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>> {
    #[rustfmt::skip]
    let [contents, system, config, tools, choice, _] = drops.fields(body, [
        "contents", "systemInstruction", "generationConfig", "tools", "toolConfig", "model",
    ])?;
    let mut request = Request::new(NAMES);
    if let Some(system) = system {
        content(system, Some(Role::System), &mut request.conversation, drops)?;
    }
    for one in required_list(contents, "contents")? {
        content(one, None, &mut request.conversation, drops)?;
    }
    generation_config(config, &mut request, drops)?;
    for tool in each(tools) {
        let [functions] = drops.fields(tool, ["functionDeclarations"])?;
        for one in each(functions) {
            request.tools.list.push(function(one, drops)?);
        }
    }
    tool_config(choice, &mut request.tools, drops)?;
    Ok(request)
}

fn generation_config<'a>(
    config: Option<Value<'a>>,
    request: &mut Request<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    #[rustfmt::skip]
    let [limit, stops, temperature, thinking, media, schema, openapi, modalities, count, logprobs] = drops.fields(config, [
        "maxOutputTokens", "stopSequences", "temperature", "thinkingConfig", "responseMimeType",
        "responseJsonSchema", "responseSchema", "responseModalities", "candidateCount",
        "responseLogprobs",
    ])?;
    drops.refuse_unless(count, "candidateCount", "1")?;
    drops.refuse_unless(logprobs, "responseLogprobs", "false")?;
    drops.refuse_unless(modalities, "responseModalities", "\"text\"")?;
    request.read_limit(limit)?;
    request.read_stops(stops)?;
    request.read_temperature(temperature, drops);
    let names = ["thinkingBudget", "thinkingLevel", "includeThoughts"];
    let [budget, level, shown] = drops.fields(thinking, names)?;
    drops.add_if_set(shown, "includeThoughts");
    request.effort = budget.and_then(Value::number).and_then(Effort::of_budget);
    request.read_effort(level, drops);
    let schema: Option<Cow<'_, str>> = match (schema, openapi) {
        (None, Some(openapi)) => Some(from_openapi(openapi)?.into()),
        (schema, _) => schema.map(|schema| schema.json().into()),
    };
    let media = media.and_then(Value::text).map(unescape);
    request.format = match (media.as_deref(), schema) {
        (None | Some("text/plain"), None) => None,
        (Some("application/json"), None) => Some(OutputFormat::AnyJson),
        (None | Some("application/json"), Some(schema)) => Some(OutputFormat::strict(schema)),
        _ => drops.refuse(NAMES.format).map(|()| None)?,
    };
    Ok(())
}

fn content<'a>(
    content: Value<'a>,
    role: Option<Role>,
    conversation: &mut Prompt<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    let [named, parts] = drops.fields(content, ["role", "parts"])?;
    let role = match (role, named.and_then(Value::text)) {
        (Some(role), _) => role,
        (None, None | Some("" | "function" | "tool")) => Role::User,
        (None, Some(name)) => Role::named(&name.to_ascii_lowercase())?,
    };
    // A streamed turn is kept as one content for each chunk, and its text must not be parted.
    if role != Role::Assistant {
        conversation.begin(role);
    }
    for one in each(parts) {
        #[rustfmt::skip]
        let [text, thought, call, response, inline, file, code, outcome, tool, ran] = drops.fields(one, [
            "text", "thought", "functionCall", "functionResponse", "inlineData", "fileData",
            "executableCode", "codeExecutionResult", "toolCall", "toolResponse",
        ])?;
        if tool.or(ran).is_some() {
            return Err(Ineligible::part("toolCall"));
        } else if code.or(outcome).is_some() {
            return Err(Ineligible::part("executableCode"));
        } else if thought.is_some_and(Value::is_true) {
            drops.add("thought");
        } else if text.is_some() {
            conversation.push(role, Part::text(required(text, "text")?))?;
        } else if let Some(media) = media(inline, file, drops)? {
            conversation.push(role, Part::Media(media))?;
        }
        if call.is_some() {
            let [id, name, arguments] = drops.fields(call, ["id", "name", "args"])?;
            let name = required(name, "name")?;
            let id = id.and_then(Value::text).unwrap_or_default();
            let arguments = Arguments::Json(arguments.map_or("{}", Value::json).into());
            let keys: &[_] = if id.is_empty() { &[name] } else { &[name, id] };
            conversation.add_call(id, Name::new(name), arguments, keys);
        }
        response.map_or(Ok(()), |it| function_response(it, conversation, drops))?;
    }
    Ok(())
}

fn function_response<'a>(
    response: Value<'a>,
    conversation: &mut Prompt<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    let [id, name, body, attached] = drops.fields(response, ["id", "name", "response", "parts"])?;
    let mut members = body.into_iter().flat_map(Value::members);
    let only = members.next().filter(|_| members.next().is_none());
    let text = match only {
        Some(("output" | "error", value)) => value.text(),
        _ => None,
    };
    let as_json = || Part::text(escape(body.map_or("{}", Value::json)));
    let mut parts = vec![text.map_or_else(as_json, Part::text)];
    for one in each(attached) {
        let [inline, file] = drops.fields(one, ["inlineData", "fileData"])?;
        parts.extend(media(inline, file, drops)?.map(Part::Media));
    }
    let failed = matches!(only, Some(("error", error)) if !error.is_nothing());
    // Without an id, the order of a tool's calls pairs them with its responses.
    let id = id.and_then(Value::text).unwrap_or_default();
    conversation.add_result(&[id, required(name, "name")?], parts, failed)
}

fn media<'a>(
    inline: Option<Value<'a>>,
    file: Option<Value<'a>>,
    drops: &mut Drops<'_>,
) -> Result<Option<Media<'a>>> {
    let Some(holder) = inline.or(file) else {
        return Ok(None);
    };
    let [media_type, data, uri, name] =
        drops.fields(holder, ["mimeType", "data", "fileUri", "displayName"])?;
    let media = match uri.and_then(Value::text) {
        None => {
            let data = MediaSource::Base64(standard_base64(required(data, "data")?));
            Media::new(required(media_type, "mimeType")?, data)?
        }
        Some(uri) if !uri.starts_with("http") || OWN_HOSTS.iter().any(|it| uri.contains(it)) => {
            return Err(Ineligible::part("fileUri"));
        }
        Some(uri) => match media_type.and_then(Value::text) {
            Some(media_type) => Media::new(media_type, MediaSource::Url(uri))?,
            None => Media::at(uri, MediaKind::Other)?,
        },
    };
    let file_name = name.and_then(Value::text);
    Ok(Some(Media { file_name, ..media }))
}

/// Gemini also takes the URL-safe alphabet, which its Python SDK sends, and needs no padding.
fn standard_base64(data: &str) -> Cow<'_, str> {
    let is_unpadded = data.len() % 4 != 0 && !data.contains('\\');
    let url_safe = || memchr::memchr2_iter(b'-', b'_', data.as_bytes());
    if !is_unpadded && url_safe().next().is_none() {
        return data.into();
    }
    let standard = |byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    let mut bytes: Vec<u8> = data.bytes().map(standard).collect();
    if is_unpadded {
        bytes.resize(data.len().next_multiple_of(4), b'=');
    }
    String::from_utf8(bytes).map_or(data.into(), Into::into)
}

fn function<'a>(function: Value<'a>, drops: &mut Drops<'_>) -> Result<Tool<'a>> {
    #[rustfmt::skip]
    let [name, description, schema, openapi, response, response_schema] = drops.fields(function, [
        "name", "description", "parametersJsonSchema", "parameters", "response",
        "responseJsonSchema",
    ])?;
    let response = response.or(response_schema);
    drops.add_if_set(response, "functionDeclarations.response");
    let name = Name::new(required(name, "name")?);
    let mut tool = Tool::function(name, description, schema.or(openapi))?;
    if let Some(openapi) = openapi.filter(|it| schema.is_none() && it.members().next().is_some()) {
        let converted = from_openapi(openapi)?;
        tool.parameters = match openapi.get("type") {
            Some(_) => converted.into(),
            None => crate::json::set(&converted, "type", "\"object\"").into(),
        };
    }
    Ok(tool)
}

fn tool_config<'a>(
    config: Option<Value<'a>>,
    tools: &mut Tools<'a>,
    drops: &mut Drops<'_>,
) -> Result {
    const SHOWN: &str = "includeServerSideToolInvocations";
    const STREAMED: &str = "streamFunctionCallArguments";
    let [calling, shown] = drops.fields(config, ["functionCallingConfig", SHOWN])?;
    drops.add_if_set(shown, SHOWN);
    let names = ["mode", "allowedFunctionNames", STREAMED];
    let [mode, allowed, streamed] = drops.fields(calling, names)?;
    drops.add_if_set(streamed, STREAMED);
    let mode = mode.and_then(Value::text).unwrap_or("auto");
    tools.choice = match mode.to_ascii_lowercase().as_str() {
        "mode_unspecified" => Choice::Auto,
        "validated" => {
            (tools.list.iter_mut()).for_each(|tool| tool.strict = Strict::Yes);
            Choice::Auto
        }
        mode => Choice::named(mode)?,
    };
    let name = |name| required(Some(name), "allowedFunctionNames").map(Name::new);
    tools.allowed = each(allowed).map(name).collect::<Result<_>>()?;
    Ok(())
}
