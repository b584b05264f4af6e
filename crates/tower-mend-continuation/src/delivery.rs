//! What the caller has had, and what is kept from it until a cut could no longer spoil it.

use tower_mend_core::api::{Delta, Event, Failure, Finish, Notice};
use tower_mend_core::call::CallState;
use tower_mend_core::request::Outgoing;
use tower_mend_wire::event::{EventQueue, HeldEvents, Marks};
use tower_mend_wire::{Dialect, Overlap, Transcript};

use crate::layer::Settings;

pub(crate) struct Delivery {
    pub(crate) transcript: Transcript,
    dialect: Dialect,
    /// Events are held while the stream is in one of these states.
    holds: Marks,
    /// An event with none of these marks is not held, unless others already are.
    may_hold: Marks,
    /// Which endings are held to the end of their response, to be reviewed: those with tool calls,
    /// and those at the output limit.
    reviews_calls: bool,
    reviews_limit: bool,
    held: HeldEvents,
    /// Whether `held` has such an ending.
    has_ending: bool,
    /// An ending at the output limit. It ends the stream after all if nothing else comes to.
    spare_ending: Option<Box<HeldEvents>>,
    /// Events that are the caller's, though it has not polled for them yet.
    ready: EventQueue,
    limit: usize,
}

impl Delivery {
    pub(crate) fn new(settings: &Settings, request: &Outgoing, dialect: Dialect) -> Self {
        let (reviews_calls, reviews_limit) =
            (settings.call_check.is_some(), settings.max_output.is_some());
        let (mut holds, mut may_hold) = (settings.holds, Marks::empty());
        if reviews_calls {
            holds |= Marks::CLIENT_TOOL;
        }
        may_hold.set(Marks::FINISHED, reviews_calls || reviews_limit);
        may_hold.set(Marks::TEXT_ENDED, reviews_limit);
        Self {
            transcript: Transcript::default(),
            dialect,
            holds,
            may_hold: may_hold | holds,
            reviews_calls,
            reviews_limit,
            held: HeldEvents::default(),
            has_ending: false,
            spare_ending: None,
            ready: EventQueue::default(),
            limit: request.call.limits().output_bytes,
        }
    }

    /// Whether `event` can go straight to the caller, by way of [`record`](Self::record).
    #[inline]
    pub(crate) fn lets_through(&self, event: &Event) -> bool {
        !event.marks().intersects(self.may_hold) && self.held.is_empty()
    }

    #[inline]
    pub(crate) fn record(&mut self, event: &Event) -> Result<(), Failure> {
        Ok(self.transcript.push_within(event, self.limit)?)
    }

    pub(crate) fn push(&mut self, event: Event, call: &CallState) -> Result<(), Failure> {
        if !self.has_ending && event.marks().contains(Marks::FINISHED) {
            return self.push_finish(event, call);
        }
        if self.has_ending || event.marks().intersects(self.holds) || self.closes_text(&event) {
            return self.hold(event, call);
        }
        self.deliver(event)
    }

    fn push_finish(&mut self, event: Event, call: &CallState) -> Result<(), Failure> {
        let has_calls = self.held.marks().contains(Marks::CLIENT_TOOL) || begins_call(&event);
        let hit_limit = { event.deltas() }.any(|delta| delta == Delta::Finished(Finish::Length));
        if !(self.reviews_calls && has_calls || self.reviews_limit && hit_limit) {
            return match event.marks().intersects(self.holds) {
                true => self.hold(event, call),
                false => self.deliver(event),
            };
        }
        let mut ending = vec![event];
        // The last text can come in the event that finishes, and is good whatever the review finds.
        if !has_calls && !ending[0].text().is_empty() {
            let text = Overlap {
                from_start: true,
                withholds_finish: true,
                ..Overlap::default()
            };
            let finish = Overlap {
                skip: ending[0].text().len(),
                ..Overlap::default()
            };
            let [text, finish] =
                self.transcript
                    .divide(self.dialect, &ending[0], [text, finish])?;
            text.into_iter().try_for_each(|event| self.deliver(event))?;
            ending = finish;
        }
        self.has_ending = true;
        ending
            .into_iter()
            .try_for_each(|event| self.hold(event, call))
    }

