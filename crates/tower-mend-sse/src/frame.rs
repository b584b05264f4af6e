//! One frame of a stream, borrowed from its decoder.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use crate::Event;
use crate::layout::Layout;
use crate::line::{Field, lines, split_field};

/// The bytes of a stream up to and including a blank line, and the fields in them.
///
/// Every byte of the stream is in exactly one frame, so not every frame is an event: comments and
/// stray blank lines come as frames whose [`data`](Self::data) is `None`. So does the LF of a
/// closing CRLF that arrived apart from its CR.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    source: &'a Bytes,
    wire: &'a [u8],
    text: Text<'a>,
    retry_millis: Option<u64>,
    is_utf8: bool,
    has_fields: bool,
    has_unknown_fields: bool,
}

impl<'a> Frame<'a> {
    /// Reads the fields of `wire`, a part of `source`. Text that cannot be borrowed from the wire
    /// is written to `scratch`.
    #[inline(always)]
    pub(crate) fn new(
        source: &'a Bytes,
        wire: &'a [u8],
        layout: Layout,
        scratch: &'a mut String,
    ) -> Self {
        let utf8 = simdutf8::basic::from_utf8(wire).ok();
        let Layout {
            start,
            name,
            data,
            data_lines,
            id,
            ..
        } = layout;
        let (text, (name, data, id)) = match utf8 {
            Some(text) if data_lines <= 1 => (text, (name, data, id)),
            _ => {
                let spans = rewrite(wire, start, name, id, scratch);
                (scratch.as_str(), spans)
            }
        };
        Self {
            source,
            wire,
            text: Text {
                name: if name.is_empty() {
                    None
                } else {
                    text.get(name)
                },
                data: if data_lines == 0 {
                    None
                } else {
                    text.get(data)
                },
                id: id.and_then(|id| text.get(id)),
            },
            retry_millis: layout.retry_millis,
            is_utf8: utf8.is_some(),
            has_fields: layout.has_fields,
            has_unknown_fields: layout.has_unknown_fields,
        }
    }

    /// The last `event` field, or `None` if it is missing or empty, which browsers call `message`.
    #[inline]
    pub fn name(&self) -> Option<&'a str> {
        self.text.name
    }

    /// The `data` lines joined by LF, or `None` if there was none.
    ///
    /// If the frame is valid UTF-8 and has one data line, this is a sub-slice of
    /// [`wire`](Self::wire).
    #[inline]
    pub fn data(&self) -> Option<&'a str> {
        self.text.data
    }

    /// This frame's last `id` field that holds no NUL.
    ///
    /// [`Decoder::last_event_id`](crate::Decoder::last_event_id) has the one that carries over
    /// from earlier frames.
    #[inline]
    pub fn id(&self) -> Option<&'a str> {
        self.text.id
    }

    /// The last `retry` field that is all digits and fits a `u64` of milliseconds.
    #[inline]
    pub fn retry(&self) -> Option<Duration> {
        self.retry_millis.map(Duration::from_millis)
    }

    /// The bytes as they arrived.
    #[inline]
    pub fn wire(&self) -> &'a [u8] {
        self.wire
    }

    /// The bytes as they arrived, to keep. Nothing is copied: they share the pushed chunk, or the
    /// decoder's buffer if the frame lay across chunks.
    #[inline]
    pub fn to_bytes(&self) -> Bytes {
        self.source.slice_ref(self.wire)
    }

    /// Copies the fields into an [`Event`], if the frame has data.
    pub fn to_event(&self) -> Option<Event> {
        Some(Event {
            data: self.data()?.to_owned(),
            name: self.name().map(str::to_owned),
            id: self.id().map(str::to_owned),
            retry: self.retry(),
        })
    }

    /// Whether the wire bytes are valid UTF-8. If not, the fields have U+FFFD for each bad sequence.
    #[inline]
    pub fn is_utf8(&self) -> bool {
        self.is_utf8
    }

    /// Whether a line is neither a comment nor an `event`, `data`, `id` or `retry` field.
    ///
    /// Such lines are ignored. They often mean that the bytes are not an event stream at all.
    #[inline]
    pub fn has_unknown_fields(&self) -> bool {
        self.has_unknown_fields
    }

    /// Whether any line is more than a comment.
    pub(crate) fn has_fields(&self) -> bool {
        self.has_fields
    }
}

// Events carry private text, so only their sizes are shown.
impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("name", &self.name())
            .field("data_len", &self.data().map(str::len))
            .field("wire_len", &self.wire.len())
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
struct Text<'a> {
    name: Option<&'a str>,
    data: Option<&'a str>,
    id: Option<&'a str>,
}

type Span = Range<usize>;

/// Writes the name, the joined data and the id to `out` as valid UTF-8, and says where each is.
#[cold]
fn rewrite(
    wire: &[u8],
    start: usize,
    name: Span,
    id: Option<Span>,
    out: &mut String,
) -> (Span, Span, Option<Span>) {
    out.clear();
    let name = push_lossy(out, &wire[name]);
    let id = id.map(|id| push_lossy(out, &wire[id]));
    let data_start = out.len();
    let mut data_end = data_start;
    for (start, end) in lines(wire, start) {
        if let (Field::Data, value) = split_field(&wire[start..end]) {
            data_end = push_lossy(out, value).end;
            out.push('\n');
        }
    }
    (name, data_start..data_end, id)
}

fn push_lossy(out: &mut String, bytes: &[u8]) -> Span {
    let start = out.len();
    out.push_str(&String::from_utf8_lossy(bytes));
    start..out.len()
}
