//! Some servers and proxies ignore `stream: true`, and send one JSON answer.

use bytes::Bytes;

use super::{not_a_stream, not_text, truncated};
use crate::Format;
use crate::errors::{self, WireError};
use crate::json::{self, Object, Syntax};

/// A JSON body, as far as it has come.
#[derive(Default)]
pub(super) struct Unstreamed {
    json: Vec<u8>,
    syntax: Syntax,
}

impl Unstreamed {
    /// Takes `chunk`, as far as the end of the JSON.
    pub(super) fn push(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if self.is_over() {
                return;
            }
            self.syntax.push(byte);
            // Line ends mean nothing in JSON, but would split an event's data.
            if !matches!(byte, b'\r' | b'\n') {
                self.json.push(byte);
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.json.len()
    }

    /// Whether the JSON has ended, or has turned out to be none.
    pub(super) fn is_over(&self) -> bool {
        self.syntax.is_whole() || self.syntax.is_invalid()
    }

    /// The stream that says the same.
    pub(super) fn events(&self, format: &dyn Format) -> Result<Bytes, WireError> {
        let text = std::str::from_utf8(&self.json).map_err(|_| not_text())?;
        let mut answers = json::elements(text);
        if answers.is_empty() {
            answers.push(text);
        }
        let mut events = String::new();
        for answer in answers {
            let object = Object::parse(answer).ok_or_else(|| not_a_stream(text))?;
            if errors::reported_in(&object) {
                return Err(errors::in_stream(answer));
            }
            let written = (format.definition().write_as_stream)(answer, &mut events);
            written.ok_or_else(|| not_a_stream(text))?;
        }
        Ok(events.into())
    }

    /// The failure of a body that ended before its JSON did.
    pub(super) fn cut(&self) -> WireError {
        errors::quoting(truncated(), &String::from_utf8_lossy(&self.json))
    }
}
