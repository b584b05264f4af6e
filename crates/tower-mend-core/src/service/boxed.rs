//! Any stack behind one type.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower::Service;
use tower::timeout::error::Elapsed;

use super::{ClassifiedData, Next, RequestBody, ResponseFuture, into_event_body, ready_and_call};
use crate::BoxError;
use crate::failure::{Failure, FailureKind};

/// The body that a hand-built stack is given, whatever its caller's was.
pub type BoxedBody = UnsyncBoxBody<Bytes, Failure>;

/// A stack of our own handlers, or any Tower service around one.
#[derive(Clone)]
pub enum AnyStack {
    /// The call opens here.
    Handlers(Next),
    /// The call opens inside, at the outermost of our layers.
    Service(Arc<dyn Fn(Request<BoxedBody>) -> ResponseFuture + Send + Sync>),
}

impl AnyStack {
    /// Boxes `service`, which has `ClassifyLayer` in it.
    pub fn from_service<S, B>(service: S) -> Self
    where
        S: Service<Request<BoxedBody>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
    {
        Self::Service(Arc::new(move |request| {
            let service = service.clone();
            ResponseFuture(Box::pin(async move {
                let reply = ready_and_call(&service, request).await;
                Ok(reply.map_err(name_timeout)?.map(into_event_body))
            }))
        }))
    }

    /// Starts `request` on its way through the stack.
    pub fn enter<B: RequestBody>(&self, request: Request<B>) -> ResponseFuture {
        match self {
            Self::Handlers(stack) => stack.enter(request),
            Self::Service(send) => send(request.map(boxed_body)),
        }
    }
}

/// Any request body as one type.
pub fn boxed_body<E: From<BoxError> + 'static>(body: impl RequestBody) -> UnsyncBoxBody<Bytes, E> {
    body.map_frame(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
        .map_err(|error| E::from(error.into()))
        .boxed_unsync()
}

/// An error from above the call has no report, and would otherwise count as a broken connection.
fn name_timeout(failure: Failure) -> Failure {
    let is_elapsed = failure.source().is_some_and(<dyn Error>::is::<Elapsed>);
    if !is_elapsed || !failure.report().attempts.is_empty() {
        return failure;
    }
    let summary = "no response came within the stack's `Timeout`";
    Failure::new(FailureKind::LimitExceeded, summary).with_source(Elapsed::new())
}

impl fmt::Debug for AnyStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
