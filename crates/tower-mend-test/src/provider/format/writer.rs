//! Collects the events of one streamed answer.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use crate::provider::{Answer, At, Received, Step, ids::Ids};

#[derive(Clone, Debug)]
pub(in crate::provider) struct Event {
    pub(in crate::provider) wait: Duration,
    pub(in crate::provider) bytes: Bytes,
    /// The bytes of visible text that it carries, if known.
    pub(in crate::provider) text: Option<usize>,
}

impl Event {
    pub(in crate::provider) fn raw(wait: Duration, bytes: Bytes) -> Self {
        Self {
            wait,
            bytes,
            text: None,
        }
    }
}

pub(in crate::provider) struct Writer<'a> {
    pub(super) request: &'a Received,
    pub(super) ids: Ids,
    events: Vec<Event>,
    delta_size: usize,
    pace: Duration,
    /// Offsets in the visible text at which a fault needs a delta to end.
    breaks: Vec<usize>,
    text_written: usize,
    pub(super) bytes_written: usize,
    /// Makes the ids in native blocks fresh, and keeps calls paired with their results.
    id_suffix: String,
}

impl<'a> Writer<'a> {
    pub(in crate::provider) fn new(request: &'a Received, answer: &Answer, step: &Step) -> Self {
        let breaks = step.faults.iter().filter_map(|(at, _)| match at {
            At::Text(offset) => Some(*offset),
            _ => None,
        });
        let serial = (u64::from(request.seed) << 32) + request.number() as u64;
        Self {
            request,
            ids: Ids::new((serial, request.model())),
            events: Vec::new(),
            delta_size: answer.delta_size,
            pace: answer.pace,
            breaks: breaks.collect(),
            text_written: 0,
            bytes_written: 0,
            id_suffix: format!("_{serial}"),
        }
    }

    pub(in crate::provider) fn into_events(self) -> Vec<Event> {
        self.events
    }

    pub(super) fn count(&self) -> usize {
        self.events.len()
    }

    pub(super) fn event(&mut self, wire: String) {
        self.events.push(Event {
            wait: Duration::ZERO,
            bytes: wire.into(),
            text: Some(0),
        });
    }

    /// Writes visible text as deltas, each framed by `frame`.
    pub(super) fn text(&mut self, text: &str, frame: impl FnMut(&mut Self, &str) -> String) {
        self.write(text, true, frame);
    }

    /// Writes reasoning, arguments or a refusal as deltas, each framed by `frame`.
    pub(super) fn deltas(&mut self, text: &str, frame: impl FnMut(&mut Self, &str) -> String) {
        self.write(text, false, frame);
    }

    fn write(
        &mut self,
        mut rest: &str,
        visible: bool,
        mut frame: impl FnMut(&mut Self, &str) -> String,
    ) {
        while !rest.is_empty() {
            let ahead = self
                .breaks
                .iter()
                .map(|offset| offset.saturating_sub(self.text_written));
            let size = ahead
                .filter(|bytes| visible && *bytes > 0)
                .fold(self.delta_size, usize::min);
            let end = (size..rest.len()).find(|end| rest.is_char_boundary(*end));
            let (delta, later) = rest.split_at(end.unwrap_or(rest.len()));
            let text = if visible { delta.len() } else { 0 };
            self.text_written += text;
            self.bytes_written += delta.len();
            let bytes = frame(self, delta).into();
            self.events.push(Event {
                wait: self.pace,
                bytes,
                text: Some(text),
            });
            rest = later;
        }
    }

    /// A native block with fresh ids.
    pub(super) fn refreshed(&self, block: &Value) -> Value {
        let mut block = block.clone();
        for path in [
            "/id",
            "/tool_use_id",
            "/call_id",
            "/executableCode/id",
            "/codeExecutionResult/id",
        ] {
            if let Some(Value::String(id)) = block.pointer_mut(path) {
                id.push_str(&self.id_suffix);
            }
        }
        block
    }

    /// Input tokens, and output tokens so far, at four bytes a token.
    pub(super) fn usage(&self) -> (usize, usize) {
        (
            self.request.body().len().div_ceil(4),
            self.bytes_written.div_ceil(4),
        )
    }
}
