//! From one server-sent frame to one event.

use serde::de::IgnoredAny;
use tower_mend_sse::Frame;

use super::builder::piece;
use super::progress::Progress;
use super::surrogates::half_pair_len;
use super::template::Template;
use super::{EventBuilder, ParseError, Parser, malformed, mark_if_empty, not_a_stream, not_text};
use crate::Format;
use crate::answer::Finish;
use crate::errors::{self, FailureKind, WireError};
use crate::event::{Channel, Content, Event, Marks};
use crate::json::Object;
use crate::read::ResponseInfo;

pub(super) const DONE: &str = "[DONE]";

pub(super) struct FrameReader {
    pub(super) format: &'static dyn Format,
    pub(super) parser: Box<dyn Parser>,
    pub(super) state: Marks,
    pub(super) terminated: bool,
    finish: Option<Finish>,
    had_content: bool,
    progress: Progress,
    /// The first half of a surrogate pair whose second has yet to come.
    half_pair: Option<Box<(Channel, String)>>,
    served: ResponseInfo,
    template: Template,
    /// What an event that fits the template means, while the template holds.
    repeat: Option<(Channel, Marks)>,
    /// The last such event, in a stream whose text events carry running token counts.
    uncounted: Vec<u8>,
}

impl FrameReader {
    pub(super) fn new(format: &'static dyn Format, state: Marks) -> Self {
        Self {
            format,
            parser: format.parser(),
            state,
            terminated: false,
            finish: None,
            had_content: false,
            progress: Progress::default(),
            half_pair: None,
            served: ResponseInfo::default(),
            template: Template::default(),
            repeat: None,
            uncounted: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn read(&mut self, frame: &Frame<'_>) -> Result<Event, WireError> {
        let (content, marks) = match self.read_repeat(frame.wire()) {
            Some((_, meaning)) => meaning,
            None if self.is_over() => self.read_trailing(frame)?,
            None => self.read_any(frame)?,
        };
        Ok(Event::from_parts(frame.to_bytes(), content, marks))
    }

    /// Whether the answer has had both its finish reason and its last event.
    pub(super) fn is_over(&self) -> bool {
        self.terminated && self.finish.is_some()
    }

    /// Whether the answer has finished, and at most a terminator is still to come.
    pub(super) fn has_said_all(&self) -> bool {
        self.state.contains(Marks::FINISHED) && !self.parser.may_go_on(&self.served.usage)
    }

    /// Clients stop reading at the last event, so nothing after it adds to the answer.
    #[cold]
    fn read_trailing(&mut self, frame: &Frame<'_>) -> Result<(Content, Marks), WireError> {
        let state = self.state;
        let outcome = self.read_any(frame);
        (self.state, self.repeat) = (state, None);
        outcome.map(|_| (Content::None, state | Marks::KEEP_ALIVE))
    }

    /// The length and the meaning of the frame that `bytes` start with, if it fits the template.
    #[inline]
    pub(super) fn read_repeat(&mut self, bytes: &[u8]) -> Option<(usize, (Content, Marks))> {
        let (channel, mut marks) = self.repeat?;
        let (len, escaped) = self.template.fit(bytes)?;
        if half_pair_len(escaped) > 0 {
            return None;
        }
        let wire = &bytes[..len];
        if self.format.counts_as_it_goes() {
            wire[self.template.data_start..].clone_into(&mut self.uncounted);
        }
        let is_progress = marks.contains(Marks::VERBATIM) || self.progress.piece(channel, escaped);
        marks.set(Marks::CONTENT, is_progress);
        Some((len, (piece(channel, escaped, wire, marks), marks)))
    }

    #[inline(never)]
    fn read_any(&mut self, frame: &Frame<'_>) -> Result<(Content, Marks), WireError> {
        if !frame.is_utf8() {
            return Err(not_text());
        }
        if frame.has_unknown_fields() {
            check_stray_lines(frame)?;
        }
        let name = frame.name().unwrap_or_default();
        let data = frame.data().unwrap_or_default().trim_ascii();
        if name == "error" {
            return Err(errors::in_stream(data));
        }
        if matches!(name, "ping" | "keepalive") || is_padding(name, data) {
            return Ok((Content::None, self.state | Marks::KEEP_ALIVE));
        }
        self.count_tokens();
        self.repeat = None;
        let mut builder = EventBuilder::new(self.state, &mut self.served);
        builder.follows_content = self.had_content;
        match Object::parse(data) {
            Some(event) => {
                let kind = event.escaped("type").unwrap_or(name);
                // An error is parsed too, for the usage that it may carry.
                let outcome = self.parser.event(kind, &event, &mut builder);
                if errors::reported_in(&event) {
                    return Err(errors::in_stream(data));
                }
                outcome.map_err(|problem: ParseError<'_>| problem.into_failure(data))?;
                builder.measure(&mut self.progress);
                builder.join_surrogates(&mut self.half_pair);
                let may_repeat = self.half_pair.is_none();
                if let Some((channel, escaped)) = builder.plain_piece().filter(|_| may_repeat) {
                    let volatile = self.format.volatile_keys();
                    let learned = self.template.learn(frame.wire(), data, escaped, volatile);
                    self.repeat = learned.map(|()| (channel, builder.marks));
                }
            }
            None if data == DONE && self.parser.ends_with_done() => {
                // With no finish reason it completes text, but does not vouch for a call.
                let counts_output = builder.served.usage.output_tokens > Some(0);
                let is_cut = self.progress.is_inside_call() || !(self.had_content || counts_output);
                if is_cut && self.finish.is_none() {
                    let summary = "the stream ended inside a tool call, or before any answer";
                    return Err(WireError::new(FailureKind::Truncated, summary));
                }
                builder.finished();
                builder.marks |= Marks::LAST;
            }
            None if data == DONE || serde_json::from_str::<IgnoredAny>(data).is_ok() => {}
            None => return Err(errors::quoting(malformed("an event is not JSON"), data)),
        }
        self.had_content |= builder.marks.contains(Marks::CONTENT);
        self.finish = builder.finish_given().or(self.finish);
        mark_if_empty(&mut builder, self.finish.filter(|_| !self.had_content));
        self.state = builder.marks.state();
        self.terminated |= builder.marks.contains(Marks::LAST);
        Ok(builder.into_event_parts(frame.wire()))
    }

    pub(super) fn take_served(&mut self) -> ResponseInfo {
        self.count_tokens();
        std::mem::take(&mut self.served)
    }

    fn count_tokens(&mut self) {
        if self.uncounted.is_empty() {
            return;
        }
        let data = std::str::from_utf8(&self.uncounted).ok();
        if let Some(event) = data.and_then(Object::parse) {
            let mut builder = EventBuilder::new(self.state, &mut self.served);
            // It fitted the template, so it has no problem to report.
            let _ = self.parser.event(event.kind(), &event, &mut builder);
        }
        self.uncounted.clear();
    }
}

/// Whether `data` is one of the ways in which servers and proxies keep a connection busy.
fn is_padding(name: &str, data: &str) -> bool {
    const WORDS: [&str; 6] = [
        "",
        "heartbeat",
        "keep-alive",
        "keep_alive",
        "keepalive",
        "ping",
    ];
    let is_word = || {
        let word = data.trim_matches(['[', ']']);
        WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
    };
    // Clients skip an event whose name they do not know, without looking at its data.
    let has_foreign_name = || {
        let known = ["message", "content", "response", "error"];
        !name.is_empty() && !known.iter().any(|known| name.contains(known))
    };
    !data.starts_with('{')
        && !data.starts_with(DONE)
        && (data.starts_with(':') || is_word() || has_foreign_name())
}

/// The format says to skip lines that are no field. Those with JSON or HTML in them are an error
/// that was sent without `data:`, a damaged event or a proxy's page, and must not be skipped.
fn check_stray_lines(frame: &Frame<'_>) -> Result<(), WireError> {
    let text = String::from_utf8_lossy(frame.wire());
    let is_stray = |line: &&str| {
        let field = line.split(':').next().unwrap_or_default();
        !matches!(
            field.trim_start_matches('\u{feff}'),
            "" | "data" | "event" | "id" | "retry"
        )
    };
    let stray: String = text.split(['\r', '\n']).filter(is_stray).collect();
    let Some(start) = stray.find(['{', '<']) else {
        return Ok(());
    };
    let json = stray[start..].trim_end_matches([']', ' ']);
    let is_error = |object| stray.starts_with("error:") || errors::reported_in(&object);
    if Object::parse(json).is_some_and(is_error) {
        return Err(errors::in_stream(json));
    }
    Err(not_a_stream(&text))
}
