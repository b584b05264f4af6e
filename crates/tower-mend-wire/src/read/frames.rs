//! From one server-sent frame to one event.

use serde::de::IgnoredAny;
use tower_mend_sse::Frame;

use super::builder::piece;
use super::evidence::Evidence;
use super::progress::ContentSoFar;
use super::surrogates::half_pair_len;
use super::template::Template;
use super::{
    EventBuilder, ParseError, Parser, ReaderOptions, Unknown, UnknownRule, ask_rule, given_calls,
    malformed, mark_if_empty, no_finish_reason, not_a_stream, not_text,
};
use crate::answer::Finish;
use crate::errors::{self, WireError};
use crate::event::{Channel, Content, Event, Marks};
use crate::json::Object;
use crate::read::ResponseInfo;
use crate::{Format, RawRequest};

pub(super) const DONE: &str = "[DONE]";

pub(super) struct FrameReader {
    pub(super) format: &'static dyn Format,
    pub(super) parser: Box<dyn Parser>,
    pub(super) state: Marks,
    pub(super) terminated: bool,
    pub(super) evidence: Evidence,
    pub(super) progress: ContentSoFar,
    expects_usage: bool,
    /// Whether the answer would count as finished, but for a token count that may yet come.
    pub(super) awaits_count: bool,
    request: Option<RawRequest>,
    prefilled: bool,
    unknown_rule: Option<UnknownRule>,
    /// The first half of a surrogate pair whose second has yet to come.
    half_pair: Option<Box<(Channel, String)>>,
    served: ResponseInfo,
    template: Template,
    /// What an event that fits the template means, while the template holds.
    repeat: Option<(Channel, Marks)>,
    /// The last such event, in a stream whose text events carry running token counts.
    uncounted: Option<Vec<u8>>,
}

impl FrameReader {
    pub(super) fn new(format: &'static dyn Format, options: ReaderOptions) -> Self {
        let mut progress = ContentSoFar::new(format.ends_with_done(), &options);
        progress.unrestated = format.definition().restates.then_some(0);
        let mut state = Marks::empty();
        state.set(Marks::RESUMABLE, options.fetches);
        state.set(Marks::UNSPLICEABLE, options.choices > 1);
        Self {
            format,
            parser: (format.definition().parser)(&options),
            state,
            terminated: false,
            evidence: Evidence::default(),
            progress,
            expects_usage: options.expects_usage,
            awaits_count: false,
            request: options.request,
            prefilled: options.prefilled,
            unknown_rule: options.unknown,
            half_pair: None,
            served: ResponseInfo::default(),
            template: Template::default(),
            repeat: None,
            uncounted: format.counts_as_it_goes().then(Vec::new),
        }
    }

    #[inline]
    pub(super) fn read(&mut self, frame: &Frame<'_>) -> Result<Event, WireError> {
        let (content, marks) = match self.read_repeat(frame.wire()) {
            Some((_, meaning)) => meaning,
            None if self.terminated => self.read_trailing(frame)?,
            None => self.read_any(frame)?,
        };
        Ok(Event::from_parts(frame.to_bytes(), content, marks))
    }

