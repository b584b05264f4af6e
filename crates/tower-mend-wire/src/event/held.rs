use super::{Content, Event, EventQueue, Marks};
use crate::answer::AnswerBuilder;
use crate::errors::{WireError, too_large};

/// Most holds are of a stream's few opening events, and are over before packing would pay.
const UNPACKED_EVENTS: usize = 6;

/// Events that a layer keeps from its caller for now.
#[derive(Debug, Default)]
pub struct HeldEvents {
    events: EventQueue,
    count: usize,
    marks: Marks,
    wire_bytes: usize,
    /// The memory for text, arguments, and events that restate them.
    output_bytes: usize,
    /// The memory for what else differs from event to event, such as counters and padding.
    framing_bytes: usize,
}

impl HeldEvents {
    /// Adds `event`, and fails if the output, or its framing, then takes more than `limit` bytes.
    pub fn push(&mut self, event: Event, limit: usize) -> Result<(), WireError> {
        let wire_bytes = event.wire().len();
        let piece_bytes = match event.content() {
            Content::Piece { len, .. } => *len as usize,
            _ => 0,
        };
        self.marks |= event.marks();
        self.wire_bytes += wire_bytes;
        self.count += 1;
        let taken = if self.count <= UNPACKED_EVENTS {
            self.events.push_as_it_is(event)
        } else {
            self.events.push(event)
        };
        let was_packed = taken < wire_bytes;
        let output = if was_packed { piece_bytes } else { wire_bytes };
        self.output_bytes += output;
        self.framing_bytes += taken.saturating_sub(output);
        if self.output_bytes.max(self.framing_bytes) > limit {
            let what = "the output that is held back";
            return Err(too_large(what, limit, "output_bytes"));
        }
        Ok(())
    }

    /// Gives up the events.
    pub fn take(&mut self) -> EventQueue {
        std::mem::take(self).events
    }

    /// The events, oldest first. Each is rebuilt, so this is not free.
    pub fn iter(&self) -> impl Iterator<Item = Event> {
        self.events.iter()
    }

    /// Whether nothing is held.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// What the events say.
    pub fn answer(&self) -> AnswerBuilder {
        let mut answer = AnswerBuilder::default();
        self.iter().for_each(|event| answer.push(&event));
        answer
    }

    /// The events' length on the wire.
    pub fn wire_bytes(&self) -> usize {
        self.wire_bytes
    }

    /// Every mark that any of the events has.
    pub fn marks(&self) -> Marks {
        self.marks
    }
}
