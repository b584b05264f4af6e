//! The response future, which decides from the headers whether to decode.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response};
use pin_project_lite::pin_project;

use crate::body::Content;
use crate::{Decoder, SseBody};

pin_project! {
    /// The response future of [`Sse`](crate::Sse).
    pub struct ResponseFuture<F> {
        #[pin]
        inner: F,
        max_event_bytes: usize,
    }
}

impl<F> ResponseFuture<F> {
    pub(crate) fn new(inner: F, max_event_bytes: usize) -> Self {
        Self {
            inner,
            max_event_bytes,
        }
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<SseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx))?;
        let content = content_of(response.headers());
        let decoder = Decoder::new().max_event_bytes(*this.max_event_bytes);
        Poll::Ready(Ok(
            response.map(|body| SseBody::with_decoder(body, decoder, content))
        ))
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

fn content_of(headers: &HeaderMap) -> Content {
    let is_compressed = |coding| !is(coding, "identity") && !is(coding, "");
    if !headers
        .get(CONTENT_TYPE)
        .is_some_and(|media| is(media, "text/event-stream"))
    {
        Content::Other
    } else if headers.get_all(CONTENT_ENCODING).iter().any(is_compressed) {
        Content::Compressed
    } else {
        Content::Events
    }
}

/// Compares a header's value, leaving aside parameters, case and spacing.
fn is(value: &HeaderValue, expected: &str) -> bool {
    let bare = value
        .as_bytes()
        .split(|&byte| byte == b';')
        .next()
        .unwrap_or_default();
    bare.trim_ascii().eq_ignore_ascii_case(expected.as_bytes())
}
