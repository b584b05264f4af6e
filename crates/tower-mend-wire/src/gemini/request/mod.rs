//! The request, read into the model that all dialects share and written from it.

mod read;
mod write;

use crate::translate::codec::Codec;

impl super::Gemini {
    pub(crate) const CODEC: Codec = Codec {
        read: read::request,
        capabilities: write::CAPABILITIES,
        write: write::request,
    };
}
