//! The way out to a service that is not ours.

use std::any::Any;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tower::Service;
use tower_mend_wire::event::Event;

use super::{BoxFuture, Next, Reply, Stage};
use crate::BoxError;
use crate::failure::Failure;
use crate::request::Outgoing;
use crate::stream::{EventBody, Polled, Source};

/// The `Data` of a response body that has been through `ClassifyLayer`: only [`Event`].
#[diagnostic::on_unimplemented(
    message = "this layer needs `ClassifyLayer` beneath it, and any `RelayLayer` above it",
    label = "the service beneath gives `{Self}`, not classified events",
    note = "add `.layer(ClassifyLayer::new())` after the other tower-mend layers, or use `MendLayer`",
    note = "`RelayLayer` goes above the other layers; decompression and signing go beneath `ClassifyLayer`"
)]
pub trait ClassifiedData: PutRelayLayerAboveAndClassifyLayerBeneath {}

/// Seals [`ClassifiedData`].
///
/// For some stacks the compiler shows no message of ours, only the unmet bounds. So the name says
/// what to do.
#[diagnostic::on_unimplemented(
    message = "this layer needs `ClassifyLayer` beneath it, and any `RelayLayer` above it"
)]
pub trait PutRelayLayerAboveAndClassifyLayerBeneath {
    /// The event itself.
    fn into_event(self) -> Event;
}

impl ClassifiedData for Event {}

#[doc(hidden)]
impl PutRelayLayerAboveAndClassifyLayerBeneath for Event {
    fn into_event(self) -> Event {
        self
    }
}

/// Readies a clone of `service` only now, after any wait, so that no permit is held meanwhile.
pub async fn ready_and_call<S, R>(service: &S, request: R) -> Result<S::Response, Failure>
where
    S: Service<R, Error: Into<BoxError>> + Clone,
{
    let failure = |error: S::Error| Failure::from(error.into());
    let mut service = service.clone();
    let ready = poll_fn(|cx| service.poll_ready(cx).map_err(failure));
    ready.await?;
    service.call(request).await.map_err(failure)
}

impl Next {
    /// A stack that is any Tower service with `ClassifyLayer` in it.
    pub fn from_service<S, B>(service: S) -> Self
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
    {
        Self::new(Foreign(service))
    }
}

struct Foreign<S>(S);

impl<S, B> Stage for Foreign<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
{
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Reply> {
        Box::pin(async move {
            let response = ready_and_call(&self.0, request.into_carrying_request()).await?;
            Ok(response.map(into_event_body))
        })
    }
}

/// `body` itself if it is ours, or else a wrapper around it.
pub fn into_event_body<B>(mut body: B) -> EventBody
where
    B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
{
    match (&mut body as &mut dyn Any).downcast_mut() {
        Some(ours) => std::mem::take(ours),
        None => EventBody::from_source(ForeignBody(Box::pin(body))),
    }
}

struct ForeignBody<B>(Pin<Box<B>>);

impl<B> Source for ForeignBody<B>
where
    B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
{
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        while let Some(frame) = ready!(self.0.as_mut().poll_frame(cx)) {
            let frame = frame.map_err(|error| Failure::from(error.into()))?;
            if let Ok(data) = frame.into_data() {
                return Poll::Ready(Some(Ok(data.into_event())));
            }
        }
        Poll::Ready(None)
    }
}
