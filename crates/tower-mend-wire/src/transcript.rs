//! What a stream has said, in as little memory as continuing it needs.

use bytes::Bytes;
use tower_mend_sse::Decoder;

use crate::answer::{Answer, AnswerBuilder};
use crate::errors::{FailureKind, WireError, too_large};
use crate::event::{Channel, Content, Event, EventQueue, Marks};
use crate::read::{ReaderOptions, StreamReader};
use crate::{Dialect, Overlap};

/// A stream's answer so far, and the events that gave it its shape.
///
/// A run of plain events is kept as its first one, so text costs no more than its own bytes.
#[derive(Debug, Default)]
pub struct Transcript {
    answer: AnswerBuilder,
    kept: Vec<Kept>,
    /// The bytes of each of `kept`.
    wires: EventQueue,
    /// What the run of plain events at the end of `kept` adds to.
    run: Option<Channel>,
    /// The last event, if its run stands in for it.
    latest: Vec<u8>,
    marks: Marks,
    kept_bytes: usize,
    /// The text that the stream goes on from, if it answers a `Resume`.
    earlier_text: Box<str>,
}

#[derive(Clone, Debug)]
struct Kept {
    marks: Marks,
    text_start: usize,
    reasoning_start: usize,
}

/// An event of a [`Transcript`], or the first of a run.
#[derive(Debug)]
pub struct Entry<'a> {
    /// Its JSON.
    pub data: String,
    /// Its marks.
    pub marks: Marks,
    /// The text that it, or its whole run, added.
    pub text: &'a str,
    /// The reasoning that it, or its whole run, added.
    pub reasoning: &'a str,
}

impl Transcript {
    /// Fails if the transcript has grown past `limit`. An event's bytes are not counted twice.
    #[inline]
    pub fn check_size(&self, limit: usize) -> Result<(), WireError> {
        if self.kept_bytes.max(self.answer.weight()) > limit {
            return Err(too_large("the answer", limit, "output_bytes"));
        }
        Ok(())
    }

    /// Adds the stream's next event, unless the transcript has already grown past `limit`.
    #[inline]
    pub fn push_within(&mut self, event: &Event, limit: usize) -> Result<(), WireError> {
        self.check_size(limit).map(|()| self.push(event))
    }

    /// Adds the stream's next event.
    #[inline]
    pub fn push(&mut self, event: &Event) {
        let marks = event.marks();
        if marks.contains(Marks::KEEP_ALIVE) {
            return;
        }
        self.marks = marks;
        let plain = marks.contains(Marks::PLAIN);
        let run = match event.content() {
            Content::Piece { channel, .. } if plain => Some(self.run_of(*channel)),
            Content::None if plain => self.run,
            _ => None,
        };
        self.latest.clear();
        if run.is_some() && run == self.run {
            // Events differ by a few bytes, which must not double what each open stream holds.
            if self.latest.capacity() < event.wire().len() {
                self.latest.reserve_exact(event.wire().len() + 16);
            }
            self.latest.extend_from_slice(event.wire());
        } else if !marks.contains(Marks::LAST) {
            self.keep(event);
        }
        self.run = run;
        self.answer.push(event);
    }

    /// Parallel calls that take turns are one run, which goes by the latest of them to begin.
    #[inline]
    fn run_of(&self, channel: Channel) -> Channel {
        match (channel, self.run) {
            (Channel::Arguments(call), Some(Channel::Arguments(latest))) => {
                Channel::Arguments(call.max(latest))
            }
            _ => channel,
        }
    }

    fn keep(&mut self, event: &Event) {
        let answer = self.answer.so_far();
        let bytes = Event::from_parts(event.wire().clone(), Content::None, event.marks());
        self.kept_bytes += size_of::<Kept>() + self.wires.push(bytes);
        self.kept.push(Kept {
            marks: event.marks(),
            text_start: answer.text().len(),
            reasoning_start: answer.reasoning().len(),
        });
    }

    /// The answer so far. Its tool calls may be unfinished.
    pub fn so_far(&self) -> &Answer {
        self.answer.so_far()
    }

