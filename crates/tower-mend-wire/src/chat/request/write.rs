use crate::endpoint::Platform;
use crate::translate::output::{Escaped, Paragraphs, Plain};
use crate::translate::request::{
    Carried, Losses, Media, MediaKind, Part, Request, Said, Source, Tools, Turn, calls,
};
use crate::translate::{Target, openai};

const MOST_STOPS: usize = 4;

pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    put!(
        out,
        r#"{"model":""#,
        Plain(target.model),
        r#"","stream":"#,
        target.streaming
    );
    if target.streaming {
        put!(out, r#","stream_options":{"include_usage":true}"#);
    }
    if let Some(limit) = request.output_limit {
        let is_openai = matches!(target.platform, Platform::OpenAi | Platform::Azure);
        match is_openai || target.adjustments.completion_tokens {
            true => put!(out, r#","max_completion_tokens":"#, limit),
            false => put!(out, r#","max_tokens":"#, limit),
        }
    }
    put!(
        out,
        if request.is_greedy {
            r#","temperature":0"#
        } else {
            ""
        }
    );
    request.write_stops("stop", MOST_STOPS, losses, out)?;
    if let Some(effort) = request.effort {
        put!(out, r#","reasoning_effort":""#, effort.name(), "\"");
    }
    if let Some(format) = &request.format {
        put!(out, r#","response_format":"#);
        openai::write_format(format, [r#""json_schema":{"#, "}"], losses, out)?;
    }
    tools(&request.tools, losses, out)?;
    put!(out, r#","messages":["#);
    system(&request.conversation.system, out);
    for turn in &request.conversation.turns {
        match turn {
            Turn::System(texts) => system(texts, out),
            Turn::User(parts) => user(parts, out)?,
            Turn::Assistant(said) => {
                assistant(said, target, out);
                results(said, out)?;
            }
        }
    }
    put!(out, "]}");
    Ok(())
}

fn system(texts: &[Escaped<'_>], out: &mut String) {
    if !texts.is_empty() {
        put_next!(
            out,
            r#"{"role":"system","content":""#,
            Paragraphs(texts.iter()),
            "\"}"
        );
    }
}

fn user(parts: &[Part<'_>], out: &mut String) -> Carried {
    // Every compatible server takes a string; not all take a list.
    if let [Part::Text(text)] = parts {
        put_next!(out, r#"{"role":"user","content":""#, text, "\"}");
        return Ok(());
    }
    put_next!(out, r#"{"role":"user","content":["#);
    for part in parts {
        match part {
            Part::Text(it) => text(it, out),
            Part::Media(it) => media(it, out)?,
        }
    }
    put!(out, "]}");
    Ok(())
}

fn assistant(said: &[Said<'_>], target: &Target<'_>, out: &mut String) {
    let texts = said.iter().filter_map(|said| match said {
        Said::Text(text) => Some(text),
        Said::Call(_) => None,
    });
    put_next!(out, r#"{"role":"assistant","content":"#);
    match texts.clone().next() {
        Some(_) => put!(out, "\"", Paragraphs(texts), "\""),
        None => put!(out, "null"),
    }
    if target.adjustments.reasoning_content {
        put!(out, r#","reasoning_content":" ""#);
    }
    if calls(said).next().is_some() {
        put!(out, r#","tool_calls":["#);
        for call in calls(said) {
            put_next!(
                out,
                r#"{"id":""#,
                call.id,
                r#"","type":"function","function":{"name":""#
            );
            put!(
                out,
                call.name.flat,
                r#"","arguments":""#,
                call.arguments,
                "\"}}"
            );
        }
        put!(out, "]");
    }
    put!(out, "}");
}

/// A tool's message takes no media, so a user's message after all the results has it.
fn results(said: &[Said<'_>], out: &mut String) -> Carried {
    for call in calls(said) {
        put_next!(
            out,
            r#"{"role":"tool","tool_call_id":""#,
            call.id,
            r#"","content":""#
        );
        put!(out, call.result.prefix(), call.result.text(), "\"}");
    }
    if calls(said).any(|call| call.result.media().next().is_some()) {
        put_next!(out, r#"{"role":"user","content":["#);
        for call in calls(said) {
            call.media_label().inspect(|label| text(label, out));
            call.result.media().try_for_each(|it| media(it, out))?;
        }
        put!(out, "]}");
    }
    Ok(())
}

fn text(text: &str, out: &mut String) {
    put_next!(out, r#"{"type":"text","text":""#, text, "\"}");
}

fn media(media: &Media<'_>, out: &mut String) -> Carried {
    let sound = match &*media.media_type {
        "audio/wav" | "audio/x-wav" => Some("wav"),
        "audio/mp3" | "audio/mpeg" => Some("mp3"),
        _ => None,
    };
    match (media.kind, &media.source, sound) {
        (MediaKind::Image, ..) => {
            put_next!(
                out,
                r#"{"type":"image_url","image_url":{"url":""#,
                media,
                "\"}}"
            );
        }
        (MediaKind::Pdf, Source::Base64(_), _) => {
            put_next!(out, r#"{"type":"file","file":{"filename":""#, media.name());
            put!(out, r#"","file_data":""#, media, "\"}}");
        }
        (_, Source::Base64(data), Some(format)) => {
            put_next!(
                out,
                r#"{"type":"input_audio","input_audio":{"format":""#,
                format
            );
            put!(out, r#"","data":""#, data, "\"}}");
        }
        _ => return Err(media.uncarried()),
    }
    Ok(())
}

fn tools(tools: &Tools<'_>, losses: &mut Losses<'_>, out: &mut String) -> Carried {
    if tools.list.is_empty() {
        return Ok(());
    }
    put!(out, r#","tools":["#);
    for tool in &tools.list {
        put_next!(out, r#"{"type":"function","function":{"#);
        openai::write_function(tool, false, losses, out)?;
        put!(out, "}}");
    }
    put!(out, r#"],"tool_choice":"#);
    match tools.forced() {
        Some(name) => put!(
            out,
            r#"{"type":"function","function":{"name":""#,
            name,
            "\"}}"
        ),
        None => put!(out, "\"", tools.choice.name(), "\""),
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
