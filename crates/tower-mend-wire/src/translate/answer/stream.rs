//! From the target's events to the caller's, with no I/O.

use bytes::BytesMut;

use super::reader::TargetReader;
use super::{ReturnPath, Sink};
use crate::errors::WireError;
use crate::event::{Content, Event, Marks};
use crate::read::{ReaderOptions, StreamReader};
use crate::write::Writer;

/// Events are cut from blocks of this size, so that few of them allocate.
const BLOCK: usize = 4096;

/// Translates one stream. What it writes is read again, as any stream in the caller's dialect is,
/// so the layers above find the marks that they expect.
#[expect(missing_debug_implementations, reason = "holds the answer")]
pub struct StreamTranslator {
    target_reader: TargetReader,
    /// `None` before the first content, and after the end.
    writer: Option<Box<dyn Writer>>,
    has_ended: bool,
    written: String,
    block: BytesMut,
    callers_reader: StreamReader,
}

impl StreamTranslator {
    /// `limit` is the most content, and `now` is in seconds since 1970.
    pub fn new(back: ReturnPath, limit: usize, now: u64) -> Self {
        Self {
            writer: None,
            has_ended: false,
            written: String::new(),
            block: BytesMut::new(),
            callers_reader: StreamReader::new(back.caller, ReaderOptions::default()),
            target_reader: TargetReader::new(back, limit, now),
        }
    }

    /// Takes the target's next event.
    #[inline]
    pub fn push(&mut self, event: Event) -> Result<(), WireError> {
        let marks = event.marks();
        if self.has_ended || marks.contains(Marks::KEEP_ALIVE) {
            return Ok(());
        }
        let is_usual = marks.contains(Marks::PLAIN | Marks::CONTENT) && self.writer.is_some();
        if !is_usual {
            self.target_reader.read_info(&event)?;
            if marks.contains(Marks::CONTENT) || !matches!(event.content(), Content::None) {
                self.open();
            }
        }
        if let Some(writer) = &mut self.writer {
            let mut sink = Sink::new(&mut **writer, &mut self.written);
            let read = self.target_reader.read_content(&event, &mut sink);
            self.flush();
            read?;
        }
        if is_usual {
            self.target_reader.unread = Some(event);
        }
        // Clients let go at the terminator, and some servers keep the connection open after it.
        match marks.contains(Marks::LAST) {
            true => self.end(),
            false => Ok(()),
        }
    }

    /// Ends a stream that did not break.
    pub fn end(&mut self) -> Result<(), WireError> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        self.open();
        let Some(mut writer) = self.writer.take() else {
            return Ok(());
        };
        let mut sink = Sink::new(&mut *writer, &mut self.written);
        let ending = self.target_reader.end(&mut sink);
        let ended = ending.map(|ending| writer.finish(&ending, &mut self.written));
        self.flush();
        ended
    }

    /// Whether the text has reached a stop string. The rest of the target's stream then brings
    /// only its token counts, so the answer is whole even if that breaks.
    pub fn has_stopped(&self) -> bool {
        self.target_reader.back.sequencer.has_stopped()
    }

    /// The caller's next event, or `None` if more of the target's are needed.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event>, WireError> {
        self.callers_reader.next_event()
    }

    /// An event that only shows the caller that the target is at work, unless the stream has ended.
    pub fn keep_alive(&self) -> Option<Event> {
        let marks = self.callers_reader.state() | Marks::KEEP_ALIVE;
        let wire = self.target_reader.back.caller.format().keep_alive();
        (!self.has_ended).then(|| Event::from_parts(wire.into(), Content::None, marks))
    }

    /// For a stream that broke, the name of a call that the target had begun and of which nothing
    /// was written yet. The text before it would otherwise be taken for the whole answer.
    pub fn unwritten_call(&self) -> Option<String> {
        let call = self.target_reader.back.sequencer.latest_call();
        call.filter(|_| !self.callers_reader.state().contains(Marks::CLIENT_TOOL))
    }

    fn open(&mut self) {
        if self.writer.is_none() {
            let identity = self.target_reader.identity();
            let back = &self.target_reader.back;
            let writer = (back.callers_codec.stream_writer)(identity, back.wants_usage);
            self.writer.insert(writer).open(&mut self.written);
        }
    }

    #[inline]
    fn flush(&mut self) {
        if self.written.len() > BLOCK {
            self.callers_reader
                .push(std::mem::take(&mut self.written).into());
        } else if !self.written.is_empty() {
            if self.block.capacity() < self.written.len() {
                self.block.reserve(BLOCK);
            }
            self.block.extend_from_slice(self.written.as_bytes());
            self.written.clear();
            self.callers_reader.push(self.block.split().freeze());
        }
    }
}
