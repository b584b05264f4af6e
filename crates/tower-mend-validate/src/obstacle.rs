//! Why a request cannot be validated, or a faulty answer not corrected.

use tower_mend_core::api::{Answer, Finish};
use tower_mend_core::request::Outgoing;
use tower_mend_wire::Format;

use crate::review::Checks;

pub(crate) fn to_validating(
    request: &Outgoing,
    format: &dyn Format,
    checks: &Checks,
) -> Option<&'static str> {
    let features = format.features(request);
    if format.choices(request) > 1 {
        Some("only a request for one choice can be validated")
    } else if features.answered_later {
        Some(
            "a background request must stream to be validated, since its response has no answer yet",
        )
    } else if features.prefilled && !checks.text.is_empty() {
        // Servers differ in whether the answer goes on from that text, repeats it or ignores it.
        Some("text cannot be validated after a prefill; end the conversation with a user's turn")
    } else {
        None
    }
}

pub(crate) fn to_correcting(
    request: &Outgoing,
    format: &dyn Format,
    answer: &Answer,
) -> Option<&'static str> {
    let features = format.features(request);
    if answer.history().side_effects {
        Some("the provider ran a tool for this answer, and might run it again")
    } else if answer.finish() == Some(Finish::Other) {
        Some("an answer with an unusual finish is not corrected")
    } else if features.kept_by_provider {
        Some("feedback would stay in the provider's conversation")
    } else if features.prefilled {
        Some("a correction would not go on from the request's prefill")
    } else {
        None
    }
}
