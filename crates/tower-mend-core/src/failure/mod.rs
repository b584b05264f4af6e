//! The one error type of every layer.

mod display;
mod reply;

use std::borrow::Cow;
use std::error::Error;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tower_mend_wire::errors::WireError;
pub use tower_mend_wire::errors::{FailureKind, ParseFailureKindError};

use tower_mend_wire::answer::Answer;

use crate::BoxError;
use crate::call::Report;

/// Why a call gave no whole answer.
///
/// `Display` and `Debug` say what happened and what to do, and are safe to log. What the provider
/// wrote may quote a key or a prompt, so it is only in [`message`](Self::message) and
/// [`body`](Self::body).
#[derive(Clone)]
pub struct Failure(Box<Details>);

/// A [`Failure`] as the layers see it.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "holds the provider's text")]
pub struct Details {
    /// What was wrong with the response, or with the attempt to get one.
    pub error: WireError,
    /// False when sending the request again, anywhere, could do its work twice.
    pub resendable: bool,
    /// Why no more was tried.
    pub gave_up: Option<GaveUp>,
    /// Why the fallback routes were no help.
    pub remark: Option<Cow<'static, str>>,
    /// The watchdog limit that passed.
    pub stall: Option<StallLimit>,
    /// What was delivered before the failure.
    pub partial: Option<Answer>,
    /// The call's report.
    pub report: Report,
    /// The underlying error.
    pub source: Option<Arc<dyn Error + Send + Sync>>,
}

impl Deref for Details {
    type Target = WireError;

    fn deref(&self) -> &WireError {
        &self.error
    }
}

impl DerefMut for Details {
    fn deref_mut(&mut self) -> &mut WireError {
        &mut self.error
    }
}

/// The watchdog limit that a stalled call passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallLimit {
    /// No content came after the request was sent.
    FirstToken,
    /// No bytes came at all.
    Idle,
    /// No more content came; keep-alives do not count.
    Progress,
    /// No more content came while a tool call was open.
    ToolProgress,
    /// A non-streaming answer did not arrive.
    NonStreaming,
}

/// Why the layers stopped trying.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GaveUp {
    /// The route's tries are spent.
    Tries,
    /// The call's requests are spent.
    Requests,
    /// The call's waiting time is spent.
    Waiting,
    /// The next wait would pass the deadline.
    Deadline,
    /// The server's hint is beyond the longest wait.
    LongHint,
    /// The shared retry budget is empty.
    Budget,
    /// The answer cannot be continued or corrected, for this reason.
    Unmendable(Cow<'static, str>),
}

impl Failure {
    /// A failure of your own, from a layer or a signer. `summary` is shown by `Display`.
    pub fn new(kind: FailureKind, summary: impl Into<Cow<'static, str>>) -> Self {
        WireError::new(kind, summary).into()
    }

    /// Sets the error that [`source`](Error::source) returns.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(Arc::from(source.into()));
        self
    }

    /// Finds the `Failure` in an error that another library has wrapped.
    pub fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        causes(error).find_map(|cause| cause.downcast_ref())
    }

    /// What went wrong.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// Whether the same request may succeed later and is safe to send again.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable && self.0.resendable
    }

    /// How long the server asked callers to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.hint
    }

    /// The provider's status. For an error inside a 200, the status that the error names, if any.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// The headers of the provider's error response; empty if there was none.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    /// The provider's error body or error event, cut at the call's limit.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// The provider's error code or type, such as `overloaded_error`.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// The provider's own message, or a validator's. It may quote a key or a prompt.
    pub fn message(&self) -> Option<&str> {
        self.0.message.as_deref()
    }

    /// The watchdog limit that passed, for [`FailureKind::Stalled`].
    pub fn stall_limit(&self) -> Option<StallLimit> {
        self.0.stall
    }

    /// What had been answered when the stream broke.
    pub fn partial(&self) -> Option<&Answer> {
        self.0.partial.as_ref()
    }

    /// Every attempt and wait of the call.
    pub fn report(&self) -> &Report {
        &self.0.report
    }
}

