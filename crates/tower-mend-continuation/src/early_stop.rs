//! Whether to believe a reply that adds no words, and so says that the delivered text was over.
//!
//! A model that is asked for the rest of a text often just stops, above all after a whole sentence.
//! So its saying so is no evidence, however often it does.

use crate::plan::Method;
use crate::seam::Completeness;

/// Which replies can show that the delivered text was over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    /// Only a replay that gives the same text.
    Replay,
    /// Also a prefill that the model stops on.
    #[default]
    Prefill,
    /// Also two different requests for the rest that add nothing.
    Agreement,
}

/// What a reply has in place of more words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EmptyReply {
    /// It stops.
    Stop,
    /// It reaches the output limit.
    Limit,
    /// It calls one of the caller's tools, with or without echoing the text first.
    Call { echoed: bool },
    /// It has the provider run another tool.
    ProviderTool,
}

/// What is known of the answer at the cut.
#[derive(Clone, Debug, Default)]
pub(crate) struct CutFacts {
    /// The provider closed the last text. That is not yet the end of the answer.
    pub(crate) text_ended: bool,
    /// A call was cut and dropped, or the request forces one.
    pub(crate) call_missing: bool,
    /// This request forbids that call, so that the model can finish its text first.
    pub(crate) call_deferred: bool,
    /// A tool that the provider runs was cut and dropped.
    pub(crate) provider_tool_missing: bool,
    pub(crate) provider_tools_ran: bool,
    /// The turn ends with something that leads up to more, such as reasoning.
    pub(crate) more_is_due: bool,
    pub(crate) limit_is_spent: bool,
    /// The reply to a different kind of request has also said that the text was over.
    pub(crate) has_second_opinion: bool,
    pub(crate) trust: Trust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Belief {
    Yes,
    /// Only if the reply to a different kind of request agrees.
    IfSeconded,
    No,
}

/// `text` is how finished the delivered text looks. Punctuation that the reply adds is no part of
/// it: a model also adds a full stop to tidy up half a sentence.
pub(crate) fn judge(
    method: Method,
    ending: EmptyReply,
    text: Completeness,
    adds_punctuation: bool,
    evidence: &CutFacts,
) -> Belief {
    use Belief::{IfSeconded, No, Yes};
    use EmptyReply::{Call, Limit, ProviderTool, Stop};

    // A replay answers the caller's own request, and a prefill is the same answer going on.
    let is_replay = method == Method::Replay;
    let is_prefill = matches!(method, Method::Prefill(_));
    let seconded = match evidence.has_second_opinion {
        true => Yes,
        false => IfSeconded,
    };
    let looks_whole = text == Completeness::Whole;
    let tool_may_follow = evidence.text_ended || text >= Completeness::LeadsIn;
    let trusts = |trust| evidence.trust >= trust;
    match ending {
        Stop if evidence.call_deferred && tool_may_follow => IfSeconded,
        Stop if evidence.call_missing || evidence.provider_tool_missing => No,
        Stop if evidence.more_is_due => No,
        Stop if is_replay => Yes,
        Stop if is_prefill && adds_punctuation => Yes,
        Stop if is_prefill && looks_whole && trusts(Trust::Prefill) => Yes,
        Stop if looks_whole && !adds_punctuation && trusts(Trust::Agreement) => seconded,
        Stop => No,

        Limit if !evidence.more_is_due && (is_replay || evidence.limit_is_spent) => Yes,
        Limit => No,

        Call { echoed: true } if is_replay || is_prefill || tool_may_follow => Yes,
        Call { echoed: false } if evidence.text_ended && evidence.call_missing && !is_replay => Yes,
        Call { echoed: false } if tool_may_follow => seconded,
        Call { .. } => No,

        ProviderTool if is_replay || is_prefill || evidence.provider_tool_missing => Yes,
        // A model that searches anew goes on to write another answer.
        ProviderTool if tool_may_follow && !evidence.provider_tools_ran => Yes,
        ProviderTool => No,
    }
}
