//! Turns a body's events and a step's faults into a list of things to do.

use std::{collections::VecDeque, time::Duration};

use bytes::{Bytes, BytesMut};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{
    At, Step,
    format::{Event, Format},
    step::{Breakage, Chunking},
};

/// Endless pings with no wait between them would stop paused time.
const SHORTEST_PING_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) enum Action {
    Send(Bytes),
    Wait(Duration),
    /// Sends `bytes` after each wait of `every`, until `left` has passed.
    Ping {
        bytes: Bytes,
        every: Duration,
        left: Option<Duration>,
    },
    Stall,
    Reset,
}

pub(super) fn plan(mut events: Vec<Event>, step: &Step, format: &dyn Format) -> VecDeque<Action> {
    for (at, _) in step
        .faults
        .iter()
        .filter(|(_, fault)| matches!(fault, Breakage::Garble))
    {
        let position = offset(&events, *at);
        let mut end = 0;
        let next = events.iter_mut().find(|event| {
            end += event.bytes.len();
            end > position
        });
        if let Some(event) = next {
            event.bytes = garbled(&event.bytes);
        }
    }
    let mut faults: Vec<_> = step
        .faults
        .iter()
        .map(|(at, f)| (offset(&events, *at), f))
        .collect();
    faults.sort_by_key(|(position, _)| *position);

    let mut source = Source {
        events: &events,
        index: 0,
        within: 0,
        sent: 0,
    };
    let mut actions = Vec::with_capacity(events.len());
    let mut ended = false;
    for (position, fault) in faults {
        source.send_until(position, &mut actions);
        actions.extend(match fault {
            Breakage::Cut | Breakage::Garble => None,
            Breakage::Reset => Some(Action::Reset),
            Breakage::Stall => Some(Action::Stall),
            Breakage::Pause(lasting) => Some(Action::Wait(*lasting)),
            Breakage::Ping { every, lasting } => Some(Action::Ping {
                bytes: Bytes::from_static(format.ping().as_bytes()),
                every: SHORTEST_PING_INTERVAL.max(*every),
                left: *lasting,
            }),
            Breakage::Insert(bytes) => Some(Action::Send(bytes.clone())),
            Breakage::Error(status) => Some(Action::Send(
                format.error_event(*status, &events[..source.index]).into(),
            )),
        });
        ended = fault.is_final();
        if ended {
            break;
        }
    }
    if !ended {
        source.send_until(usize::MAX, &mut actions);
    }
    match step.chunking {
        Some(chunking) => rechunk(actions, chunking),
        None => actions.into(),
    }
}

struct Source<'a> {
    events: &'a [Event],
    index: usize,
    within: usize,
    sent: usize,
}

impl Source<'_> {
    fn send_until(&mut self, position: usize, actions: &mut Vec<Action>) {
        while let Some(event) = self.events.get(self.index).filter(|_| self.sent < position) {
            if self.within == 0 && !event.wait.is_zero() {
                actions.push(Action::Wait(event.wait));
            }
            let length = (event.bytes.len() - self.within).min(position - self.sent);
            actions.push(Action::Send(
                event.bytes.slice(self.within..self.within + length),
            ));
            self.sent += length;
            self.within += length;
            if self.within == event.bytes.len() {
                (self.index, self.within) = (self.index + 1, 0);
            }
        }
    }
}

/// Whether a fault ends the body before its last event has been sent.
pub(super) fn ends_early(events: &[Event], step: &Step) -> bool {
    let end = offset(events, At::EventsLeft(0));
    let mut faults = step.faults.iter();
    faults.any(|(at, fault)| fault.is_final() && offset(events, *at) < end)
}

/// The byte offset that `at` stands for.
fn offset(events: &[Event], at: At) -> usize {
    let after = |count: usize| {
        events
            .iter()
            .take(count)
            .map(|event| event.bytes.len())
            .sum()
    };
    match at {
        At::Bytes(count) => count,
        At::Events(count) => after(count),
        At::EventsLeft(count) => after(events.len().saturating_sub(count)),
        At::Text(count) if events.iter().any(|event| event.text.is_none()) => count,
        At::Text(0) => after(
            events
                .iter()
                .take_while(|event| event.text == Some(0))
                .count(),
        ),
        At::Text(count) => {
            let mut text = 0;
            let last = events.iter().position(|event| {
                text += event.text.unwrap_or(0);
                text >= count
            });
            after(last.map_or(events.len(), |index| index + 1))
        }
    }
}

/// The event with its framing intact and half of its payload.
fn garbled(event: &[u8]) -> Bytes {
    let end = event.trim_ascii_end().len();
    let field = event[..end]
        .windows(5)
        .position(|window| window == b"data:");
    let start = field.map_or(0, |at| at + 5);
    [&event[..start + (end - start) / 2], &event[end..]]
        .concat()
        .into()
}

/// Joins what is sent without a wait, and divides it afresh.
fn rechunk(actions: Vec<Action>, chunking: Chunking) -> VecDeque<Action> {
    let mut next_size: Box<dyn FnMut() -> usize> = match chunking {
        Chunking::Size(size) => Box::new(move || size),
        Chunking::Seed(seed) => {
            let mut rng = SmallRng::seed_from_u64(seed);
            // Evenly over the scales, so that single bytes and several events are both common.
            Box::new(move || {
                let largest = 1 << rng.random_range(0u32..=10);
                rng.random_range(1..=largest)
            })
        }
    };
    let mut chunks = VecDeque::new();
    let mut run = BytesMut::new();
    for action in actions.into_iter().map(Some).chain([None]) {
        if let Some(Action::Send(bytes)) = &action {
            run.extend_from_slice(bytes);
            continue;
        }
        while !run.is_empty() {
            chunks.push_back(Action::Send(
                run.split_to(next_size().min(run.len())).freeze(),
            ));
        }
        chunks.extend(action);
    }
    chunks
}
