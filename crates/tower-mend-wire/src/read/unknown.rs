use std::sync::Arc;

use crate::errors::FailureKind;

/// Something in a successful response that the dialect is not known to have.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unknown<'a> {
    /// An event of another type or shape.
    #[non_exhaustive]
    Event {
        /// Its `type`, or else its SSE name; empty if it has neither.
        name: &'a str,
        /// Its data, which is usually JSON.
        data: &'a str,
    },
    /// A finish reason, as the provider spelled it.
    FinishReason(&'a str),
}

/// Leaves out an event's data, which may quote a prompt.
impl std::fmt::Debug for Unknown<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Event { name, .. } => f
                .debug_struct("Event")
                .field("name", name)
                .finish_non_exhaustive(),
            Self::FinishReason(reason) => f.debug_tuple("FinishReason").field(reason).finish(),
        }
    }
}

/// A user's rule that may name a failure for what is unknown.
pub type UnknownRule = Arc<dyn Fn(Unknown<'_>) -> Option<FailureKind> + Send + Sync>;
