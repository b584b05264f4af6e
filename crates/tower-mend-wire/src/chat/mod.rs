//! OpenAI Chat Completions, with the variations of the servers that copy it.

mod calls;
mod continuing;
mod read;
mod request;
mod rewrite;
mod splice;
mod turn;
mod write;

use http::request::Parts;

use crate::endpoint::posts_to;
use crate::format::{Definition, uses_mcp};
use crate::rewrite::ends_with_text_by;
use crate::usage::openai;
use crate::{Format, RawRequest, RequestFeatures, Terminator, json};

/// How self-hosted servers are asked for constrained output.
const GRAMMAR_FIELDS: [&str; 7] = [
    "grammar",
    "guided_choice",
    "guided_grammar",
    "guided_json",
    "guided_regex",
    "json_schema",
    "structured_outputs",
];

/// With a blank line after it, the Python SDK would parse an empty event once it has seen an id.
pub(crate) const KEEP_ALIVE: &str = ": keep-alive\n";

const DEFINITION: Definition = Definition {
    name: "chat",
    conversation_field: "messages",
    previous_response_field: None,
    output_limit_paths: &["max_tokens", "max_completion_tokens"],
    // Groq and Moonshot each have a place of their own.
    usage_fields: openai::CHAT.fields(&["usage", "x_groq.usage", "choices.0.usage"]),
    volatile_keys: &["obfuscation", "created", "p"],
    counts_as_it_goes: false,
    restates: false,
    // OpenRouter passes on Claude's signatures.
    binds_reasoning: true,
    terminator: Some(Terminator {
        wire: "data: [DONE]\n\n",
        optional: true,
    }),
    ends_with_done: true,
    allows_ids: true,
    keep_alive: KEEP_ALIVE,
    parser: |options| Box::new(read::ChatParser::new(options)),
    write_as_stream: write::as_stream,
    turn: turn::parts,
    whole_turn: |stream| Some(turn::whole(stream)),
    extend: rewrite::extend,
    append: rewrite::append,
    splicer: |delivered| Some(Box::new(splice::ChatSplicer::after(delivered))),
};

pub(crate) struct Chat;

impl Format for Chat {
    fn definition(&self) -> &'static Definition {
        &DEFINITION
    }

    fn claims(&self, head: &Parts) -> bool {
        posts_to(head, "/chat/completions")
    }

    fn choices(&self, request: &RawRequest) -> u64 {
        let count = request.field("n");
        count.and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    fn asks_for_usage(&self, request: &RawRequest) -> bool {
        let options = request.field("stream_options");
        options.and_then(|options| json::get(options, "include_usage")) == Some("true")
    }

    fn features(&self, request: &RawRequest) -> RequestFeatures {
        let format = request
            .field("response_format")
            .and_then(|f| json::get(f, "type"));
        RequestFeatures {
            constrained: format.is_some_and(|kind| kind != "\"text\"")
                || GRAMMAR_FIELDS
                    .iter()
                    .any(|field| request.field(field).is_some()),
            side_effects: uses_mcp(request),
            prefilled: ends_with_text_by(request.field("messages"), "assistant", "content"),
            ..RequestFeatures::default()
        }
    }
}
