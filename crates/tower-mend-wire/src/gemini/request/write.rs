use crate::fit::Drops;
use crate::json::{Array, ArrayWriter, Escaped, ObjectWriter, Raw, members, object};
use crate::translate::Target;
use crate::translate::request::schema::Subset;
use crate::translate::request::{
    AssistantPart, Capabilities, Choice, Effort, OutputFormat, Part, Request, Source, Tool, Tools,
    Turn, calls,
};

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    most_stops: 5,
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
    for turn in &request.conversation.turns {
        match turn {
            Turn::System(_) => {}
            Turn::User(parts) => content("user", &mut contents, |out| {
                parts.iter().for_each(|it| part(it, out.object()));
            }),
            Turn::Assistant(said) => {
                model(said, target.platform.placeholder_signature(), &mut contents);
                responses(said, &mut contents);
            }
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

fn model(said: &[AssistantPart<'_>], signature: &str, contents: &mut ArrayWriter<'_>) {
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
                    "thoughtSignature": signature,
                }),
            };
        }
    });
}

/// A result is always a string: in an object, any `$ref` would be taken for a media reference.
fn responses(said: &[AssistantPart<'_>], contents: &mut ArrayWriter<'_>) {
    if calls(said).next().is_some() {
        content("user", contents, |out| {
            for call in calls(said) {
                let result = &call.result;
                let key = if result.failed { "error" } else { "output" };
                let mut part = out.object();
                let mut response = part.object("functionResponse");
                members!(response, "id": call.id, "name": call.name.flat);
                response.object("response").member(key, result.text());
            }
        });
    }
}

fn part(part: &Part<'_>, mut out: ObjectWriter<'_>) {
    let media = match part {
        Part::Media(media) => media,
        Part::Text(text) => {
            out.member("text", text);
            return;
        }
    };
    let (holder, key, value) = match &media.source {
        Source::Base64(data) => ("inlineData", "data", &**data),
        Source::Url(url) => ("fileData", "fileUri", *url),
    };
    let mut holder = out.object(holder);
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
