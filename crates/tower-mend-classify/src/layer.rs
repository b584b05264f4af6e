use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tower_mend_core::BoxError;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Layer, Next, Reply, Service, Stage};
use tower_mend_dialect::Dialect;

use crate::exchange::exchange;
use crate::verdict::Overrule;

/// Reads responses as [`Event`](crate::Event)s, and gives every failure a [`FailureKind`].
///
/// The HTTP client goes beneath it, with any signing, authentication and decompression. An error
/// status becomes an `Err`. A request in no known [`Dialect`] passes through with only its status
/// classified.
///
/// ```
/// use tower_mend_classify::{ClassifyLayer, FailureKind};
///
/// // Here a bad sample comes as a 400, and is worth another try.
/// let layer = ClassifyLayer::new().overrule(|failure| {
///     (failure.code() == Some("tool_use_failed")).then_some(FailureKind::Server)
/// });
/// ```
#[derive(Clone, Default)]
pub struct ClassifyLayer {
    pub(crate) dialect: Option<Dialect>,
    pub(crate) overrule: Option<Overrule>,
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
        self.overrule = Some(Arc::new(decide));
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
