//! How a cut is mended, or why it cannot be.

use tower_mend_core::api::{Answer, FailureKind, ResumeMethod};
use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::event::Marks;
use tower_mend_wire::{Prefill, RequestFeatures};

use crate::request::rewound;
use crate::review::all_calls;
use crate::seam;

/// In bytes. A rewrite keeps an answer's plan best, and up to here the reader hardly waits for it.
const SHORT_TEXT: usize = 400;

/// A way to get the rest of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Fetch the rest of the same generation.
    Native,
    /// Send the same request again.
    Replay,
    /// End the conversation with the delivered text.
    Prefill(Prefill),
    /// Show the delivered turn, and ask for its last words and the rest.
    Ask,
    /// The same, with the turn stopping before those words, so that they are new to the model.
    AskRewound,
    /// Show no turn, and ask for the whole answer, starting with the delivered text.
    Rewrite,
    /// Show the turn with its faulty tool calls, say what is wrong, and take only the new calls.
    Correct,
}

impl From<Method> for ResumeMethod {
    fn from(method: Method) -> Self {
        match method {
            Method::Native => Self::Native,
            Method::Replay => Self::Replay,
            Method::Ask | Method::AskRewound => Self::Ask,
            Method::Prefill(_) => Self::Prefill,
            Method::Rewrite => Self::Rewrite,
            Method::Correct => Self::Correction,
        }
    }
}

/// Where a stream broke.
pub(crate) struct Cut<'a> {
    pub(crate) kind: FailureKind,
    /// What the caller has had.
    pub(crate) delivered: &'a Answer,
    /// The state of the caller's stream.
    pub(crate) marks: Marks,
    pub(crate) features: RequestFeatures,
    pub(crate) provider_tools_ran: bool,
    /// How the next route takes a prefill, if it may.
    pub(crate) prefill: Option<Prefill>,
    /// Signed reasoning has gone out without its signature, and we may not supply one.
    pub(crate) lacks_signature: bool,
    /// The caller's request resumes a generation by a token, which holds only for that request.
    pub(crate) has_token: bool,
    /// Citations of the delivered text were still to come.
    pub(crate) awaits_citations: bool,
    /// The user has written the words for an ask, or a rewrite would not fit the output limit.
    pub(crate) prefers_asking: bool,
    /// This is the last continuation, and is to be used even if it does not fit.
    pub(crate) must_ask: bool,
}

/// What a call's earlier continuations have shown.
#[derive(Debug, Default)]
pub(crate) struct Tried {
    /// The methods whose replies were not used since the text last grew, in order.
    pub(crate) rejected: Vec<Method>,
    /// The rejected methods whose replies said, plausibly, that the text was over.
    pub(crate) stopped: Vec<Method>,
    /// A rejected reply left a doubt that a reply with the whole answer would settle.
    pub(crate) left_doubt: bool,
    /// A reply broke too. A server that keeps cutting answers would cut a rewrite inside its echo.
    pub(crate) was_cut_again: bool,
    /// A reply broke before it had added anything.
    pub(crate) echo_was_cut: bool,
    /// The methods that the provider does not support.
    pub(crate) refused: Vec<Method>,
}

impl Tried {
    /// The text has grown, so what replies made of the shorter one no longer counts.
    pub(crate) fn progressed(&mut self) {
        *self = Self {
            refused: std::mem::take(&mut self.refused),
            was_cut_again: self.was_cut_again,
            echo_was_cut: self.echo_was_cut,
            ..Self::default()
        };
    }

    /// Whether a different kind of request than `method` has said that the text was over. The two
    /// asks are one kind, unless `side_effects` rule out every other.
    pub(crate) fn has_second_opinion(&self, method: Method, side_effects: bool) -> bool {
        self.stopped.iter().any(|other| match side_effects {
            true => *other != method,
            false => ResumeMethod::from(*other) != method.into(),
        })
    }
}

