use crate::endpoint::Platform;
use crate::fit::Drops;
use crate::json::{
    Array, ArrayWriter, Encode, Escaped, FromFn, ObjectWriter, Raw, members, object,
};
use crate::translate::Target;
use crate::translate::request::schema::Subset;
use crate::translate::request::{
    Capabilities, Choice, Effort, Media, MediaKind, MediaSource, Part, Request, Role, Tools, Turn,
};

/// The API needs a limit, and charges nothing for a high one. A model that allows less says so.
const DEFAULT_LIMIT: u64 = 64_000;

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    most_stops: usize::MAX,
    blank_stops: false,
    system_turns: false,
    structured_calls: true,
    media_in_results: true,
    single_call: true,
    names_start_with_letter: false,
    allowed_tools: false,
    root_unions: false,
    lax_formats: false,
    schemas: Subset::Anthropic,
    reads: |media, platform| {
        let fetches = !matches!(platform, Platform::Bedrock | Platform::Vertex);
        media.kind != MediaKind::Other
            && (fetches || matches!(media.source, MediaSource::Base64(_)))
    },
};

pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    drops: &mut Drops<'_>,
    mut body: ObjectWriter<'_>,
) {
    // A tool loop cannot start thinking halfway, and a forced call excludes it on some models.
    let may_think =
        !request.conversation.is_in_tool_loop() && request.tools.choice != Choice::Required;
    let thinking = match request.effort {
        Some(Effort::None) => Some("disabled"),
        effort => (effort > Some(Effort::Minimal) && may_think).then_some("adaptive"),
    };
    let temperature = request
        .temperature()
        .filter(|_| thinking != Some("adaptive"));
    if temperature != request.temperature() {
        drops.add("temperature");
    }
    let effort = request.effort.filter(|effort| *effort != Effort::None);
    let schema = request.described_schema(drops);
    let format =
        schema.map(|schema| object! { move "type": "json_schema", "schema": Raw(&schema) });
    let config = object! {
        "effort"?: effort.map(|effort| effort.max(Effort::Low).name()),
        "format"?: format,
    };
    members!(
        body,
        "model": target.model,
        "stream": target.streaming,
        "max_tokens": request.output_limit.or(target.output_limit).unwrap_or(DEFAULT_LIMIT),
        // The other providers cache a prompt without being asked.
        "cache_control": object! { "type": "ephemeral" },
        "thinking"?: thinking.map(|kind| object! { move "type": kind }),
        "temperature"?: temperature,
        "output_config"?: (effort.is_some() || format.is_some()).then_some(&config),
        "stop_sequences"?: request.stops(),
        "system"?: request.conversation.instructions(),
    );
    if !request.tools.list.is_empty() {
        tools(&request.tools, &mut body);
    }
    messages(&request.conversation.turns, body.array("messages"));
}

/// System turns have been moved to the front.
fn messages(turns: &[Turn<'_>], mut out: ArrayWriter<'_>) {
    let mut turns = turns.iter().peekable();
    while let Some(turn) = turns.next() {
        let role = if turn.role == Role::User {
            "user"
        } else {
            "assistant"
        };
        out.push(object! { "role": role, "content": Array(turn.parts.iter().map(block)) });
        if !turn.has_calls() {
            continue;
        }
        let mut message = out.object();
        let mut content = message.member("role", "user").array("content");
        for call in turn.calls() {
            content.push(object! {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": Array(call.result.iter().map(block)),
                "is_error"?: call.failed.then_some(true),
            });
        }
        // What the user says next shares the message of the results.
        if let Some(next) = turns.next_if(|next| next.role == Role::User) {
            for part in &next.parts {
                content.push(block(part));
            }
        }
    }
}

fn block(part: &Part<'_>) -> impl Encode {
    FromFn(move |out: &mut String| {
        let mut block = ObjectWriter::new(out);
        match part {
            Part::Text(text) => members!(block, "type": "text", "text": text),
            Part::Call(call) => members!(
                block,
                "type": "tool_use",
                "id": call.id,
                "name": call.name.flat,
                "input": call.arguments.object(),
            ),
            Part::Media(media) if media.kind == MediaKind::Image => {
                members!(block, "type": "image", "source": source(media))
            }
            Part::Media(media) => {
                let title = media.file_name.map(Escaped);
                members!(block, "type": "document", "title"?: title, "source": source(media))
            }
        };
    })
}

fn source(media: &Media<'_>) -> impl Encode {
    FromFn(move |out: &mut String| match &media.source {
        MediaSource::Url(url) => object! { "type": "url", "url": Escaped(url) }.encode(out),
        MediaSource::Base64(data) => {
            let (kind, data) = (&media.media_type, Escaped(data));
            object! { "type": "base64", "media_type": kind, "data": data }.encode(out);
        }
    })
}

fn tools(tools: &Tools<'_>, body: &mut ObjectWriter<'_>) {
    let declarations = tools.list.iter();
    let declarations = declarations.map(|tool| tool.declaration("input_schema", tool.is_strict()));
    let kind = match (tools.forced(), tools.choice) {
        (Some(_), _) => "tool",
        (None, Choice::Required) => "any",
        (None, choice) => choice.name(),
    };
    let choice = object! {
        "type": kind,
        "name"?: tools.forced(),
        "disable_parallel_tool_use"?: tools.allow_one_call().then_some(true),
    };
    members!(body, "tools": Array(declarations), "tool_choice": choice);
}
