//! The layer and its service.

use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use crate::decoder::DEFAULT_MAX_EVENT_BYTES;
use crate::{ResponseFuture, SseBody};

/// Wraps each response body in an [`SseBody`].
///
/// Requests, statuses, headers and wire bytes are left as they are. Only an uncompressed
/// `text/event-stream` is decoded. Any other body, such as the JSON of an error, passes through,
/// and asking it for events is an error. For a server that mislabels its stream, use
/// [`SseBody::new`].
///
/// ```
/// use http::{Request, Response};
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_mend_sse::SseLayer;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// let client = ServiceBuilder::new()
///     .layer(SseLayer::new())
///     .service_fn(|_: Request<()>| async {
///         Response::builder()
///             .header("content-type", "text/event-stream")
///             .body(String::from(": hello\n\ndata: one\n\ndata: two\n\n"))
///     });
///
/// let mut body = client.oneshot(Request::new(())).await?.into_body();
/// let mut data = Vec::new();
/// while let Some(event) = body.next_event().await? {
///     data.push(event.into_data());
/// }
/// assert_eq!(data, ["one", "two"]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct SseLayer {
    max_event_bytes: usize,
}

impl SseLayer {
    /// A layer that allows events of up to 32 MiB.
    pub const fn new() -> Self {
        Self {
            max_event_bytes: DEFAULT_MAX_EVENT_BYTES,
        }
    }

    /// Sets the [most bytes that one event may have](crate::Decoder::max_event_bytes).
    #[must_use]
    pub const fn max_event_bytes(mut self, max: usize) -> Self {
        self.max_event_bytes = max;
        self
    }
}

impl Default for SseLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for SseLayer {
    type Service = Sse<S>;

    fn layer(&self, inner: S) -> Sse<S> {
        Sse {
            inner,
            max_event_bytes: self.max_event_bytes,
        }
    }
}

/// The service that [`SseLayer`] makes.
#[derive(Clone, Debug)]
pub struct Sse<S> {
    inner: S,
    max_event_bytes: usize,
}

impl<S> Sse<S> {
    /// Wraps `inner` as [`SseLayer::new`] does.
    pub fn new(inner: S) -> Self {
        SseLayer::new().layer(inner)
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Sse<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
{
    type Response = Response<SseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        ResponseFuture::new(self.inner.call(request), self.max_event_bytes)
    }
}
