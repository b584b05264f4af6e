use std::collections::VecDeque;

use bytes::Bytes;

use super::{Event, diff};

/// A run's records stop here, so that no buffer doubles for long and memory is freed while reading.
const RUN_BYTES: usize = 32 * 1024;
/// An event this large is most of the buffer that it lies in, and is not worth a copy.
const LARGE_EVENT_BYTES: usize = 256 * 1024;

/// Events in order, byte for byte, in little more memory than what differs between them.
#[derive(Debug, Default)]
pub struct EventQueue {
    runs: VecDeque<Run>,
}

/// An event, and the similar ones that follow it.
#[derive(Debug)]
struct Run {
    first: Event,
    rest: Option<Box<Diffs>>,
}

struct Diffs {
    bytes: Vec<u8>,
    /// How many of the bytes have been read.
    read: usize,
    /// The event that the next record is written against, until the run is closed.
    last: Option<Event>,
}

/// Leaves the bytes out, as [`Event`] does.
impl std::fmt::Debug for Diffs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Records").finish_non_exhaustive()
    }
}

impl EventQueue {
    /// Adds `event` without pinning the read buffer that it is a slice of. Gives the memory that
    /// this took.
    pub fn push(&mut self, event: Event) -> usize {
        if event.wire().len() >= LARGE_EVENT_BYTES {
            return self.push_as_it_is(event);
        }
        let wire = Bytes::copy_from_slice(event.wire());
        let event = Event { wire, ..event };
        let packed = self.runs.back_mut().and_then(|run| run.add(&event));
        packed.unwrap_or_else(|| self.push_as_it_is(event))
    }

    /// Adds `event` with no copy, which is quicker for a few. Gives the memory that it takes.
    pub fn push_as_it_is(&mut self, event: Event) -> usize {
        self.close_run();
        let taken = size_of::<Run>() + event.wire().len();
        let (first, rest) = (event, None);
        self.runs.push_back(Run { first, rest });
        taken
    }

    /// Moves all of `later` to the end.
    pub fn append(&mut self, mut later: Self) {
        if self.is_empty() {
            *self = later;
        } else if !later.is_empty() {
            self.close_run();
            self.runs.append(&mut later.runs);
        }
    }

    /// Takes the oldest event.
    #[inline]
    pub fn pop(&mut self) -> Option<Event> {
        let run = self.runs.front_mut()?;
        if let Some(next) = run.read_next() {
            return Some(std::mem::replace(&mut run.first, next));
        }
        let run = self.runs.pop_front();
        if self.is_empty() {
            // An open stream should not keep the room.
            *self = Self::default();
        }
        run.map(|run| run.first)
    }

    /// The events, oldest first. Each is rebuilt, so this is not free.
    pub fn iter(&self) -> impl Iterator<Item = Event> {
        self.runs.iter().flat_map(|run| {
            let mut records = run.rest.as_deref().map(Diffs::unread).unwrap_or_default();
            let next = move |previous: &Event| diff::read(previous, &mut records);
            std::iter::successors(Some(run.first.clone()), next)
        })
    }

    /// Takes the events one by one.
    pub fn drain(mut self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(move || self.pop())
    }

    /// Whether there is no event.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    fn close_run(&mut self) {
        if let Some(records) = self.runs.back_mut().and_then(|run| run.rest.as_mut()) {
            records.last = None;
            records.bytes.shrink_to_fit();
        }
    }
}

impl<const N: usize> From<[Event; N]> for EventQueue {
    fn from(events: [Event; N]) -> Self {
        let runs = events.map(|first| Run { first, rest: None }).into();
        Self { runs }
    }
}

impl Run {
    /// Gives the size of the event's record, if it can have one here.
    fn add(&mut self, event: &Event) -> Option<usize> {
        let Some(records) = &mut self.rest else {
            let mut bytes = Vec::new();
            if !diff::write(&self.first, event, &mut bytes) {
                return None;
            }
            let (taken, last) = (size_of::<Diffs>() + bytes.len(), Some(event.clone()));
            let read = 0;
            self.rest = Some(Box::new(Diffs { bytes, read, last }));
            return Some(taken);
        };
        let (before, last) = (records.bytes.len(), records.last.as_mut()?);
        if before >= RUN_BYTES || !diff::write(last, event, &mut records.bytes) {
            return None;
        }
        last.clone_from(event);
        Some(records.bytes.len() - before)
    }

    fn read_next(&mut self) -> Option<Event> {
        let records = self.rest.as_mut()?;
        let mut unread = records.unread();
        let next = diff::read(&self.first, &mut unread)?;
        records.read = records.bytes.len() - unread.len();
        Some(next)
    }
}

impl Diffs {
    fn unread(&self) -> &[u8] {
        &self.bytes[self.read..]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::event::{Channel, Content, Marks};

    fn event(before: &str, piece: &str, after: &str, call: Option<u32>, marks: Marks) -> Event {
        let wire = format!("{before}{piece}{after}");
        let piece = &wire[before.len()..][..piece.len()];
        let content =
            |call| Content::piece(Channel::Arguments(call), piece.as_bytes(), wire.as_bytes());
        let content = call.map(content).unwrap_or_default();
        Event::from_parts(wire.into(), content, marks)
    }

    fn meaning(event: Event) -> impl PartialEq + std::fmt::Debug {
        let deltas: Vec<_> = event.deltas().collect();
        (event.marks(), deltas, Bytes::from(event))
    }

    fn any_event() -> impl Strategy<Value = Event> {
        let (around, call) = (r#"[ab"\\]{0,24}"#, prop::option::weighted(0.8, 126..130u32));
        let marks = prop_oneof![9 => Just(Marks::CONTENT), 3 => Just(Marks::empty()), 1 => Just(Marks::LAST)];
        (around, "[xy]{0,200}", around, call, marks).prop_map(
            |(before, piece, after, call, marks)| event(&before, &piece, &after, call, marks),
        )
    }

    proptest! {
        #[test]
        fn events_come_out_as_they_went_in(
            steps in prop::collection::vec(prop::option::weighted(0.8, any_event()), 0..40),
        ) {
            let (mut queue, mut plain) = (EventQueue::default(), VecDeque::new());
            for step in steps {
                if let Some(event) = step {
                    plain.push_back(event.clone());
                    queue.push(event);
                } else {
                    prop_assert_eq!(queue.pop().map(meaning), plain.pop_front().map(meaning));
                }
            }
            let expected: Vec<_> = plain.into_iter().map(meaning).collect();
            prop_assert_eq!(&queue.iter().map(meaning).collect::<Vec<_>>(), &expected);
            prop_assert_eq!(queue.drain().map(meaning).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_counter_and_padding_cost_little_more_than_themselves() {
        let mut queue = EventQueue::default();
        let taken = (0..10_000_u64).map(|n| {
            let before = format!(r#"data: {{"sequence_number":{n},"item_id":"fc_1","delta":""#);
            let padding = n.wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let after = format!(r#"","obfuscation":"{padding:016x}"}}"#);
            queue.push(event(&before, "abcd", &after, Some(0), Marks::CONTENT))
        });
        assert!(taken.sum::<usize>() < 10_000 * (4 + 16 + 9));
    }
}
