//! A layer that signs each attempt with a token that expires.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use ring::hmac;
use tokio::sync::Mutex;
use tower::{BoxError, Service, ServiceExt};

/// Fetches a new token. An error that is a `Failure` keeps its kind; any other is `Transport`.
type Issue = dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// The token in use, shared by every call.
pub(crate) struct Tokens {
    current: Mutex<Option<String>>,
    issue: Box<Issue>,
}

impl Tokens {
    pub(crate) fn new<F>(issue: impl Fn() -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Arc::new(Self {
            current: Mutex::default(),
            issue: Box::new(move || Box::pin(issue())),
        })
    }

    /// A token other than `refused`. Calls that were refused together share one refresh.
    async fn get(&self, refused: Option<&String>) -> Result<String, BoxError> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|&token| Some(token) != refused) {
            Some(token) => Ok(token.clone()),
            None => Ok(current.insert((self.issue)().await?).clone()),
        }
    }
}

/// Signs each request, and sends it once more with a new token after a 401.
#[derive(Clone)]
pub(crate) struct Signer<S> {
    pub(crate) inner: S,
    pub(crate) tokens: Arc<Tokens>,
}

impl<S, B> Service<Request<Full<Bytes>>> for Signer<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Send,
{
    type Response = Response<B>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<B>, BoxError>>;

    /// The inner service is readied for each send.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        let Self { inner, tokens } = self.clone();
        Box::pin(async move {
            let token = tokens.get(None).await?;
            let first = inner.clone().oneshot(sign(request.clone(), &token).await?);
            let response = first.await.map_err(Into::into)?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            drop(response);
            let token = tokens.get(Some(&token)).await?;
            let second = inner.oneshot(sign(request, &token).await?);
            second.await.map_err(Into::into)
        })
    }
}

async fn sign(
    mut request: Request<Full<Bytes>>,
    token: &str,
) -> Result<Request<Full<Bytes>>, BoxError> {
    let body = request.body().clone().collect().await?.to_bytes();
    let signature = signature(token, request.method(), request.uri(), &body);
    let mut value = HeaderValue::try_from(signature)?;
    value.set_sensitive(true);
    request.headers_mut().insert("x-signature", value);
    Ok(request)
}

/// HMAC-SHA256 of the method, the path and the body, in hexadecimal.
pub(crate) fn signature(token: &str, method: &Method, uri: &Uri, body: &[u8]) -> String {
    let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()));
    mac.update(format!("{method} {}\n", uri.path()).as_bytes());
    mac.update(body);
    let tag = mac.sign();
    let digits = tag.as_ref().iter().map(|byte| format!("{byte:02x}"));
    digits.collect()
}
