mod continuing;
pub(crate) mod tools;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;

use crate::answer::{TurnPart, WholeTurn};
use crate::errors::{ErrorReply, StreamPosition};
use crate::event::Event;
use crate::json::{self, Object};
use crate::read::{Parser, ReaderOptions};
use crate::rewrite::Addition;
use crate::turn::EndedStream;
use crate::{FollowUp, RawRequest, Splicer, Transcript};

pub(crate) use self::continuing::ContinuationFormat;

/// How one dialect's answers are read, and its requests added to.
///
/// The methods without a default are enough to read answers, retry them and relay their failures.
/// A default of `None` turns off what needs that method, such as continuations.
pub trait Format: ContinuationFormat + Sync {
    /// The dialect's name in reports and stored answers.
    fn name(&self) -> &'static str;

    /// Whether the request goes to this dialect's endpoint.
    fn claims(&self, head: &Parts) -> bool;

    /// How many answers the request asks for.
    fn choices(&self, _request: &RawRequest) -> u64 {
        1
    }

    /// Whether the request asks for token counts that would otherwise not be sent.
    fn asks_for_usage(&self, _request: &RawRequest) -> bool {
        false
    }

    /// What the request asks for that bears on continuing or checking its answer.
    fn features(&self, request: &RawRequest) -> RequestFeatures;

    /// A parser for one response.
    fn parser(&self, options: &ReaderOptions) -> Box<dyn Parser>;

    /// Writes a non-streaming answer as the stream that says the same, for a server that ignores
    /// `stream: true`. Gives `None` if the JSON is no answer.
    fn write_as_stream(&self, _answer: &str, _out: &mut String) -> Option<()> {
        None
    }

    /// Keys, such as a timestamp's, whose values change from one text event to the next. An event
    /// that differs from the last only in these and its text is read without being parsed.
    fn volatile_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether some of the [`volatile_keys`](Self::volatile_keys) are running token counts.
    fn counts_as_it_goes(&self) -> bool {
        false
    }

    /// Whether its streams repeat each text and each call whole, after the pieces.
    fn restates(&self) -> bool {
        false
    }

    /// The event that follows the finish reason and says nothing else, so that we can supply it if
    /// it is lost. A last event that carries the finish reason is none: its parser marks it `LAST`.
    fn terminator(&self) -> Option<Terminator> {
        None
    }

    /// Whether `data: [DONE]` ends a stream, and can stand in for its finish reason.
    fn ends_with_done(&self) -> bool {
        false
    }

    /// The assistant's turn in a stream that may have been cut: its text and its complete blocks.
    /// An empty one stands for the text alone.
    fn turn(&self, _transcript: &Transcript) -> Vec<TurnPart> {
        Vec::new()
    }

    /// The JSON request with such a turn, and what follows it, added to its conversation.
    fn extend(
        &self,
        _request: &str,
        _turn: &[TurnPart],
        _follow_up: FollowUp<'_>,
    ) -> Option<String> {
        None
    }

    /// The assistant's turn in a stream that ended well, with all that a client would send back.
    fn whole_turn(&self, _stream: &EndedStream<'_>) -> Option<WholeTurn> {
        None
    }

    /// The JSON `request` with `addition` at the end of its conversation.
    fn append(&self, _request: &str, _addition: Addition<'_>) -> Option<String> {
        None
    }

    /// Where a request keeps its output limit.
    fn output_limit_paths(&self) -> &'static [&'static str];

    /// The output limit that `request` sets.
    fn output_limit(&self, request: &RawRequest) -> Option<u64> {
        let mut paths = self.output_limit_paths().iter();
        paths.find_map(|path| match path.split_once('.') {
            Some((field, rest)) => json::number(request.field(field)?, rest),
            None => request.field(path)?.parse().ok(),
        })
    }

    /// Joins a later response to the `delivered` stream.
    fn splicer(&self, _delivered: &Transcript) -> Option<Box<dyn Splicer>> {
        None
    }

    /// What a provider-run tool was asked to do, without ids, given the data of its events.
    fn fingerprint(&self, _events: &[String]) -> String {
        String::new()
    }

    /// Turns `request` into one for the rest of the `delivered` generation, and gives the splicer
    /// for its response.
    fn resume(
        &self,
        _request: &mut RawRequest,
        _delivered: &Transcript,
    ) -> Option<Box<dyn Splicer>> {
        None
    }

    /// The request's field that names an earlier, stored response.
    fn previous_response_field(&self) -> Option<&'static str> {
        None
    }

    /// Whether the dialect's clients can read an event that has an `id:` line.
    fn allows_ids(&self) -> bool {
        true
    }

    /// Bytes that the dialect's clients skip between events.
    fn keep_alive(&self) -> &'static str;

    /// The status of an error response.
    fn error_status(&self, reply: &ErrorReply) -> StatusCode {
        reply.status
    }

    /// The JSON of an error response.
    fn error_body(&self, reply: &ErrorReply) -> String;

    /// Moves `position` past an event that the caller has had.
    fn follow(&self, _position: &mut StreamPosition, _event: &Event) {}

    /// The end of a failed stream, which makes the dialect's clients raise.
    fn error_event(&self, reply: &ErrorReply, _position: &StreamPosition) -> Bytes {
        tower_mend_sse::encode(None, &self.error_body(reply))
    }
}

/// The event that ends a stream.
#[derive(Clone, Copy, Debug)]
pub struct Terminator {
    /// Its bytes.
    pub wire: &'static str,
    /// Whether a healthy stream may end without it.
    pub optional: bool,
}

/// What a request asks for that bears on continuing or checking its answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestFeatures {
    /// Its output follows a schema or grammar, which would start afresh in a continuation.
    pub constrained: bool,
    /// The provider keeps its conversation, so a hidden turn would stay there.
    pub kept_by_provider: bool,
    /// Answering it may change something that outlasts the answer: a stored conversation, a
    /// background job, a container, or whatever an MCP server reaches.
    pub side_effects: bool,
    /// It has a setting that the provider does not allow with a prefill.
    pub forbids_prefill: bool,
    /// Its conversation ends with text of the assistant's.
    pub prefilled: bool,
    /// It only fills the prompt cache, and generates nothing.
    pub prewarms: bool,
    /// Its response only says that the generation has been queued.
    pub answered_later: bool,
}

/// Whether `test` holds for one of the tools that the request offers.
pub(crate) fn offers_tool(request: &RawRequest, test: impl Fn(&Object<'_>) -> bool) -> bool {
    let tools = json::elements(request.field("tools").unwrap_or_default());
    let mut tools = tools.into_iter().filter_map(Object::parse);
    tools.any(|tool| test(&tool))
}

/// Whether the provider is to call MCP servers for the request. Compatible servers and relays
/// take any dialect's way of saying so.
pub(crate) fn uses_mcp(request: &RawRequest) -> bool {
    let names_servers = |list: Option<&str>| list.is_some_and(|list| list.contains('{'));
    names_servers(request.field("mcp_servers"))
        || offers_tool(request, |tool| {
            tool.kind().starts_with("mcp")
                || names_servers(tool.get("mcpServers").or(tool.get("mcp_servers")))
        })
}
