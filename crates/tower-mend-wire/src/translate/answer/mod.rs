//! An answer on its way back: read from the target's events, and written in the caller's dialect.

mod reader;
mod sequencer;
mod stops;
mod stream;

use self::reader::TargetReader;
use self::sequencer::Sequencer;
pub(crate) use self::stops::MOST_STOP_BYTES;
pub use self::stream::StreamTranslator;
use crate::Dialect;
use crate::endpoint::Platform;
use crate::errors::WireError;
use crate::event::Event;
use crate::read::{ReaderOptions, read_written};
use crate::translate::Target;
use crate::translate::codec::Codec;
use crate::translate::request::Request;
use crate::write::{Block, Writer};

type Result<T = ()> = std::result::Result<T, WireError>;

/// The writer of the caller's dialect, and where it writes.
struct Sink<'a> {
    writer: &'a mut dyn Writer,
    out: &'a mut String,
}

impl<'a> Sink<'a> {
    fn new(writer: &'a mut dyn Writer, out: &'a mut String) -> Self {
        Self { writer, out }
    }
}

/// What is needed to bring one request's answer back into the caller's dialect.
#[expect(missing_debug_implementations, reason = "holds parts of the prompt")]
pub struct ReturnPath {
    caller: Dialect,
    callers_codec: &'static Codec,
    callers_platform: Platform,
    target: Dialect,
    model: String,
    streaming: bool,
    wants_usage: bool,
    sequencer: Sequencer,
}

impl ReturnPath {
    pub(crate) fn new(
        caller: Dialect,
        callers_codec: &'static Codec,
        target: &Target<'_>,
        request: Request<'_>,
    ) -> Self {
        Self {
            caller,
            callers_codec,
            callers_platform: target.callers_platform,
            target: target.dialect,
            model: target.model.to_owned(),
            streaming: target.streaming,
            wants_usage: request.wants_usage,
            sequencer: Sequencer::new(request),
        }
    }

    /// Whether the answer is wanted as a stream.
    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    /// Translates a non-streaming answer. It is usually one event, but some servers stream unasked.
    pub fn whole(
        self,
        events: impl Iterator<Item = Event>,
        limit: usize,
        now: u64,
    ) -> Result<Event> {
        let (caller, codec) = (self.caller, self.callers_codec);
        let mut target_reader = TargetReader::new(self, limit, now);
        let (mut blocks, mut json, mut identity) = (Vec::<Block>::new(), String::new(), None);
        let mut sink = Sink::new(&mut blocks, &mut json);
        for event in events {
            target_reader.read_info(&event)?;
            identity.get_or_insert_with(|| target_reader.identity());
            target_reader.read_content(&event, &mut sink)?;
        }
        let identity = identity.unwrap_or_else(|| target_reader.identity());
        let ending = target_reader.end(&mut sink)?;
        (codec.write_whole)(&identity, &blocks, &ending, &mut json);
        read_written(caller, json, &ReaderOptions::default())
    }
}
