//! The response of a backup in the caller's dialect, at another origin.

use std::task::{Context, Poll, ready};

use http::Response;
use http::header::CONTENT_LENGTH;
use tower_mend_core::api::EventBody;
use tower_mend_core::service::Reply;
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::event::EventQueue;
use tower_mend_wire::fit::ForeignAnswer;

/// `response` as the caller's own provider would take it back.
pub(super) async fn foreign_response(
    answer: ForeignAnswer,
    response: Response<EventBody>,
) -> Reply {
    let (mut head, source) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    let is_live = source.has_source();
    let mut body = EventBody::from_source(ForeignSource { source, answer });
    // A body with no source tells the layers above that it is whole already.
    if !is_live {
        let mut events = EventQueue::default();
        while let Some(event) = body.next_event().await {
            events.push_as_it_is(event?);
        }
        body = EventBody::default();
        body.put_back(events);
    }
    Ok(Response::from_parts(head, body))
}

struct ForeignSource {
    source: EventBody,
    answer: ForeignAnswer,
}

impl Source for ForeignSource {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            if let Some(event) = self.answer.next_event()? {
                return Poll::Ready(Some(Ok(event)));
            }
            match ready!(self.source.poll_event(cx)?) {
                Some(event) => self.answer.push(event)?,
                None => return Poll::Ready(None),
            }
        }
    }
}