    /// Whether the answer has finished with a call that no tool could take.
    pub(super) fn has_bad_call(&self) -> bool {
        self.evidence.claims_whole && self.progress.has_half_call(&self.served.usage)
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
        if let Some(uncounted) = &mut self.uncounted {
            wire[self.template.data_start..].clone_into(uncounted);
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
        if matches!(name, "ping" | "keepalive") || is_padding(data) {
            return Ok((Content::None, self.state | Marks::KEEP_ALIVE));
        }
        self.count_tokens();
        self.repeat = None;
        let mut builder = EventBuilder::new(self.state, &mut self.served);
        builder.follows_content = self.evidence.had_content;
        let (mut kind, mut outcome) = (name, Ok(()));
        match Object::parse(data) {
            Some(event) => {
                kind = event.escaped("type").unwrap_or(name);
                // An error is parsed too, for the usage that it may carry.
                outcome = self.parser.event(kind, &event, &mut builder);
                if errors::reported_in(&event) {
                    return Err(errors::in_stream(data));
                }
            }
            None if data == DONE && self.format.ends_with_done() => {
                let usage = &builder.served.usage;
                let is_left_open = self.progress.has_open_text();
                let looks_cut = is_left_open
                    || self.progress.may_lack_arguments()
                    || self.evidence.ends_with_unknown
                    || self.state.contains(Marks::REASONING)
                    || (self.expects_usage && usage.output_tokens.is_none());
                if self.evidence.finish.is_none() {
                    let is_empty = !(self.evidence.had_content || usage.output_tokens > Some(0));
                    if looks_cut || is_empty || self.state.contains(Marks::UNSPLICEABLE) {
                        return Err(no_finish_reason());
                    }
                    self.evidence.finish_is_implied = true;
                    builder.finish_reason(given_calls(Finish::Stop, self.progress.has_calls()));
                } else if self.parser.may_go_on()
                    || (looks_cut && self.evidence.ends_unfinished)
                    || (is_left_open && self.evidence.finishes_early && self.evidence.claims_whole)
                {
                    return Err(no_finish_reason());
                }
                builder.finished();
                builder.marks |= Marks::LAST;
            }
            None if data == DONE => {}
            None if is_skipped_by_clients(name, data) => {
                builder.unknown_event();
                builder.marks |= Marks::KEEP_ALIVE;
            }
            None if serde_json::from_str::<IgnoredAny>(data).is_ok() => builder.unknown_event(),
            None => return Err(errors::quoting(malformed("an event is not JSON"), data)),
        }
        let is_unknown = matches!(builder.unknown, Some(Unknown::Event { .. }));
        if is_unknown {
            builder.unknown = Some(Unknown::Event { name: kind, data });
        }
        let outcome = ask_rule(self.unknown_rule.as_ref(), builder.unknown).and(outcome);
        outcome.map_err(|problem| problem.into_error(data))?;

        builder.measure(&mut self.progress);
        let features = || Some(self.format.features(self.request.as_ref()?));
        builder.check_restated(&mut self.progress, || {
            self.prefilled || features().is_some_and(|it| it.prefilled)
        });
        builder.join_surrogates(&mut self.half_pair);
        let has_content = builder.marks.contains(Marks::CONTENT);
        let finish = builder.finish_given();
        self.evidence.note(has_content, finish, is_unknown);
        self.evidence.claims_whole = builder.claims_whole().unwrap_or(self.evidence.claims_whole);
        let (is_last, usage) = (builder.marks.contains(Marks::LAST), &builder.served.usage);
        if self.evidence.claims_whole {
            let is_half = self.progress.has_half_call(usage);
            if is_half && is_last {
                return Err(ParseError::UNPARSED_CALL.into_error(data));
            }
            // The rest of the arguments may follow, or the count that shows them to be missing.
            self.awaits_count = self.expects_usage
                && usage.output_tokens.is_none()
                && self.progress.ends_with_bare_call()
                && !(is_half || is_last || self.evidence.ends_unfinished);
            if is_half || self.awaits_count {
                builder.marks = (builder.marks - Marks::FINISHED) | Marks::CLIENT_TOOL;
            }
        }
        let bare_finish = self.evidence.finish.filter(|_| !self.evidence.had_content);
        mark_if_empty(&mut builder, bare_finish);
        if let Some((channel, escaped)) = builder.plain_piece().filter(|_| self.half_pair.is_none())
        {
            let volatile = self.format.definition().volatile_keys;
            let learned = self.template.learn(frame.wire(), data, escaped, volatile);
            self.repeat = learned.map(|()| (channel, builder.marks));
        }
        self.state = builder.marks.state();
        self.terminated |= is_last;
        Ok(builder.into_event_parts(frame.wire()))
    }

    pub(super) fn take_served(&mut self) -> ResponseInfo {
        self.count_tokens();
        std::mem::take(&mut self.served)
    }

    fn count_tokens(&mut self) {
        let Some(uncounted) = self.uncounted.as_mut().filter(|it| !it.is_empty()) else {
            return;
        };
        let data = std::str::from_utf8(uncounted).ok();
        if let Some(event) = data.and_then(Object::parse) {
            let mut builder = EventBuilder::new(self.state, &mut self.served);
            // It fitted the template, so it has no problem to report.
            let _ = self.parser.event(event.kind(), &event, &mut builder);
        }
        uncounted.clear();
    }
}

/// Whether `data` is one of the ways in which servers and proxies keep a connection busy.
fn is_padding(data: &str) -> bool {
    const WORDS: [&str; 6] = [
        "",
        "heartbeat",
        "keep-alive",
        "keep_alive",
        "keepalive",
        "ping",
    ];
    let word = data.trim_matches(['[', ']']);
    data.starts_with(':') || WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// Clients skip an event whose name they do not know, without looking at its data.
fn is_skipped_by_clients(name: &str, data: &str) -> bool {
    let known = ["message", "content", "response", "error"];
    let has_foreign_name = !name.is_empty() && !known.iter().any(|known| name.contains(known));
    has_foreign_name && !data.starts_with('{') && !data.starts_with(DONE)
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
