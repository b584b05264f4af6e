use std::fmt;

use http::Method;

use super::UnknownRule;
use crate::{Dialect, RawRequest};

/// What a reader knows before its response starts.
#[derive(Clone, Default)]
pub struct ReaderOptions {
    /// How many answers were asked for; 0 if that is not known.
    pub choices: u64,
    /// The most output tokens that the request allows.
    pub output_limit: Option<u64>,
    /// Whether the request fetches a generation that is already running.
    pub fetches: bool,
    /// Whether the request asks for token counts that would otherwise not be sent.
    pub expects_usage: bool,
    /// Whether text that the model marks as commentary is read as reasoning, and not as the answer.
    pub commentary_is_reasoning: bool,
    /// Whether usage leaves out the work that is billed beside the message, such as a compaction.
    pub counts_message_only: bool,
    /// Whether a pause with a token ends the response well. Otherwise it is a cut.
    pub follows_pauses: bool,
    /// The largest event, if there is a limit.
    pub event_bytes: Option<usize>,
    /// The request, in a dialect that restates its text. It is read only if that does not add up.
    pub request: Option<RawRequest>,
    /// Whether the request ends with a prefill, for a reader that does not have the `request`.
    pub prefilled: bool,
    /// The user's rule for what the dialect is not known to have.
    pub unknown: Option<UnknownRule>,
}

impl ReaderOptions {
    /// What `request` leads one to expect.
    pub fn of(request: &RawRequest, dialect: Dialect, event_bytes: usize) -> Self {
        let format = dialect.format();
        Self {
            choices: format.choices(request),
            output_limit: format.output_limit(request),
            fetches: request.head().method == Method::GET,
            expects_usage: format.asks_for_usage(request),
            event_bytes: Some(event_bytes),
            request: format.definition().restates.then(|| request.clone()),
            ..Self::default()
        }
    }
}

impl fmt::Debug for ReaderOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReaderOptions").finish_non_exhaustive()
    }
}
