use crate::endpoint::Platform;
use crate::fit::Drops;
use crate::json::{Array, ArrayWriter, Escaped, ObjectWriter, members, object};
use crate::translate::request::schema::Subset;
use crate::translate::request::{
    Capabilities, Media, MediaKind, MediaSource, Part, Request, Role, Tools, Turn, paragraphs,
    texts,
};
use crate::translate::{Target, openai};

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    most_stops: 4,
    blank_stops: true,
    system_turns: true,
    structured_calls: false,
    media_in_results: false,
    single_call: true,
    names_start_with_letter: false,
    // OpenAI has such a limit, but compatible servers ignore it.
    allowed_tools: false,
    root_unions: false,
    lax_formats: true,
    schemas: Subset::OpenAi,
    reads: |media, _| match (media.kind, &media.source) {
        (MediaKind::Image, _) | (MediaKind::Pdf, MediaSource::Base64(_)) => true,
        (_, source) => matches!(source, MediaSource::Base64(_)) && sound_format(media).is_some(),
    },
};

pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    _: &mut Drops<'_>,
    mut body: ObjectWriter<'_>,
) {
    // Many compatible servers would ignore the newer name.
    let limit = match target.platform {
        Platform::OpenAi | Platform::Azure => "max_completion_tokens",
        _ => "max_tokens",
    };
    members!(
        body,
        "model": target.model,
        "stream": target.streaming,
        "stream_options"?: target.streaming.then_some(object! { "include_usage": true }),
        "temperature"?: request.temperature(),
        "stop"?: request.stops(),
        "reasoning_effort"?: request.effort.map(|effort| effort.name()),
    )
    .optional(limit, &request.output_limit);
    if let Some(format) = &request.format {
        openai::write_format(format, Some("json_schema"), body.object("response_format"));
    }
    if !request.tools.list.is_empty() {
        tools(&request.tools, &mut body);
    }
    let mut messages = body.array("messages");
    if let Some(text) = request.conversation.instructions() {
        messages.push(object! { "role": "system", "content": text });
    }
    for turn in &request.conversation.turns {
        match turn.role {
            Role::System => {
                messages.push(object! { "role": "system", "content": paragraphs(&turn.parts) });
            }
            Role::User => user(&turn.parts, messages.object()),
            Role::Assistant => assistant(turn, &mut messages),
        }
    }
}

fn user(parts: &[Part<'_>], mut message: ObjectWriter<'_>) {
    message.member("role", "user");
    // Every compatible server takes a string; not all take a list.
    if let [Part::Text(text)] = parts {
        message.member("content", text);
    } else {
        let mut content = message.array("content");
        parts.iter().for_each(|it| part(it, &mut content));
    }
}

fn assistant(turn: &Turn<'_>, messages: &mut ArrayWriter<'_>) {
    let made = turn.calls().map(|call| {
        object! { move
            "id": call.id,
            "type": "function",
            "function": object! { "name": call.name.flat, "arguments": call.arguments },
        }
    });
    messages.push(object! {
        "role": "assistant",
        "content": texts(&turn.parts).next().map(|_| paragraphs(&turn.parts)),
        "tool_calls"?: turn.has_calls().then(|| Array(made.clone())),
    });
    for call in turn.calls() {
        let text = paragraphs(&call.result);
        messages.push(object! { "role": "tool", "tool_call_id": call.id, "content": text });
    }
}

fn part(part: &Part<'_>, content: &mut ArrayWriter<'_>) {
    match part {
        Part::Text(text) => content.push(object! { "type": "text", "text": text }),
        // Calls have a list of their own.
        Part::Call(_) => content,
        Part::Media(media) => match (media.kind, &media.source) {
            (MediaKind::Other, MediaSource::Base64(data)) => content.push(object! {
                "type": "input_audio",
                "input_audio": object! { "format": sound_format(media), "data": Escaped(data) },
            }),
            (MediaKind::Pdf, _) => content.push(object! {
                "type": "file",
                "file": object! { "filename": media.name(), "file_data": media },
            }),
            _ => content.push(object! {
                "type": "image_url",
                "image_url": object! { "url": media },
            }),
        },
    };
}

fn sound_format(media: &Media<'_>) -> Option<&'static str> {
    match &*media.media_type {
        "audio/wav" | "audio/x-wav" => Some("wav"),
        "audio/mp3" | "audio/mpeg" => Some("mp3"),
        _ => None,
    }
}

fn tools(tools: &Tools<'_>, body: &mut ObjectWriter<'_>) {
    let declarations = tools.list.iter().map(|tool| {
        let function = tool.declaration("parameters", tool.is_strict());
        object! { move "type": "function", "function": function }
    });
    body.member("tools", Array(declarations));
    match tools.forced() {
        Some(name) => {
            let forced = object! { "type": "function", "function": object! { "name": name } };
            body.member("tool_choice", forced)
        }
        None => body.member("tool_choice", tools.choice.name()),
    };
    members!(body, "parallel_tool_calls"?: tools.single_call.then_some(false));
}
