//! What to do with a call whose replica is gone.

use tower_mend_core::api::{Event, Failure, FailureKind};
use tower_mend_wire::RawRequest;
use tower_mend_wire::endpoint::{is_repeatable, is_streaming};
use tower_mend_wire::event::Marks;

use crate::journal::{self, Entry, Segment};
use crate::reader;

/// The states of a stream from which a continuation may fail, or may lose something.
const DELICATE: Marks = Marks::FINISHED
    .union(Marks::CLIENT_TOOL)
    .union(Marks::PROVIDER_TOOL)
    .union(Marks::REASONING)
    .union(Marks::AWAITS_SIGNATURE)
    .union(Marks::REFUSING)
    .union(Marks::UNSPLICEABLE)
    .union(Marks::OPAQUE);

/// What a call's new writer does first.
pub(crate) enum Takeover {
    /// Nothing was delivered, so the request is sent as it is.
    Send,
    /// Ask Continuation for what follows the delivered events.
    Continue,
    /// The answer was whole, but for these closing events.
    Close(Vec<Event>),
    /// The call ends in a failure, for this reason.
    Fail(&'static str),
}

/// How far a journal had come.
#[derive(Default)]
pub(crate) struct Journaled {
    pub(crate) has_head: bool,
    pub(crate) events: Vec<Event>,
}

pub(crate) fn plan(segments: &[Segment], request: &RawRequest) -> (Takeover, Journaled) {
    let has_head = matches!(journal::entries(segments).nth(1), Some(Entry::Head(_)));
    let (mut parser, events) = match reader::parse(segments) {
        Some((parser, events)) => (Some(parser), events),
        None if has_head => {
            let why = "its response is not a stream in a known dialect";
            return (Takeover::Fail(why), Journaled::default());
        }
        None => (None, Vec::new()),
    };
    let dialect = parser.as_ref().map(|parser| parser.dialect);
    let cut = Failure::new(FailureKind::Truncated, "the replica is gone");
    let plan = match parser.as_mut().map(|parser| parser.stream.end(Some(cut))) {
        Some(end) if end.failure.is_none() => Takeover::Close(end.events),
        _ if !is_repeatable(request, dialect) => Takeover::Fail("it may have had side effects"),
        _ if events.is_empty() => Takeover::Send,
        _ => Takeover::Continue,
    };
    (plan, Journaled { has_head, events })
}

/// Whether a stopping replica should leave the call to another, given the marks of its last event
/// and of those held back. If not, the call does better to run on. An unstreamed one would be paid
/// for twice.
pub(crate) fn is_worth_handing_over(request: &RawRequest, marks: Marks) -> bool {
    !marks.intersects(DELICATE) && is_streaming(request) && is_repeatable(request, None)
}
