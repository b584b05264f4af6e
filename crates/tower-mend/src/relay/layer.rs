use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::timeout;
use tower_mend_core::BoxError;
use tower_mend_core::service::{
    BoxFuture, Layer, Reply, RequestSlot, Service, boxed_body, into_event_body, ready_and_call,
};
use tower_mend_wire::{Dialect, endpoint};

use super::{RelayBody, response};
use crate::{ClassifiedData, RequestBody};

/// The request goes down unbuffered, since the limit on its size is set beneath.
type AnyRequest = Request<UnsyncBoxBody<Bytes, BoxError>>;

/// Gives plain bytes and no error, for a proxy or for an SDK that takes a Tower service.
///
/// A failure before the head becomes the provider's own error response, with
/// `x-should-retry: false` once the stack's tries are spent. A later one becomes the dialect's
/// error event. While the layers beneath wait or reconnect, the caller gets keep-alives.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_mend::{MendLayer, RelayLayer};
/// use tower_mend_test::{Api, Provider, Step};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let provider = Provider::new("Hello.").script(|_| Step::overloaded());
/// let mend = MendLayer::new().backoff(|backoff| backoff.tries(3));
/// let proxy = ServiceBuilder::new().layer(RelayLayer::new()).layer(mend).service(provider);
///
/// let Ok(response) = proxy.send(Api::Anthropic.streaming_request("Hi")).await;
/// assert_eq!(response.status(), 529);
/// assert_eq!(response.headers()["x-should-retry"], "false");
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RelayLayer {
    commit_after: Duration,
    keep_alive: Duration,
}

impl RelayLayer {
    /// Times that suit proxies which give up after a minute of silence.
    pub fn new() -> Self {
        Self {
            commit_after: Duration::from_secs(45),
            keep_alive: Duration::from_secs(15),
        }
    }

    /// How long a streaming call may go without a head before it gets a 200 and keep-alives: 45 s
    /// by default. From then on, a failure is an error event.
    #[must_use]
    pub fn commit_after(mut self, time: Duration) -> Self {
        self.commit_after = time;
        self
    }

    /// The silence after which a stream gets a keep-alive: 15 s by default, and at least 1 ms.
    #[must_use]
    pub fn keep_alive(mut self, interval: Duration) -> Self {
        self.keep_alive = interval.max(Duration::from_millis(1));
        self
    }
}

impl Default for RelayLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Stack<AnyRequest>> Layer<S> for RelayLayer {
    type Service = Relay;

    fn layer(&self, inner: S) -> Relay {
        let stack = Arc::new(inner);
        Relay {
            times: self.clone(),
            stack,
        }
    }
}

/// Any service that Relay can sit on. The request is a parameter because the compiler cannot
/// prove a future `Send` that names `BoxError` in its service's type.
#[diagnostic::on_unimplemented(
    message = "`RelayLayer` must be above the other tower-mend layers",
    label = "beneath it is `{Self}`, which is not a tower-mend stack",
    note = "put `.layer(RelayLayer::new())` first, before `MendLayer` or the layers that end with `ClassifyLayer`",
    note = "a layer of your own between them must be `Clone + Send + Sync`, and pass on any request body and the events"
)]
pub trait Stack<R>: Send + Sync + 'static {
    fn send(self: Arc<Self>, request: R) -> BoxFuture<'static, Reply>;
}

#[diagnostic::do_not_recommend]
impl<S, R, B> Stack<R> for S
where
    R: Send + 'static,
    S: Service<R, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
{
    fn send(self: Arc<Self>, request: R) -> BoxFuture<'static, Reply> {
        Box::pin(async move { Ok(ready_and_call(&*self, request).await?.map(into_event_body)) })
    }
}

/// The service of [`RelayLayer`].
#[derive(Clone)]
pub struct Relay {
    times: RelayLayer,
    stack: Arc<dyn Stack<AnyRequest>>,
}

impl Relay {
    /// Sends one request. The service is always ready, so this is all it takes.
    pub fn send<B: RequestBody>(&self, request: Request<B>) -> RelayFuture {
        let (mut head, body) = request.into_parts();
        let (slot, times) = (RequestSlot::default(), self.times.clone());
        // A request whose body is refused never shows in the slot.
        let by_head = Dialect::named_by(&head);
        head.extensions.insert(slot.clone());
        let request = Request::from_parts(head, boxed_body(body));
        let mut reply = self.stack.clone().send(request);
        RelayFuture(Box::pin(async move {
            let respond = |reply: Reply| match reply {
                Ok(response) => response::passed(response, dialect(&slot, true), times.keep_alive),
                Err(failure) => response::failed(failure, dialect(&slot, false).or(by_head)),
            };
            let in_time = timeout(times.commit_after, &mut reply).await;
            let mut response = match (in_time, dialect(&slot, true)) {
                (Err(_), Some(dialect)) => response::committed(reply, dialect, times.keep_alive),
                (Err(_), None) => respond(reply.await),
                (Ok(reply), _) => respond(reply),
            };
            if let Some(request) = slot.0.get() {
                response
                    .extensions_mut()
                    .insert(request.call.handle().clone());
            }
            Ok(response)
        }))
    }
}

fn dialect(slot: &RequestSlot, only_if_streaming: bool) -> Option<Dialect> {
    let request = slot
        .0
        .get()
        .filter(|request| !only_if_streaming || endpoint::is_streaming(request))?;
    request.dialect()
}

tower_mend_core::always_ready!(Relay, RelayBody, Infallible, RelayFuture);

tower_mend_core::opaque_debug!(Relay, times);

tower_mend_core::opaque_future! {
    /// The future of [`Relay`]. Dropping it ends the call.
    RelayFuture -> Result<Response<RelayBody>, Infallible>
}
