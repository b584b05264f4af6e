use crate::fit::Drops;
use crate::json::{Array, Encode, Escaped, FromFn, ObjectWriter, Raw, members, object};
use crate::translate::Target;
use crate::translate::request::schema::Subset;
use crate::translate::request::{
    Capabilities, Choice, Effort, MediaSource, Part, PastCall, Request, Role, Tool, Tools,
    paragraphs,
};

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    most_stops: 5,
    blank_stops: true,
    system_turns: false,
    structured_calls: true,
    // Only Gemini 3 would read it there.
    media_in_results: false,
    single_call: false,
    names_start_with_letter: true,
    allowed_tools: true,
    root_unions: true,
    lax_formats: true,
    schemas: Subset::Gemini,
    reads: |media, _| !media.media_type.is_empty(),
};

/// The model, and whether to stream, are in the URL.
pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    drops: &mut Drops<'_>,
    mut body: ObjectWriter<'_>,
) {
    generation_config(request, drops, body.object("generationConfig"));
    if !request.tools.list.is_empty() {
        tools(&request.tools, &mut body);
    }
    if let Some(text) = request.conversation.instructions() {
        let parts = Array([object! { "text": text }]);
        body.member("systemInstruction", object! { "parts": parts });
    }
    let mut contents = body.array("contents");
    let signature = target.platform.placeholder_signature();
    // System turns have been moved to the front.
    for turn in &request.conversation.turns {
        let role = if turn.role == Role::User {
            "user"
        } else {
            "model"
        };
        let parts = Array(turn.parts.iter().map(|it| part(it, signature)));
        contents.push(object! { "role": role, "parts": parts });
        if turn.has_calls() {
            contents.push(object! { "role": "user", "parts": Array(turn.calls().map(response)) });
        }
    }
}

fn generation_config(request: &Request<'_>, drops: &mut Drops<'_>, mut out: ObjectWriter<'_>) {
    members!(
        out,
        "maxOutputTokens"?: request.output_limit,
        "temperature"?: request.temperature(),
        "stopSequences"?: request.stops(),
        "responseMimeType"?: request.format.as_ref().map(|_| "application/json"),
    );
    if let Some(effort) = request.effort {
        let mut thinking = out.object("thinkingConfig");
        match effort.min(Effort::High) {
            Effort::None => thinking.member("thinkingBudget", 0),
            level => thinking.member("thinkingLevel", level.name().to_uppercase()),
        };
    }
    let schema = request.described_schema(drops);
    members!(out, "responseJsonSchema"?: schema.map(Raw));
}

fn part(part: &Part<'_>, signature: &str) -> impl Encode {
    FromFn(move |out: &mut String| {
        let mut out = ObjectWriter::new(out);
        match part {
            Part::Text(text) => out.member("text", text),
            Part::Call(call) => {
                let (name, args) = (&call.name.flat, call.arguments.object());
                let call = object! { "id": call.id, "name": name, "args": args };
                members!(out, "functionCall": call, "thoughtSignature": signature)
            }
            Part::Media(media) => {
                let (holder, key, value) = match &media.source {
                    MediaSource::Base64(data) => ("inlineData", "data", &**data),
                    MediaSource::Url(url) => ("fileData", "fileUri", *url),
                };
                let inside = object! { key: Escaped(value), "mimeType": media.media_type };
                out.member(holder, inside)
            }
        };
    })
}

/// A result is always a string: in an object, any `$ref` would be taken for a media reference.
fn response(call: &PastCall<'_>) -> impl Encode {
    let key = if call.failed { "error" } else { "output" };
    let result = object! { move key: paragraphs(&call.result) };
    let response = object! { move "id": call.id, "name": call.name.flat, "response": result };
    object! { move "functionResponse": response }
}

fn tools(tools: &Tools<'_>, body: &mut ObjectWriter<'_>) {
    let declarations = tools.list.iter();
    let declarations = Array(declarations.map(|it| it.declaration("parametersJsonSchema", false)));
    let is_limited = !tools.allowed.is_empty();
    let mode = match tools.choice {
        // Only this mode holds calls to their schemas, or to a list, while it allows text.
        Choice::Auto if is_limited || tools.list.iter().any(Tool::is_strict) => "VALIDATED",
        Choice::Auto => "AUTO",
        Choice::None => "NONE",
        Choice::Required => "ANY",
    };
    let allowed = is_limited.then_some(Array(tools.allowed.iter().map(|name| &name.flat)));
    let calling = object! { "mode": mode, "allowedFunctionNames"?: allowed };
    members!(
        body,
        "tools": Array([object! { "functionDeclarations": declarations }]),
        "toolConfig": object! { "functionCallingConfig": calling },
    );
}
