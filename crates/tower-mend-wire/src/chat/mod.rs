//! OpenAI Chat Completions, with the variations of the servers that copy it.

mod calls;
mod continuing;
mod read;
mod request;
mod rewrite;
mod splice;
mod turn;
mod usage;
mod write;

use http::request::Parts;

use crate::answer::{TurnPart, WholeTurn};
use crate::endpoint::posts_to;
use crate::errors::ErrorReply;
use crate::format::uses_mcp;
use crate::read::{Parser, ReaderOptions};
use crate::rewrite::{Addition, ends_with_text_by};
use crate::turn::EndedStream;
use crate::{FollowUp, Format, RawRequest, RequestFeatures, Splicer, Terminator, Transcript, json};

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

pub(crate) struct Chat;

impl Format for Chat {
    fn name(&self) -> &'static str {
        "chat"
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

    fn parser(&self, options: &ReaderOptions) -> Box<dyn Parser> {
        Box::new(read::ChatParser::new(options))
    }

    fn write_as_stream(&self, answer: &str, out: &mut String) -> Option<()> {
        write::as_stream(answer, out)
    }

    fn volatile_keys(&self) -> &'static [&'static str] {
        &["obfuscation", "created", "p"]
    }

    fn terminator(&self) -> Option<Terminator> {
        Some(Terminator {
            wire: "data: [DONE]\n\n",
            optional: true,
        })
    }

    fn ends_with_done(&self) -> bool {
        true
    }

    fn turn(&self, transcript: &Transcript) -> Vec<TurnPart> {
        turn::parts(transcript)
    }

    fn extend(&self, request: &str, turn: &[TurnPart], follow_up: FollowUp<'_>) -> Option<String> {
        rewrite::extend(request, turn, follow_up)
    }

    fn whole_turn(&self, stream: &EndedStream<'_>) -> Option<WholeTurn> {
        Some(turn::whole(stream))
    }

    fn append(&self, request: &str, addition: Addition<'_>) -> Option<String> {
        rewrite::append(request, addition)
    }

    fn output_limit_paths(&self) -> &'static [&'static str] {
        &["max_tokens", "max_completion_tokens"]
    }

    fn splicer(&self, delivered: &Transcript) -> Option<Box<dyn Splicer>> {
        Some(Box::new(splice::ChatSplicer::after(delivered)))
    }

    /// With a blank line after it, the Python SDK would parse an empty event once it has seen an id.
    fn keep_alive(&self) -> &'static str {
        ": keep-alive\n"
    }

    fn error_body(&self, reply: &ErrorReply) -> String {
        reply.common_json()
    }
}
