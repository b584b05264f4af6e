use super::tools::{SEARCH, chosen, declare, is_run_by_caller};
use crate::fit::{Drops, Ineligible, Result, required};
use crate::json::{Encode, Escaped, Value, each, object};
use crate::translate::openai;
use crate::translate::request::{
    Arguments, CUSTOM_INPUT, FieldNames, Media, MediaKind, Name, Part, Request, Role,
};

const NAMES: FieldNames = FieldNames {
    output_limit: "max_output_tokens",
    stops: "stop",
    effort: "reasoning.effort",
    format: "text.format",
    single_call: "parallel_tool_calls",
};

pub(super) fn request<'a>(body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>> {
    #[rustfmt::skip]
    let [
        input, instructions, limit, temperature, tools, choice, parallel, text, reasoning, include,
        store, background, logprobs, ..,
    ] = drops.fields(body, [
        "input", "instructions", "max_output_tokens", "temperature", "tools", "tool_choice",
        "parallel_tool_calls", "text", "reasoning", "include", "store", "background",
        "top_logprobs", "model", "stream", "stream_options",
    ])?;
    drops.refuse_unless(background, "background", "false")?;
    drops.refuse_unless(logprobs, "top_logprobs", "0")?;
    for extra in each(include) {
        match extra.json().contains("logprobs") {
            true => drops.refuse("logprobs")?,
            false => drops.add("include"),
        }
    }
    drops.add_if_set(store, "store");
    let mut request = Request::new(NAMES);
    request.read_limit(limit)?;
    request.read_temperature(temperature, drops);
    read_reasoning(reasoning, &mut request, drops);
    if instructions.is_some() {
        let text = Part::text(required(instructions, "instructions")?);
        request.conversation.push(Role::System, text)?;
    }
    declare(tools, &mut request.tools, drops)?;
    for one in each(input) {
        item(one, &mut request, drops)?;
    }
    request.tools.keep_last_of_each_name();
    openai::tool_choice(choice, parallel, chosen, &mut request.tools)?;
    let [format] = drops.fields(text, ["format"])?;
    request.format = openai::format(format.map_or("text", Value::kind), format, drops)?;
    Ok(request)
}

fn read_reasoning(reasoning: Option<Value<'_>>, request: &mut Request<'_>, drops: &mut Drops<'_>) {
    for (key, value) in reasoning.into_iter().flat_map(Value::members) {
        match key {
            _ if value.is_nothing() => {}
            "effort" => request.read_effort(Some(value), drops),
            _ => drops.add("reasoning"),
        }
    }
}

fn item<'a>(item: Value<'a>, request: &mut Request<'a>, drops: &mut Drops<'_>) -> Result {
    let conversation = &mut request.conversation;
    if let Some(text) = item.text() {
        conversation.begin(Role::User);
        return conversation.push(Role::User, Part::text(text));
    }
    match item.kind() {
        "reasoning" => drops.add("reasoning"),
        "additional_tools" => {
            let [tools, ..] = drops.fields(item, ["tools", "type", "id", "role"])?;
            declare(tools, &mut request.tools, drops)?;
        }
        "configuration_update" => {
            let [reasoning, ..] = drops.fields(item, ["reasoning", "type", "id"])?;
            read_reasoning(reasoning, request, drops);
        }
        "" if item.get("role").is_none() => return Err(Ineligible::part("item_reference")),
        "" | "message" => {
            let [role, content, ..] =
                drops.fields(item, ["role", "content", "type", "id", "status"])?;
            let role = Role::named(required(role, "role")?)?;
            conversation.begin(role);
            for one in each(content) {
                conversation.push(role, part(one, drops)?)?;
            }
        }
        kind @ ("function_call" | "custom_tool_call") => {
            #[rustfmt::skip]
            let [id, name, namespace, arguments, input, ..] = drops.fields(item, [
                "call_id", "name", "namespace", "arguments", "input", "type", "id", "status",
                "parsed_arguments",
            ])?;
            let arguments = match kind {
                "function_call" => Arguments::of(arguments),
                _ => {
                    let input = required(input, "input")?;
                    let json = object! { CUSTOM_INPUT: Escaped(input) };
                    Arguments::Json(json.to_json().into())
                }
            };
            let name = Name::within(namespace.and_then(Value::text), required(name, "name")?);
            let id = required(id, "call_id")?;
            conversation.add_call(id, name, arguments, &[id]);
        }
        "function_call_output" | "custom_tool_call_output" => {
            #[rustfmt::skip]
            let [id, output, ..] = drops.fields(item, [
                "call_id", "output", "type", "id", "status", "name", "namespace",
            ])?;
            let parts = each(output);
            let parts = parts.map(|it| part(it, drops)).collect::<Result<_>>()?;
            conversation.add_result(&[required(id, "call_id")?], parts, false)?;
        }
        "tool_search_call" if is_run_by_caller(item) => {
            let names = ["call_id", "arguments", "execution", "type", "id", "status"];
            let [id, arguments, ..] = drops.fields(item, names)?;
            let id = required(id, "call_id")?;
            conversation.add_call(id, Name::new(SEARCH), Arguments::of(arguments), &[id]);
        }
        "tool_search_output" if is_run_by_caller(item) => {
            let names = ["call_id", "tools", "execution", "type", "id", "status"];
            let [id, found, ..] = drops.fields(item, names)?;
            let known = request.tools.list.len();
            declare(found, &mut request.tools, drops)?;
            let found = request.tools.list[known..].iter();
            let names = Vec::from_iter(found.map(|it| &*it.name.flat.0)).join(", ");
            let text = format!("Tools found, which you can now call: [{names}]");
            let parts = vec![Part::text(text)];
            conversation.add_result(&[required(id, "call_id")?], parts, false)?;
        }
        "tool_search_call" | "tool_search_output" => drops.add(SEARCH),
        other => return Err(Ineligible::part(other)),
    }
    Ok(())
}

fn part<'a>(part: Value<'a>, drops: &mut Drops<'_>) -> Result<Part<'a>> {
    if let Some(text) = part.text() {
        return Ok(Part::text(text));
    }
    Ok(match part.kind() {
        "input_text" | "output_text" | "text" | "refusal" => {
            let [text, refusal, logprobs, ..] =
                drops.fields(part, ["text", "refusal", "logprobs", "type", "parsed"])?;
            drops.add_if_set(logprobs, "logprobs");
            Part::text(required(text.or(refusal), "text")?)
        }
        "input_image" => {
            let [url, detail, _] = drops.fields(part, ["image_url", "detail", "type"])?;
            drops.add_if_set(detail, "detail");
            Part::Media(Media::at(required(url, "image_url")?, MediaKind::Image)?)
        }
        "input_file" => {
            let names = ["file_data", "file_url", "filename", "detail", "type"];
            let [data, url, name, detail, _] = drops.fields(part, names)?;
            drops.add_if_set(detail, "detail");
            let data = required(data.or(url), "file_data")?;
            Part::Media(Media::file(data, name.and_then(Value::text))?)
        }
        other => return Err(Ineligible::part(other)),
    })
}
