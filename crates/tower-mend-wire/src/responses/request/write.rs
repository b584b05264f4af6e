use crate::fit::Drops;
use crate::json::{
    Array, ArrayWriter, Encode, Escaped, FromFn, ObjectWriter, Raw, members, object,
};
use crate::translate::request::schema::Subset;
use crate::translate::request::{
    Capabilities, MediaKind, MediaSource, OutputFormat, Part, Request, Role, Tools, Turn,
    paragraphs, texts,
};
use crate::translate::{Target, openai};

/// The API refuses a lower limit.
const LEAST_LIMIT: u64 = 16;

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    most_stops: 0,
    blank_stops: false,
    system_turns: true,
    structured_calls: false,
    media_in_results: true,
    single_call: true,
    names_start_with_letter: false,
    allowed_tools: true,
    root_unions: false,
    lax_formats: true,
    schemas: Subset::OpenAi,
    reads: |media, _| media.kind != MediaKind::Other,
};

pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    drops: &mut Drops<'_>,
    mut body: ObjectWriter<'_>,
) {
    if matches!(request.output_limit, Some(..LEAST_LIMIT)) {
        drops.add(request.names.output_limit);
    }
    // JSON mode looks for its word in the input alone.
    let is_json_mode = matches!(request.format, Some(OutputFormat::AnyJson));
    let instructions = |in_input| {
        request
            .conversation
            .instructions()
            .filter(|_| in_input == is_json_mode)
    };
    members!(
        body,
        "model": target.model,
        // The caller never agreed to this provider keeping its conversation.
        "store": false,
        "stream": target.streaming,
        "max_output_tokens"?: request.output_limit.map(|limit| limit.max(LEAST_LIMIT)),
        "temperature"?: request.temperature(),
        "reasoning"?: request.effort.map(|effort| object! { move "effort": effort.name() }),
        "instructions"?: instructions(false),
    );
    if let Some(format) = &request.format {
        openai::write_format(format, None, body.object("text").object("format"));
    }
    if !request.tools.list.is_empty() {
        tools(&request.tools, &mut body);
    }
    let mut input = body.array("input");
    if let Some(text) = instructions(true) {
        message("system", text, &mut input);
    }
    for turn in &request.conversation.turns {
        match turn.role {
            Role::System => message("system", paragraphs(&turn.parts), &mut input),
            Role::User => message("user", Array(turn.parts.iter().map(part)), &mut input),
            Role::Assistant => assistant(turn, &mut input),
        }
    }
}

fn message(role: &str, content: impl Encode, input: &mut ArrayWriter<'_>) {
    input.push(object! { "type": "message", "role": role, "content": content });
}

/// Text goes first, since some servers refuse a message between a call and its output. No item has
/// an id: the server would look for it among those that it has stored.
fn assistant(turn: &Turn<'_>, input: &mut ArrayWriter<'_>) {
    texts(&turn.parts).for_each(|text| message("assistant", text, input));
    for call in turn.parts.iter().filter(|it| matches!(it, Part::Call(_))) {
        input.push(part(call));
    }
    for call in turn.calls() {
        let mut item = input.object();
        members!(item, "type": "function_call_output", "call_id": call.id);
        match call.result.iter().any(Part::is_media) {
            false => item.member("output", paragraphs(&call.result)),
            true => item.member("output", Array(call.result.iter().map(part))),
        };
    }
}

fn part(part: &Part<'_>) -> impl Encode {
    FromFn(move |out: &mut String| {
        let mut out = ObjectWriter::new(out);
        match part {
            Part::Text(text) => members!(out, "type": "input_text", "text": text),
            Part::Call(call) => members!(
                out,
                "type": "function_call",
                "call_id": call.id,
                "name": call.name.flat,
                "arguments": call.arguments,
            ),
            Part::Media(media) => match (media.kind, &media.source) {
                (MediaKind::Image, _) => {
                    members!(out, "type": "input_image", "detail": "auto", "image_url": media)
                }
                (_, MediaSource::Url(url)) => {
                    members!(out, "type": "input_file", "file_url": Escaped(url))
                }
                (_, MediaSource::Base64(_)) => members!(
                    out,
                    "type": "input_file",
                    "filename": media.name(),
                    "file_data": media,
                ),
            },
        };
    })
}

fn tools(tools: &Tools<'_>, body: &mut ObjectWriter<'_>) {
    let declarations = tools.list.iter().map(|tool| {
        object! { move
            "type": "function",
            "name": tool.name.flat,
            "description"?: tool.description,
            // Leaving it out would mean `true`.
            "strict": tool.is_strict(),
            "parameters": Raw(&tool.parameters),
        }
    });
    body.member("tools", Array(declarations));
    let (mode, named) = (tools.choice.name(), |name| {
        object! { move "type": "function", "name": name }
    });
    let allowed = Array(tools.allowed.iter().map(|name| named(&name.flat)));
    match tools.forced() {
        Some(name) => body.member("tool_choice", named(name)),
        None if tools.allowed.is_empty() => body.member("tool_choice", mode),
        None => {
            let choice = object! { "type": "allowed_tools", "mode": mode, "tools": allowed };
            body.member("tool_choice", choice)
        }
    };
    members!(body, "parallel_tool_calls"?: tools.single_call.then_some(false));
}
