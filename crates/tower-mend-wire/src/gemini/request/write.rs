use crate::endpoint::tuning::PLACEHOLDER_SIGNATURE;
use crate::translate::Target;
use crate::translate::output::Paragraphs;
use crate::translate::request::schema::{Census, Enforcer, keep_strict};
use crate::translate::request::{
    Carried, Choice, Effort, Format, Losses, Media, Part, Request, Said, Source, Turn, calls,
};

const MOST_STOPS: usize = 5;

/// The model, and whether to stream, are in the URL.
pub(super) fn request(
    request: &Request<'_>,
    _: &Target<'_>,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    put!(out, r#"{"generationConfig":{"#);
    generation_config(request, losses, out)?;
    put!(out, "}");
    tools(request, losses, out)?;
    let system = &request.conversation.system;
    if !system.is_empty() {
        put!(
            out,
            r#","systemInstruction":{"parts":[{"text":""#,
            Paragraphs(system.iter()),
            "\"}]}"
        );
    }
    put!(out, r#","contents":["#);
    for turn in &request.conversation.turns {
        match turn {
            Turn::System(_) => {}
            Turn::User(parts) => {
                put_next!(out, r#"{"role":"user","parts":["#);
                for part in parts {
                    match part {
                        Part::Text(it) => text(it, out),
                        Part::Media(it) => media(it, out)?,
                    }
                }
                put!(out, "]}");
            }
            Turn::Assistant(said) => {
                model(said, out)?;
                responses(said, out)?;
            }
        }
    }
    put!(out, "]}");
    Ok(())
}

fn generation_config(request: &Request<'_>, losses: &mut Losses<'_>, out: &mut String) -> Carried {
    if let Some(limit) = request.output_limit {
        put_next!(out, r#""maxOutputTokens":"#, limit);
    }
    if request.is_greedy {
        put_next!(out, r#""temperature":0"#);
    }
    request.write_stops("stopSequences", MOST_STOPS, losses, out)?;
    match request.effort {
        None => {}
        Some(Effort::None) => put_next!(out, r#""thinkingConfig":{"thinkingBudget":0}"#),
        Some(effort) => {
            let level = effort.min(Effort::High).name().to_uppercase();
            put_next!(out, r#""thinkingConfig":{"thinkingLevel":""#, level, "\"}");
        }
    }
    if request.format.is_some() {
        put_next!(out, r#""responseMimeType":"application/json""#);
    }
    if let Some(Format::Schema {
        schema,
        strict,
        description,
        ..
    }) = &request.format
    {
        if *strict {
            keep_strict(schema, Enforcer::Gemini, &mut Census::default(), losses)?;
        }
        description.inspect(|_| losses.drop("format.description"));
        put!(out, r#","responseJsonSchema":"#, schema);
    }
    Ok(())
}

fn model(said: &[Said<'_>], out: &mut String) -> Carried {
    put_next!(out, r#"{"role":"model","parts":["#);
    for said in said {
        match said {
            Said::Text(it) => text(it, out),
            Said::Call(call) => {
                put_next!(out, r#"{"functionCall":{"id":""#, call.id, r#"","name":""#);
                put!(out, call.name.flat, r#"","args":"#);
                call.arguments.write_object(out)?;
                put!(
                    out,
                    r#"},"thoughtSignature":""#,
                    PLACEHOLDER_SIGNATURE,
                    "\"}"
                );
            }
        }
    }
    put!(out, "]}");
    Ok(())
}

/// A result is always a string: in an object, any `$ref` would be taken for a media reference.
/// Its media follows in a turn of its own, which models before Gemini 3 read too.
fn responses(said: &[Said<'_>], out: &mut String) -> Carried {
    if calls(said).next().is_none() {
        return Ok(());
    }
    put_next!(out, r#"{"role":"user","parts":["#);
    for call in calls(said) {
        put_next!(
            out,
            r#"{"functionResponse":{"id":""#,
            call.id,
            r#"","name":""#,
            call.name.flat
        );
        put!(
            out,
            r#"","response":{""#,
            if call.result.failed {
                "error"
            } else {
                "output"
            }
        );
        put!(out, "\":\"", call.result.text(), "\"}}}");
    }
    if calls(said).any(|call| call.result.media().next().is_some()) {
        put!(out, r#"]},{"role":"user","parts":["#);
        for call in calls(said) {
            call.media_label().inspect(|label| text(label, out));
            call.result.media().try_for_each(|it| media(it, out))?;
        }
    }
    put!(out, "]}");
    Ok(())
}

fn text(text: &str, out: &mut String) {
    put_next!(out, r#"{"text":""#, text, "\"}");
}

fn media(media: &Media<'_>, out: &mut String) -> Carried {
    match &media.source {
        _ if media.media_type.is_empty() => return Err(media.uncarried()),
        Source::Base64(data) => put_next!(out, r#"{"inlineData":{"data":""#, data),
        Source::Url(url) => put_next!(out, r#"{"fileData":{"fileUri":""#, url),
    }
    put!(out, r#"","mimeType":""#, media.media_type, "\"}}");
    Ok(())
}

fn tools(request: &Request<'_>, losses: &mut Losses<'_>, out: &mut String) -> Carried {
    let tools = &request.tools;
    if tools.list.is_empty() {
        return Ok(());
    }
    if tools.single_call && tools.choice != Choice::None {
        losses.refuse(request.spelling.single_call)?;
    }
    put!(out, r#","tools":[{"functionDeclarations":["#);
    // Only this mode holds calls to their schemas, or to a list, while it allows text.
    let mut validated = !tools.allowed.is_empty();
    for tool in &tools.list {
        let strict = tool.strict_parameters(Enforcer::Gemini, &mut Census::default(), losses)?;
        validated |= strict.is_some();
        put_next!(out, "{");
        tool.write_heading(out);
        put!(out, r#","parametersJsonSchema":"#, tool.parameters, "}");
    }
    let mode = match tools.choice {
        Choice::Auto if validated => "VALIDATED",
        Choice::Auto => "AUTO",
        Choice::None => "NONE",
        Choice::Required => "ANY",
    };
    put!(
        out,
        r#"]}],"toolConfig":{"functionCallingConfig":{"mode":""#,
        mode,
        "\""
    );
    if !tools.allowed.is_empty() {
        put!(out, r#","allowedFunctionNames":["#);
        tools
            .allowed
            .iter()
            .for_each(|name| put_next!(out, "\"", name.flat, "\""));
        put!(out, "]");
    }
    put!(out, "}}");
    Ok(())
}
