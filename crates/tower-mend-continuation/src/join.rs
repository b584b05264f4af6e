//! Turns a continuation's events into the next events of the caller's stream.

use std::sync::Arc;

use tower_mend_core::api::{Delta, Event, Failure, FailureKind, Finish};
use tower_mend_core::call::CallState;
use tower_mend_wire::errors::too_large;
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::StreamReader;
use tower_mend_wire::{Format, Overlap, Splicer, UsageCorrection, data_of};

use crate::citations::CitationCheck;
use crate::delivery::Delivery;
use crate::error::ReplyError;
use crate::plan::Method;
use crate::proof::{Accepted, Proof};
use crate::requirements::Requirements;
use crate::seam::Misfit;
use crate::stored::Spliced;
use crate::surrogates::Surrogates;

/// The state of one reply on its way into the caller's stream.
pub(crate) struct Join {
    pub(crate) method: Method,
    /// `None` once the seam is proven, or if there is none to prove.
    pub(crate) proof: Option<Proof>,
    pub(crate) requirements: Requirements,
    /// `None` if no text came before the seam, or the reply is the same generation.
    pub(crate) citations: Option<CitationCheck>,
    /// `None` if the reply is the same generation, whose counts are right as they are.
    pub(crate) usage: Option<UsageCorrection>,
    pub(crate) surrogates: Surrogates,
    pub(crate) splicer: Box<dyn Splicer>,
    /// Reads the spliced bytes as the caller will, so that they can be held and cut like any others.
    pub(crate) reader: StreamReader,
    pub(crate) format: &'static dyn Format,
    /// How much text came before the seam.
    pub(crate) offset: usize,
    /// Whether the seam has been reported.
    pub(crate) joined: bool,
    /// Whether the reply has ended at its output limit.
    pub(crate) hit_limit: bool,
}

impl Join {
    pub(crate) fn push(
        &mut self,
        event: Event,
        to: &mut Delivery,
        call: &CallState,
    ) -> Result<(), ReplyError> {
        if event.marks().contains(Marks::KEEP_ALIVE) {
            return Ok(());
        }
        for delta in event.deltas() {
            let refuses = matches!(delta, Delta::Refusal(_) | Delta::Finished(Finish::Refused));
            if refuses && self.method != Method::Native {
                let summary = "the model refused to go on with its answer";
                return Err(Failure::new(FailureKind::Refused, summary).into());
            }
            self.hit_limit |= delta == Delta::Finished(Finish::Length);
        }
        if let Some(citations) = &mut self.citations {
            citations.push(self.method, &data_of(&event))?;
        }
        let is_last = event.marks().contains(Marks::LAST);
        let Some(proof) = &mut self.proof else {
            self.report(true, call);
            return self.splice(&event, Overlap::default(), to, call);
        };
        let accepted = match proof.push(event, call.limits().output_bytes)? {
            Some(accepted) => accepted,
            None if is_last => proof.end()?,
            None => return Ok(()),
        };
        self.accept(accepted, to, call)
    }

    /// The continuation's response has ended well, and so must the spliced stream.
    pub(crate) fn end(&mut self, to: &mut Delivery, call: &CallState) -> Result<(), ReplyError> {
        if let Some(accepted) = self.proof.as_mut().map(Proof::end).transpose()? {
            self.accept(accepted, to, call)?;
        }
        match self.reader.state().contains(Marks::FINISHED) {
            true => Ok(()),
            false => Err(Misfit::Unproven.into()),
        }
    }

    /// The continuation's response has broken. Delivers what of it is proven.
    pub(crate) fn salvage(&mut self, to: &mut Delivery, call: &CallState) {
        if let Some(accepted) = self.proof.as_mut().and_then(Proof::salvage) {
            // The failure that broke the response is the one to recover from.
            _ = self.accept(accepted, to, call);
        }
    }

    /// Whether a reply that was never accepted had the provider run a tool with side effects.
    pub(crate) fn hides_side_effects(&self) -> bool {
        self.proof.as_ref().is_some_and(Proof::has_side_effects)
    }

