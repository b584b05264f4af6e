//! All that the caller of one call saw.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;
use tokio::time::Instant;
use tower::BoxError;
use tower_mend::{Failure, Notice, Report};

#[derive(Debug)]
pub(crate) enum End {
    /// The body came to a clean end.
    Read,
    Failed(BoxError),
    Left,
    Hung,
}

/// One event, without the id that a named call puts before it.
pub(crate) struct Piece {
    pub(crate) time: Instant,
    pub(crate) bytes: Bytes,
    /// The text that the stack says it adds. A relay's frames do not say.
    pub(crate) deltas: String,
}

impl Piece {
    /// The text that an SDK would show for it, if it is an event of a stream.
    pub(crate) fn text(&self) -> String {
        let wire = String::from_utf8_lossy(&self.bytes);
        let data = wire.lines().find_map(|line| line.strip_prefix("data:"));
        let json: Value = serde_json::from_str(data.unwrap_or_default()).unwrap_or_default();
        let parts = json["candidates"][0]["content"]["parts"].as_array();
        let parts = parts.into_iter().flatten();
        let parts = parts.filter(|part| part["thought"] != true);
        let is_output = json["type"] == "response.output_text.delta";
        let texts = [
            &json["content_block"]["text"],
            &json["delta"]["text"],
            &json["choices"][0]["delta"]["content"],
        ];
        (texts.into_iter())
            .chain(is_output.then(|| &json["delta"]))
            .chain(parts.map(|part| &part["text"]))
            .filter_map(Value::as_str)
            .collect()
    }

    pub(crate) fn is_keep_alive(&self) -> bool {
        keep_alive_length(&self.bytes) == Some(self.bytes.len())
    }

    pub(crate) fn is_error(&self) -> bool {
        self.bytes.starts_with(b"event: error") || self.bytes.starts_with(br#"data: {"error""#)
    }
}

/// The length of the keep-alive that `bytes` begin with, if they do.
pub(crate) fn keep_alive_length(bytes: &[u8]) -> Option<usize> {
    let begins = |start: &&str| bytes.starts_with(start.as_bytes());
    if let Some(blank) = ["\n", "\r\n", "\r"].into_iter().find(begins) {
        return Some(blank.len());
    }
    let starts = [":", "event: ping\n", "event: keepalive\n"];
    starts.into_iter().find(begins)?;
    let end = bytes.windows(2).position(|end| end == b"\n\n");
    Some(end.map_or(bytes.len(), |end| end + 2))
}

/// What has come over all of a caller's connections.
#[derive(Default)]
pub(crate) struct Reading {
    pub(crate) status: Option<StatusCode>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) last_event_id: Option<Bytes>,
    /// How often the caller came back, and how often with an event's id.
    pub(crate) returns: usize,
    pub(crate) resumptions: usize,
    /// For each other tenant that tried the call's name, whether it was let in.
    pub(crate) strangers: Vec<bool>,
}

impl Reading {
    pub(crate) fn keep(&mut self, mut bytes: Bytes, deltas: String) {
        if bytes.starts_with(b"id: ") {
            let end = bytes.iter().position(|byte| *byte == b'\n').unwrap();
            self.last_event_id = Some(bytes.split_to(end + 1).slice(4..end));
        }
        self.pieces.push(Piece {
            time: Instant::now(),
            bytes,
            deltas,
        });
    }
}

pub(crate) struct Seen {
    pub(crate) end: End,
    pub(crate) reading: Reading,
    pub(crate) body: Vec<u8>,
    pub(crate) relayed: bool,
    pub(crate) began: Instant,
    /// The time until the call said that it was over.
    pub(crate) took: Duration,
    pub(crate) notices: Vec<Notice>,
    pub(crate) report: Report,
}

impl Seen {
    pub(crate) fn failure(&self) -> Option<&Failure> {
        match &self.end {
            End::Failed(error) => error.downcast_ref(),
            _ => None,
        }
    }

    /// Whether the response presents itself as a whole answer.
    pub(crate) fn succeeded(&self) -> bool {
        let Reading { status, pieces, .. } = &self.reading;
        let ends_in_error = self.relayed && pieces.last().is_some_and(Piece::is_error);
        matches!(self.end, End::Read) && *status == Some(StatusCode::OK) && !ends_in_error
    }

    pub(crate) fn count(&self, is: impl Fn(&Notice) -> bool) -> usize {
        self.notices.iter().filter(|notice| is(notice)).count()
    }
}
