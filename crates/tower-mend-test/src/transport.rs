//! The erased client and body that the cassette and fault layers share.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use sync_wrapper::SyncWrapper;
use tower_service::Service;

const LARGEST_REQUEST: usize = 128 << 20;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Reply = BoxFuture<'static, Result<Response<ResponseBody>, BoxError>>;
pub(crate) type Client = Arc<dyn Fn(Request<Bytes>) -> Reply + Send + Sync>;

pub(crate) fn erase<S, B>(service: S) -> Client
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    Arc::new(move |request| {
        let mut service = service.clone();
        Box::pin(async move {
            let ready = poll_fn(|cx| service.poll_ready(cx));
            ready.await.map_err(Into::into)?;
            let response = service.call(request.map(Full::new));
            let response = response.await.map_err(Into::into)?;
            Ok(response.map(ResponseBody::new))
        })
    })
}

pub(crate) fn buffer<B>(request: Request<B>) -> BoxFuture<'static, Result<Request<Bytes>, BoxError>>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_REQUEST).collect();
    Box::pin(body.map(|body| match body {
        Ok(body) => Ok(Request::from_parts(head, body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => {
            let problem = format!("the request's body is larger than {LARGEST_REQUEST} bytes");
            Err(io::Error::new(io::ErrorKind::InvalidInput, problem).into())
        }
        Err(error) => Err(error),
    }))
}

/// The body of a response that was recorded, replayed or given a fault.
pub struct ResponseBody {
    inner: SyncWrapper<UnsyncBoxBody<Bytes, BoxError>>,
    /// Kept here because a `SyncWrapper` cannot be asked through `&self`.
    ended: bool,
}

impl ResponseBody {
    pub(crate) fn new(
        body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        let ended = body.is_end_stream();
        Self {
            inner: SyncWrapper::new(body.map_err(Into::into).boxed_unsync()),
            ended,
        }
    }

    pub(crate) fn from_frames(
        frames: impl Stream<Item = Result<Frame<Bytes>, BoxError>> + Send + 'static,
    ) -> Self {
        Self::new(StreamBody::new(frames.fuse()))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(self.inner.get_mut()).poll_frame(cx);
        self.ended = self.inner.get_mut().is_end_stream();
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
