//! The stored form of a call: a run of entries, each a tag, a 32-bit length and a payload.
//!
//! A journal is a `Start`, then a `Head` and the body if the call got that far, then an `End`. It
//! is passed around in segments of whole entries. Events are stored as their bytes and read again,
//! so the format does not depend on how this version understands them.

use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use tower_mend_core::api::Event;
use tower_mend_wire::Dialect;
use tower_mend_wire::event::{Content, Marks};

use crate::ending::Ending;
use crate::fingerprint::Fingerprint;

const VERSION: u8 = 1;

const START: u8 = b'S';
const HEAD: u8 = b'H';
const EVENT: u8 = b'E';
const WHOLE: u8 = b'W';
const CHUNK: u8 = b'C';
const END: u8 = b'Z';

const ID_FIELD: &str = "id: ";
/// Segments are cut from allocations of this size, so that most events need none of their own.
const BUFFER_BYTES: usize = 4096;

/// What an event says. It is located from the event's end, so an id in front changes nothing.
pub(crate) type Meaning = (Content, Marks);

pub(crate) enum Entry {
    Start(Fingerprint),
    Head(Box<Head>),
    /// A server-sent event, whose first line is its id.
    Event(Bytes),
    /// An unstreamed answer.
    Whole(Bytes),
    /// A part of a body in no known dialect.
    Chunk(Bytes),
    End(Box<Ending>),
    /// Damaged, or written by a later version.
    Unreadable,
}

/// The head of the response, and what it takes to read its body.
#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) status: u16,
    pub(crate) headers: Headers,
    pub(crate) dialect: Option<String>,
    /// How many answers the request asked for.
    pub(crate) choices: u64,
    /// Whether the request ends with a prefill that its response may restate.
    #[serde(default)]
    pub(crate) prefilled: bool,
}

impl Head {
    pub(crate) fn dialect(&self) -> Option<Dialect> {
        Dialect::named(self.dialect.as_deref()?)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Headers(Vec<(String, String)>);

impl Headers {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let pair = |(name, value): (&HeaderName, &HeaderValue)| {
            let value = String::from_utf8_lossy(value.as_bytes());
            (name.to_string(), value.into_owned())
        };
        Self(headers.iter().map(pair).collect())
    }

    pub(crate) fn to_map(&self) -> HeaderMap {
        let pairs = self.0.iter();
        pairs
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
            .collect()
    }
}

/// Takes the first entry off `segment`.
#[inline]
pub(crate) fn next_entry(segment: &mut Bytes) -> Option<Entry> {
    let tag = segment.try_get_u8().ok()?;
    let length = segment.try_get_u32_le().map(|length| length as usize);
    let entry = match length {
        // A live reader's segment has one entry, which then needs no handle of its own.
        Ok(length) if length == segment.len() => decode(tag, std::mem::take(segment)),
        Ok(length) if length < segment.len() => decode(tag, segment.split_to(length)),
        _ => None,
    };
    Some(entry.unwrap_or_else(|| {
        segment.clear();
        Entry::Unreadable
    }))
}

#[inline]
fn decode(tag: u8, payload: Bytes) -> Option<Entry> {
    Some(match tag {
        EVENT => Entry::Event(payload),
        WHOLE => Entry::Whole(payload),
        CHUNK => Entry::Chunk(payload),
        START => Entry::Start(payload.strip_prefix(&[VERSION])?.try_into().ok()?),
        HEAD => Entry::Head(serde_json::from_slice(&payload).ok()?),
        END => Entry::End(serde_json::from_slice(&payload).ok()?),
        _ => return None,
    })
}

pub(crate) fn entries(segments: &[Bytes]) -> impl Iterator<Item = Entry> {
    segments
        .iter()
        .cloned()
        .flat_map(|mut segment| std::iter::from_fn(move || next_entry(&mut segment)))
}

/// How the journal made of `segments` ends, if it has ended.
pub(crate) fn ending(segments: &[Bytes]) -> Option<Ending> {
    match entries(std::slice::from_ref(segments.last()?)).last()? {
        Entry::End(ending) => Some(*ending),
        _ => None,
    }
}

/// The id of an event of a named call, for a handler that passes its deltas on in events of its
/// own. A reader sends the last one back as `Last-Event-ID`.
pub fn event_id(event: &Event) -> Option<&str> {
    std::str::from_utf8(split_id(event.wire())?.0).ok()
}

/// An event's id, and where the provider's own bytes start.
#[inline]
pub(crate) fn split_id(event: &[u8]) -> Option<(&[u8], usize)> {
    let rest = event.strip_prefix(ID_FIELD.as_bytes())?;
    let length = memchr::memchr(b'\n', rest)?;
    Some((&rest[..length], ID_FIELD.len() + length + 1))
}

/// Writes entries, each as a segment of its own.
pub(crate) struct JournalWriter {
    buffer: BytesMut,
    written: Vec<(Bytes, Option<Meaning>)>,
    written_bytes: usize,
    /// The start of each id line. An id names its writer, so that an event which a lost replica
    /// delivered is never taken for the one that its successor wrote in the same place.
    id_prefix: String,
    events: u64,
}

impl JournalWriter {
    /// A writer that adds to a journal which has this many `events`.
    pub(crate) fn new(writer: u64, events: u64) -> Self {
        Self {
            buffer: BytesMut::with_capacity(BUFFER_BYTES),
            written: Vec::new(),
            written_bytes: 0,
            id_prefix: format!("{ID_FIELD}{:012x}-", writer >> 16),
            events,
        }
    }