#[doc(hidden)]
impl From<WireError> for Failure {
    fn from(error: WireError) -> Self {
        Self(Box::new(Details {
            error,
            resendable: true,
            gave_up: None,
            remark: None,
            stall: None,
            partial: None,
            report: Report::default(),
            source: None,
        }))
    }
}

/// Gives back a `Failure` that was boxed. Any other error is a [`FailureKind::Transport`].
impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(failure) => return *failure,
            Err(error) => error,
        };
        if let Some(failure) = Self::find(&*error) {
            return failure.clone();
        }
        let summary = match io_cause(&*error) {
            Some(cause) => format!("the connection failed ({})", discreetly(cause)).into(),
            None => Cow::from("the connection failed"),
        };
        Self::new(FailureKind::Transport, summary).with_source(error)
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// What the layers need, and users do not.
#[doc(hidden)]
impl Failure {
    /// A request, or a setting, that the caller must correct.
    pub fn invalid(summary: impl Into<Cow<'static, str>>) -> Self {
        Self::new(FailureKind::InvalidRequest, summary)
    }

    /// Everything that the failure holds.
    pub fn details(&self) -> &Details {
        &self.0
    }

    /// Everything that the failure holds, for the code that builds it. A layer that passes a
    /// failure on adds to it only through the methods below.
    pub fn details_mut(&mut self) -> &mut Details {
        &mut self.0
    }

    /// Notes why nothing more is tried.
    #[must_use]
    pub fn given_up(mut self, reason: GaveUp) -> Self {
        self.details_mut().gave_up = Some(reason);
        self
    }

    /// Notes how long the caller is to wait.
    #[must_use]
    pub fn with_hint(mut self, hint: Duration) -> Self {
        self.details_mut().hint = Some(hint);
        self
    }

    /// Notes why the fallback routes were no help.
    #[must_use]
    pub fn remarking(mut self, remark: impl Into<Cow<'static, str>>) -> Self {
        self.details_mut().remark = Some(remark.into());
        self
    }

    /// Notes what had been answered.
    #[must_use]
    pub fn with_partial(mut self, partial: Answer) -> Self {
        self.details_mut().partial = Some(partial);
        self
    }

    /// Marks a failure after which the request could do its work twice.
    #[must_use]
    pub fn unsendable(mut self) -> Self {
        self.details_mut().resendable = false;
        self
    }

    /// Marks a failure that the same route would only repeat.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.details_mut().retryable = false;
        self
    }
}

/// The deepest I/O error beneath `error`, if there is one.
pub fn io_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    causes(error)
        .filter_map(|cause| cause.downcast_ref())
        .last()
}

/// Whether this machine ran out of descriptors, ports or memory.
pub fn is_local(failure: &Failure) -> bool {
    // `ENFILE` and `EMFILE` on Unix, and `WSAEMFILE` on Windows, have no `ErrorKind`.
    const NO_DESCRIPTORS: &[i32] = if cfg!(windows) { &[10024] } else { &[23, 24] };
    io_cause(failure).is_some_and(|cause| {
        use io::ErrorKind::{AddrInUse, AddrNotAvailable, OutOfMemory};
        matches!(cause.kind(), AddrInUse | AddrNotAvailable | OutOfMemory)
            || (cause.raw_os_error()).is_some_and(|code| NO_DESCRIPTORS.contains(&code))
    })
}

/// What `error` says, such as why a name or a certificate failed, unless that could be a URL with
/// its key.
pub fn discreetly(error: &io::Error) -> String {
    let text = error.to_string();
    if text.contains(['/', '?', '=', '@', '\r', '\n']) {
        error.kind().to_string()
    } else {
        text
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `io::Error::source` skips the error that it wraps.
    iter::successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}
