use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_mend_core::BoxError;
use tower_mend_core::service::Service;

use crate::{Failure, FailureKind};

/// A reqwest 0.13 client as the HTTP client beneath a stack.
///
/// Its proxies, TLS, default headers and timeouts apply to each attempt. Its errors lose their URL,
/// which may hold a key. It cannot send a body twice, so every retry is the stack's and is reported.
///
/// Build the client with redirects off: reqwest would take `x-api-key` along to another host.
///
/// ```no_run
/// use reqwest::redirect::Policy;
/// use tower::ServiceBuilder;
/// use tower_mend::{MendLayer, ReqwestClient};
///
/// let http = reqwest::Client::builder().redirect(Policy::none()).build()?;
/// let client = ServiceBuilder::new().layer(MendLayer::new()).service(ReqwestClient::new(http));
/// # Ok::<(), reqwest::Error>(())
/// ```
#[derive(Clone)]
pub struct ReqwestClient(reqwest::Client);

impl ReqwestClient {
    /// Sends requests with `client`.
    pub fn new(client: reqwest::Client) -> Self {
        Self(client)
    }
}

impl<B> Service<Request<B>> for ReqwestClient
where
    B: Body + Send + Sync + 'static,
    B::Data: Into<Bytes>,
    B::Error: Into<BoxError>,
{
    type Response = Response<reqwest::Body>;
    type Error = Failure;
    type Future = ReqwestFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ReqwestFuture {
        let request = reqwest::Request::try_from(request.map(reqwest::Body::wrap));
        let sent = request.map(|request| self.0.execute(request));
        ReqwestFuture(Box::pin(async move {
            Ok(sent.map_err(failure)?.await.map_err(failure)?.into())
        }))
    }
}

// Leaves out the client, whose default headers and proxies may hold keys.
tower_mend_core::opaque_debug!(ReqwestClient);

pub(super) fn failure(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let (kind, summary) = if error.is_builder() {
        let summary = "reqwest refused the URL; check that it begins with `https://` or `http://`";
        (FailureKind::InvalidRequest, summary)
    } else if error.is_redirect() {
        let summary = "reqwest could not follow a redirect; check the URL";
        (FailureKind::InvalidRequest, summary)
    } else if error.is_timeout() {
        (FailureKind::Transport, "reqwest's timeout passed")
    } else {
        return Failure::from(BoxError::from(error));
    };
    Failure::new(kind, summary).with_source(error)
}

tower_mend_core::opaque_future! {
    /// The future of [`ReqwestClient`].
    ReqwestFuture -> Result<Response<reqwest::Body>, Failure>
}
