//! The Tower shell that every layer shares.
//!
//! A layer is a [`Handler`]: an async function from a buffered request to a response, given the
//! [`Next`] stage. [`shell!`](crate::shell) makes a Tower service of it.

mod boxed;
mod entry;
mod foreign;
mod order;
mod shell;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use http::{Request, Response};
pub use tower::{Layer, Service};

pub use self::boxed::{AnyStack, BoxedBody, boxed_body};
pub use self::entry::{RequestBody, RequestSlot, ResponseFuture, admit_above, enter};
pub use self::foreign::{
    ClassifiedData, PutRelayLayerAboveAndClassifyLayerBeneath, into_event_body, ready_and_call,
};
use crate::call::CallLayer;
use crate::failure::Failure;
pub use crate::request::LayerOrder;
use crate::request::Outgoing;
use crate::stream::EventBody;

/// What every stage gives.
pub type Reply = Result<Response<EventBody>, Failure>;

/// A boxed future that can move between threads.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The work of one layer.
pub trait Handler: Send + Sync + 'static {
    /// Where the layer must be among the others, if that matters.
    const ORDER: Option<LayerOrder> = None;

    /// Answers `request`, usually by sending it to `next`.
    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply>;

    /// The settings of a call that this layer opens.
    fn call_settings(&self) -> Option<&CallLayer> {
        None
    }
}

/// A layer with everything beneath it.
pub trait Stage: Send + Sync + 'static {
    /// Answers `request`.
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Reply>;

    /// The settings of a call that this stage opens.
    fn call_settings(&self) -> Option<&CallLayer> {
        None
    }
}

/// The rest of the stack.
#[derive(Clone)]
pub struct Next(Arc<dyn Stage>);

impl Next {
    /// A stack that is just `stage`.
    pub fn new(stage: impl Stage) -> Self {
        Self(Arc::new(stage))
    }

    /// This stack with `handler` on top, and no Tower boundary between them.
    #[must_use]
    pub fn under(self, handler: impl Handler) -> Self {
        Self::new(Stacked(handler, self))
    }

    /// Starts a caller's `request` on its way through the stack.
    pub fn enter<B: RequestBody>(&self, request: Request<B>) -> ResponseFuture {
        enter(self, request)
    }

    /// Sends `request` down.
    pub fn send(&self, request: Outgoing) -> BoxFuture<'_, Reply> {
        self.0.send(request)
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A Tower service of ours.
pub trait Shell {
    /// The stack inside it.
    fn into_stack(self) -> Next;
}

struct Stacked<H>(H, Next);

impl<H: Handler> Stage for Stacked<H> {
    fn send(&self, mut request: Outgoing) -> BoxFuture<'_, Reply> {
        if let Some(place) = H::ORDER {
            let above = request.directives.above.replace(place);
            if let Some(above) = above.filter(|above| *above > place) {
                return Box::pin(std::future::ready(Err(order::misordered(above, place))));
            }
        }
        self.0.handle(request, &self.1)
    }

    fn call_settings(&self) -> Option<&CallLayer> {
        self.0.call_settings()
    }
}

#[doc(hidden)]
pub mod macro_support {
    pub use bytes::Bytes;
    pub use http::{Request, Response};
    pub use http_body::Body;
    pub use http_body_util::Full;
}
