//! The requests for the rest of a text. Each comes with the seam that its reply must fit.

use tower_mend_core::request::{Affinity, Outgoing};
use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::{Dialect, FollowUp, Format, Prefill, mentions_cut_signature};

use crate::limit::{OutputLimit, echo_tokens};
use crate::plan::Method;
use crate::seam::{self, Seam};

/// Writes a user turn, given the words that the model must begin with.
pub(crate) type Wording = dyn Fn(&str) -> String + Send + Sync;

/// The instruction comes after the anchor. A small model takes an anchor at the very end for the
/// start of its own turn, and goes on from it with no echo.
fn default_wording(method: Method, anchor: &str) -> String {
    const REPEAT: &str =
        "Repeat them word for word, and then write the rest of the answer. Add no introduction.";
    let (before, after) = match method {
        Method::Rewrite => (
            "Here is the beginning of your answer:",
            "Write the whole answer. First copy this beginning word for word, then continue it to \
             the end.",
        ),
        Method::AskRewound => ("Your answer goes on with these words:", REPEAT),
        _ => ("Your answer was cut off at these words:", REPEAT),
    };
    format!("{before}\n\n{anchor}\n\n{after}")
}

/// What a request for the rest is made from.
pub(crate) struct Draft<'a> {
    pub(crate) format: &'static dyn Format,
    pub(crate) text: &'a str,
    pub(crate) turn: &'a [TurnPart],
    pub(crate) wording: Option<&'a Wording>,
    /// Whether to name as few words as will do, since an echo was cut or left a doubt.
    pub(crate) wants_short_anchor: bool,
    pub(crate) limit: Option<OutputLimit>,
    /// Whether a call that the request forces is put off, so that the model can finish its text.
    pub(crate) defers_call: bool,
}

/// How a request's reply must begin.
pub(crate) struct ExpectedEcho {
    pub(crate) seam: Seam,
    /// The tokens that the request's output limit sets aside for it, if that limit was lowered.
    pub(crate) tokens: Option<u64>,
}

impl Draft<'_> {
    /// Turns the caller's `request` into that of `method`.
    pub(crate) fn write(&self, method: Method, request: &mut Outgoing) -> Option<ExpectedEcho> {
        let whole = seam::whole_anchor(self.text);
        let find = if self.wants_short_anchor {
            seam::shortest_anchor
        } else {
            seam::anchor
        };
        let anchor = || find(self.text).unwrap_or(whole);
        match method {
            Method::Native | Method::Correct => None,
            Method::Replay => Some(self.replay(request)),
            Method::Prefill(style) => self.prefill(request, style),
            Method::Ask => self.ask(request, method, self.turn, anchor()),
            Method::AskRewound => {
                self.ask(request, method, &rewound(self.turn, anchor())?, anchor())
            }
            Method::Rewrite => self.ask(request, method, &[], whole),
        }
    }

    fn replay(&self, request: &mut Outgoing) -> ExpectedEcho {
        request.rewrite(|body| {
            let limited = self.limit?.for_whole_answer(body);
            (limited != body).then_some(limited)
        });
        ExpectedEcho {
            seam: Seam::replay(self.text),
            tokens: None,
        }
    }

    fn ask(
        &self,
        request: &mut Outgoing,
        method: Method,
        turn: &[TurnPart],
        anchor: &str,
    ) -> Option<ExpectedEcho> {
        let instruction = match self.wording {
            Some(wording) => wording(anchor),
            None => default_wording(method, anchor),
        };
        let is_rewrite = method == Method::Rewrite;
        let (echo, follow_up) = (echo_tokens(anchor), FollowUp::User(&instruction));
        request.rewrite(|body| {
            let mut body = self.format.extend(body, turn, follow_up)?;
            if self.defers_call {
                body = self.format.forbid_calls(&body);
            } else if let Some(free) = self.format.without_met_choice(&body, turn) {
                body = free;
            }
            Some(match self.limit {
                Some(limit) if is_rewrite => limit.for_whole_answer(&body),
                _ => self.limited(body, echo),
            })
        })?;
        remove_cut_reasoning(request);
        let lowered = self.limit.filter(|limit| !is_rewrite && !limit.extends);
        Some(ExpectedEcho {
            seam: Seam::asked(self.text, &instruction, anchor),
            tokens: lowered.map(|_| echo),
        })
    }

    fn prefill(&self, request: &mut Outgoing, style: Prefill) -> Option<ExpectedEcho> {
        // Another route might not know prefill, and start a new answer without a word.
        request.directives.affinity = Affinity::Request;
        let turn = [TurnPart::text(self.text.trim_end())];
        request.rewrite(|body| {
            let body = self.format.extend(body, &turn, FollowUp::Prefill(style))?;
            Some(self.limited(body, 0))
        })?;
        Some(ExpectedEcho {
            seam: Seam::prefill(self.text),
            tokens: None,
        })
    }

    fn limited(&self, body: String, echo: u64) -> String {
        match self.limit {
            Some(limit) => limit.for_rest(&body, echo),
            None => body,
        }
    }
}

/// `turn` as it was before the model wrote `anchor`, if that is some but not all of it.
pub(crate) fn rewound(turn: &[TurnPart], anchor: &str) -> Option<Vec<TurnPart>> {
    let (TurnPart::Text { text, label }, earlier) = turn.split_last()? else {
        return None;
    };
    let text = text.trim_end().strip_suffix(anchor)?.trim_end().to_owned();
    let label = label.clone();
    (!text.is_empty() || !earlier.is_empty())
        .then(|| [earlier, &[TurnPart::Text { text, label }]].concat())
}

/// Takes out of a request's history the reasoning that a cut left unsigned. That restores the
/// conversation which the provider signed the later reasoning against.
#[inline]
pub(crate) fn remove_cut_reasoning(request: &mut Outgoing) {
    if !mentions_cut_signature(request) {
        return;
    }
    // A request that counts tokens has a history too, and no dialect.
    let own = request.dialect();
    let dialects = Dialect::all().filter(|dialect| own.is_none_or(|own| own == *dialect));
    request.rewrite(|body| {
        { dialects }.find_map(|dialect| dialect.format().without_cut_reasoning(body))
    });
}
