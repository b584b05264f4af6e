use crate::endpoint::Platform;
use crate::translate::Target;
use crate::translate::output::{Paragraphs, Plain};
use crate::translate::request::schema::{Census, Enforcer, enforceable};
use crate::translate::request::{
    Call, Carried, Choice, Effort, Format, Losses, MediaKind, Part, Request, Said, Source, Tools,
    Turn, calls,
};

/// The API needs a limit, and every current model allows this much.
const USUAL_LIMIT: u64 = 8192;

pub(super) fn request(
    request: &Request<'_>,
    target: &Target<'_>,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    let limit = request.output_limit.or(target.output_limit);
    put!(
        out,
        r#"{"model":""#,
        Plain(target.model),
        r#"","stream":"#,
        target.streaming
    );
    put!(out, r#","max_tokens":"#, limit.unwrap_or(USUAL_LIMIT));
    let mut census = Census::default();
    reasoning_and_format(request, &mut census, losses, out)?;
    tools(&request.tools, &mut census, losses, out)?;
    request.write_stops("stop_sequences", usize::MAX, losses, out)?;
    let system = &request.conversation.system;
    if !system.is_empty() {
        put!(out, r#","system":""#, Paragraphs(system.iter()), "\"");
    }
    put!(out, r#","messages":["#);
    // Whether the user's message is open, to take more blocks after a turn's results.
    let mut in_user = false;
    for turn in &request.conversation.turns {
        match turn {
            Turn::System(_) => {}
            Turn::User(parts) => {
                open_user(&mut in_user, out);
                parts.iter().try_for_each(|it| part(it, target, out))?;
            }
            Turn::Assistant(said) => {
                put!(
                    out,
                    if std::mem::take(&mut in_user) {
                        "]}"
                    } else {
                        ""
                    }
                );
                assistant(said, out)?;
                for call in calls(said) {
                    open_user(&mut in_user, out);
                    result(call, target, out)?;
                }
            }
        }
    }
    put!(out, if in_user { "]}]}" } else { "]}" });
    Ok(())
}

fn open_user(in_user: &mut bool, out: &mut String) {
    if !std::mem::replace(in_user, true) {
        put_next!(out, r#"{"role":"user","content":["#);
    }
}

fn assistant(said: &[Said<'_>], out: &mut String) -> Carried {
    put_next!(out, r#"{"role":"assistant","content":["#);
    for said in said {
        match said {
            Said::Text(text) => put_next!(out, r#"{"type":"text","text":""#, text, "\"}"),
            Said::Call(call) => {
                put_next!(out, r#"{"type":"tool_use","id":""#, call.id);
                put!(out, r#"","name":""#, call.name.flat, r#"","input":"#);
                call.arguments.write_object(out)?;
                put!(out, "}");
            }
        }
    }
    put!(out, "]}");
    Ok(())
}

fn result(call: &Call<'_>, target: &Target<'_>, out: &mut String) -> Carried {
    put_next!(
        out,
        r#"{"type":"tool_result","tool_use_id":""#,
        call.id,
        r#"","content":["#
    );
    call.result
        .parts
        .iter()
        .try_for_each(|it| part(it, target, out))?;
    put!(
        out,
        if call.result.failed {
            r#"],"is_error":true}"#
        } else {
            "]}"
        }
    );
    Ok(())
}

fn part(part: &Part<'_>, target: &Target<'_>, out: &mut String) -> Carried {
    let media = match part {
        Part::Media(media) => media,
        Part::Text(text) => {
            put_next!(out, r#"{"type":"text","text":""#, text, "\"}");
            return Ok(());
        }
    };
    match (media.kind, media.file_name) {
        (MediaKind::Other, _) => return Err(media.uncarried()),
        (MediaKind::Image, _) => put_next!(out, r#"{"type":"image""#),
        (MediaKind::Pdf, None) => put_next!(out, r#"{"type":"document""#),
        (MediaKind::Pdf, Some(name)) => {
            put_next!(out, r#"{"type":"document","title":""#, name, "\"")
        }
    }
    match &media.source {
        Source::Url(_) if matches!(target.platform, Platform::Bedrock | Platform::Vertex) => {
            return Err(media.uncarried());
        }
        Source::Url(url) => put!(out, r#","source":{"type":"url","url":""#, url, "\"}}"),
        Source::Base64(data) => {
            put!(
                out,
                r#","source":{"type":"base64","media_type":""#,
                media.media_type
            );
            put!(out, r#"","data":""#, data, "\"}}");
        }
    }
    Ok(())
}

fn tools(
    tools: &Tools<'_>,
    census: &mut Census,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    if tools.list.is_empty() {
        return Ok(());
    }
    put!(out, r#","tools":["#);
    for tool in &tools.list {
        put_next!(out, "{");
        tool.write_heading(out);
        match tool.strict_parameters(Enforcer::Anthropic, census, losses)? {
            Some(schema) => put!(out, r#","strict":true,"input_schema":"#, schema, "}"),
            None => put!(out, r#","input_schema":"#, tool.parameters, "}"),
        }
    }
    put!(out, r#"],"tool_choice":{"type":"#);
    match (tools.forced(), tools.choice) {
        (Some(name), _) => put!(out, r#""tool","name":""#, name, "\""),
        (None, Choice::Required) => put!(out, "\"any\""),
        (None, choice) => put!(out, "\"", choice.name(), "\""),
    }
    if tools.single_call && tools.choice != Choice::None {
        put!(out, r#","disable_parallel_tool_use":true"#);
    }
    put!(out, "}");
    Ok(())
}

fn reasoning_and_format(
    request: &Request<'_>,
    census: &mut Census,
    losses: &mut Losses<'_>,
    out: &mut String,
) -> Carried {
    // A model thinks only when asked, if it can stop at all.
    let effort = request.effort.filter(|effort| *effort != Effort::None);
    // A tool loop cannot start thinking halfway, and a forced call excludes it on some models.
    let may_think =
        !request.conversation.is_in_tool_loop() && request.tools.choice != Choice::Required;
    let thinks = effort > Some(Effort::Minimal) && may_think;
    put!(
        out,
        if thinks {
            r#","thinking":{"type":"adaptive"}"#
        } else {
            ""
        }
    );
    match request.is_greedy {
        true if thinks => losses.drop("temperature"),
        true => put!(out, r#","temperature":0"#),
        false => {}
    }
    let schema = match &request.format {
        Some(Format::Schema { schema, .. }) => enforceable(schema, Enforcer::Anthropic, census),
        _ => None,
    };
    if request.format.is_some() && schema.is_none() {
        losses.refuse(request.spelling.format)?;
    }
    if effort.is_some() || schema.is_some() {
        put!(out, r#","output_config":{"#);
        if let Some(effort) = effort {
            put!(out, r#""effort":""#, effort.max(Effort::Low).name(), "\"");
        }
        if let Some(schema) = schema {
            put_next!(
                out,
                r#""format":{"type":"json_schema","schema":"#,
                schema,
                "}"
            );
        }
        put!(out, "}");
    }
    Ok(())
}
