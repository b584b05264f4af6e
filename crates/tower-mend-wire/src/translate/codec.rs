use super::Target;
use super::request::{Capabilities, Request};
use crate::Dialect;
use crate::anthropic::Anthropic;
use crate::chat::Chat;
use crate::fit::{Drops, Ineligible, Result};
use crate::gemini::Gemini;
use crate::json::{ObjectWriter, Value};
use crate::responses::Responses;
use crate::write::{Block, Ending, Identity, Writer};

/// What translation needs of one dialect. Answers are read by its `Parser`, as they always are.
pub(crate) struct Codec {
    pub(crate) read_request: for<'a> fn(Value<'a>, &mut Drops<'_>) -> Result<Request<'a>>,
    pub(crate) capabilities: Capabilities,
    /// Writes a request that has been brought within the capabilities.
    pub(crate) write_request: fn(&Request<'_>, &Target<'_>, &mut Drops<'_>, ObjectWriter<'_>),
    /// Makes the writer of one streamed answer, given whether the caller asked for token counts.
    pub(crate) stream_writer: fn(Identity, bool) -> Box<dyn Writer>,
    /// Writes a non-streaming answer.
    pub(crate) write_whole: fn(&Identity, &[Block], &Ending, &mut String),
}

/// A dialect that is not listed is never translated, from or to.
const CODECS: &[(Dialect, Codec)] = &[
    (Dialect::Anthropic, Anthropic::CODEC),
    (Dialect::Chat, Chat::CODEC),
    (Dialect::Responses, Responses::CODEC),
    (Dialect::Gemini, Gemini::CODEC),
];

pub(super) fn codec(dialect: Dialect) -> Result<&'static Codec> {
    let (_, codec) = (CODECS.iter().find(|(listed, _)| *listed == dialect))
        .ok_or_else(|| Ineligible::because(format!("`{dialect}` cannot be translated")))?;
    Ok(codec)
}
