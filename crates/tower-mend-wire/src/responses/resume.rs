//! A background response goes on after a cut, and its remaining events can be fetched.

use bytes::Bytes;
use http::Method;

use super::output::Output;
use crate::endpoint::{name_of, parameters, path_segment, with_target};
use crate::splice::named_event;
use crate::{Overlap, RawRequest, Splicer, Transcript, json};

pub(super) fn resume(request: &mut RawRequest, delivered: &Transcript) -> Option<Box<dyn Splicer>> {
    let output = Output::of(delivered);
    let head = request.head();
    let mut path = head.uri.path().trim_end_matches('/').to_owned();
    if head.method != Method::GET {
        let id = json::unescape(json::unquote(output.id.as_deref()?)?);
        path = format!("{path}/{}", path_segment(&id));
    }
    if let Some(last) = output.sequence {
        let cursor = format!("starting_after={last}");
        let others = parameters(&head.uri)
            .filter(|pair| !matches!(name_of(pair), "stream" | "starting_after"));
        request.head_mut().uri =
            with_target(&head.uri, &path, others.chain(["stream=true", &cursor]))?;
    } else if head.method != Method::GET {
        return None;
    }
    request.make_get();
    Some(Box::new(After(output.sequence)))
}

/// Passes on the events after a sequence number, whatever the server starts from.
struct After(Option<u64>);

impl Splicer for After {
    fn splice(&mut self, data: &str, _: Overlap, out: &mut Vec<Bytes>) {
        let sequence = json::number(data, "sequence_number");
        if sequence.is_none() || sequence > self.0 {
            out.push(named_event(data));
        }
    }
}
