//! A record of a stream that a layer has changed, since Classify's is of the provider's.

use std::task::{Context, Poll, ready};

use tower_mend_wire::{Dialect, Transcript};

use super::{EventBody, Polled, Source};
use crate::failure::Failure;

struct Remembered {
    body: EventBody,
    transcript: Transcript,
    dialect: Dialect,
    limit: usize,
}

#[doc(hidden)]
impl EventBody {
    /// With a `dialect`, the body's failure has the answer so far, which may take `limit` bytes.
    pub fn remembered_in(self, dialect: Option<Dialect>, limit: usize) -> Self {
        let Some(dialect) = dialect else {
            return self;
        };
        Self::from_source(Remembered {
            body: self,
            transcript: Transcript::default(),
            dialect,
            limit,
        })
    }
}

impl Source for Remembered {
    fn transcript(&mut self) -> Option<&mut Transcript> {
        Some(&mut self.transcript)
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let next = ready!(self.body.poll_event(cx)).map(|next| {
            let event = next?;
            self.transcript.push_within(&event, self.limit)?;
            Ok(event)
        });
        Poll::Ready(next).map_err(|failure: Failure| {
            let mut partial = self.transcript.partial(self.dialect);
            partial.history_mut().call_dropped = failure.details().unwritten_call.is_some();
            failure.with_partial(partial)
        })
    }
}