    /// Whether `event` closes a block of text that the output limit may have cut. The block is kept
    /// open until that is known, so that the rest of a word can go into it.
    fn closes_text(&self, event: &Event) -> bool {
        let (marks, follows_tool) = (
            event.marks(),
            self.held.marks().contains(Marks::PROVIDER_TOOL),
        );
        self.reviews_limit
            && marks & (Marks::TEXT_ENDED | Marks::REASONING) == Marks::TEXT_ENDED
            && !marks.contains(Marks::CLIENT_TOOL)
            && !follows_tool
    }

    fn hold(&mut self, event: Event, call: &CallState) -> Result<(), Failure> {
        if call.is_observed() {
            let is_held = |delta: &Delta| match delta {
                Delta::Reasoning(_) => self.holds.contains(Marks::REASONING),
                Delta::ToolCall { .. }
                | Delta::ToolId { .. }
                | Delta::ToolName { .. }
                | Delta::ToolArguments { .. } => self.holds.contains(Marks::CLIENT_TOOL),
                _ => false,
            };
            event
                .deltas()
                .filter(is_held)
                .for_each(|delta| call.provisional(delta));
        }
        Ok(self.held.push(event, self.limit)?)
    }

    fn deliver(&mut self, event: Event) -> Result<(), Failure> {
        // Checked once, since what is held goes out whole or not at all.
        self.transcript.check_size(self.limit)?;
        self.release();
        self.transcript.push(&event);
        self.ready.push_as_it_is(event);
        Ok(())
    }

    /// Delivers the last of the text, if it shares an event with a call that is to be dropped.
    pub(crate) fn deliver_text_before_calls(&mut self) -> Result<(), Failure> {
        let Some(event) = text_with_call(&self.held) else {
            return Ok(());
        };
        let overlap = Overlap {
            withholds_calls: true,
            withholds_finish: true,
            ..Overlap::default()
        };
        let [events] = self.transcript.divide(self.dialect, &event, [overlap])?;
        for event in events {
            self.transcript.push(&event);
            self.ready.push_as_it_is(event);
        }
        Ok(())
    }

    pub(crate) fn held_marks(&self) -> Marks {
        self.held.marks()
    }

    /// The held events, if they end the answer in a way that must be reviewed first.
    pub(crate) fn ending(&self) -> Option<&HeldEvents> {
        self.has_ending.then_some(&self.held)
    }

    pub(crate) fn release(&mut self) {
        let held = self.held.take();
        held.iter().for_each(|event| self.transcript.push(&event));
        self.ready.append(held);
        // It was written for the stream as it stood before.
        self.spare_ending = None;
    }

    /// Drops what is held, and gives every mark that it had. With `keeps_ending` it can still be
    /// [restored](Self::restore_ending).
    pub(crate) fn drop_held(&mut self, keeps_ending: bool, call: &CallState) -> Marks {
        let held = std::mem::take(&mut self.held);
        let (mut marks, mut had_reasoning) = (held.marks(), false);
        if text_with_call(&held).is_some() {
            marks -= Marks::TEXT_ENDED;
        }
        for delta in held.iter().flat_map(|event| event.deltas()) {
            match delta {
                Delta::ToolCall { index, name, .. } => call.tool_call_dropped(index, name),
                Delta::Reasoning(_) => had_reasoning = true,
                _ => {}
            }
        }
        if had_reasoning {
            call.record(Notice::ReasoningCut);
        }
        self.has_ending = false;
        if keeps_ending {
            self.spare_ending = Some(Box::new(held));
        }
        marks
    }

    /// Ends the stream at the output limit, if it has not moved on since it reached that.
    pub(crate) fn restore_ending(&mut self) -> bool {
        let Some(ending) = self.spare_ending.take() else {
            return false;
        };
        self.held = *ending;
        self.release();
        true
    }

    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.ready.pop()
    }
}

fn begins_call(event: &Event) -> bool {
    let mut deltas = event.deltas();
    deltas.any(|delta| matches!(delta, Delta::ToolCall { .. }))
}

/// The event in which the first call begins, if the text before that call ends in it too.
fn text_with_call(held: &HeldEvents) -> Option<Event> {
    let first = held.iter().find(begins_call);
    first.filter(|event| !event.text().is_empty())
}
