//! Ends the calls of callers who have stopped reading.
//!
//! A body that nobody polls can notice nothing, not even its deadline, and would hold its request's
//! memory and its upstream connection for ever. So one task looks at them all from outside.

use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower_mend_core::call::{later, lock};

use super::log::CallLog;

/// After the deadline, a caller that is still reading has this long to take its error event.
const GRACE: Duration = Duration::from_secs(1);
/// How often the open calls are looked at, and so how late one may be ended.
const INTERVAL: Duration = Duration::from_millis(500);
const REASON: &str = "the caller stopped reading";

#[derive(Clone, Copy)]
pub(super) struct ReadLimits {
    /// The longest that a caller may leave its response unread.
    pub(super) silence: Duration,
    pub(super) deadline: Option<Instant>,
}

impl ReadLimits {
    /// When a response that has been unread `since` then is ended.
    fn end(self, since: Instant) -> Instant {
        let by_deadline = self.deadline.map(|end| later(end.max(since), GRACE));
        let by_silence = later(since, self.silence);
        by_deadline.map_or(by_silence, |end| end.min(by_silence))
    }
}

/// All that an open call holds.
struct OpenResponse {
    body: Body,
    limits: ReadLimits,
    /// When the caller last took a frame. `None` while it is waiting for the next.
    unread_since: Option<Instant>,
    log: Arc<CallLog>,
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

/// Empty once the call has been ended.
type Slot = Mutex<Option<OpenResponse>>;

/// The calls whose responses are being sent.
#[derive(Clone, Default)]
pub(super) struct OpenCalls(Arc<Mutex<Watchlist>>);

#[derive(Default)]
struct Watchlist {
    slots: Vec<Weak<Slot>>,
    /// Runs only while there are calls.
    watcher: Option<JoinHandle<()>>,
}

impl OpenCalls {
    /// `body`, which is dropped with `permit` if it is left unread beyond `limits`.
    pub(super) fn watch(
        &self,
        body: Body,
        limits: ReadLimits,
        log: Arc<CallLog>,
        permit: Option<Arc<OwnedSemaphorePermit>>,
    ) -> Body {
        let slot = Arc::new(Mutex::new(Some(OpenResponse {
            body,
            limits,
            unread_since: Some(Instant::now()),
            log,
            _permit: permit,
        })));
        let mut list = lock(&self.0);
        list.slots.push(Arc::downgrade(&slot));
        if list.watcher.as_ref().is_none_or(JoinHandle::is_finished) {
            list.watcher = Some(tokio::spawn(self.clone().end_unread()));
        }
        Body::new(Watched(slot))
    }

    async fn end_unread(self) {
        while let Some(slots) = self.still_open() {
            let now = Instant::now();
            let is_due = |call: &mut OpenResponse| {
                let end = call.unread_since.map(|since| call.limits.end(since));
                end.is_some_and(|end| end <= now)
            };
            for slot in slots {
                if let Some(call) = lock(&slot).take_if(is_due) {
                    call.log.failed(REASON.into());
                }
            }
            sleep(INTERVAL).await;
        }
    }

    /// Forgets the calls that are over, and gives the others. With none left, the watcher must end.
    fn still_open(&self) -> Option<Vec<Arc<Slot>>> {
        let mut list = lock(&self.0);
        if list.slots.is_empty() {
            list.watcher = None;
            return None;
        }
        list.slots.retain(|slot| slot.strong_count() > 0);
        Some(list.slots.iter().filter_map(Weak::upgrade).collect())
    }
}

struct Watched(Arc<Slot>);

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(call) = &mut *lock(&self.0) else {
            return Poll::Ready(Some(Err(axum::Error::new(REASON))));
        };
        let polled = Pin::new(&mut call.body).poll_frame(cx);
        call.unread_since = polled.is_ready().then(Instant::now);
        polled
    }

    fn is_end_stream(&self) -> bool {
        let slot = lock(&self.0);
        slot.as_ref().is_some_and(|call| call.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let hint = lock(&self.0).as_ref().map(|call| call.body.size_hint());
        hint.unwrap_or_default()
    }
}
