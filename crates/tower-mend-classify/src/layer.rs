use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tower_mend_core::BoxError;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Layer, Next, Reply, Service, Stage};
use tower_mend_wire::Dialect;
use tower_mend_wire::read::{Unknown, UnknownRule};

use crate::classifier::Rules;
use crate::exchange::exchange;
use crate::finish_reasons::FinishReasons;

/// Reads responses as [`Event`](crate::Event)s, and gives every failure a [`FailureKind`].
///
/// The HTTP client goes beneath it, with any signing, authentication and decompression. An error
/// status becomes an `Err`. A request in no known [`Dialect`] passes through with only its status
/// classified.
///
/// ```
/// use tower_mend_classify::{ClassifyLayer, FailureKind};
///
/// // This server sends a 400 while it restarts.
/// let layer = ClassifyLayer::new().overrule(|failure| {
///     (failure.code() == Some("restarting")).then_some(FailureKind::Overloaded)
/// });
/// ```
///
/// # When an answer is whole
///
/// A stream ends at its terminator, or with its body where it has none, and is whole if each
/// choice has a finish reason by then. Some relays put a finish reason on every chunk, so one that
/// a broken connection follows counts only if earlier content came without one, and none after.
///
/// A few Chat servers never give a finish reason, so `[DONE]` alone can complete a stream. It does
/// not if JSON, a code fence, reasoning or a call is still open, if it follows an unknown event, if
/// usage was asked for and is missing, or if the server has given a finish reason in the last hour.
///
/// A normal finish after arguments that are not JSON is a [`Server`](FailureKind::Server) failure,
/// unless the tool is a freeform one. So is a finish reason that has a word such as `error` in it.
///
/// A normal stop with no content and zero output tokens is [`Truncated`](FailureKind::Truncated),
/// unless the request ends with a prefill or only warms the cache.
///
/// A body that stays open is ended 250 ms after its last event. A caller that lets go at the finish
/// reason has completed.
///
/// # What passes
///
/// Only evidence of damage is a failure. Unknown events, items and fields pass as they are, and so
/// do keep-alives in any form, blank error fields and a repeated start of the same message. Damage
/// after the last event is left out. If a server answers a streaming request with one JSON answer,
/// the caller gets that answer as a stream.
///
/// # Delay hints
///
/// The first of these that is present and not zero counts:
///
/// 1. `retry-after-ms`.
/// 2. `retry-after`: seconds, a fraction, or a date, counted from the response's `date`.
/// 3. In the body, the longer of Google's `retryDelay` and words such as `try again in 1m26.4s`.
///
/// A hint that makes no sense is ignored, as is one on a 200 or on a failure that no wait can help.
///
/// Rate-limit `reset` headers are not hints: they say when the whole quota is back, not when one
/// request fits.
///
/// # Kinds
///
/// A table of providers' codes and words decides a failure's kind, also for an error that a relay
/// has wrapped. Otherwise the status does: 429 is `RateLimited`, 503 and 529 are `Overloaded`, and
/// 500, 502, 504 and 408 are `Server`. `x-should-retry` overrides whether a failure is retried. An
/// event that is not JSON, or HTML in a 200, is `Malformed`.
///
/// Two kinds of stream pass as bytes, but are `Malformed` when read as text or translated: a
/// Responses stream whose closing events have more than its deltas, and a Chat stream with text
/// under a choice that was not asked for.
///
/// # Paths
///
/// A `POST` is in a dialect if its path ends in one of these:
///
/// - Anthropic: `/messages`, or Vertex's `:rawPredict` and `:streamRawPredict`.
/// - Chat: `/chat/completions`.
/// - Responses: `/responses`. A `GET` of `/responses/ID?stream=true` counts too.
/// - Gemini: `:generateContent` or `:streamGenerateContent?alt=sse`.
///
/// Any other request is sent again only if its method is idempotent, or the failure shows that it
/// was not processed. With the `decompress` feature, a request in gzip, deflate, Brotli or zstd is
/// read too, and is sent as it came unless it must be changed.
#[derive(Clone, Default)]
pub struct ClassifyLayer {
    pub(crate) dialect: Option<Dialect>,
    pub(crate) rules: Option<Arc<Rules>>,
    pub(crate) unknown: Option<UnknownRule>,
    pub(crate) finish_reasons: Arc<FinishReasons>,
}

impl ClassifyLayer {
    /// Tells each request's dialect from its path.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dialect of `POST` requests whose path does not show one.
    #[must_use]
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = Some(dialect);
        self
    }

    /// Has the last word on each failure's kind, and so on whether it is retried. `None` leaves
    /// the failure as it is.
    #[must_use]
    pub fn overrule(
        mut self,
        decide: impl Fn(&Failure) -> Option<FailureKind> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(self.rules.get_or_insert_default()).kind = Some(Arc::new(decide));
        self
    }

    /// Teaches the layer a provider's way of failing inside a 200. `decide` sees each event and
    /// finish reason that the dialect is not known to have, and may name a failure for it. `None`
    /// leaves it as it would be without the rule. Known events never reach `decide`.
    ///
    /// ```
    /// # use tower_mend_classify::{ClassifyLayer, FailureKind, Unknown};
    /// let layer = ClassifyLayer::new().unknown(|unknown| match unknown {
    ///     Unknown::Event { name: "evicted", .. } => Some(FailureKind::Overloaded),
    ///     Unknown::FinishReason("preempted") => Some(FailureKind::Server),
    ///     _ => None,
    /// });
    /// ```
    #[must_use]
    pub fn unknown(
        mut self,
        decide: impl Fn(Unknown<'_>) -> Option<FailureKind> + Send + Sync + 'static,
    ) -> Self {
        self.unknown = Some(Arc::new(decide));
        self
    }

    /// Gives a failure its delay, as if the server had sent `Retry-After`. It sees the kind that
    /// [`overrule`](Self::overrule) gave. `None` leaves the server's own hint, if there is one.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_mend_classify::ClassifyLayer;
    /// let layer = ClassifyLayer::new().retry_after(|failure| {
    ///     (failure.code() == Some("model_loading")).then_some(Duration::from_secs(20))
    /// });
    /// ```
    #[must_use]
    pub fn retry_after(
        mut self,
        decide: impl Fn(&Failure) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(self.rules.get_or_insert_default()).delay = Some(Arc::new(decide));
        self
    }
}

impl<S, B> Layer<S> for ClassifyLayer
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Service = Classify;

    fn layer(&self, client: S) -> Classify {
        Classify(Next::new(Base(self.clone(), client)))
    }
}

impl fmt::Debug for ClassifyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClassifyLayer")
            .field("dialect", &self.dialect)
            .finish_non_exhaustive()
    }
}

/// The service of [`ClassifyLayer`].
#[derive(Clone, Debug)]
pub struct Classify(Next);

tower_mend_core::shell!(Classify);

struct Base<S>(ClassifyLayer, S);

impl<S, B> Stage for Base<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Reply> {
        Box::pin(exchange(&self.0, &self.1, request))
    }
}
