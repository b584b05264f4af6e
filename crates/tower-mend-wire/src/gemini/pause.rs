//! A long generation stops with `CONTINUATION` and a token. The same request with that token added
//! gets exactly what follows. Each such request is a hop.

use super::splice::{GeminiSplicer, OFFSETS, SUPPORTS};
use super::{PARTS, usage::FIELDS};
use crate::errors::WireError;
use crate::event::{Channel, Content, Event, Marks};
use crate::json::{self, Array, Encode};
use crate::read::{ReaderOptions, StreamReader, read_written};
use crate::rewrite::edit_each;
use crate::splice::OffsetShift;
use crate::{Dialect, Overlap, RawRequest, Splicer, Transcript, UsageCorrection, data_of};

pub(super) const REASON: &str = "CONTINUATION";
pub(super) const TOKEN: &str = "candidates.0.continuationToken";
const SOURCES: &str = "candidates.0.groundingMetadata.groundingChunks";
const QUERIES: &str = "candidates.0.groundingMetadata.webSearchQueries";
/// The only dialect that pauses.
pub const DIALECT: Dialect = Dialect::Gemini;

/// Turns `request` into the next hop's, given the event that `paused`. A token that has been used
/// gives `None`, since it would get the same output again.
pub fn write_next_hop(request: &mut RawRequest, paused: &Event) -> Option<()> {
    let (data, before) = (data_of(paused), request.body().clone());
    request.rewrite(|body| {
        let body = json::remove(body, "continuation_token");
        let token = json::get(&data, TOKEN)?;
        Some(json::set(&body, "continuationToken", token))
    })?;
    (*request.body() != before).then_some(())
}

/// One non-streaming answer to `request`, made of one that `paused` and the one with its `rest`.
pub fn join(request: &RawRequest, paused: &Event, rest: &Event) -> Result<Event, WireError> {
    let shift = OffsetShift {
        delivered: paused.text().len(),
        dropped: 0,
    };
    let paused = data_of(paused);
    let mut joined = json::set(&data_of(rest), "candidates.0.content.role", "\"model\"");
    joined = with_later_sources(joined, json::list(&paused, SOURCES).len());
    for (list, [start, end]) in OFFSETS {
        joined = shift.apply_to_list(joined, list, start, end);
    }
    let notes = OFFSETS.map(|(list, _)| list);
    for list in [PARTS, SOURCES, QUERIES].into_iter().chain(notes) {
        let earlier = json::list(&paused, list);
        if !earlier.is_empty() {
            let all = json::array(earlier.into_iter().chain(json::list(&joined, list)));
            joined = json::set(&joined, list, &all);
        }
    }
    let joined = FIELDS.correct(joined, &counts_after(&paused));
    let options = ReaderOptions {
        follows_pauses: true,
        ..ReaderOptions::of(request, DIALECT, usize::MAX)
    };
    read_written(DIALECT, joined, &options)
}

/// `answer` with its supports numbered for a list that has this many `earlier` sources before its own.
fn with_later_sources(answer: String, earlier: usize) -> String {
    const NUMBERS: &str = "groundingChunkIndices";
    let later = |number: &str| number.parse::<usize>().ok()?.checked_add(earlier);
    let renumbered = edit_each(&answer, SUPPORTS, |support| {
        let numbers = json::list(support, NUMBERS).into_iter().filter_map(later);
        Some(json::set(support, NUMBERS, &Array(numbers).to_json()))
    });
    renumbered.unwrap_or(answer)
}

/// Each hop counts only its own tokens.
fn counts_after(paused: &str) -> UsageCorrection {
    UsageCorrection {
        first_usage: FIELDS.find(paused).map(str::to_owned),
        first_is_final: true,
        ..UsageCorrection::default()
    }
}

/// Makes one stream of the hops of a streamed answer. Until it pauses, its events pass as they are.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "holds the answer")]
pub struct Hops {
    /// The events before the first pause that are not plain. They give the joined stream's reader
    /// the state that it starts from.
    before_pause: Option<Box<Transcript>>,
    text_bytes: usize,
    /// How many sources there have been. A stream numbers them across all its chunks.
    sources: usize,
    /// Room for one event's text, so that measuring it allocates nothing.
    piece: String,
    joined: Option<Box<Joined>>,
}

struct Joined {
    splicer: GeminiSplicer,
    /// Reads the edited events, so that their marks describe the one stream.
    reader: StreamReader,
    /// `None` in the first hop.
    counts: Option<UsageCorrection>,
    earlier_sources: usize,
    /// The event at which the hop has paused, and the counts of the whole answer by then.
    pause: Option<(Event, UsageCorrection)>,
}

impl Hops {
    /// Takes the hop's next event, and gives it back if it needs no change. No more than `limit`
    /// bytes are remembered.
    pub fn push(&mut self, event: Event, limit: usize) -> Result<Option<Event>, WireError> {
        let marks = event.marks();
        if marks.contains(Marks::KEEP_ALIVE) {
            return Ok(Some(event));
        }
        self.count_text(&event);
        let (is_plain, is_pause) = (marks.contains(Marks::PLAIN), marks.contains(Marks::PAUSED));
        let is_unchanged = self.joined.is_none() && !is_pause;
        if is_unchanged && is_plain {
            return Ok(Some(event));
        }
        let mut data = data_of(&event);
        if !is_plain {
            self.sources += json::list(&data, SOURCES).len();
        }
        if is_unchanged {
            (self.before_pause.get_or_insert_default()).push_within(&event, limit)?;
            return Ok(Some(event));
        }
        let joined = self.joined.get_or_insert_with(|| {
            let before = self.before_pause.take().unwrap_or_default();
            Box::new(Joined {
                splicer: GeminiSplicer::beginning_with(&data),
                reader: StreamReader::after(&before, DIALECT, ReaderOptions::default()),
                counts: None,
                earlier_sources: 0,
                pause: None,
            })
        });
        if let Some(counts) = &joined.counts {
            data = with_later_sources(FIELDS.correct(data, counts), joined.earlier_sources);
        }
        if is_pause {
            joined.pause = Some((event, counts_after(&data)));
        }
        let (mut wires, mut overlap) = (Vec::new(), Overlap::default());
        overlap.from_start = true;
        joined.splicer.splice(&data, overlap, &mut wires);
        wires.into_iter().for_each(|wire| joined.reader.push(wire));
        Ok(None)
    }

    fn count_text(&mut self, event: &Event) {
        self.piece.clear();
        match event.content() {
            Content::Piece {
                channel: Channel::Text,
                ..
            } => event.append_piece(&mut self.piece),
            Content::Many(_) => self.text_bytes += event.text().len(),
            _ => {}
        }
        self.text_bytes += self.piece.len();
    }

    /// The next of the events that [`push`](Self::push) has changed.
    pub fn next_event(&mut self) -> Result<Option<Event>, WireError> {
        (self.joined.as_mut()).map_or(Ok(None), |joined| joined.reader.next_event())
    }

    /// Whether the hops, each of which may have ended well, do not add up to a finished answer.
    pub fn is_unfinished(&self) -> bool {
        (self.joined.as_ref()).is_some_and(|it| !it.reader.state().contains(Marks::FINISHED))
    }

    /// Ends a hop. If it paused, gives the event that did, and how much text there has been.
    pub fn end_hop(&mut self) -> Option<(Event, usize)> {
        let joined = self.joined.as_mut()?;
        let (paused, counts) = joined.pause.take()?;
        (joined.counts, joined.earlier_sources) = (Some(counts), self.sources);
        joined.splicer.shift.delivered = self.text_bytes;
        Some((paused, self.text_bytes))
    }
}
