use crate::Dialect;
use crate::fit::{Drops, Result};
use crate::json::Value;
use crate::translate::Target;
use crate::translate::request::Request;

/// One dialect's way into the shared model of a request, and out of it.
pub(crate) trait Codec: Sync {
    fn read_request<'a>(&self, body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>>;

    fn write_request(
        &self,
        request: &mut Request<'_>,
        target: &Target<'_>,
        drops: &mut Drops<'_>,
        out: &mut String,
    ) -> Result;
}

pub(crate) fn codec(dialect: Dialect) -> &'static dyn Codec {
    match dialect {
        Dialect::Anthropic => &crate::anthropic::Anthropic,
        Dialect::Responses => &crate::responses::Responses,
        Dialect::Gemini => &crate::gemini::Gemini,
        Dialect::Chat => &crate::chat::Chat,
    }
}
