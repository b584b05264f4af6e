//! Ends the calls of callers who have stopped reading.
//!
//! A body that nobody polls can notice nothing, not even its deadline, and would hold its request's
//! memory and its upstream connection for ever. So a task watches each one from outside.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};
use tower_mend_core::call::{later, lock};

use super::log::CallLog;

/// After the deadline, a caller that is still reading has this long to take its error event.
const GRACE: Duration = Duration::from_secs(1);
const REASON: &str = "the caller stopped reading";

#[derive(Clone, Copy)]
pub(super) struct ReadLimits {
    /// The longest that a caller may leave its response unread.
    pub(super) silence: Duration,
    pub(super) deadline: Option<Instant>,
}

/// All that an open call holds.
struct OpenCall {
    body: Body,
    /// `None` while the caller is waiting for the body, and not the other way round.
    unread_since: Option<Instant>,
    log: Arc<CallLog>,
    _permit: Option<OwnedSemaphorePermit>,
}

type Slot = Arc<Mutex<Option<OpenCall>>>;

impl ReadLimits {
    /// `body`, which is dropped with `permit` if it is left unread beyond these limits.
    pub(super) fn enforce(
        self,
        body: Body,
        log: Arc<CallLog>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Body {
        let slot = Arc::new(Mutex::new(Some(OpenCall {
            body,
            unread_since: Some(Instant::now()),
            log,
            _permit: permit,
        })));
        let watcher = tokio::spawn(self.watch(slot.clone())).abort_handle();
        Body::new(Watched { slot, watcher })
    }

    async fn watch(self, slot: Slot) {
        while let Some(due) = self.end_if_due(&slot, Instant::now()) {
            sleep_until(due).await;
        }
    }

    /// Gives the time at which to look again, unless the call is over.
    fn end_if_due(self, slot: &Slot, now: Instant) -> Option<Instant> {
        let mut slot = lock(slot);
        let since = slot.as_ref()?.unread_since.unwrap_or(now);
        let by_deadline = self.deadline.map(|end| later(end.max(since), GRACE));
        let by_silence = later(since, self.silence);
        let due = by_deadline.map_or(by_silence, |end| end.min(by_silence));
        if due > now {
            return Some(due);
        }
        slot.take()?.log.failed(REASON.into());
        None
    }
}

struct Watched {
    slot: Slot,
    watcher: AbortHandle,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(call) = &mut *lock(&self.slot) else {
            return Poll::Ready(Some(Err(axum::Error::new(REASON))));
        };
        let polled = Pin::new(&mut call.body).poll_frame(cx);
        call.unread_since = polled.is_ready().then(Instant::now);
        polled
    }

    fn is_end_stream(&self) -> bool {
        let slot = lock(&self.slot);
        slot.as_ref().is_some_and(|call| call.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let hint = lock(&self.slot).as_ref().map(|call| call.body.size_hint());
        hint.unwrap_or_default()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.watcher.abort();
        lock(&self.slot).take();
    }
}
