use crate::translate::output::{Paragraphs, Plain};
use crate::translate::request::{
    Call, Carried, Losses, MediaKind, Part, Request, Said, Source, Tools, Turn, calls,
};
use crate::translate::{Target, openai};

/// The API refuses a lower limit.
const LEAST_LIMIT: u64 = 16;

pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    // The caller never agreed to this provider keeping its conversation.
    put!(
        out,
        r#"{"model":""#,
        Plain(target.model),
        r#"","store":false,"stream":"#,
        target.streaming
    );
    if let Some(limit) = request.output_limit {
        if limit < LEAST_LIMIT {
            losses.drop(request.spelling.output_limit);
        }
        put!(out, r#","max_output_tokens":"#, limit.max(LEAST_LIMIT));
    }
    put!(
        out,
        if request.is_greedy {
            r#","temperature":0"#
        } else {
            ""
        }
    );
    request.write_stops("stop", 0, losses, out)?;
    if let Some(effort) = request.effort {
        put!(out, r#","reasoning":{"effort":""#, effort.name(), "\"}");
    }
    if let Some(format) = &request.format {
        put!(out, r#","text":{"format":"#);
        openai::write_format(format, ["", ""], losses, out)?;
        put!(out, "}");
    }
    tools(&request.tools, losses, out)?;
    let system = &request.conversation.system;
    if !system.is_empty() {
        put!(out, r#","instructions":""#, Paragraphs(system.iter()), "\"");
    }
    put!(out, r#","input":["#);
    for turn in &request.conversation.turns {
        match turn {
            Turn::System(texts) => {
                put_next!(out, r#"{"type":"message","role":"system","content":""#);
                put!(out, Paragraphs(texts.iter()), "\"}");
            }
            Turn::User(parts) => {
                put_next!(out, r#"{"type":"message","role":"user","content":["#);
                parts.iter().try_for_each(|it| part(it, out))?;
                put!(out, "]}");
            }
            Turn::Assistant(said) => assistant(said, out)?,
        }
    }
    put!(out, "]}");
    Ok(())
}

/// Text goes first, since some servers refuse a message between a call and its output. No item has
/// an id: the server would look for it among those that it has stored.
fn assistant(said: &[Said<'_>], out: &mut String) -> Carried {
    for said in said {
        if let Said::Text(text) = said {
            put_next!(
                out,
                r#"{"type":"message","role":"assistant","content":""#,
                text,
                "\"}"
            );
        }
    }
    for call in calls(said) {
        put_next!(
            out,
            r#"{"type":"function_call","call_id":""#,
            call.id,
            r#"","name":""#
        );
        put!(
            out,
            call.name.flat,
            r#"","arguments":""#,
            call.arguments,
            "\"}"
        );
    }
    calls(said).try_for_each(|call| output(call, out))
}

fn output(call: &Call<'_>, out: &mut String) -> Carried {
    let result = &call.result;
    put_next!(
        out,
        r#"{"type":"function_call_output","call_id":""#,
        call.id,
        r#"","output":"#
    );
    if result.media().next().is_none() {
        put!(out, "\"", result.prefix(), result.text(), "\"}");
        return Ok(());
    }
    put!(out, "[");
    if result.failed {
        part(&Part::Text(result.prefix().into()), out)?;
    }
    result.parts.iter().try_for_each(|it| part(it, out))?;
    put!(out, "]}");
    Ok(())
}

fn part(part: &Part<'_>, out: &mut String) -> Carried {
    match part {
        Part::Text(text) => put_next!(out, r#"{"type":"input_text","text":""#, text),
        Part::Media(media) => match (media.kind, &media.source) {
            (MediaKind::Image, _) => {
                put_next!(
                    out,
                    r#"{"type":"input_image","detail":"auto","image_url":""#,
                    media
                );
            }
            (MediaKind::Pdf, Source::Url(url)) => {
                put_next!(out, r#"{"type":"input_file","file_url":""#, url);
            }
            (MediaKind::Pdf, Source::Base64(_)) => {
                put_next!(out, r#"{"type":"input_file","filename":""#, media.name());
                put!(out, r#"","file_data":""#, media);
            }
            (MediaKind::Other, _) => return Err(media.uncarried()),
        },
    }
    put!(out, "\"}");
    Ok(())
}

fn tools(tools: &Tools<'_>, losses: &mut Losses<'_>, out: &mut String) -> Carried {
    if tools.list.is_empty() {
        return Ok(());
    }
    put!(out, r#","tools":["#);
    for tool in &tools.list {
        put_next!(out, r#"{"type":"function""#);
        openai::write_function(tool, true, losses, out)?;
        put!(out, "}");
    }
    put!(out, r#"],"tool_choice":"#);
    if let Some(name) = tools.forced() {
        put!(out, r#"{"type":"function","name":""#, name, "\"}");
    } else if tools.allowed.is_empty() {
        put!(out, "\"", tools.choice.name(), "\"");
    } else {
        put!(
            out,
            r#"{"type":"allowed_tools","mode":""#,
            tools.choice.name(),
            r#"","tools":["#
        );
        for name in &tools.allowed {
            put_next!(out, r#"{"type":"function","name":""#, name.flat, "\"}");
        }
        put!(out, "]}");
    }
    put!(
        out,
        if tools.single_call {
            r#","parallel_tool_calls":false"#
        } else {
            ""
        }
    );
    Ok(())
}
