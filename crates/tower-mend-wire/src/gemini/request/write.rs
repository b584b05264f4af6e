use crate::endpoint::tuning::PLACEHOLDER_SIGNATURE;
use crate::fit::{Drops, Result};
use crate::json::{Array, ArrayWriter, Escaped, ObjectWriter, Raw, members, object};
use crate::translate::Target;
use crate::translate::request::schema::Subset;
use crate::translate::request::{
    AssistantPart, Capabilities, Choice, Effort, Media, OutputFormat, Part, Request, Source, Tool,
    Tools, Turn, calls,
};

const CAPABILITIES: Capabilities = Capabilities {
    most_stops: 5,
    system_turns: false,
    structured_calls: true,
    names_start_with_letter: true,
    allowed_tools: true,
    root_unions: true,
    lax_formats: true,
    schemas: Subset::Gemini,
    reads: |media, _| !media.media_type.is_empty(),
};

/// The model, and whether to stream, are in the URL.
pub(super) fn request(
    request: &mut Request<'_>,
    target: &Target<'_>,
    drops: &mut Drops<'_>,
    out: &mut String,
) -> Result {
    request.prepare(&CAPABILITIES, target, drops)?;
    if request.tools.allow_one_call() {
        request.first_call_only = true;
        drops.add(request.names.single_call);
    }
    let mut body = ObjectWriter::new(out);
    generation_config(request, drops, body.object("generationConfig"));
    if !request.tools.list.is_empty() {
        tools(&request.tools, &mut body);
    }
    if let Some(text) = request.conversation.instructions() {
        let parts = Array([object! { "text": text }]);
        body.member("systemInstruction", object! { "parts": parts });
    }
    let mut contents = body.array("contents");
    for turn in &request.conversation.turns {
        match turn {
            Turn::System(_) => {}
            Turn::User(parts) => content("user", &mut contents, |out| {
                parts.iter().for_each(|it| part(it, out));
            }),
            Turn::Assistant(said) => {
                model(said, &mut contents);
                responses(said, &mut contents);
            }
        }
    }
    Ok(())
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
    if let Some(OutputFormat::Schema {
        schema,
        description,
        ..
    }) = &request.format
    {
        description.inspect(|_| drops.add("format.description"));
        out.member("responseJsonSchema", Raw(schema));
    }
}

fn content(role: &str, contents: &mut ArrayWriter<'_>, parts: impl FnOnce(&mut ArrayWriter<'_>)) {
    parts(&mut contents.object().member("role", role).array("parts"));
}

fn model(said: &[AssistantPart<'_>], contents: &mut ArrayWriter<'_>) {
    content("model", contents, |out| {
        for said in said {
            match said {
                AssistantPart::Text(text) => out.push(object! { "text": text }),
                AssistantPart::Call(call) => out.push(object! {
                    "functionCall": object! {
                        "id": call.id,
                        "name": call.name.flat,
                        "args": call.arguments.object(),
                    },
                    "thoughtSignature": PLACEHOLDER_SIGNATURE,
                }),
            };
        }
    });
}

/// A result is always a string: in an object, any `$ref` would be taken for a media reference.
/// Its media follows in a turn of its own, which models before Gemini 3 read too.
fn responses(said: &[AssistantPart<'_>], contents: &mut ArrayWriter<'_>) {
    if calls(said).next().is_some() {
        content("user", contents, |out| {
            for call in calls(said) {
                let key = if call.result.failed {
                    "error"
                } else {
                    "output"
                };
                let mut part = out.object();
                let mut response = part.object("functionResponse");
                members!(response, "id": call.id, "name": call.name.flat);
                response.object("response").member(key, call.result.text());
            }
        });
    }
    if calls(said).any(|call| call.result.media().next().is_some()) {
        content("user", contents, |out| {
            for call in calls(said) {
                call.media_label().inspect(|label| part(label, out));
                call.result.media().for_each(|it| media(it, out));
            }
        });
    }
}

fn part(part: &Part<'_>, out: &mut ArrayWriter<'_>) {
    match part {
        Part::Text(text) => _ = out.push(object! { "text": text }),
        Part::Media(it) => media(it, out),
    }
}

fn media(media: &Media<'_>, out: &mut ArrayWriter<'_>) {
    let (holder, key, value) = match &media.source {
        Source::Base64(data) => ("inlineData", "data", &**data),
        Source::Url(url) => ("fileData", "fileUri", *url),
    };
    let mut part = out.object();
    let mut holder = part.object(holder);
    holder.member(key, Escaped(value));
    holder.member("mimeType", &media.media_type);
}

fn tools(tools: &Tools<'_>, body: &mut ObjectWriter<'_>) {
    let declarations = Array(tools.list.iter().map(|tool| {
        object! { move
            "name": tool.name.flat,
            "description"?: tool.description,
            "parametersJsonSchema": Raw(&tool.parameters),
        }
    }));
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
