use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;

use super::exchange::RecordedRequest;
use super::record::record;
use super::redactor::Redactor;
use super::replay::replay;
use super::{CassetteLayer, ResponseBody};
use crate::transport::{BoxError, Client, buffer};

/// An HTTP client that records or replays. Made by [`CassetteLayer`].
///
/// It is always ready; the client beneath is readied for each request that reaches it.
#[derive(Clone)]
pub struct Cassette {
    layer: Arc<CassetteLayer>,
    client: Option<Client>,
}

impl Cassette {
    pub(super) fn new(layer: CassetteLayer, client: Option<Client>) -> Self {
        Self {
            layer: Arc::new(layer),
            client,
        }
    }

    async fn answer(self, request: Request<Bytes>) -> Result<Response<ResponseBody>, BoxError> {
        let store = &self.layer.store;
        let mut secrets = self.layer.secrets.clone();
        secrets.learn_from_request(&request);

        let (method, path) = (request.method().as_str(), request.uri().path());
        let body = request.body();
        let redactor = Redactor::default()
            .and(&secrets.credentials)?
            .and(&secrets.suspects)?;
        let (clean_path, clean_body) = (redactor.redact_str(path), redactor.redact(body));
        let wanted = RecordedRequest::new(method, &clean_path, &clean_body);
        let recorded = store.play(&wanted).or_else(|| {
            // The stand-in key of a replay may occur in the prompt, where the real key did not. The
            // recording then matches only the unredacted request.
            let changed = clean_path != path || clean_body != *body;
            changed.then(|| store.play(&RecordedRequest::new(method, path, body)))?
        });
        match (recorded, &self.client) {
            (Some(exchange), _) => replay(exchange, self.layer.timed).await,
            (None, Some(client)) => record(&self.layer, client, request, wanted, secrets).await,
            (None, None) => Err(store.miss(&wanted).into()),
        }
    }
}

impl<B> tower_service::Service<Request<B>> for Cassette
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (this, request) = (self.clone(), buffer(request));
        Box::pin(async move { this.answer(request.await?).await })
    }
}

impl fmt::Debug for Cassette {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cassette")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}
