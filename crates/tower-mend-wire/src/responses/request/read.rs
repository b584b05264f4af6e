use super::tools::{SEARCH, declare, is_run_by_caller, tool_choice};
use crate::translate::index::Value;
use crate::translate::openai;
use crate::translate::request::{
    Arguments, CUSTOM_INPUT, Carried, Losses, Media, MediaKind, Name, Part, Request, Role,
    Spelling, ToolResult, Uncarried, required,
};

const SPELLING: Spelling = Spelling {
    output_limit: "max_output_tokens",
    stops: "stop",
    effort: "reasoning.effort",
    format: "text.format",
    single_call: "parallel_tool_calls",
};

pub(super) fn request<'a>(body: Value<'a>, losses: &mut Losses<'_>) -> Carried<Request<'a>> {
    #[rustfmt::skip]
    let [
        input, instructions, limit, temperature, tools, choice, parallel, text, reasoning, include,
        store, background, logprobs, ..,
    ] = losses.fields(body, [
        "input", "instructions", "max_output_tokens", "temperature", "tools", "tool_choice",
        "parallel_tool_calls", "text", "reasoning", "include", "store", "background",
        "top_logprobs", "model", "stream", "stream_options",
    ])?;
    losses.refuse_unless(background, "background", "false")?;
    losses.refuse_unless(logprobs, "top_logprobs", "0")?;
    for extra in include.into_iter().flat_map(Value::elements) {
        match extra.json().contains("logprobs") {
            true => losses.refuse("logprobs")?,
            false => losses.drop("include"),
        }
    }
    losses.drop_any(store, "store");
    let mut request = Request::new(&SPELLING);
    request.read_limit(limit)?;
    request.read_temperature(temperature, losses);
    for (key, value) in reasoning.into_iter().flat_map(Value::members) {
        match key {
            _ if value.is_nothing() => {}
            "effort" => request.read_effort(Some(value), losses),
            _ => losses.drop("reasoning"),
        }
    }
    if instructions.is_some() {
        let text = Part::Text(required(instructions, "instructions")?.into());
        request.conversation.push(Role::System, text)?;
    }
    declare(tools, &mut request.tools, losses)?;
    for each in input.into_iter().flat_map(Value::elements) {
        item(each, &mut request, losses)?;
    }
    request.tools.keep_last_of_each_name();
    request.tools.single_call = parallel.is_some_and(|parallel| !parallel.is_true());
    choice.map_or(Ok(()), |choice| tool_choice(choice, &mut request.tools))?;
    let [format] = losses.fields(text, ["format"])?;
    request.format = openai::format(format.map_or("text", Value::kind), format, losses)?;
    Ok(request)
}

fn item<'a>(item: Value<'a>, request: &mut Request<'a>, losses: &mut Losses<'_>) -> Carried {
    let conversation = &mut request.conversation;
    if let Some(text) = item.text() {
        conversation.begin(Role::User);
        return conversation.push(Role::User, Part::Text(text.into()));
    }
    match item.kind() {
        "reasoning" => losses.drop("reasoning"),
        "" if item.get("role").is_none() => return Err(Uncarried::part("item_reference")),
        "" | "message" => {
            let [role, content, ..] =
                losses.fields(item, ["role", "content", "type", "id", "status"])?;
            let role = Role::named(required(role, "role")?)?;
            conversation.begin(role);
            for each in content.into_iter().flat_map(Value::elements) {
                conversation.push(role, part(each, losses)?)?;
            }
        }
        kind @ ("function_call" | "custom_tool_call") => {
            #[rustfmt::skip]
            let [id, name, namespace, arguments, input, ..] = losses.fields(item, [
                "call_id", "name", "namespace", "arguments", "input", "type", "id", "status",
                "parsed_arguments",
            ])?;
            let arguments = match kind {
                "function_call" => Arguments::of(arguments),
                _ => {
                    let input = required(input, "input")?;
                    Arguments::Json(format!(r#"{{"{CUSTOM_INPUT}":"{input}"}}"#).into())
                }
            };
            let name = Name::within(namespace.and_then(Value::text), required(name, "name")?);
            let id = required(id, "call_id")?;
            conversation.call(id, name, arguments, &[id]);
        }
        "function_call_output" | "custom_tool_call_output" => {
            let names = [
                "call_id",
                "output",
                "type",
                "id",
                "status",
                "name",
                "namespace",
            ];
            let [id, output, ..] = losses.fields(item, names)?;
            let parts = output.into_iter().flat_map(Value::elements);
            let parts = parts.map(|it| part(it, losses)).collect::<Carried<_>>()?;
            conversation.answer(
                &[required(id, "call_id")?],
                ToolResult {
                    parts,
                    failed: false,
                },
            )?;
        }
        "tool_search_call" if is_run_by_caller(item) => {
            let names = ["call_id", "arguments", "execution", "type", "id", "status"];
            let [id, arguments, ..] = losses.fields(item, names)?;
            let id = required(id, "call_id")?;
            conversation.call(id, Name::new(SEARCH), Arguments::of(arguments), &[id]);
        }
        "tool_search_output" if is_run_by_caller(item) => {
            let names = ["call_id", "tools", "execution", "type", "id", "status"];
            let [id, found, ..] = losses.fields(item, names)?;
            let known = request.tools.list.len();
            declare(found, &mut request.tools, losses)?;
            let names: Vec<_> = request.tools.list[known..]
                .iter()
                .map(|it| &*it.name.flat)
                .collect();
            let text = format!(
                "Tools found, which you can now call: [{}]",
                names.join(", ")
            );
            let parts = vec![Part::Text(text.into())];
            conversation.answer(
                &[required(id, "call_id")?],
                ToolResult {
                    parts,
                    failed: false,
                },
            )?;
        }
        other => return Err(Uncarried::part(other)),
    }
    Ok(())
}

fn part<'a>(part: Value<'a>, losses: &mut Losses<'_>) -> Carried<Part<'a>> {
    if let Some(text) = part.text() {
        return Ok(Part::Text(text.into()));
    }
    Ok(match part.kind() {
        "input_text" | "output_text" | "text" | "refusal" => {
            let [text, refusal, logprobs, ..] =
                losses.fields(part, ["text", "refusal", "logprobs", "type", "parsed"])?;
            losses.drop_any(logprobs, "logprobs");
            Part::Text(required(text.or(refusal), "text")?.into())
        }
        "input_image" => {
            let [url, detail, _] = losses.fields(part, ["image_url", "detail", "type"])?;
            losses.drop_any(detail, "detail");
            Part::Media(Media::at(required(url, "image_url")?, MediaKind::Image)?)
        }
        "input_file" => {
            let [data, url, name, detail, _] = losses.fields(
                part,
                ["file_data", "file_url", "filename", "detail", "type"],
            )?;
            losses.drop_any(detail, "detail");
            Part::Media(Media::file(
                required(data.or(url), "file_data")?,
                name.and_then(Value::text),
            )?)
        }
        other => return Err(Uncarried::part(other)),
    })
}
