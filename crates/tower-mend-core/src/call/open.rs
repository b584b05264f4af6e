use http::Response;

use super::waiting::out_of_time;
use super::{Call, CallLayer, CallMarks, CallState, Notice, Outcome, telemetry};
use crate::failure::{Failure, FailureKind, GaveUp};
use crate::stream::{BodyEnd, EventBody};

/// The outermost layer's hold on a call. Dropping it ends the call.
pub(crate) struct OpenCall {
    call: CallState,
    outcome: Outcome,
}

impl OpenCall {
    pub(crate) fn new(handle: Option<Call>, layer: Option<&CallLayer>, marks: CallMarks) -> Self {
        let call = CallState::new(handle.unwrap_or_default(), layer, marks);
        if let Some(budget) = &call.0.budget {
            budget.deposit();
        }
        call.report().outcome = Outcome::Pending;
        let outcome = Outcome::Cancelled;
        Self { call, outcome }
    }

    pub(crate) fn call(&self) -> &CallState {
        &self.call
    }

    /// Ends the call with a failed `reply`, or when a successful one's body ends.
    pub(crate) fn close_with(self, reply: Result<&mut Response<EventBody>, &mut Failure>) {
        match reply {
            Ok(response) => response.body_mut().on_end(|ending| self.close(ending)),
            Err(failure) => self.close(BodyEnd::Failed(failure)),
        }
    }

    fn close(mut self, ending: BodyEnd<'_>) {
        match ending {
            BodyEnd::Complete => self.outcome = Outcome::Completed,
            BodyEnd::Dropped => {}
            BodyEnd::Failed(failure) => {
                name_the_deadline(failure);
                self.outcome = Outcome::Failed(failure.kind());
                let handle = self.call.0.handle.clone();
                drop(self);
                failure.details_mut().report = handle.report();
            }
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let outcome = self.outcome;
        self.call.report().outcome = outcome;
        telemetry::call_ended(&self.call.0.span, outcome);
        self.call.tell(&Notice::Finished { outcome });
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
