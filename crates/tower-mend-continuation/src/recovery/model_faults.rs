//! What follows a response that ended well, but with faulty tool calls or at its output limit.

use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_wire::event::{HeldEvents, Marks};
use tower_mend_wire::{Transcript, data_of};

use super::{Recovery, Wait};
use crate::citations::CitationCheck;
use crate::error::ReplyError;
use crate::review::{Corrector, Review, invalid_calls, review};

impl Recovery {
    /// Judges the `ending` that is held back from the `delivered` stream.
    pub(crate) fn review(
        &mut self,
        delivered: &Transcript,
        ending: &HeldEvents,
    ) -> Result<(), ReplyError> {
        let (planner, said) = (&mut self.planner, ending.answer().whole());
        let (format, so_far) = (planner.dialect.format(), delivered.so_far());
        let verdict = review(&planner.layer.0, &planner.request, format, so_far, &said);
        if matches!(verdict, Review::Nothing) {
            return Ok(());
        }
        let faults = planner.faults.get_or_insert_default();
        let fields = format.usage_fields();
        let usages = ending
            .iter()
            .filter_map(|event| fields.find(&data_of(&event)).map(str::to_owned));
        faults.usage = usages.last();
        let whole = delivered.with(ending.iter());
        if let Review::Correction(calls) = verdict {
            self.cause = Some(invalid_calls(&calls));
            faults.calls = Some((calls, whole));
            return Err(ReplyError::InvalidCalls);
        }
        faults.spent.note_first_round(whole.so_far());
        // A count that includes a dropped call, or only reasoning, is not one of the text.
        let is_text = whole.so_far().tool_calls().is_empty() && !so_far.text().is_empty();
        if let Some(usage) = faults.usage.as_ref().filter(|_| is_text) {
            faults.spent.counted = (fields.output_tokens(usage), so_far.text().len());
        }
        self.cause = Some(at_limit());
        Err(ReplyError::Length)
    }

    /// Prepares to go on past the output limit. If this fails, the answer ends there.
    pub(super) fn extend(
        &mut self,
        delivered: &Transcript,
        needs_more: bool,
    ) -> Result<Wait, Failure> {
        let (planner, format) = (&self.planner, self.planner.dialect.format());
        let (limit, body) = (planner.limit(delivered), planner.request.json());
        let has_room = limit.zip(body).is_some_and(|(it, body)| it.has_room(body));
        // A background generation can only be fetched again, and it has ended.
        let is_background = delivered.marks().contains(Marks::RESUMABLE);
        // Citations that come last come once, so text that followed them would have none.
        let has_cited = format.cites_last(&planner.request)
            && !CitationCheck::new(format, &planner.request, delivered, "").is_pending();
        let may_go_on = has_room && !is_background && !has_cited;
        match may_go_on && (!needs_more || self.raise_limit(delivered)) {
            true => Ok(Wait::None),
            false => Err(at_limit()),
        }
    }

    /// Gives later requests a higher limit, if the user's total leaves room for one.
    pub(super) fn raise_limit(&mut self, delivered: &Transcript) -> bool {
        let limit = self.planner.limit(delivered);
        let can_raise = limit.is_some_and(|limit| limit.extends && limit.can_be_raised());
        self.planner.faults.get_or_insert_default().spent.raises += u32::from(can_raise);
        can_raise
    }

    /// Gives later requests a lower limit, if the `refusal` says that the model takes no more.
    pub(super) fn lower_limit(&mut self, refusal: &Failure) -> bool {
        let dialect = self.planner.dialect;
        self.planner.faults.as_deref_mut().is_some_and(|faults| {
            let sent = faults.sent.as_ref();
            sent.is_some_and(|sent| faults.spent.note_refusal(refusal, sent, dialect))
        })
    }

    /// Prepares to ask for the tool calls again, here or on the next route.
    pub(super) fn correct(&mut self, delivered: &Transcript) -> Result<Wait, Failure> {
        let faults = self.planner.faults.get_or_insert_default();
        let failure = faults.calls.as_ref().map(|(calls, _)| invalid_calls(calls));
        match faults.correctors.next(&self.planner.request.call) {
            Ok(Corrector::SameRoute) => {}
            Ok(Corrector::NextRoute) => (faults.calls, faults.leaves) = (None, true),
            Err(reason) => {
                let failure = failure.unwrap_or_else(at_limit).given_up(reason);
                return Err(failure.with_partial(self.partial(delivered)));
            }
        }
        Ok(Wait::None)
    }
}

fn at_limit() -> Failure {
    let summary = "the answer reached its output limit";
    Failure::new(FailureKind::Truncated, summary)
}
