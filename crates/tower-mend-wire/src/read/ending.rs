//! Whether a stream that has no more bytes was whole.

use tower_mend_sse::Frame;

use super::frames::DONE;
use super::stream::Input;
use super::{ParseError, StreamReader, truncated};
use crate::errors::{FailureKind, WireError};
use crate::event::{Content, Event, Marks};

/// How a stream ended.
#[derive(Debug)]
pub struct StreamEnd<E = WireError> {
    /// An event that lacked its blank line, then a terminator that had to be supplied.
    pub events: Vec<Event>,
    /// Why the answer is not whole, if it is not.
    pub failure: Option<E>,
}

impl StreamReader {
    /// Judges a stream that has no more bytes: it ended cleanly, or `broke`.
    pub fn end<E: From<WireError>>(&mut self, broke: Option<E>) -> StreamEnd<E> {
        if let Input::Json(body) = &self.input {
            return StreamEnd::failed(broke.unwrap_or_else(|| body.cut().into()));
        }
        let mut events = Vec::new();
        let mut torn = false;
        if let Some(rest) = self.decoder.finish() {
            let (before, was_over) = (self.frames.state, self.frames.terminated);
            match self.frames.read(&rest) {
                _ if was_over && (broke.is_some() || is_half(&rest)) => {}
                trailing if was_over => events.extend(trailing.ok()),
                // An error event is all there when its JSON is; half of one says nothing.
                Err(failure) if failure.kind != FailureKind::Malformed && is_whole(&failure) => {
                    return StreamEnd::failed(failure.into());
                }
                Err(failure) if broke.is_none() && !self.saw_data && rest.data().is_none() => {
                    return StreamEnd::failed(failure.into());
                }
                Ok(event) if !event.marks().contains(Marks::KEEP_ALIVE) => {
                    let needed = !before.contains(Marks::FINISHED)
                        || broke.is_some()
                        || event.marks().contains(Marks::CONTENT);
                    events.push(if needed {
                        with_blank_line(&event)
                    } else {
                        event
                    });
                }
                Ok(event) if is_filler(&rest) => {
                    let is_last = self.frames.terminated || self.may_end_here();
                    events.extend((is_last && broke.is_none()).then_some(event));
                }
                _ => torn = true,
            }
        }
        let (format, was_cut) = (self.frames.format, torn || broke.is_some());
        let lacks_only_count = self.frames.awaits_count && !was_cut;
        if lacks_only_count {
            self.frames.state = (self.state() - Marks::CLIENT_TOOL) | Marks::FINISHED;
        }
        // Where nothing marks the end, half an event could have been more of the answer.
        let may_lack_content = torn && format.terminator().is_none();
        if !self.frames.terminated
            && (may_lack_content || !self.is_whole_without_terminator(was_cut))
        {
            let failure = broke.unwrap_or_else(|| match self.frames.has_bad_call() {
                true => ParseError::UNPARSED_CALL.into_error("").into(),
                false => truncated().into(),
            });
            let failure = Some(failure);
            return StreamEnd { events, failure };
        }
        let missing = format.terminator().filter(|_| !self.frames.terminated);
        let is_needed = was_cut || lacks_only_count;
        if let Some(terminator) = missing.filter(|terminator| is_needed || !terminator.optional) {
            if let Some(last) = events.last_mut() {
                *last = with_blank_line(last);
            }
            let (wire, marks) = (terminator.wire.into(), self.state() | Marks::LAST);
            events.push(Event::from_parts(wire, Content::None, marks));
        }
        let failure = None;
        StreamEnd { events, failure }
    }

    fn is_whole_without_terminator(&self, is_broken: bool) -> bool {
        let frames = &self.frames;
        let ends_with_body = frames.format.terminator().is_none();
        self.state().contains(Marks::FINISHED)
            && match is_broken {
                true => frames.evidence.proves_the_end() && !frames.parser.may_go_on(),
                false => ends_with_body || !frames.evidence.finishes_early,
            }
    }

    fn may_end_here(&self) -> bool {
        let terminator = self.frames.format.terminator();
        self.state().contains(Marks::FINISHED) && terminator.is_none_or(|t| t.optional)
    }
}

impl<E> StreamEnd<E> {
    fn failed(failure: E) -> Self {
        Self {
            events: Vec::new(),
            failure: Some(failure),
        }
    }
}

fn is_whole(error: &WireError) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(&error.body).is_ok()
}

fn is_half(frame: &Frame<'_>) -> bool {
    frame.data().is_some_and(|data| {
        data.trim_ascii() != DONE && serde_json::from_str::<serde::de::IgnoredAny>(data).is_err()
    })
}

/// Whether a frame has nothing but comments and line ends.
fn is_filler(frame: &Frame<'_>) -> bool {
    let mut lines = frame.wire().split(|byte| matches!(byte, b'\r' | b'\n'));
    lines.all(|line| line.trim_ascii().is_empty() || line.starts_with(b":"))
}

/// Clients discard an event that lacks its blank line.
fn with_blank_line(event: &Event) -> Event {
    let wire = event.wire();
    let missing: &[u8] = match &wire[..] {
        [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] => return event.clone(),
        [.., b'\r', b'\n'] => b"\r\n",
        [.., b'\r'] => b"\n\r\n",
        [.., b'\n'] => b"\n",
        _ => b"\n\n",
    };
    let content = Content::Many(event.deltas().collect());
    Event::from_parts([wire, missing].concat().into(), content, event.marks())
}
