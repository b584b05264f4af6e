use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::time::Instant;
use tower_mend_core::api::{EventBody, Failure, FailureKind};
use tower_mend_core::request::Liveness;
use tower_mend_core::stream::{IdleTimer, Polled, Source};
use tower_mend_wire::Transcript;
use tower_mend_wire::answer::LoopDetector;
use tower_mend_wire::event::Marks;

use crate::WatchdogLayer;
use crate::silence::Silence;

pub(crate) struct WatchedBody {
    body: EventBody,
    limits: WatchdogLayer,
    silence: Silence,
    liveness: Arc<Liveness>,
    beats: u32,
    timer: IdleTimer,
    loops: Option<Box<LoopDetector>>,
}

impl WatchedBody {
    pub(crate) fn new(
        mut body: EventBody,
        limits: WatchdogLayer,
        mut silence: Silence,
        liveness: Arc<Liveness>,
    ) -> Self {
        body.keep_transcript();
        silence.handed_over(Marks::empty(), Instant::now);
        Self {
            loops: limits.loop_detector(),
            body,
            limits,
            silence,
            liveness,
            beats: 0,
            timer: IdleTimer::default(),
        }
    }

    /// Ends an attempt that loops. Classify does it, so that the failure is recorded like any
    /// other; the events that it had already read are more of the loop.
    #[cold]
    fn break_off(&mut self, cx: &mut Context<'_>) -> Polled {
        let failure = self.liveness.interrupt(looped());
        loop {
            match self.body.poll_event(cx) {
                Poll::Ready(Some(Ok(_))) => {}
                ended @ Poll::Ready(Some(Err(_))) => return ended,
                _ => return Poll::Ready(Some(Err(failure.clone()))),
            }
        }
    }

    #[inline(never)]
    fn poll_stall(&mut self, cx: &mut Context<'_>) -> Polled {
        let beats = self.liveness.beats();
        let bytes_came = std::mem::replace(&mut self.beats, beats) != beats;
        let (limit, due) = self.silence.wait(Instant::now(), bytes_came, &self.limits);
        ready!(self.timer.poll(due, cx));
        // Classify ends the attempt, since only it knows whether the answer is already whole.
        let stall = self.liveness.interrupt(self.limits.stall(limit));
        match self.body.poll_event(cx) {
            Poll::Pending => Poll::Ready(Some(Err(stall.clone()))),
            ready => ready,
        }
    }
}

impl Source for WatchedBody {
    fn transcript(&mut self) -> Option<&mut Transcript> {
        self.body.transcript()
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        let polled = self.body.poll_event(cx);
        match &polled {
            Poll::Ready(Some(Ok(event))) => {
                if self.loops.as_mut().is_some_and(|loops| loops.push(event)) {
                    return self.break_off(cx);
                }
                self.silence.handed_over(event.marks(), Instant::now);
            }
            Poll::Ready(_) => {}
            Poll::Pending => return self.poll_stall(cx),
        }
        polled
    }
}

/// Another sample may well not loop, so the request is worth sending again.
pub(crate) fn looped() -> Failure {
    let summary = "the model repeated itself without end; if such output is meant, raise \
                   `WatchdogLayer::loop_bytes`";
    let mut failure = Failure::new(FailureKind::InvalidOutput, summary);
    failure.details_mut().retryable = true;
    failure
}