    fn accept(
        &mut self,
        accepted: Accepted,
        to: &mut Delivery,
        call: &CallState,
    ) -> Result<(), ReplyError> {
        if let Some(citations) = &self.citations {
            let mut events = accepted.events.iter();
            let adds_text = events.any(|(it, seam)| !seam.repeated && it.text().len() > seam.skip);
            citations.check_start(adds_text)?;
        }
        self.proof = None;
        self.requirements.tokens = accepted.overspent;
        if !accepted.proven {
            self.requirements = Requirements::default();
        }
        self.report(accepted.proven, call);
        let mut events = accepted.events.into_iter();
        events.try_for_each(|(event, overlap)| self.splice(&event, overlap, to, call))
    }

    fn report(&mut self, proven: bool, call: &CallState) {
        if !std::mem::replace(&mut self.joined, true) {
            call.resumed(self.method.into(), self.offset, proven);
            if self.method != Method::Native {
                call.keep_local(Arc::new(Spliced));
            }
        }
    }

    fn splice(
        &mut self,
        event: &Event,
        mut overlap: Overlap,
        to: &mut Delivery,
        call: &CallState,
    ) -> Result<(), ReplyError> {
        let (mut data, mut wires) = (self.surrogates.rejoin(data_of(event)), Vec::new());
        if self.requirements.no_sandbox && !overlap.repeated && self.format.uses_sandbox(&data) {
            return Err(Misfit::Ambiguous.into());
        }
        let checked = self.requirements.check(event);
        overlap.withholds_finish = checked.is_err();
        if self.method == Method::Correct {
            // What a model says around a corrected call is about feedback that the caller never saw.
            overlap.skip = event.text().len();
            overlap.withholds_citations = true;
        } else {
            overlap.from_start = self.offset == 0;
        }
        if let Some(usage) = &mut self.usage {
            count(usage, event, overlap);
            // Otherwise the running count from before the cut would stand for the whole answer.
            let has_running_count = self.format.counts_as_it_goes() && usage.first_usage.is_some();
            if has_running_count && event.marks().contains(Marks::FINISHED) {
                data = self.format.usage_fields().with_counts(data);
            }
            data = self.format.usage_fields().correct(data, usage);
        }
        self.splicer.splice(&data, overlap, &mut wires);
        let limit = call.limits().output_bytes;
        if self.splicer.waiting_bytes() > limit {
            return Err(too_large("the reasoning that is held back", limit, "output_bytes").into());
        }
        let mut spliced = Vec::new();
        for wire in wires {
            self.reader.push(wire);
            while let Some(event) = self.reader.next_event()? {
                spliced.push(event);
            }
        }
        if self.method != Method::Native && !keeps_substance(event, overlap, &spliced) {
            return Err(Misfit::Unproven.into());
        }
        (spliced.into_iter()).try_for_each(|event| to.push(event, call))?;
        checked
    }
}

/// Whether the `spliced` events say all that was new in `event`. A reader accepts shapes of event
/// that its dialect's splicer does not know, and a splice would silently lose their content.
fn keeps_substance(event: &Event, overlap: Overlap, spliced: &[Event]) -> bool {
    let added = (!overlap.repeated).then(|| substance(event, overlap.skip));
    let kept: usize = spliced.iter().map(|event| substance(event, 0)).sum();
    kept == added.unwrap_or(0)
}

/// How many calls, letters and digits `event` has, after the first `skip` bytes of its text. A splice
/// may move whitespace, and join the halves of a surrogate pair, so those do not count.
fn substance(event: &Event, skip: usize) -> usize {
    let is_letter = |it: &char| it.is_alphanumeric() && it.len_utf16() == 1;
    let letters = |text: &str| text.chars().filter(is_letter).count();
    let in_calls = event.deltas().map(|delta| match delta {
        Delta::ToolCall { .. } => 1,
        Delta::ToolArguments { json, .. } => letters(&json),
        _ => 0,
    });
    in_calls.sum::<usize>() + event.text().get(skip..).map_or(0, letters)
}

/// Counts the bytes of output in `event`, and how many of them the caller does not get.
fn count(usage: &mut UsageCorrection, event: &Event, overlap: Overlap) {
    usage.skipped.text += overlap.skip;
    for delta in event.deltas() {
        match delta {
            Delta::Text(text) | Delta::ToolArguments { json: text, .. } => {
                usage.written.text += text.len();
            }
            Delta::Reasoning(text) => {
                usage.written.reasoning += text.len();
                usage.skipped.reasoning += if overlap.from_start { 0 } else { text.len() };
            }
            _ => {}
        }
    }
}
