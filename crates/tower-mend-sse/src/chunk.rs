//! What an [`SseBody`](crate::SseBody) yields.

use std::fmt;

use bytes::{Buf, Bytes};

use crate::Event;

/// The wire bytes of one frame, as a [`Buf`], and the event in them.
#[derive(Clone)]
pub struct Chunk {
    pub(crate) wire: Bytes,
    pub(crate) event: Option<Event>,
}

impl Chunk {
    /// The event. There is none in a frame without data, in the remainder of a stream that broke
    /// off, or in a response that is not an event stream.
    pub fn event(&self) -> Option<&Event> {
        self.event.as_ref()
    }

    /// Takes the event.
    pub fn into_event(self) -> Option<Event> {
        self.event
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.wire.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.wire.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.wire.advance(count);
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.wire.copy_to_bytes(len)
    }
}

impl From<Chunk> for Bytes {
    fn from(chunk: Chunk) -> Self {
        chunk.wire
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("wire_len", &self.wire.len())
            .field("event", &self.event)
            .finish()
    }
}
