//! From a stream's chunks to its events.

use std::fmt;

use bytes::Bytes;
use tower_mend_sse::Decoder;

use super::ReaderOptions;
use super::frames::FrameReader;
use super::unstreamed::Unstreamed;
use crate::answer::Finish;
use crate::errors::{WireError, too_large};
use crate::event::{Event, Marks};
use crate::read::ResponseInfo;
use crate::{Dialect, Transcript};

/// Servers pad a slow JSON answer with whitespace, which is held until it shows what follows.
const MOST_LEADING_BLANKS: usize = 64 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads one streamed response.
pub struct StreamReader {
    pub(super) decoder: Decoder,
    pub(super) frames: FrameReader,
    event_bytes: usize,
    pub(super) saw_data: bool,
    pub(super) input: Input,
}

/// What becomes of the bytes that are pushed.
pub(super) enum Input {
    /// Nothing has come but this many bytes of whitespace.
    Undecided(usize),
    Events,
    Json(Box<Unstreamed>),
    /// The answer needs no more.
    Ignored,
}

impl StreamReader {
    /// A reader at the start of a stream.
    pub fn new(dialect: Dialect, expected: ReaderOptions) -> Self {
        let event_bytes = expected.event_bytes.unwrap_or(usize::MAX);
        let frames = FrameReader::new(dialect.format(), expected);
        Self {
            decoder: Decoder::new().max_event_bytes(event_bytes),
            frames,
            event_bytes,
            saw_data: false,
            input: Input::Undecided(0),
        }
    }

    /// A reader that has already read `transcript`.
    pub fn after(transcript: &Transcript, dialect: Dialect, expected: ReaderOptions) -> Self {
        let mut reader = Self::new(dialect, expected);
        // A transcript keeps only the first of a run of pieces.
        reader.frames.progress.unrestated = None;
        for wire in transcript.wires() {
            reader.push(wire);
            while let Ok(Some(_)) = reader.next_event() {}
        }
        reader
    }

    /// Adds the stream's next bytes.
    #[inline]
    pub fn push(&mut self, chunk: Bytes) {
        match self.input {
            Input::Events => self.decoder.push(chunk),
            _ => self.push_other(chunk),
        }
    }

    fn push_other(&mut self, chunk: Bytes) {
        let is_blank = |byte: &u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
        match &mut self.input {
            Input::Undecided(blank) => match chunk.iter().position(|byte| !is_blank(byte)) {
                Some(start) if matches!(chunk[start], b'{' | b'[') => {
                    self.input = Input::Json(Box::default());
                    self.push_other(chunk.slice(start..));
                }
                start => {
                    *blank += chunk.len();
                    if start.is_some() || *blank > MOST_LEADING_BLANKS {
                        self.input = Input::Events;
                    }
                    self.decoder.push(chunk);
                }
            },
            Input::Json(body) => body.push(&chunk),
            Input::Events | Input::Ignored => {}
        }
    }

    /// Whether the events that have been read are all that there will be.
    #[inline]
    pub fn needs_no_more(&self) -> bool {
        matches!(self.input, Input::Ignored)
    }

    /// The next event, or `None` if more bytes are needed.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event>, WireError> {
        let frames = &mut self.frames;
        match self.decoder.next_known(|unread| frames.read_repeat(unread)) {
            Some((wire, (content, marks))) => Ok(Some(Event::from_parts(wire, content, marks))),
            None if self.decoder.is_drained() && matches!(self.input, Input::Events) => Ok(None),
            None => self.next_decoded(),
        }
    }

    #[inline(never)]
    fn next_decoded(&mut self) -> Result<Option<Event>, WireError> {
        if let Input::Undecided(_) | Input::Json(_) = self.input {
            return self.next_unstreamed();
        }
        let failure = match self.decoder.next_frame() {
            Ok(Some(frame)) => {
                self.saw_data |= frame.data().is_some();
                match self.frames.read(&frame) {
                    Ok(event) => return Ok(Some(event)),
                    Err(failure) => failure,
                }
            }
            Ok(None) => return Ok(None),
            Err(_) => too_large("an event", self.event_bytes, "event_bytes"),
        };
        if !self.frames.terminated {
            return Err(failure);
        }
        // Damage after the last event cannot spoil the answer.
        self.ignore_the_rest();
        Ok(None)
    }

    #[cold]
    fn next_unstreamed(&mut self) -> Result<Option<Event>, WireError> {
        let events = match &self.input {
            Input::Json(body) if body.len() > self.event_bytes => {
                return Err(too_large("an event", self.event_bytes, "event_bytes"));
            }
            Input::Json(body) if body.is_over() => body.events(self.frames.format)?,
            _ => return Ok(None),
        };
        self.ignore_the_rest();
        self.decoder.push(events);
        self.next_event()
    }

    fn ignore_the_rest(&mut self) {
        self.input = Input::Ignored;
        self.decoder = Decoder::new().max_event_bytes(usize::MAX);
    }

    /// The state of the stream after its last event.
    pub fn state(&self) -> Marks {
        self.frames.state
    }

    /// Whether the stream's last event has come.
    pub fn is_terminated(&self) -> bool {
        self.frames.terminated
    }

    /// The finish reason that the provider has given. A few servers never give one.
    pub fn stated_finish(&self) -> Option<Finish> {
        self.frames.evidence.stated_finish()
    }

    /// What the response has said of itself.
    pub fn take_served(&mut self) -> ResponseInfo {
        self.frames.take_served()
    }
}

impl fmt::Debug for StreamReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamReader").finish_non_exhaustive()
    }
}
