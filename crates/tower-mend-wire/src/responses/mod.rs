//! OpenAI Responses: numbered events that build items, and then restate them whole.

mod continuing;
mod failed;
mod items;
mod output;
mod read;
mod request;
mod resume;
mod rewrite;
mod splice;
pub mod stored;
mod turn;
mod write;

use bytes::Bytes;
use http::Method;
use http::request::Parts;

use crate::endpoint::{has_parameter, is_streaming, posts_to};
use crate::errors::{ErrorReply, StreamPosition};
use crate::event::Event;
use crate::format::{Definition, offers_tool, uses_mcp};
use crate::json::{self, Object};
use crate::rewrite::ends_with_text_by;
use crate::usage::openai;
use crate::{Format, RawRequest, RequestFeatures, Splicer, Transcript};

const DEFINITION: Definition = Definition {
    name: "responses",
    conversation_field: "input",
    previous_response_field: Some("previous_response_id"),
    output_limit_paths: &["max_output_tokens"],
    // A stream has its counts in the response that its last event restates.
    usage_fields: openai::RESPONSES.fields(&["response.usage"]),
    volatile_keys: &["obfuscation", "sequence_number"],
    counts_as_it_goes: false,
    restates: true,
    binds_reasoning: false,
    terminator: None,
    ends_with_done: false,
    allows_ids: true,
    keep_alive: crate::chat::KEEP_ALIVE,
    parser: |options| Box::new(read::ResponsesParser::new(options)),
    write_as_stream: write::as_stream,
    turn: turn::parts,
    whole_turn: |stream| Some(turn::whole(stream)),
    extend: rewrite::extend,
    append: rewrite::append,
    splicer: |delivered| Some(Box::new(splice::ResponsesSplicer::after(delivered))),
};

pub(crate) struct Responses;

/// An event's type without the `response.` that nearly all have.
fn step(kind: &str) -> &str {
    kind.strip_prefix("response.").unwrap_or(kind)
}

/// Whether a shell tool, or a call to one, runs in a container of the provider's.
fn is_hosted(shell: &Object<'_>) -> bool {
    !matches!(shell.object("environment").kind(), "" | "local")
}

impl Format for Responses {
    fn definition(&self) -> &'static Definition {
        &DEFINITION
    }

    fn claims(&self, head: &Parts) -> bool {
        let names_one = || head.uri.path().rsplit('/').nth(1) == Some("responses");
        posts_to(head, "/responses")
            || (head.method == Method::GET
                && names_one()
                && has_parameter(&head.uri, "stream=true"))
    }

    fn features(&self, request: &RawRequest) -> RequestFeatures {
        let format = request
            .field("text")
            .and_then(|text| json::get(text, "format.type"));
        let in_conversation = request.field("conversation").is_some();
        let in_background = request.field("background") == Some("true");
        // A container that is named outlives the response; so may whatever a shell does.
        let has_lasting_tool = offers_tool(request, |tool| {
            tool.escaped("container").is_some() || is_hosted(tool)
        });
        // A stored prompt can bring an MCP server that the request does not show.
        let may_use_mcp = uses_mcp(request) || request.field("prompt").is_some();
        RequestFeatures {
            side_effects: in_conversation || in_background || has_lasting_tool || may_use_mcp,
            constrained: format.is_some_and(|kind| kind != "\"text\""),
            kept_by_provider: in_conversation,
            prefilled: ends_with_text_by(request.field("input"), "assistant", "content"),
            prewarms: request
                .field("prompt_cache_options")
                .and_then(|cache| json::get(cache, "prewarm"))
                == Some("true"),
            answered_later: in_background && !is_streaming(request),
            ..RequestFeatures::default()
        }
    }

    fn fingerprint(&self, events: &[String]) -> String {
        let events = events.iter().filter_map(|data| Object::parse(data));
        let done = events.filter(|event| step(event.kind()) == "output_item.done");
        let fields = ["type", "name", "action", "arguments", "code", "queries"];
        let asked = |event: Object<'_>| -> String {
            let item = event.object("item");
            fields.iter().filter_map(|field| item.get(field)).collect()
        };
        done.map(asked).collect()
    }

    fn resume(&self, request: &mut RawRequest, delivered: &Transcript) -> Option<Box<dyn Splicer>> {
        resume::resume(request, delivered)
    }

    fn follow(&self, position: &mut StreamPosition, event: &Event) {
        failed::follow(position, event);
    }

    fn error_event(&self, reply: &ErrorReply, position: &StreamPosition) -> Bytes {
        failed::events(reply, position)
    }
}
