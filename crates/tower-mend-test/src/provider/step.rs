//! What happens to one request.

use std::time::Duration;

use bytes::Bytes;

use super::{Answer, Manner};

/// What happens to one request: a response, and the faults that strike it.
///
/// ```
/// use std::time::Duration;
/// use tower_mend_test::{At, Manner, Step};
///
/// let steps = [
///     Step::rate_limited().retry_after(Duration::from_secs(2)),
///     Step::ok().pause(At::Text(10), Duration::from_secs(5)).cut(At::Text(40)),
///     Step::ok().manner(Manner::LeadIn).chunk_size(1),
/// ];
/// ```
///
/// A status or header that HTTP does not allow fails the call with
/// [`InvalidInput`](std::io::ErrorKind::InvalidInput).
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub(super) outcome: StepKind,
    pub(super) latency: Duration,
    pub(super) headers: Vec<(String, String)>,
    pub(super) retry_after: Option<Duration>,
    pub(super) manner: Option<Manner>,
    pub(super) faults: Vec<(At, Breakage)>,
    pub(super) chunking: Option<Chunking>,
}

/// A position in a response body. One past the end means the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum At {
    /// After this many bytes.
    Bytes(usize),
    /// After this many events. Each piece of a raw body counts as one.
    Events(usize),
    /// When this many events are still to come.
    EventsLeft(usize),
    /// Between two events, after this many bytes of this response's visible text, rounded up to a
    /// whole character. In a raw or non-streaming body it counts all bytes.
    Text(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) enum StepKind {
    #[default]
    Healthy,
    Answer(Answer),
    Overloaded,
    Error(u16, String),
    Body(u16, Bytes),
    Stream(Vec<(Duration, Bytes)>),
    Refused,
}

#[derive(Clone, Debug)]
pub(super) enum Breakage {
    Cut,
    Reset,
    Stall,
    Pause(Duration),
    Ping {
        every: Duration,
        lasting: Option<Duration>,
    },
    Garble,
    Insert(Bytes),
    Error(u16),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Chunking {
    Size(usize),
    Seed(u64),
}

impl Step {
    /// Sends the provider's answer.
    pub fn ok() -> Self {
        Self::default()
    }

    /// Sends another answer in place of the provider's.
    pub fn answer(answer: impl Into<Answer>) -> Self {
        Self::of(StepKind::Answer(answer.into()))
    }

    /// Answers 429. Add a hint with [`retry_after`](Self::retry_after).
    pub fn rate_limited() -> Self {
        Self::error(429, "Rate limit reached. Please try again later.")
    }

    /// Answers 529 as Anthropic, and 503 as the others.
    pub fn overloaded() -> Self {
        Self::of(StepKind::Overloaded)
    }

    /// Answers 500.
    pub fn server_error() -> Self {
        Self::error(500, "Internal server error")
    }

    /// Answers `status`, with `message` in the dialect's own error envelope.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self::of(StepKind::Error(status, message.into()))
    }

    /// Answers `status` with exactly `body`, labelled as JSON unless a
    /// [`header`](Self::header) says otherwise.
    pub fn raw(status: u16, body: impl Into<Bytes>) -> Self {
        Self::of(StepKind::Body(status, body.into()))
    }

    /// Answers 200 with an event stream of exactly these chunks.
    pub fn raw_stream(chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        Self::timed_stream(chunks.into_iter().map(|chunk| (Duration::ZERO, chunk)))
    }

    /// Answers 200 with an event stream of exactly these chunks, each after its own wait.
    pub fn timed_stream(chunks: impl IntoIterator<Item = (Duration, impl Into<Bytes>)>) -> Self {
        let chunks = chunks.into_iter().map(|(wait, chunk)| (wait, chunk.into()));
        Self::of(StepKind::Stream(chunks.collect()))
    }

    /// Fails with [`ConnectionRefused`](std::io::ErrorKind::ConnectionRefused). A
    /// [`Server`](super::Server) has already accepted by then, so it hangs up without a response.
    pub fn connection_refused() -> Self {
        Self::of(StepKind::Refused)
    }

    /// Waits before the response head.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.latency = latency;
        self
    }

    /// Sets a response header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Adds a delay hint: in the body of a Gemini error, and otherwise as `retry-after`.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.retry_after = Some(delay);
        self
    }

    /// Sets how the model replies if this request is a continuation.
    pub fn manner(mut self, manner: Manner) -> Self {
        self.manner = Some(manner);
        self
    }

    /// Ends the body early, with no error.
    pub fn cut(self, at: At) -> Self {
        self.fault(at, Breakage::Cut)
    }

    /// Fails the body with [`ConnectionReset`](std::io::ErrorKind::ConnectionReset).
    pub fn reset(self, at: At) -> Self {
        self.fault(at, Breakage::Reset)
    }

    /// Goes silent for ever.
    pub fn stall(self, at: At) -> Self {
        self.fault(at, Breakage::Stall)
    }

    /// Goes silent for a while, then carries on.
    pub fn pause(self, at: At, lasting: Duration) -> Self {
        self.fault(at, Breakage::Pause(lasting))
    }

    /// Sends nothing but the dialect's keep-alive, for ever.
    pub fn ping(self, at: At, every: Duration) -> Self {
        self.fault(
            at,
            Breakage::Ping {
                every,
                lasting: None,
            },
        )
    }

    /// Sends nothing but the dialect's keep-alive for a while, then carries on.
    pub fn ping_for(self, at: At, every: Duration, lasting: Duration) -> Self {
        self.fault(
            at,
            Breakage::Ping {
                every,
                lasting: Some(lasting),
            },
        )
    }

    /// Drops the second half of the next event's JSON, then carries on.
    pub fn garble(self, at: At) -> Self {
        self.fault(at, Breakage::Garble)
    }

    /// Sends `bytes` as they are, then carries on.
    pub fn insert(self, at: At, bytes: impl Into<Bytes>) -> Self {
        self.fault(at, Breakage::Insert(bytes.into()))
    }

    /// Ends the stream with the dialect's in-stream form of `status`: 529 or 503 for overload.
    pub fn error_event(self, at: At, status: u16) -> Self {
        self.fault(at, Breakage::Error(status))
    }

    /// Delivers the body in chunks of this size, not one event at a time.
    pub fn chunk_size(mut self, bytes: usize) -> Self {
        self.chunking = Some(Chunking::Size(bytes.max(1)));
        self
    }

    /// Delivers the body in chunks of random sizes drawn from `seed`.
    pub fn chunk_seed(mut self, seed: u64) -> Self {
        self.chunking = Some(Chunking::Seed(seed));
        self
    }

    fn of(outcome: StepKind) -> Self {
        Self {
            outcome,
            ..Self::default()
        }
    }

    fn fault(mut self, at: At, fault: Breakage) -> Self {
        self.faults.push((at, fault));
        self
    }
}

impl Breakage {
    /// Whether nothing of the body follows this fault.
    pub(super) fn is_final(&self) -> bool {
        matches!(
            self,
            Self::Cut
                | Self::Reset
                | Self::Stall
                | Self::Error(_)
                | Self::Ping { lasting: None, .. }
        )
    }
}
