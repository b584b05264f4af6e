//! A response that is read to its end, so that a layer can judge it before the caller sees any.

use http::Response;
use http::header::CONTENT_LENGTH;
use tower_mend_wire::answer::Answer;
use tower_mend_wire::correction::without_bound_reasoning;
use tower_mend_wire::event::HeldEvents;
use tower_mend_wire::{Dialect, Transcript};

use super::EventBody;
use crate::failure::Failure;

/// A whole response, and what it says.
#[derive(Debug)]
pub struct HeldResponse {
    /// What it says.
    pub transcript: Transcript,
    response: Response<EventBody>,
    events: HeldEvents,
    dialect: Dialect,
}

impl HeldResponse {
    /// Reads `response`, whose output may take up to `limit` bytes.
    pub async fn read(
        mut response: Response<EventBody>,
        dialect: Dialect,
        limit: usize,
    ) -> Result<Self, Failure> {
        let (mut transcript, mut events) = (Transcript::default(), HeldEvents::default());
        while let Some(next) = response.body_mut().next_event().await {
            let kept = next.and_then(|event| {
                transcript.push_within(&event, limit)?;
                Ok(events.push(event, limit)?)
            });
            kept.map_err(|failure| with_answer(failure, transcript.partial(dialect)))?;
        }
        Ok(Self {
            transcript,
            response,
            events,
            dialect,
        })
    }

    /// The response as it came. If it `follows_feedback` that the caller never saw, it loses the
    /// reasoning that is valid only after that feedback.
    pub fn release(mut self, follows_feedback: bool) -> Result<Response<EventBody>, Failure> {
        let mut events = self.events.take();
        if follows_feedback {
            if let Some(edited) = without_bound_reasoning(self.dialect, &events)? {
                self.response.headers_mut().remove(CONTENT_LENGTH);
                events = edited;
            }
        }
        self.response.body_mut().put_back(events);
        Ok(self.response)
    }

    /// `failure`, with the answer that caused it.
    pub fn reject(self, failure: Failure) -> Failure {
        with_answer(failure, self.transcript.whole())
    }
}

fn with_answer(failure: Failure, answer: Answer) -> Failure {
    match answer.history().side_effects {
        true => failure.unsendable().with_partial(answer),
        false => failure.with_partial(answer),
    }
}
