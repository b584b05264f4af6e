use super::waiting::out_of_time;
use super::{Call, CallLayer, Ledger, Notice, Outcome, telemetry};
use crate::failure::{Failure, FailureExt, FailureKind, GaveUp};
use crate::service::Reply;
use crate::stream::{Ending, EventBodyExt};

/// The outermost layer's hold on a call. Dropping it ends the call.
pub(crate) struct OpenCall {
    ledger: Ledger,
    outcome: Outcome,
}

impl OpenCall {
    pub(crate) fn new(handle: Option<Call>, layer: Option<&CallLayer>) -> Self {
        let ledger = Ledger::new(handle.unwrap_or_default(), layer);
        if let Some(budget) = &ledger.0.budget {
            budget.deposit();
        }
        ledger.report().outcome = Outcome::Pending;
        let outcome = Outcome::Cancelled;
        Self { ledger, outcome }
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Ends the call with a failed `reply`, or when a successful one's body ends.
    pub(crate) fn close_with(self, mut reply: Reply) -> Reply {
        match &mut reply {
            Ok(response) => {
                response
                    .extensions_mut()
                    .insert(self.ledger.0.handle.clone());
                response.body_mut().on_end(|ending| self.close(ending));
            }
            Err(failure) => self.close(Ending::Failed(failure)),
        }
        reply
    }

    fn close(mut self, ending: Ending<'_>) {
        match ending {
            Ending::Complete => self.outcome = Outcome::Completed,
            Ending::Dropped => {}
            Ending::Failed(failure) => {
                name_the_deadline(failure);
                self.outcome = Outcome::Failed(failure.kind());
                let handle = self.ledger.0.handle.clone();
                drop(self);
                failure.details_mut().report = handle.report();
            }
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let outcome = self.outcome;
        self.ledger.report().outcome = outcome;
        telemetry::call_ended(&self.ledger.0.span, outcome);
        self.ledger.tell(&Notice::Finished { outcome });
    }
}

/// A failure with no time left to retry it keeps its kind until here, so that fallback can act.
fn name_the_deadline(failure: &mut Failure) {
    let no_time = failure.details().gave_up == Some(GaveUp::Deadline);
    if no_time && failure.kind() != FailureKind::LimitExceeded {
        let cause = std::mem::replace(failure, out_of_time(None));
        *failure = out_of_time(Some(cause));
    }
}
