//! How long a stream has been silent. Only time spent waiting for it counts, so a stream whose
//! events are ready costs no look at the clock.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::StallLimit;
use tower_mend_core::call::later;
use tower_mend_wire::event::Marks;

use crate::WatchdogLayer;

pub(crate) struct Silence {
    /// The limit that only content resets.
    awaited: StallLimit,
    /// When the present wait began.
    waiting_since: Option<Instant>,
    /// When bytes last came during it.
    bytes_at: Option<Instant>,
    /// The earlier waits since the last content.
    without_content: Duration,
}

impl Silence {
    /// The silence since a request was `sent`.
    pub(crate) fn since(sent: Instant, awaited: StallLimit) -> Self {
        Self {
            awaited,
            waiting_since: Some(sent),
            bytes_at: None,
            without_content: Duration::ZERO,
        }
    }

    /// The head or an event has gone to the caller, whose time does not count.
    #[inline]
    pub(crate) fn handed_over(&mut self, marks: Marks, now: impl FnOnce() -> Instant) {
        let since = self.waiting_since.take();
        self.bytes_at = None;
        if marks.contains(Marks::CONTENT) {
            self.without_content = Duration::ZERO;
            let in_tool = marks.intersects(Marks::CLIENT_TOOL | Marks::PROVIDER_TOOL);
            self.awaited = if in_tool {
                StallLimit::ToolProgress
            } else {
                StallLimit::Progress
            };
        } else if let Some(since) = since {
            self.without_content += now().saturating_duration_since(since);
        }
    }

    /// The stream has nothing ready. Gives the limit that passes first, and when.
    pub(crate) fn wait(
        &mut self,
        now: Instant,
        bytes_came: bool,
        limits: &WatchdogLayer,
    ) -> (StallLimit, Instant) {
        let since = *self.waiting_since.get_or_insert(now);
        if bytes_came {
            self.bytes_at = Some(now);
        }
        let (allowed, idle) = (limits.time(self.awaited), limits.time(StallLimit::Idle));
        let content_due = later(since, allowed.saturating_sub(self.without_content));
        let bytes_due = later(self.bytes_at.unwrap_or(since), idle);
        if bytes_due <= content_due && self.awaited != StallLimit::NonStreaming {
            (StallLimit::Idle, bytes_due)
        } else {
            (self.awaited, content_due)
        }
    }
}