pub(crate) fn choose(cut: &Cut<'_>, tried: &Tried) -> Result<Method, &'static str> {
    if cut.marks.contains(Marks::RESUMABLE) {
        return Ok(Method::Native);
    }
    obstacle(cut).map_or(Ok(()), Err)?;
    let mut methods = preference(cut, tried);
    methods.retain(|method| is_possible(*method, cut) && !tried.refused.contains(method));

    // The lowest rank wins, and among equals the order of preference.
    let rank = |method: &Method| {
        let times = tried.rejected.iter().filter(|it| *it == method).count();
        let is_required = cut.must_ask && *method == Method::Ask;
        let was_last = tried.rejected.last() == Some(method);
        let prefills_again = matches!(method, Method::Prefill(_)) && times > 0;
        let replays_again = *method == Method::Replay && times > 0;
        (!is_required, was_last, prefills_again, times, replays_again)
    };
    methods.into_iter().min_by_key(rank).ok_or(
        "only the same request could follow, and it would make the provider run a tool again, \
         which may have side effects",
    )
}

/// Every method, the best first.
fn preference(cut: &Cut<'_>, tried: &Tried) -> Vec<Method> {
    use Method::{Ask, AskRewound, Replay, Rewrite};

    let text = cut.delivered.text();
    let order = if tried.left_doubt || seam::anchor(text).is_none() {
        [Replay, Rewrite, Ask, AskRewound]
    } else if seam::is_thinking(text) {
        [Ask, Replay, AskRewound, Rewrite]
    } else if text.len() < SHORT_TEXT && !cut.prefers_asking && !tried.was_cut_again {
        [Rewrite, Ask, AskRewound, Replay]
    } else {
        [Ask, AskRewound, Rewrite, Replay]
    };
    let prefill = cut.prefill.map(Method::Prefill);
    prefill.into_iter().chain(order).collect()
}

fn is_possible(method: Method, cut: &Cut<'_>) -> bool {
    let (text, history) = (cut.delivered.text(), cut.delivered.history());
    match method {
        Method::Native | Method::Correct => false,
        Method::Replay => !history.side_effects,
        _ if cut.has_token || cut.awaits_citations || seam::whole_anchor(text).is_empty() => false,
        // After the caller's own prefill, the whole answer does not start with the delivered text.
        Method::Rewrite => !cut.provider_tools_ran && !cut.features.prefilled,
        // A schema or a grammar would start afresh after the delivered turn.
        _ if cut.features.constrained => false,
        Method::Prefill(_) => !cut.features.forbids_prefill && !has_blocks(cut.delivered),
        Method::Ask => true,
        Method::AskRewound => {
            seam::anchor(text).is_some_and(|anchor| rewound(&history.turn, anchor).is_some())
        }
    }
}

/// Whether the turn of `answer` has anything but text, such as reasoning or a provider-run tool.
pub(crate) fn has_blocks(answer: &Answer) -> bool {
    let mut parts = answer.history().turn.iter();
    parts.any(|part| matches!(part, TurnPart::Native(_)))
}

/// Why no method can continue the answer.
fn obstacle(cut: &Cut<'_>) -> Option<&'static str> {
    let answer = cut.delivered;
    let was_cut = matches!(
        cut.kind,
        FailureKind::Truncated | FailureKind::Transport | FailureKind::Stalled
    );
    Some(if cut.marks.contains(Marks::FINISHED) && !was_cut {
        "the error came after the finish reason"
    } else if cut.features.kept_by_provider {
        "an answer in a server-side conversation cannot be continued"
    } else if cut.marks.contains(Marks::UNSPLICEABLE) {
        "an answer with several choices, audio, images or a withdrawn block cannot be continued"
    } else if answer.history().tool_in_doubt {
        "the provider was running a tool that may have had side effects"
    } else if cut.lacks_signature {
        "reasoning had gone out without its signature; `ContinuationLayer::hold_reasoning` \
         or `ContinuationLayer::mend_cut_reasoning` makes such a cut recoverable"
    } else if all_calls(answer).next().is_some() {
        "a tool call had gone out; `ContinuationLayer::hold_tool_calls` makes such a cut recoverable, \
         and the partial answer lists the complete and unfinished calls"
    } else if answer.refusal().is_some() {
        "the model was refusing"
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use tower_mend_core::api::Delta;
    use tower_mend_wire::answer::AnswerBuilder;

    use super::Method::*;
    use super::*;

    const SHORT: &str = "The tide is out. The boats lie on their sides in the mud, and w";

    fn long() -> String {
        "It was a dark night. ".repeat(20) + SHORT
    }

    /// The first five methods, if no reply fits.
    fn sequence(text: &str, change: impl Fn(&mut Cut<'_>)) -> Vec<Method> {
        let mut answer = AnswerBuilder::default();
        answer.push_delta(&Delta::Text(text.to_owned()));
        let mut answer = answer.partial();
        answer.history_mut().turn = vec![TurnPart::text(text)];
        let mut cut = Cut {
            kind: FailureKind::Transport,
            delivered: &answer,
            marks: Marks::empty(),
            features: RequestFeatures::default(),
            provider_tools_ran: false,
            prefill: None,
            lacks_signature: false,
            has_token: false,
            awaits_citations: false,
            prefers_asking: false,
            must_ask: false,
        };
        change(&mut cut);
        let mut tried = Tried::default();
        for _ in 0..5 {
            let method = choose(&cut, &tried).unwrap();
            tried.rejected.push(method);
        }
        tried.rejected
    }

    #[test]
    fn a_rewrite_goes_first_for_short_text_and_after_the_asks_for_long() {
        assert_eq!(
            sequence(&long(), |_| ()),
            [Ask, AskRewound, Rewrite, Replay, Ask]
        );
        assert_eq!(
            sequence(SHORT, |_| ())[..4],
            [Rewrite, Ask, AskRewound, Replay]
        );
    }

    #[test]
    fn constrained_output_is_only_written_from_its_start() {
        let methods = sequence(&long(), |cut| cut.features.constrained = true);
        assert_eq!(methods, [Rewrite, Replay, Rewrite, Replay, Rewrite]);
    }

    #[test]
    fn no_rewrite_follows_a_tool_that_the_provider_ran() {
        assert!(!sequence(&long(), |cut| cut.provider_tools_ran = true).contains(&Rewrite));
    }
}
