//! Gemini: each chunk is a whole response with the next few parts, and nothing marks the end.

mod continuing;
pub mod pause;
mod read;
mod request;
mod rewrite;
mod splice;
mod turn;
mod usage;
mod write;

use http::request::Parts;

use crate::endpoint::{has_parameter, posts_to};
use crate::errors::ErrorReply;
use crate::format::{Definition, uses_mcp};
use crate::json::{self, Encode, Object, object};
use crate::rewrite::ends_with_text_by;
use crate::{Format, RawRequest, RequestFeatures};

const PARTS: &str = "candidates.0.content.parts";

const DEFINITION: Definition = Definition {
    name: "gemini",
    conversation_field: "contents",
    previous_response_field: None,
    output_limit_paths: &[
        "generationConfig.max_output_tokens",
        "generation_config.maxOutputTokens",
        "generation_config.max_output_tokens",
        "generationConfig.maxOutputTokens",
    ],
    usage_fields: usage::FIELDS,
    volatile_keys: &[
        "candidatesTokenCount",
        "createTime",
        "promptTokenCount",
        "thoughtsTokenCount",
        "tokenCount",
        "totalTokenCount",
    ],
    counts_as_it_goes: true,
    restates: false,
    binds_reasoning: false,
    terminator: None,
    ends_with_done: false,
    allows_ids: false,
    // The Python SDK raises on a comment.
    keep_alive: "\n",
    parser: |options| Box::new(read::GeminiParser::new(options)),
    write_as_stream: write::as_stream,
    turn: turn::parts,
    whole_turn: |stream| Some(turn::whole(stream)),
    extend: rewrite::extend,
    append: rewrite::append,
    splicer: |delivered| Some(Box::new(splice::GeminiSplicer::after(delivered))),
};

pub(crate) struct Gemini;

/// A field of the request, in either of the two spellings that the API takes.
fn field<'a>(request: &'a RawRequest, names: [&str; 2]) -> Option<&'a str> {
    names.into_iter().find_map(|name| request.field(name))
}

/// The request's generation settings; empty if it has none.
fn settings(request: &RawRequest) -> Object<'_> {
    let config = field(request, ["generationConfig", "generation_config"]);
    config.and_then(Object::parse).unwrap_or_default()
}

fn is_plain_text(media_type: &str) -> bool {
    let media_type = media_type.to_ascii_lowercase();
    media_type.contains("plain") || media_type.contains("unspecified")
}

/// Whether a `responseFormat`, or a list of them, asks for more than plain text.
fn constrains(format: &str) -> bool {
    let text = json::get(format, "text").and_then(Object::parse);
    let is_constraint = |(key, value): &(&str, &str)| match *key {
        "\"mimeType\"" | "\"mime_type\"" => *value != "null" && !is_plain_text(value),
        _ => *value != "null",
    };
    text.is_some_and(|text| text.members().iter().any(is_constraint))
        || json::elements(format)
            .into_iter()
            .any(|one| one.starts_with('{') && constrains(one))
}

/// Whether `json` is a response, which is also the form of each chunk of a stream.
fn is_response(json: &Object<'_>) -> bool {
    let fields = ["candidates", "promptFeedback", "usageMetadata"];
    json.any_of(fields).is_some()
}

fn is_thought(part: &Object<'_>) -> bool {
    part.get("thought") == Some("true")
}

impl Format for Gemini {
    fn definition(&self) -> &'static Definition {
        &DEFINITION
    }

    /// Without `alt=sse` the stream is one JSON array, which passes through unread.
    fn claims(&self, head: &Parts) -> bool {
        posts_to(head, ":generateContent")
            || (posts_to(head, ":streamGenerateContent") && has_parameter(&head.uri, "alt=sse"))
    }

    fn choices(&self, request: &RawRequest) -> u64 {
        let count = settings(request).any_of(["candidateCount", "candidate_count"]);
        count.and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    fn features(&self, request: &RawRequest) -> RequestFeatures {
        let settings = settings(request);
        let media = settings.any_of(["responseMimeType", "response_mime_type"]);
        let openapi = settings.any_of(["responseSchema", "response_schema"]);
        let schema = settings.any_of(["responseJsonSchema", "response_json_schema"]);
        let format = settings.any_of(["responseFormat", "response_format"]);
        RequestFeatures {
            constrained: schema.or(openapi).is_some()
                || media.is_some_and(|media| !is_plain_text(media))
                || format.is_some_and(constrains),
            side_effects: uses_mcp(request),
            prefilled: ends_with_text_by(request.field("contents"), "model", "parts"),
            ..RequestFeatures::default()
        }
    }

    fn fingerprint(&self, events: &[String]) -> String {
        let parts = events.iter().flat_map(|event| json::list(event, PARTS));
        let asked =
            |part| json::get(part, "executableCode.code").or(json::get(part, "toolCall.args"));
        parts.filter_map(asked).collect()
    }

    fn error_body(&self, reply: &ErrorReply) -> String {
        let (code, message) = (reply.status.as_u16(), &reply.message);
        let status = match code {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            402 | 429 => "RESOURCE_EXHAUSTED",
            ..500 => "INVALID_ARGUMENT",
            500 => "INTERNAL",
            504 => "DEADLINE_EXCEEDED",
            _ => "UNAVAILABLE",
        };
        object! { "error": object! { "code": code, "message": message, "status": status } }
            .to_json()
    }
}
