//! Judges an answer that the provider ended well, for the settings that mend the model's own faults.

use tower_mend_core::api::{Answer, Failure, FailureKind, Finish, ToolCall};
use tower_mend_core::call::CallState;
use tower_mend_core::failure::GaveUp;
use tower_mend_core::request::{NextRoute, Outgoing};
use tower_mend_core::stream::Corrections;
use tower_mend_wire::answer::LoopDetector;
use tower_mend_wire::correction::{DEFAULT_CORRECTIONS, Faults};
use tower_mend_wire::{Format, Transcript};

use crate::layer::Settings;
use crate::limit::TokensSpent;

/// In bytes. An answer that ends in this much repetition is given no more tokens. Stopping there
/// only leaves it as the provider ended it, so the bar is lower than for breaking off a stream.
const LOOP_BYTES: usize = 1024;

/// Finds the faults in an answer's tool calls.
pub(crate) type CallCheck = dyn Fn(&Outgoing, &dyn Format, &Answer) -> Option<Faults> + Send + Sync;

/// What reviews have found in one call's stream.
#[derive(Default)]
pub(crate) struct ModelFaults {
    /// The tool calls that await a correction, and the turn that has them.
    pub(crate) calls: Option<(Faults, Transcript)>,
    pub(crate) correctors: Correctors,
    /// The next request must go to another route.
    pub(crate) leaves: bool,
    pub(crate) spent: TokensSpent,
    /// The latest request, whose limit the model may refuse.
    pub(crate) sent: Option<Outgoing>,
    /// The token counts of the last ending that was held back, as JSON.
    pub(crate) usage: Option<String>,
}

/// What an answer needs.
pub(crate) enum Review {
    Nothing,
    Correction(Faults),
    MoreTokens,
}

/// `so_far` has all of the answer's text, and `ending` has its tool calls and its finish.
pub(crate) fn review(
    settings: &Settings,
    request: &Outgoing,
    format: &dyn Format,
    so_far: &Answer,
    ending: &Answer,
) -> Review {
    let hit_limit = ending.finish() == Some(Finish::Length);
    let has_calls = all_calls(ending).next().is_some();
    let check = settings.call_check.as_ref().filter(|_| has_calls);
    let faults = check.and_then(|check| check(request, format, ending));
    // A call that the output limit cut is no fault of the model's, and is marked as unfinished.
    let is_fault =
        |faults: &Faults| !hit_limit || faults.count() > ending.unfinished_tool_calls().len();
    if let Some(faults) = faults.filter(is_fault) {
        return Review::Correction(faults);
    }
    let outputs = [so_far.text(), so_far.reasoning(), ending.reasoning()].into_iter();
    let mut outputs = outputs.chain(all_calls(ending).map(|call| &*call.arguments));
    let is_loop = |output| {
        let mut thresholds = [LOOP_BYTES, LOOP_BYTES * 4].into_iter();
        thresholds.any(|threshold| LoopDetector::ends_in_loop(output, threshold))
    };
    match hit_limit && settings.max_output.is_some() && !outputs.any(is_loop) {
        true => Review::MoreTokens,
        false => Review::Nothing,
    }
}

/// The complete tool calls of `answer`, and then the unfinished ones.
pub(crate) fn all_calls(answer: &Answer) -> impl Iterator<Item = &ToolCall> {
    let unfinished = answer.unfinished_tool_calls();
    answer.tool_calls().iter().chain(unfinished)
}

/// Chooses who is asked next, each time that tool calls are rejected.
pub(crate) struct Correctors(Corrections);

impl Default for Correctors {
    fn default() -> Self {
        Self(Corrections::new(DEFAULT_CORRECTIONS))
    }
}

/// Who is asked for better tool calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Corrector {
    /// The same model, which is told what was wrong.
    SameRoute,
    /// The next route, which starts afresh.
    NextRoute,
}

impl Correctors {
    pub(crate) fn next(&mut self, call: &CallState) -> Result<Corrector, GaveUp> {
        match self.0.next(call) {
            Err(GaveUp::Tries) if NextRoute::of(call).has_later => {
                *self = Self::default();
                Ok(Corrector::NextRoute)
            }
            counted => counted.map(|()| Corrector::SameRoute),
        }
    }
}

/// The failure of a call whose model could not get its tool calls right.
pub(crate) fn invalid_calls(faults: &Faults) -> Failure {
    let summary = "the model's tool calls do not fit the request's tools";
    let mut failure = Failure::new(FailureKind::InvalidOutput, summary);
    failure.details_mut().message = Some(faults.message());
    failure
}
