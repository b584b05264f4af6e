use tower_mend_core::api::{Delta, Event, EventBody, Failure};
use tower_mend_wire::event::{HeldEvents, Marks};

/// A response that opens with more than this is passed on, so that endless keep-alives or opening
/// events cannot pile up.
const MOST_OPENING_BYTES: usize = 1024 * 1024;

/// How much of a streamed response is kept back, so that a failure in it can be retried unseen.
///
/// A background generation is never held, since a retry would pay for a second one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hold {
    /// The head and the events before the first content, up to 1 MiB. No text is delayed.
    #[default]
    Opening,
    /// All until this many bytes of text, reasoning or arguments have come.
    Bytes(usize),
    /// The whole answer. For short or batch output, a fresh request beats a continuation.
    Whole,
}

impl Hold {
    /// Reads `body` as far as it is held, and puts back what was read.
    pub(crate) async fn apply(self, body: &mut EventBody, limit: usize) -> Result<(), Failure> {
        let (mut held, mut content) = (HeldEvents::default(), 0);
        while let Some(next) = body.next_event().await {
            let event = next.map_err(|failure| with_partial(failure, &held))?;
            let marks = event.marks();
            let is_enough = match self {
                Self::Opening => {
                    marks.contains(Marks::CONTENT)
                        || held.wire_bytes() > MOST_OPENING_BYTES.min(limit / 2)
                }
                Self::Bytes(wanted) => {
                    content += content_bytes(&event);
                    marks.contains(Marks::CONTENT) && content >= wanted
                }
                Self::Whole => false,
            };
            let is_enough =
                is_enough || marks.intersects(Marks::LAST | Marks::WHOLE | Marks::RESUMABLE);
            // The event that ends the hold is not held, so the limit is not about it.
            let limit = if is_enough { usize::MAX } else { limit };
            held.push(event, limit)
                .map_err(|error| with_partial(error.into(), &held))?;
            if is_enough {
                break;
            }
        }
        body.put_back(held.take());
        Ok(())
    }
}

fn content_bytes(event: &Event) -> usize {
    let lengths = event.deltas().map(|delta| match delta {
        Delta::Text(text) | Delta::Reasoning(text) | Delta::Refusal(text) => text.len(),
        Delta::ToolArguments { json, .. } => json.len(),
        _ => 0,
    });
    lengths.sum()
}

fn with_partial(failure: Failure, held: &HeldEvents) -> Failure {
    match failure.partial().is_none() && held.marks().contains(Marks::CONTENT) {
        true => failure.with_partial(held.answer().partial()),
        false => failure,
    }
}
