use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::Body;
use tokio::time::{Sleep, sleep_until};
use tower_mend_core::BoxError;
use tower_mend_core::api::Failure;
use tower_mend_core::call::{AttemptGuard, CallState};
use tower_mend_core::request::Liveness;

use crate::secrets::BodyMask;

/// A response's bytes with their secrets masked, until it ends, breaks, stalls or meets the call's
/// deadline.
pub(crate) struct Chunks<B> {
    /// `None` once it has ended.
    body: Option<Pin<Box<B>>>,
    mask: Option<Box<BodyMask>>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<B: Body<Error: Into<BoxError>>> Chunks<B> {
    pub(crate) fn new(body: B, mask: Option<BodyMask>, call: &CallState) -> Self {
        Self {
            body: Some(Box::pin(body)),
            mask: mask.map(Box::new),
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
        while let Some(body) = &mut self.body {
            let Some(frame) = ready!(body.as_mut().poll_frame(cx)) else {
                self.body = None;
                break;
            };
            let mut frame = frame.map_err(|error| Failure::from(error.into()))?;
            if let Some(data) = frame.data_mut().filter(|data| data.has_remaining()) {
                attempt.liveness().inspect(|liveness| liveness.beat());
                let mut chunk = data.copy_to_bytes(data.remaining());
                if let Some(mask) = &mut self.mask {
                    mask.apply(&mut chunk);
                }
                if !chunk.is_empty() {
                    return Poll::Ready(Ok(Some(chunk)));
                }
            }
        }
        Poll::Ready(Ok(self.mask.as_mut().and_then(|mask| mask.release())))
    }

    /// Reads into `body` until the end, or until that has `enough` bytes.
    pub(crate) async fn read_into(
        mut self,
        body: &mut Vec<u8>,
        enough: usize,
        attempt: &AttemptGuard,
    ) -> Result<(), Failure> {
        while body.len() < enough {
            let Some(chunk) = poll_fn(|cx| self.poll(cx, attempt)).await? else {
                break;
            };
            body.extend_from_slice(&chunk[..chunk.len().min(enough - body.len())]);
        }
        Ok(())
    }

    pub(crate) fn is_over(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.is_end_stream())
            && self.mask.as_ref().is_none_or(|mask| mask.is_empty())
    }
}
