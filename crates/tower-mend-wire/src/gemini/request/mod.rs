//! The request, read into the model that all dialects share and written from it.

mod read;
mod write;

use super::Gemini;
use crate::fit::{Drops, Result};
use crate::json::Value;
use crate::translate::Target;
use crate::translate::codec::Codec;
use crate::translate::request::Request;

impl Codec for Gemini {
    fn read_request<'a>(&self, body: Value<'a>, drops: &mut Drops<'_>) -> Result<Request<'a>> {
        read::request(body, drops)
    }

    fn write_request(
        &self,
        request: &mut Request<'_>,
        target: &Target<'_>,
        drops: &mut Drops<'_>,
        out: &mut String,
    ) -> Result {
        write::request(request, target, drops, out)
    }
}