    pub(crate) fn start(&mut self, fingerprint: &Fingerprint) {
        self.entry(START, &[&[VERSION], &fingerprint[..]].concat());
    }

    pub(crate) fn head(&mut self, head: &Head) {
        self.entry(HEAD, &serde_json::to_vec(head).unwrap_or_default());
    }

    pub(crate) fn end(&mut self, ending: &Ending) {
        self.entry(END, &serde_json::to_vec(ending).unwrap_or_default());
    }

    /// Keep-alives are left out. They are no use later, and once a stream has had an id, OpenAI's
    /// Python SDK takes a comment for an event with no JSON in it.
    #[inline]
    pub(crate) fn event(&mut self, event: &Event) {
        let (marks, wire) = (event.marks(), event.wire());
        if marks.contains(Marks::WHOLE) {
            self.entry(WHOLE, wire);
        } else if marks.contains(Marks::OPAQUE) {
            self.chunk(wire);
        } else if marks.contains(Marks::KEEP_ALIVE) {
        } else if takes_id(wire) {
            self.numbered(wire, Some((event.content().clone(), marks)));
        } else {
            self.numbered(&tidied(wire), None);
        }
    }

    pub(crate) fn chunk(&mut self, bytes: &[u8]) {
        self.entry(CHUNK, bytes);
    }

    /// The bytes of the segments that have not been taken.
    pub(crate) fn len(&self) -> usize {
        self.written_bytes
    }

    /// Takes the segments, each with the meaning of its event if that went in unchanged.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = (Bytes, Option<Meaning>)> {
        self.written_bytes = 0;
        self.written.drain(..)
    }

    #[inline]
    fn numbered(&mut self, wire: &[u8], meaning: Option<Meaning>) {
        const MOST_BEFORE_WIRE: usize = 48;
        self.events += 1;
        self.buffer.reserve(MOST_BEFORE_WIRE + wire.len());
        self.buffer.put_slice(&[EVENT, 0, 0, 0, 0]);
        let start = self.buffer.len();
        self.buffer.put_slice(self.id_prefix.as_bytes());
        self.buffer
            .put_slice(itoa::Buffer::new().format(self.events).as_bytes());
        self.buffer.put_u8(b'\n');
        self.buffer.put_slice(wire);
        let length = (self.buffer.len() - start) as u32;
        self.buffer[start - 4..start].copy_from_slice(&length.to_le_bytes());
        self.end_segment(meaning);
    }

    fn entry(&mut self, tag: u8, payload: &[u8]) {
        self.buffer.put_u8(tag);
        self.buffer.put_u32_le(payload.len() as u32);
        self.buffer.put_slice(payload);
        self.end_segment(None);
    }

    #[inline]
    fn end_segment(&mut self, meaning: Option<Meaning>) {
        self.written_bytes += self.buffer.len();
        self.written.push((self.buffer.split().freeze(), meaning));
    }
}

/// Whether an id line in front of `wire` makes one event with that id.
#[inline]
fn takes_id(wire: &[u8]) -> bool {
    static OWN_ID: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("id:"));
    (wire.starts_with(b"data") || wire.starts_with(b"event"))
        && (wire.ends_with(b"\n\n") || wire.ends_with(b"\r\n\r\n"))
        && OWN_ID.find(wire).is_none()
}

/// The event with plain line ends, one blank line at its end, and no id of the provider's.
#[cold]
fn tidied(wire: &[u8]) -> Vec<u8> {
    let wire = wire.strip_prefix("\u{feff}".as_bytes()).unwrap_or(wire);
    let lines = wire.split(|byte| matches!(byte, b'\r' | b'\n'));
    let kept = lines.filter(|line| !matches!(*line, b"" | b"id") && !line.starts_with(b"id:"));
    let lines: Vec<&[u8]> = kept.chain([&b"\n"[..]]).collect();
    lines.join(&b'\n')
}
