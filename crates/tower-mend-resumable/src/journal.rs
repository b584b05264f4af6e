//! The stored form of a call: a run of entries, each a tag, a 32-bit length and a payload.
//!
//! A journal is a `Start`, then a `Head` and the body if the call got that far, then an `End`. It
//! is passed around in [`Segment`]s. Events are stored as their bytes and read again, so the format
//! does not depend on how this version understands them.

use std::sync::LazyLock;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use tower_mend_core::api::Event;
use tower_mend_wire::Dialect;
use tower_mend_wire::event::Marks;

use crate::ending::JournalEnd;
use crate::fingerprint::Fingerprint;

const VERSION: u8 = 1;

const START: u8 = b'S';
const HEAD: u8 = b'H';
const EVENT: u8 = b'E';
const WHOLE: u8 = b'W';
const CHUNK: u8 = b'C';
const END: u8 = b'Z';

const ID_FIELD: &str = "id: ";
/// An entry's tag and length.
const HEADER_BYTES: usize = 5;
/// Events are cut from allocations of this size, so that most events need none of their own.
const BUFFER_BYTES: usize = 4096;

/// A part of a journal in memory.
#[derive(Clone)]
pub(crate) enum Segment {
    /// An event from this replica's own request, with its id. It needs no second parse.
    Event(Event),
    /// Whole entries, as they are stored.
    Entries(Bytes),
}

impl Segment {
    /// Its length when it is stored.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Event(event) => HEADER_BYTES + event.wire().len(),
            Self::Entries(entries) => entries.len(),
        }
    }
}

/// The stored form of `segments`, with no room to spare.
pub(crate) fn stored(segments: &[Segment]) -> Bytes {
    let mut bytes = Vec::with_capacity(segments.iter().map(Segment::len).sum());
    for segment in segments {
        match segment {
            Segment::Event(event) => write_entry(EVENT, event.wire(), &mut bytes),
            Segment::Entries(entries) => bytes.extend_from_slice(entries),
        }
    }
    bytes.into()
}

fn write_entry(tag: u8, payload: &[u8], bytes: &mut Vec<u8>) {
    bytes.push(tag);
    bytes.extend_from_slice(&(payload.len() as u32).to_le_bytes());
    bytes.extend_from_slice(payload);
}

pub(crate) enum Entry {
    Start(Fingerprint),
    Head(Box<Head>),
    /// A server-sent event, whose first line is its id.
    Event(Bytes),
    /// The same, with its meaning.
    Parsed(Event),
    /// An unstreamed answer.
    Whole(Bytes),
    /// A part of a body in no known dialect.
    Chunk(Bytes),
    End(Box<JournalEnd>),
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

/// The entries of one segment.
#[derive(Default)]
pub(crate) struct Entries(pub(crate) Option<Segment>);

impl Iterator for Entries {
    type Item = Entry;

    #[inline]
    fn next(&mut self) -> Option<Entry> {
        match self.0.take()? {
            Segment::Event(event) => Some(Entry::Parsed(event)),
            Segment::Entries(bytes) if bytes.is_empty() => None,
            Segment::Entries(mut bytes) => {
                let Some(entry) = take_entry(&mut bytes) else {
                    return Some(Entry::Unreadable);
                };
                self.0 = (!bytes.is_empty()).then_some(Segment::Entries(bytes));
                Some(entry)
            }
        }
    }
}

fn take_entry(bytes: &mut Bytes) -> Option<Entry> {
    let (tag, length) = (bytes.try_get_u8().ok()?, bytes.try_get_u32_le().ok()?);
    let length = Some(length as usize).filter(|length| *length <= bytes.len())?;
    decode(tag, bytes.split_to(length))
}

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

pub(crate) fn entries(segments: &[Segment]) -> impl Iterator<Item = Entry> {
    (segments.iter()).flat_map(|segment| Entries(Some(segment.clone())))
}

impl Entry {
    /// The bytes of a server-sent event, with its id.
    pub(crate) fn event(&self) -> Option<&Bytes> {
        match self {
            Self::Event(wire) => Some(wire),
            Self::Parsed(event) => Some(event.wire()),
            _ => None,
        }
    }
}

/// How the journal made of `segments` ends, if it has ended.
pub(crate) fn ending(segments: &[Segment]) -> Option<JournalEnd> {
    match entries(std::slice::from_ref(segments.last()?)).last()? {
        Entry::End(ending) => Some(*ending),
        _ => None,
    }
}

/// The fingerprint of the journal's request.
pub(crate) fn fingerprint(segments: &[Segment]) -> Option<Fingerprint> {
    match entries(segments).next()? {
        Entry::Start(fingerprint) => Some(fingerprint),
        _ => None,
    }
}

/// Whether the call failed in a way that lets the request with this fingerprint start it again.
pub(crate) fn may_retry(segments: &[Segment], request: Fingerprint) -> bool {
    ending(segments).is_some_and(|ending| ending.may_retry)
        && fingerprint(segments) == Some(request)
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
    written: Vec<Segment>,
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

    pub(crate) fn end(&mut self, ending: &JournalEnd) {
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
            // Content is located from the event's end, so an id in front changes nothing.
            let event = Event::from_parts(self.numbered(wire), event.content().clone(), marks);
            self.push(Segment::Event(event));
        } else {
            let wire = self.numbered(&tidied(wire));
            self.entry(EVENT, &wire);
        }
    }

    pub(crate) fn chunk(&mut self, bytes: &[u8]) {
        self.entry(CHUNK, bytes);
    }

    /// The bytes of the segments that have not been taken.
    pub(crate) fn len(&self) -> usize {
        self.written_bytes
    }

    /// Moves the segments that it has written to the end of `segments`.
    #[inline]
    pub(crate) fn move_to(&mut self, segments: &mut Vec<Segment>) {
        self.written_bytes = 0;
        segments.append(&mut self.written);
    }

    #[inline]
    fn numbered(&mut self, wire: &[u8]) -> Bytes {
        let mut digits = itoa::Buffer::new();
        self.events += 1;
        let number = digits.format(self.events).as_bytes();
        let parts = [self.id_prefix.as_bytes(), number, b"\n", wire];
        (self.buffer).reserve(parts.iter().map(|part| part.len()).sum());
        for part in parts {
            self.buffer.extend_from_slice(part);
        }
        self.buffer.split().freeze()
    }

    fn entry(&mut self, tag: u8, payload: &[u8]) {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + payload.len());
        write_entry(tag, payload, &mut bytes);
        self.push(Segment::Entries(bytes.into()));
    }

    #[inline]
    fn push(&mut self, segment: Segment) {
        self.written_bytes += segment.len();
        self.written.push(segment);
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
