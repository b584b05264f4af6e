//! The request, read into the model that all dialects share and written from it.

mod read;
mod tools;
mod write;

use super::write::{Stream, whole};
use crate::translate::codec::Codec;

impl super::Responses {
    pub(crate) const CODEC: Codec = Codec {
        read_request: read::request,
        capabilities: write::CAPABILITIES,
        write_request: write::request,
        stream_writer: |identity, _| Box::new(Stream::new(identity)),
        write_whole: whole,
    };
}
