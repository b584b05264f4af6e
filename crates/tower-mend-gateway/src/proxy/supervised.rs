//! The gateway's own layer, between Relay and the stack. Here a failure is still a value, so this
//! can log it, remember it, or make one when the gateway stops. Relay then writes it for the caller.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::WaitForCancellationFutureOwned;
use tower::Service;
use tower_mend::{Event, EventBody, Failure, Mend, RequestBody};
use tower_mend_backoff::NoRetries;
use tower_mend_core::service::RequestSlot;
use tower_mend_wire::endpoint::is_repeatable;
use tower_mend_wire::event::Marks;

use super::log::CallLog;
use super::refusal::Refusal;
use super::{Shared, wording};

/// The extension that each request comes with.
#[derive(Clone)]
pub(super) struct Supervision {
    pub(super) log: Arc<CallLog>,
    pub(super) shared: Arc<Shared>,
    pub(super) has_flags: bool,
    /// The request's body, decompressed.
    pub(super) body: Bytes,
    /// When the request that this one repeats was first given up.
    pub(super) given_up: Option<Instant>,
    /// A named call keeps its upstream connection after its reader has gone, and so its permit.
    pub(super) _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Supervision {
    async fn send(
        &self,
        stack: Mend,
        mut request: Request<impl RequestBody>,
    ) -> Result<Response<EventBody>, Failure> {
        let extensions = request.extensions_mut();
        // A named call has used Relay's slot already.
        let slot = extensions.get_or_insert_default::<RequestSlot>();
        _ = self.log.slot.set(slot.clone());
        extensions.insert(self.log.call.clone());
        if self.given_up.is_some() {
            extensions.insert(NoRetries);
        }
        let reply = stack.send(request).await;
        if let (Err(failure), Some(request)) = (&reply, self.log.request()) {
            let repeats = &self.shared.repeats;
            repeats.record(request.head(), &self.body, self.given_up, failure);
        }
        reply
    }

    /// The failure of a call that the gateway's stop has broken off.
    fn stopped(&self) -> Failure {
        let failure = Refusal::stopping().failure();
        match self.log.request().is_none_or(|it| is_repeatable(it, None)) {
            true => failure,
            false => failure.unsendable(),
        }
    }

    /// Logs `failure`, and puts it in the words that the caller should get.
    fn reported(&self, mut failure: Failure) -> Failure {
        let mut reason = failure.to_string();
        if self.has_flags {
            reason = wording::with_flags(&reason);
        }
        if failure.message().is_none() {
            // Relay adds the kind to a message.
            let message = reason.split_once(": ").map_or(&*reason, |(_, rest)| rest);
            failure.details_mut().message = Some(message.to_owned());
        }
        self.log.failed(reason);
        failure
    }
}

#[derive(Clone)]
pub(super) struct Supervised(pub(super) Mend);

impl<B: RequestBody> Service<Request<B>> for Supervised {
    type Response = Response<SupervisedBody>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let (stack, supervision) = (self.0.clone(), request.extensions_mut().remove());
        Box::pin(async move {
            let supervision: Supervision = supervision.expect("the proxy adds it to each request");
            // A token of its own, so that calls do not contend for one lock.
            let mut ended = Box::pin(supervision.shared.ended.child_token().cancelled_owned());
            let reply = tokio::select! {
                biased;
                () = &mut ended => Err(supervision.stopped()),
                reply = supervision.send(stack, request) => reply,
            };
            let response = reply.map_err(|failure| supervision.reported(failure))?;
            Ok(response.map(|body| SupervisedBody {
                body,
                ended,
                supervision,
            }))
        })
    }
}

pub(super) struct SupervisedBody {
    body: EventBody,
    ended: Pin<Box<WaitForCancellationFutureOwned>>,
    /// After `body`, so that the report is final when the log is dropped.
    supervision: Supervision,
}

impl Body for SupervisedBody {
    type Data = Event;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Event>, Failure>>> {
        let failure = match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(Some(Err(failure))) => failure,
            Poll::Pending if self.ended.as_mut().poll(cx).is_ready() => {
                self.body = EventBody::default();
                self.supervision.stopped()
            }
            Poll::Ready(Some(Ok(frame))) => {
                let has_content = |event: &Event| event.marks().contains(Marks::CONTENT);
                if frame.data_ref().is_some_and(has_content) {
                    self.supervision.log.saw_content();
                }
                return Poll::Ready(Some(Ok(frame)));
            }
            other => return other,
        };
        Poll::Ready(Some(Err(self.supervision.reported(failure))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
