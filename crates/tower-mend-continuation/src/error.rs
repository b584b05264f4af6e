use tower_mend_core::api::Failure;
use tower_mend_wire::errors::WireError;

use crate::seam::Misfit;

/// Why a response does not complete the answer.
pub(crate) enum ReplyError {
    /// Its text cannot be joined to the delivered text.
    Misfit(Misfit),
    /// It says that the delivered text was over, and is not believed.
    EarlyStop {
        /// Whether it would be, if the reply to a different kind of request agreed.
        is_plausible: bool,
        /// Whether a tool call was what it went on with.
        calls: bool,
    },
    /// It was joined, but ended before something that the answer must have.
    Unfinished {
        text_ended: bool,
    },
    /// It shows that the delivered text had citations which only a replay can supply.
    CitationsMissing,
    /// It ended well, but its tool calls do not fit the request's tools.
    InvalidCalls,
    /// It ended at the output limit, and the user wants more.
    Length,
    Failed(Failure),
}

impl From<Failure> for ReplyError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Misfit> for ReplyError {
    fn from(misfit: Misfit) -> Self {
        Self::Misfit(misfit)
    }
}

impl From<WireError> for ReplyError {
    fn from(error: WireError) -> Self {
        Failure::from(error).into()
    }
}
