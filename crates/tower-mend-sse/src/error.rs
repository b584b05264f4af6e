//! What can go wrong in decoding and encoding.

use std::error::Error;

/// A frame outgrew [`Decoder::max_event_bytes`](crate::Decoder::max_event_bytes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a server-sent event is larger than the limit of {limit} bytes")]
pub struct TooLarge {
    pub(crate) limit: usize,
}

impl TooLarge {
    /// The limit that was passed, in bytes.
    pub fn limit(&self) -> usize {
        self.limit
    }
}

/// An [`Event`](crate::Event) has a field that the format cannot carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidField {
    /// The name holds a CR or an LF.
    #[error("an event's name cannot hold a line break")]
    Name,
    /// The id holds a CR, an LF or a NUL.
    #[error("an event's id cannot hold a line break or a NUL")]
    Id,
}

/// Why an [`SseBody`](crate::SseBody) did not reach a clean end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SseError {
    /// The inner body failed.
    #[error("the body of the event stream failed")]
    Body(#[source] Box<dyn Error + Send + Sync>),
    /// An event outgrew the limit.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    /// The body ended inside an event.
    #[error("the stream ended inside an event")]
    Truncated,
    /// Events were asked of a response with another `content-type`. Its bytes can still be read.
    #[error("the response's content-type is not text/event-stream")]
    NotEventStream,
    /// Events were asked of a response with a `content-encoding`. Its bytes can still be read.
    #[error("the event stream is compressed: put a decompression layer beneath `SseLayer`")]
    Compressed,
}
