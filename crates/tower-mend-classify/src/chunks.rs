use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::Body;
use tokio::time::{Sleep, sleep_until};
use tower_mend_core::BoxError;
use tower_mend_core::api::Failure;
use tower_mend_core::call::{AttemptGuard, CallState};
use tower_mend_core::request::Liveness;

/// A response's bytes, until it ends, breaks, stalls or meets the call's deadline.
pub(crate) struct Chunks<B> {
    body: Pin<Box<B>>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<B: Body<Error: Into<BoxError>>> Chunks<B> {
    pub(crate) fn new(body: B, call: &CallState) -> Self {
        Self {
            body: Box::pin(body),
            deadline: call.deadline().map(|end| Box::pin(sleep_until(end))),
        }
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        attempt: &AttemptGuard,
    ) -> Poll<Result<Option<Bytes>, Failure>> {
        if let Some(stall) = attempt.liveness().and_then(Liveness::interruption) {
            return Poll::Ready(Err(stall.clone()));
        }
        let deadline = self.deadline.as_mut();
        if deadline.is_some_and(|end| end.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Err(attempt.call().deadline_failure()));
        }
        while let Some(frame) = ready!(self.body.as_mut().poll_frame(cx)) {
            let frame = frame.map_err(|error| Failure::from(error.into()))?;
            if let Some(mut data) = frame.into_data().ok().filter(Buf::has_remaining) {
                attempt.liveness().inspect(|liveness| liveness.beat());
                return Poll::Ready(Ok(Some(data.copy_to_bytes(data.remaining()))));
            }
        }
        Poll::Ready(Ok(None))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.body.is_end_stream()
    }
}
