//! What the caller has had, and what is kept from it until a cut could no longer spoil it.

use tower_mend_core::api::{Delta, Event, Failure, Notice};
use tower_mend_core::call::CallState;
use tower_mend_wire::Transcript;
use tower_mend_wire::event::{EventQueue, HeldEvents, Marks};

pub(crate) struct Delivery {
    pub(crate) transcript: Transcript,
    /// Events are held while the stream is in one of these states.
    holds: Marks,
    held: HeldEvents,
    /// Events that are the caller's, though it has not polled for them yet.
    ready: EventQueue,
    limit: usize,
}

impl Delivery {
    pub(crate) fn new(holds: Marks, limit: usize) -> Self {
        Self {
            transcript: Transcript::default(),
            holds,
            held: HeldEvents::default(),
            ready: EventQueue::default(),
            limit,
        }
    }

    /// Whether `event` can go straight to the caller, by way of [`record`](Self::record).
    #[inline]
    pub(crate) fn lets_through(&self, event: &Event) -> bool {
        !event.marks().intersects(self.holds) && self.held.is_empty()
    }

    #[inline]
    pub(crate) fn record(&mut self, event: &Event) -> Result<(), Failure> {
        Ok(self.transcript.push_within(event, self.limit)?)
    }

    pub(crate) fn push(&mut self, event: Event, call: &CallState) -> Result<(), Failure> {
        if !event.marks().intersects(self.holds) {
            // Checked once, since what is held goes out whole or not at all.
            self.transcript.check_size(self.limit)?;
            self.release();
            self.make_ready(event);
            return Ok(());
        }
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

    pub(crate) fn release(&mut self) {
        let held = self.held.take();
        held.iter().for_each(|event| self.transcript.push(&event));
        self.ready.append(held);
    }

    /// Drops what is held, and gives every mark that it had.
    pub(crate) fn drop_held(&mut self, call: &CallState) -> Marks {
        let marks = self.held.marks();
        let mut had_reasoning = false;
        for delta in self.held.take().drain().flat_map(|event| event.deltas()) {
            match delta {
                Delta::ToolCall { index, name, .. } => call.tool_call_dropped(index, name),
                Delta::Reasoning(_) => had_reasoning = true,
                _ => {}
            }
        }
        if had_reasoning {
            call.record(Notice::ReasoningCut);
        }
        marks
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.ready.pop()
    }

    fn make_ready(&mut self, event: Event) {
        self.transcript.push(&event);
        self.ready.push_as_it_is(event);
    }
}
