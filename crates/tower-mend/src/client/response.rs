use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use tower_mend_core::BoxError;

use super::pool::PoolUse;
use crate::Failure;

#[cfg(feature = "client")]
type Incoming = tower_http::decompression::DecompressionBody<hyper::body::Incoming>;
#[cfg(not(feature = "client"))]
type Incoming = hyper::body::Incoming;

tower_mend_core::opaque_future! {
    /// The future of [`HttpClient`](crate::HttpClient).
    HttpFuture -> Result<Response<HttpBody>, Failure>
}

/// The response body of [`HttpClient`](crate::HttpClient).
pub struct HttpBody {
    pub(super) body: Pin<Box<Incoming>>,
    pub(super) lease: PoolUse,
}

impl Body for HttpBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let polled = self.body.as_mut().poll_frame(cx);
        match polled {
            Poll::Pending => self.lease.waiting(),
            Poll::Ready(Some(Err(_))) => self.lease.retire_pool(),
            Poll::Ready(_) => self.lease.answered(),
        }
        polled.map_err(broken)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn broken(error: impl Into<BoxError>) -> Failure {
    Failure::from(error.into())
}

impl fmt::Debug for HttpBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HttpBody")
    }
}
