use tower_mend_core::api::{Failure, FailureKind};

/// The tries that one route has left.
pub(crate) struct Tries {
    left: u32,
    stalled: bool,
}

impl Tries {
    pub(crate) fn new(tries: u32) -> Self {
        Self {
            left: tries,
            stalled: false,
        }
    }

    /// Counts a retryable failure, and says whether another try follows it.
    pub(crate) fn allow_another(&mut self, failure: &Failure) -> bool {
        // A stall has already cost minutes, so it gets one more try only.
        if failure.kind() == FailureKind::Stalled && std::mem::replace(&mut self.stalled, true) {
            return false;
        }
        // The call's allowance bounds the waits that a server asks for.
        if failure.retry_after().is_none_or(|hint| hint.is_zero()) {
            self.left = self.left.saturating_sub(1);
        }
        self.left > 0
    }
}
