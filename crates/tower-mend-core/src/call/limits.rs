use std::time::Duration;

use super::Priority;

const MIB: usize = 1024 * 1024;

/// What one call may spend, across all layers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits(pub(super) LimitValues);

/// [`Limits`] as the layers read them; each field is described at its setter.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "described at the setters")]
pub struct LimitValues {
    pub requests: u32,
    pub waiting: Duration,
    pub low_priority_waiting: Duration,
    pub longest_hint: Duration,
    pub deadline: Option<Duration>,
    pub request_bytes: usize,
    pub event_bytes: usize,
    pub output_bytes: usize,
    pub error_bytes: usize,
}

impl LimitValues {
    /// The longest pause that a call could sit out.
    pub fn longest_wait(&self) -> Duration {
        self.longest_hint.min(self.waiting)
    }
}

impl Default for LimitValues {
    fn default() -> Self {
        Self {
            requests: 24,
            waiting: Duration::from_secs(120),
            low_priority_waiting: Duration::from_secs(3600),
            longest_hint: Duration::from_secs(60),
            deadline: None,
            request_bytes: 128 * MIB,
            event_bytes: 32 * MIB,
            output_bytes: 64 * MIB,
            error_bytes: 64 * 1024,
        }
    }
}

#[doc(hidden)]
impl From<Limits> for LimitValues {
    fn from(limits: Limits) -> Self {
        limits.0
    }
}

/// What [`CallLayer::limits`](super::CallLayer::limits) takes: a closure from [`Limits`] to
/// `Limits`, as the other `limits` setters do, or `Limits` that replace the layer's.
#[diagnostic::on_unimplemented(note = "give `Limits`, or a closure: `|limits: Limits| ..`")]
pub trait ChangeLimits {
    /// The limits that take the place of `limits`.
    fn change(self, limits: Limits) -> Limits;
}

impl<F: FnOnce(Limits) -> Limits> ChangeLimits for F {
    fn change(self, limits: Limits) -> Limits {
        self(limits)
    }
}

impl ChangeLimits for Limits {
    fn change(self, _: Limits) -> Limits {
        self
    }
}

impl Limits {
    /// The default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most requests sent upstream: 24 by default, and at least 1. A continuation layer keeps
    /// up to three of them back for continuations.
    #[must_use]
    pub fn requests(mut self, requests: u32) -> Self {
        self.0.requests = requests.max(1);
        self
    }

    /// The most time spent in all waits together: 2 minutes by default.
    #[must_use]
    pub fn waiting(mut self, waiting: Duration) -> Self {
        self.0.waiting = waiting;
        self
    }

    /// The most time that a call of [`Priority::Low`] spends in all waits together: an hour by
    /// default, and never less than [`waiting`](Self::waiting). Such a call also obeys a delay hint
    /// of up to a quarter of this time.
    #[must_use]
    pub fn low_priority_waiting(mut self, waiting: Duration) -> Self {
        self.0.low_priority_waiting = waiting;
        self
    }

    pub(super) fn for_priority(mut self, priority: Priority) -> Self {
        if priority == Priority::Low {
            let limits = &mut self.0;
            limits.waiting = limits.waiting.max(limits.low_priority_waiting);
            limits.longest_hint = limits.longest_hint.max(limits.low_priority_waiting / 4);
        }
        self
    }

    /// The longest delay hint that is obeyed: 60 seconds by default. A longer one fails at once.
    #[must_use]
    pub fn longest_hint(mut self, longest: Duration) -> Self {
        self.0.longest_hint = longest;
        self
    }

    /// The most time from the call's start to its answer's end, waits included: none by default.
    ///
    /// The failure is `LimitExceeded`, with the last real failure as its `source()`. A wait that
    /// would pass the deadline is not begun, though a fallback route is still tried.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.0.deadline = Some(deadline);
        self
    }

    /// The largest request body: 128 MiB by default.
    #[must_use]
    pub fn request_bytes(mut self, bytes: usize) -> Self {
        self.0.request_bytes = bytes;
        self
    }

    /// The largest event: 32 MiB by default.
    #[must_use]
    pub fn event_bytes(mut self, bytes: usize) -> Self {
        self.0.event_bytes = bytes;
        self
    }

    /// The most output that a layer holds or remembers: 64 MiB by default.
    #[must_use]
    pub fn output_bytes(mut self, bytes: usize) -> Self {
        self.0.output_bytes = bytes;
        self
    }

    /// How much of an error body is read and kept: 64 KiB by default.
    #[must_use]
    pub fn error_bytes(mut self, bytes: usize) -> Self {
        self.0.error_bytes = bytes;
        self
    }
}
