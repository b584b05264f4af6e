mod continuing;
mod definition;
pub(crate) mod tools;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;

use crate::errors::{ErrorReply, StreamPosition};
use crate::event::Event;
use crate::json::{self, Object};
use crate::{RawRequest, Splicer, Transcript};

pub(crate) use self::continuing::{ContinuationFormat, LEAST_OUTPUT_LIMIT};
pub(crate) use self::definition::Definition;
pub use self::definition::Terminator;

/// How one dialect's answers are read, and its requests added to.
///
/// The methods without a default are enough to read answers, retry them and relay their failures.
pub trait Format: ContinuationFormat + Sync {
    /// The dialect's facts, and its functions.
    fn definition(&self) -> &'static Definition;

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

    /// The status of an error response.
    fn error_status(&self, reply: &ErrorReply) -> StatusCode {
        reply.status
    }

    /// The JSON of an error response.
    fn error_body(&self, reply: &ErrorReply) -> String {
        reply.common_json()
    }

    /// Moves `position` past an event that the caller has had.
    fn follow(&self, _position: &mut StreamPosition, _event: &Event) {}

    /// The end of a failed stream, which makes the dialect's clients raise.
    fn error_event(&self, reply: &ErrorReply, _position: &StreamPosition) -> Bytes {
        tower_mend_sse::encode(None, &self.error_body(reply))
    }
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