    /// The state of the stream after its last event.
    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// The kept events, in order.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let (text, reasoning) = (self.so_far().text(), self.so_far().reasoning());
        let kept = self.kept.iter().zip(self.wires()).enumerate();
        kept.map(move |(index, (kept, wire))| {
            let next = self.kept.get(index + 1);
            Entry {
                data: data_in(wire, kept.marks),
                marks: kept.marks,
                text: &text[kept.text_start..next.map_or(text.len(), |n| n.text_start)],
                reasoning: &reasoning
                    [kept.reasoning_start..next.map_or(reasoning.len(), |n| n.reasoning_start)],
            }
        })
    }

    /// Whether the last thing that the stream said was reasoning.
    pub fn ends_in_reasoning(&self) -> bool {
        let blocks = Marks::REASONING | Marks::PROVIDER_TOOL | Marks::CLIENT_TOOL;
        let last = self.kept.iter().rfind(|kept| kept.marks.intersects(blocks));
        last.is_some_and(|kept| {
            kept.marks & blocks == Marks::REASONING && kept.text_start == self.so_far().text().len()
        })
    }

    /// Whether any kept event has one of `marks`.
    pub fn ever(&self, marks: Marks) -> bool {
        self.kept.iter().any(|kept| kept.marks.intersects(marks))
    }

    /// The answer of a stream that ended well.
    pub fn whole(&self) -> Answer {
        let mut whole = self.answer.clone().whole();
        whole.history_mut().earlier_text = self.earlier_text.to_string();
        whole
    }

    /// Notes that the stream goes on from `text`, which the caller had from another call.
    pub fn follow(&mut self, text: &str) {
        self.earlier_text = text.into();
    }

    /// A copy that also has `events`.
    #[must_use]
    pub fn with(&self, events: impl Iterator<Item = Event>) -> Self {
        let mut copy = Self {
            answer: self.answer.clone(),
            kept: self.kept.clone(),
            wires: EventQueue::default(),
            latest: self.latest.clone(),
            earlier_text: Box::default(),
            ..*self
        };
        self.wires
            .iter()
            .for_each(|event| _ = copy.wires.push(event));
        events.for_each(|event| copy.push(&event));
        copy
    }

    /// What the stream's next `event` becomes under each of `overlaps` in turn. This takes an event
    /// apart, such as one that has both text and a finish reason.
    pub fn divide<const N: usize>(
        &self,
        dialect: Dialect,
        event: &Event,
        overlaps: [Overlap; N],
    ) -> Result<[Vec<Event>; N], WireError> {
        let Some(mut splicer) = dialect.format().splicer(self) else {
            let summary = format!("an event of `{dialect}` cannot be taken apart");
            return Err(WireError::new(FailureKind::Malformed, summary).permanent());
        };
        let data = data_of(event);
        let mut reader = StreamReader::after(self, dialect, ReaderOptions::default());
        let mut parts = [const { Vec::new() }; N];
        for (part, overlap) in parts.iter_mut().zip(overlaps) {
            let mut wires = Vec::new();
            splicer.splice(&data, overlap, &mut wires);
            wires.into_iter().for_each(|wire| reader.push(wire));
            while let Some(event) = reader.next_event()? {
                part.push(event);
            }
        }
        Ok(parts)
    }

    /// The answer of a stream that broke, with what is needed to continue it elsewhere.
    pub fn partial(&self, dialect: Dialect) -> Answer {
        let mut partial = self.answer.clone().partial();
        let history = partial.history_mut();
        history.dialect = dialect.name().to_owned();
        history.turn = dialect.format().turn(self);
        history.text_ended = self.marks.contains(Marks::TEXT_ENDED);
        history.tool_in_doubt = self.marks.contains(Marks::SIDE_EFFECTS);
        partial
    }

    pub(crate) fn wires(&self) -> impl Iterator<Item = Bytes> {
        self.wires.iter().map(Bytes::from)
    }

    /// The JSON of the last event, if [`entries`](Self::entries) does not have it.
    pub fn latest(&self) -> String {
        data_in(Bytes::copy_from_slice(&self.latest), Marks::empty())
    }
}

/// The JSON of an event.
pub fn data_of(event: &Event) -> String {
    data_in(event.wire().clone(), event.marks())
}

fn data_in(wire: Bytes, marks: Marks) -> String {
    if marks.contains(Marks::WHOLE) {
        return String::from_utf8_lossy(&wire).trim().to_owned();
    }
    let mut decoder = Decoder::new().max_event_bytes(usize::MAX);
    decoder.push(wire);
    // A stream's last event may lack its blank line.
    decoder.push(Bytes::from_static(b"\n\n"));
    let frame = decoder.next_frame().ok().flatten();
    let data = frame.and_then(|frame| frame.data());
    data.unwrap_or_default().trim().to_owned()
}
