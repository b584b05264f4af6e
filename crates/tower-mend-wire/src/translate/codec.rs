use crate::Dialect;
use crate::fit::{Drops, Result};
use crate::json::Object;
use crate::json::Value;
use crate::translate::Target;
use crate::translate::answer::{Block, Ending, Facts, Identity, Writer};
use crate::translate::request::Request;

/// One dialect's way into the shared models, and out of them.
///
/// An answer's content needs no reader here: the dialect's parser has made deltas of it.
pub(crate) trait Codec: Sync {
    fn read_request<'a>(&self, body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>>;

    fn write_request(
        &self,
        request: &mut Request<'_>,
        target: &Target<'_>,
        drops: &mut Drops<'_>,
        out: &mut String,
    ) -> Result;

    /// Notes what an event, or a whole answer, says beside its content.
    fn read_facts(&self, event: &Object<'_>, facts: &mut Facts);

    fn stream_writer(&self, identity: Identity, wants_usage: bool) -> Box<dyn Writer>;

    fn write_answer(&self, identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String);
}

pub(crate) fn codec(dialect: Dialect) -> &'static dyn Codec {
    match dialect {
        Dialect::Anthropic => &crate::anthropic::Anthropic,
        Dialect::Responses => &crate::responses::Responses,
        Dialect::Gemini => &crate::gemini::Gemini,
        Dialect::Chat => &crate::chat::Chat,
    }
}
