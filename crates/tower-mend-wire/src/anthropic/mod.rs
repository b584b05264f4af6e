//! Anthropic Messages: numbered blocks, each started, added to and stopped.

mod continuing;
mod read;
mod request;
mod rewrite;
mod splice;
mod turn;
mod usage;
mod write;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use serde_json::Value;

use crate::endpoint::posts_to;
use crate::errors::{ErrorReply, FailureKind, StreamPosition};
use crate::format::{Definition, uses_mcp};
use crate::json::{Encode, object};
use crate::rewrite::ends_with_text_by;
use crate::splice::named_event;
use crate::{Format, RawRequest, RequestFeatures, Terminator, json};

const DEFINITION: Definition = Definition {
    name: "anthropic",
    conversation_field: "messages",
    previous_response_field: None,
    output_limit_paths: &["max_tokens"],
    usage_fields: usage::FIELDS,
    volatile_keys: &[],
    counts_as_it_goes: false,
    restates: false,
    binds_reasoning: true,
    terminator: Some(Terminator {
        wire: "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
        optional: false,
    }),
    ends_with_done: false,
    allows_ids: true,
    keep_alive: "event: ping\ndata: {\"type\": \"ping\"}\n\n",
    parser: |options| Box::new(read::AnthropicParser::new(options)),
    write_as_stream: write::as_stream,
    turn: turn::parts,
    whole_turn: |stream| Some(turn::whole(stream)),
    extend: rewrite::extend,
    append: rewrite::append,
    splicer: |delivered| Some(Box::new(splice::AnthropicSplicer::after(delivered))),
};

pub(crate) struct Anthropic;

fn is_thinking(block_kind: &str) -> bool {
    matches!(block_kind, "thinking" | "redacted_thinking")
}

impl Format for Anthropic {
    fn definition(&self) -> &'static Definition {
        &DEFINITION
    }

    fn claims(&self, head: &Parts) -> bool {
        let path = || head.uri.path();
        let on_vertex = posts_to(head, ":streamRawPredict") || posts_to(head, ":rawPredict");
        (posts_to(head, "/messages") && !path().contains("/threads/"))
            || (on_vertex && path().contains("/anthropic/") && !path().contains("/count-tokens:"))
    }

    fn features(&self, request: &RawRequest) -> RequestFeatures {
        let inside = |field, path| json::get(request.field(field)?, path);
        let in_thread = request.field("thread").is_some();
        let reuses_container =
            request.string("container").is_some() || inside("container", "id").is_some();
        RequestFeatures {
            kept_by_provider: in_thread,
            side_effects: in_thread || reuses_container || uses_mcp(request),
            constrained: inside("output_config", "format")
                .or(request.field("output_format"))
                .is_some(),
            forbids_prefill: inside("thinking", "type").is_some_and(|kind| kind != "\"disabled\""),
            prefilled: ends_with_text_by(request.field("messages"), "assistant", "content"),
            ..RequestFeatures::default()
        }
    }

    fn fingerprint(&self, events: &[String]) -> String {
        let all = |path| {
            events
                .iter()
                .filter_map(move |event| json::string(event, path))
        };
        // The same input may be spelled with other spacing or escapes, or not at all if it is empty.
        let inputs: String = all("delta.partial_json").collect();
        let inputs = serde_json::Deserializer::from_str(&inputs).into_iter::<Value>();
        let inputs = inputs.map_while(Result::ok).map(|input| input.to_string());
        let names = all("content_block.type").chain(all("content_block.name"));
        names.chain(inputs.filter(|input| input != "{}")).collect()
    }

    fn error_status(&self, reply: &ErrorReply) -> StatusCode {
        let overloaded = StatusCode::from_u16(529).ok();
        overloaded
            .filter(|_| reply.kind == FailureKind::Overloaded)
            .unwrap_or(reply.status)
    }

    fn error_body(&self, reply: &ErrorReply) -> String {
        let kind = match (reply.kind, reply.status.as_u16()) {
            (FailureKind::Overloaded, _) => "overloaded_error",
            (FailureKind::Quota, _) => "billing_error",
            (_, 401 | 403) => "authentication_error",
            (_, 413) => "request_too_large",
            (_, 429) => "rate_limit_error",
            (_, 504) => "timeout_error",
            (_, ..500) => "invalid_request_error",
            _ => "api_error",
        };
        let error = object! { "type": kind, "message": reply.message };
        object! { "type": "error", "error": error }.to_json()
    }

    fn error_event(&self, reply: &ErrorReply, _: &StreamPosition) -> Bytes {
        named_event(&self.error_body(reply))
    }
}
