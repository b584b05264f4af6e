//! A stack as a middleware of reqwest-middleware.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Extensions, Request, Response};
use http_body_util::Full;
use reqwest_middleware::{ClientWithMiddleware, Error, Middleware, Next};
use tower_mend_core::BoxError;
use tower_mend_core::service::{BoxFuture, Layer, Service};

use super::client::failure;
use super::execute::{into_http, into_reqwest};
use crate::{Failure, Mend, MendLayer};

/// A stack as the last middleware of a reqwest-middleware 0.5 client.
///
/// A continuation is sent after the response has been handed over, when the rest of the chain can
/// no longer be called. So this sends with a client of its own, and **a middleware that is added
/// after it never runs**. Put those that must see each attempt, such as a signer, in that client.
///
/// As with reqwest, an error status is a response, and it has the [`Failure`] in its extensions.
/// Any other failure is inside `Error::Middleware` or, in mid-stream, inside the body's error.
/// A `Call` or a `Route` can be given to a request with `with_extension`.
///
/// ```no_run
/// use tower_mend::{MendLayer, MendMiddleware};
///
/// let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
/// let mend = MendMiddleware::new(&MendLayer::new(), http.clone());
/// let client = reqwest_middleware::ClientBuilder::new(http).with(mend).build();
/// # Ok::<(), reqwest::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MendMiddleware(Mend);

impl MendMiddleware {
    /// Sends each attempt with `client`, which may have middleware of its own.
    pub fn new(layer: &MendLayer, client: impl Into<ClientWithMiddleware>) -> Self {
        Self(layer.layer(Beneath(client.into())))
    }
}

#[async_trait::async_trait]
impl Middleware for MendMiddleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        _: Next<'_>,
    ) -> Result<reqwest::Response, Error> {
        let (mut request, url) = into_http(request).map_err(Error::middleware)?;
        request.extensions_mut().extend(extensions.clone());
        match self.0.send(request).await {
            Ok(response) => Ok(into_reqwest(response, url)),
            Err(failure) => Ok(into_reqwest(providers_own(failure)?, url)),
        }
    }
}

/// The error response that the provider gave, if it gave one.
fn providers_own(failure: Failure) -> Result<Response<Full<Bytes>>, Error> {
    let Some(status) = failure.status().filter(|_| !failure.details().in_stream) else {
        return Err(Error::middleware(failure));
    };
    let mut response = Response::new(Full::new(failure.body().clone()));
    (*response.status_mut(), *response.headers_mut()) = (status, failure.headers().clone());
    // The body may have been capped.
    response.headers_mut().remove(CONTENT_LENGTH);
    response.headers_mut().remove(TRANSFER_ENCODING);
    response.extensions_mut().insert(failure);
    Ok(response)
}

#[derive(Clone)]
struct Beneath(ClientWithMiddleware);

impl Service<Request<Full<Bytes>>> for Beneath {
    type Response = Response<reqwest::Body>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        let client = self.0.clone();
        Box::pin(async move {
            let mut extensions = request.extensions().clone();
            // A signer can read a body of bytes, but not a wrapped one.
            let request = request.map(|body| body.into_inner().unwrap_or_default());
            let request = request.try_into().map_err(failure)?;
            match client
                .execute_with_extensions(request, &mut extensions)
                .await
            {
                Ok(response) => Ok(response.into()),
                Err(Error::Reqwest(error)) => Err(failure(error)),
                Err(Error::Middleware(error)) => Err(match error.downcast::<Failure>() {
                    Ok(failure) => failure,
                    Err(error) => BoxError::from(error).into(),
                }),
            }
        })
    }
}
