use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tower_mend_core::api::{EventBody, Failure, FailureKind, StallLimit};
use tower_mend_core::call::later;
use tower_mend_core::request::{Liveness, Outgoing};
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};
use tower_mend_wire::answer::LoopDetector;
use tower_mend_wire::endpoint;

use crate::body::{WatchedBody, looped};
use crate::silence::Silence;

/// Fails an attempt that stays silent too long, with [`FailureKind::Stalled`].
///
/// A `WatchdogLayer` in a request's extensions replaces the limits for that request.
/// `Duration::MAX` turns a limit off.
///
/// Keep-alives are not content, and neither is endless whitespace. After a stall the route gets one
/// more try, or two if no head came.
///
/// ```
/// use std::time::Duration;
/// use tower_mend_watchdog::WatchdogLayer;
///
/// let mut request = tower_mend_test::Api::Chat.streaming_request("Think hard.");
/// let patient = WatchdogLayer::new().first_token(Duration::from_secs(1200)).idle(Duration::MAX);
/// request.extensions_mut().insert(patient);
/// ```
#[derive(Clone, Debug)]
pub struct WatchdogLayer {
    first_token: Duration,
    idle: Duration,
    progress: Duration,
    tool_progress: Duration,
    non_streaming: Duration,
    stops_loops: bool,
    loop_bytes: u32,
}

impl WatchdogLayer {
    /// Limits that are long enough for reasoning models.
    pub fn new() -> Self {
        Self {
            first_token: Duration::from_secs(300),
            idle: Duration::from_secs(180),
            progress: Duration::from_secs(300),
            tool_progress: Duration::from_secs(900),
            non_streaming: Duration::from_secs(600),
            stops_loops: false,
            loop_bytes: 4096,
        }
    }

    /// The most time from sending a streaming request to its first content: 300 s by default.
    #[must_use]
    pub fn first_token(mut self, limit: Duration) -> Self {
        self.first_token = limit;
        self
    }

    /// The most time with no bytes at all, once the head has come: 180 s by default.
    #[must_use]
    pub fn idle(mut self, limit: Duration) -> Self {
        self.idle = limit;
        self
    }

    /// The most time between two pieces of content, whatever keep-alives come: 300 s by default.
    #[must_use]
    pub fn progress(mut self, limit: Duration) -> Self {
        self.progress = limit;
        self
    }

    /// The progress limit while a tool call is open, if this is longer: 900 s by default.
    #[must_use]
    pub fn tool_progress(mut self, limit: Duration) -> Self {
        self.tool_progress = limit;
        self
    }

    /// The most time for the whole answer to a non-streaming request: 600 s by default.
    #[must_use]
    pub fn non_streaming(mut self, limit: Duration) -> Self {
        self.non_streaming = limit;
        self
    }

    /// Whether an attempt whose text, reasoning or tool arguments repeat one span without end is
    /// broken off, with [`FailureKind::InvalidOutput`]. It is off by default.
    ///
    /// If none of the loop had reached the caller, the layers above ask for another sample.
    #[must_use]
    pub fn stop_loops(mut self, stop: bool) -> Self {
        self.stops_loops = stop;
        self
    }

    /// How many bytes of nothing but copies of one span are a loop: 4,096 by default, and from 256
    /// to 1 MiB. A span that is longer than a third of this is a loop once it has come three times.
    #[must_use]
    pub fn loop_bytes(mut self, bytes: u32) -> Self {
        self.loop_bytes = bytes;
        self
    }

    pub(crate) fn loop_detector(&self) -> Option<Box<LoopDetector>> {
        let detector = || Box::new(LoopDetector::new(self.loop_bytes as usize));
        self.stops_loops.then(detector)
    }

    pub(crate) fn time(&self, limit: StallLimit) -> Duration {
        match limit {
            StallLimit::FirstToken => self.first_token,
            StallLimit::Idle => self.idle,
            StallLimit::ToolProgress => self.tool_progress.max(self.progress),
            StallLimit::NonStreaming => self.non_streaming,
            _ => self.progress,
        }
    }

    pub(crate) fn stall(&self, limit: StallLimit) -> Failure {
        let (what, setting) = match limit {
            StallLimit::FirstToken => ("no first token", "first_token"),
            StallLimit::Idle => ("no bytes", "idle"),
            StallLimit::ToolProgress => ("no more of a tool call", "tool_progress"),
            StallLimit::NonStreaming => ("no answer", "non_streaming"),
            _ => ("no more content", "progress"),
        };
        let time = self.time(limit);
        let summary = format!(
            "{what} came for {time:?}; if that is normal, raise `WatchdogLayer::{setting}`"
        );
        let mut failure = Failure::new(FailureKind::Stalled, summary);
        failure.details_mut().stall = Some(limit);
        failure
    }
}

impl Default for WatchdogLayer {
    fn default() -> Self {
        Self::new()
    }
}

fn has_side_effects(request: &Outgoing) -> bool {
    request
        .dialect()
        .is_some_and(|dialect| dialect.format().features(request).side_effects)
}

#[doc(hidden)]
impl Handler for WatchdogLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::Watchdog);

    fn handle<'a>(&'a self, mut request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let limits = request.head().extensions.get().unwrap_or(self).clone();
            let streaming = endpoint::is_streaming(&request);
            let first = if streaming {
                StallLimit::FirstToken
            } else {
                StallLimit::NonStreaming
            };
            let liveness = Arc::<Liveness>::default();
            request.directives.liveness = Some(liveness.clone());

            let sent = Instant::now();
            let mut head = next.send(request.clone());
            let reply = match timeout_at(later(sent, limits.time(first)), &mut head).await {
                Ok(reply) => reply,
                // Classify ends the attempt, so that the failure is judged like any other.
                Err(_) => {
                    let mut stall = limits.stall(first);
                    stall.details_mut().summary += ", and if not, check the URL's scheme and port";
                    let stall = liveness.interrupt(stall);
                    let judged = poll_fn(|cx| Poll::Ready(head.as_mut().poll(cx))).await;
                    match judged {
                        Poll::Ready(reply) => reply,
                        // A layer in between, such as a buffer, kept Classify from doing so.
                        Poll::Pending if has_side_effects(&request) => {
                            return Err(stall.clone().unsendable());
                        }
                        Poll::Pending => return Err(stall.clone()),
                    }
                }
            };
            let response = reply?;
            if let Some(mut loops) = limits
                .loop_detector()
                .filter(|_| !response.body().has_source())
            {
                if response.body().unread().any(|event| loops.push(&event)) {
                    return Err(liveness.interrupt(looped()).clone());
                }
            }
            let silence = Silence::since(sent, first);
            Ok(response.map(|body| match body.has_source() {
                true => EventBody::from_source(WatchedBody::new(body, limits, silence, liveness)),
                false => body,
            }))
        })
    }
}

/// The service of [`WatchdogLayer`].
#[derive(Clone, Debug)]
pub struct Watchdog(Next);

tower_mend_core::shell!(Watchdog from WatchdogLayer);
