use super::Target;
use super::request::{Capabilities, Request};
use crate::Dialect;
use crate::fit::{Drops, Result};
use crate::json::{ObjectWriter, Value};

/// One dialect's way into the shared model of a request, and out of it.
pub(crate) struct Codec {
    pub(crate) read: for<'a> fn(Value<'a>, &mut Drops<'_>) -> Result<Request<'a>>,
    pub(crate) capabilities: Capabilities,
    /// Writes a request that has been brought within the capabilities.
    pub(crate) write: fn(&Request<'_>, &Target<'_>, &mut Drops<'_>, ObjectWriter<'_>),
}

pub(super) fn codec(dialect: Dialect) -> Codec {
    match dialect {
        Dialect::Anthropic => crate::anthropic::Anthropic::CODEC,
        Dialect::Responses => crate::responses::Responses::CODEC,
        Dialect::Gemini => crate::gemini::Gemini::CODEC,
        Dialect::Chat => crate::chat::Chat::CODEC,
    }
}
