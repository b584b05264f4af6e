//! The request, read into the model that all dialects share and written from it.

mod read;
mod tools;
mod write;

use super::Responses;
use crate::json::Object;
use crate::translate::Target;
use crate::translate::answer::{Block, Ending, Facts, Identity, Writer};
use crate::translate::codec::Codec;
use crate::translate::index::Value;
use crate::translate::request::{Carried, Losses, Request};

impl Codec for Responses {
    fn read_request<'a>(&self, body: Value<'a>, losses: &mut Losses<'_>) -> Carried<Request<'a>> {
        read::request(body, losses)
    }

    fn write_request(
        &self,
        request: &Request<'_>,
        target: &Target<'_>,
        losses: &mut Losses<'_>,
        out: &mut String,
    ) -> Carried {
        write::request(request, target, losses, out)
    }

    fn read_facts(&self, event: &Object<'_>, facts: &mut Facts) {
        super::write::read_facts(event, facts);
    }

    fn stream_writer(&self, identity: Identity, _: bool) -> Box<dyn Writer> {
        Box::new(super::write::Stream::new(identity))
    }

    fn write_answer(&self, identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
        super::write::write_whole(identity, blocks, end, out);
    }
}
