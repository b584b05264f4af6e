//! What continuing a cut answer needs to know of a dialect's requests.

use http::HeaderMap;
use http::header::SERVER;

use super::tools::OfferedTools;
use crate::answer::TurnPart;
use crate::event::Marks;
use crate::{Citations, Prefill, RawRequest, Transcript};

/// OpenAI refuses a lower one.
pub(crate) const LEAST_OUTPUT_LIMIT: u64 = 16;

/// The part of a [`Format`](crate::Format) that only a continuation uses.
pub trait ContinuationFormat {
    /// Whether the request resumes a generation by a token, which holds only for the same request.
    fn is_resumption(&self, _request: &RawRequest) -> bool {
        false
    }

    /// Whether the request turns on a search whose citations come after all the text.
    fn cites_last(&self, _request: &RawRequest) -> bool {
        false
    }

    /// Whether the `delivered` text has a link whose citation was still to come.
    fn awaits_citation(&self, _delivered: &Transcript) -> bool {
        false
    }

    /// The citations in the event with this `data`.
    fn citations(&self, _data: &str) -> Option<Citations> {
        None
    }

    /// Whether the `delivered` stream ends in reasoning that is invalid without a signature.
    fn lacks_signature(&self, delivered: &Transcript) -> bool {
        delivered.marks().contains(Marks::AWAITS_SIGNATURE)
    }

    /// The non-streaming `answer` without the reasoning that is tied to earlier turns, if it has any.
    fn without_bound_reasoning(&self, _answer: &str) -> Option<String> {
        None
    }

    /// The tools that the request lets the model call. By default any call is allowed.
    fn offered_tools(&self, _request: &RawRequest) -> OfferedTools {
        OfferedTools {
            tools: Vec::new(),
            has_others: true,
        }
    }

    /// Whether the request makes the model call a tool.
    fn forces_call(&self, _request: &RawRequest) -> bool {
        false
    }

    /// The JSON `request` with calls to tools forbidden, if the dialect has a way to say so.
    fn forbid_calls(&self, request: &str) -> String {
        request.to_owned()
    }

    /// The JSON `request` with the choice of tool left to the model, if the call that it forces has
    /// been made in `turn`, to one of the provider's own tools.
    fn without_met_choice(&self, _request: &str, _turn: &[TurnPart]) -> Option<String> {
        None
    }

    /// The least output limit that the provider accepts for the JSON `request`.
    fn least_output_limit(&self, _request: &str) -> u64 {
        LEAST_OUTPUT_LIMIT
    }

    /// The JSON `request` without the reasoning that [`CUT_SIGNATURE`](crate::CUT_SIGNATURE) closes, if it has any.
    fn without_cut_reasoning(&self, _request: &str) -> Option<String> {
        None
    }

    /// Whether `turn` ends with text that is marked as coming before the answer.
    fn awaits_answer(&self, _turn: &[TurnPart]) -> bool {
        false
    }

    /// Whether `turn` ran code in a sandbox that the JSON `request` does not name.
    fn loses_sandbox(&self, _request: &str, _turn: &[TurnPart]) -> bool {
        false
    }

    /// Whether the event with this `data` starts to run code in a sandbox.
    fn uses_sandbox(&self, _data: &str) -> bool {
        false
    }

    /// How the server takes a prefill, if its response's headers name it as one that does.
    fn prefill_by_headers(&self, headers: &HeaderMap) -> Option<Prefill> {
        let server = headers.get(SERVER)?.as_bytes();
        let is = |name: &[u8]| {
            let start = server.get(..name.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(name))
        };
        (is(b"llama.cpp").then_some(Prefill::Plain))
            .or_else(|| is(b"vllm").then_some(Prefill::Vllm))
    }

    /// How the server takes a prefill, if the events that it has sent show who it is.
    fn prefill_by_events(&self, _delivered: &Transcript) -> Option<Prefill> {
        None
    }
}
