use std::sync::Arc;

use tower_mend_core::api::{Answer, Delta, Finish};
use tower_mend_wire::answer::AnswerBuilder;

/// In the extensions of the original request, asks for only the rest of a partial answer.
///
/// The response is a stream of its own whose text goes on from the partial's. If it breaks too,
/// the failure's partial answer holds both.
///
/// ```
/// use tower_mend_continuation::Resume;
///
/// let mut request = tower_mend_test::Api::Chat.streaming_request("Tell me a story.");
/// request.extensions_mut().insert(Resume::after_text("Once upon a time, in a land far"));
/// ```
#[derive(Clone)]
pub struct Resume(pub(crate) Arc<Answer>);

impl Resume {
    /// Goes on from a failure's partial answer, or from an answer that ended at its output limit.
    /// Either may have been stored with serde, and may itself have come from a `Resume`.
    pub fn after(mut partial: Answer) -> Self {
        let earlier = std::mem::take(&mut partial.history_mut().earlier_text);
        if !earlier.is_empty() {
            partial.prepend(&Self::after_text(earlier).0);
        }
        if partial.finish() == Some(Finish::Length) && !partial.unfinished_tool_calls().is_empty() {
            let history = partial.history_mut();
            (history.text_ended, history.call_dropped) = (true, true);
        }
        Self(Arc::new(partial))
    }

    /// Goes on from text that you saved as it streamed.
    pub fn after_text(text: impl Into<String>) -> Self {
        let mut partial = AnswerBuilder::default();
        partial.push_delta(&Delta::Text(text.into()));
        Self::after(partial.partial())
    }

    /// Why there is no rest to ask for.
    pub(crate) fn objection(&self) -> Option<&'static str> {
        let hit_limit = self.0.finish() == Some(Finish::Length);
        // A call that the limit cut is not part of the turn, so the model can make it again.
        let has_cut_call = !self.0.unfinished_tool_calls().is_empty() && !hit_limit;
        let has_calls = !self.0.tool_calls().is_empty() || has_cut_call;
        let history = self.0.history();
        if self.0.finish().is_some() && !hit_limit {
            Some("`Resume` was given an answer that is already whole")
        } else if history.tool_in_doubt || (history.side_effects && history.turn.is_empty()) {
            Some("`Resume` could make the provider run a tool again that may have had side effects")
        } else if has_calls || self.0.refusal().is_some() {
            Some(
                "`Resume` cannot go on from a tool call or a refusal; `Resume::after_text` drops them",
            )
        } else {
            None
        }
    }
}

tower_mend_core::opaque_debug!(Resume);
