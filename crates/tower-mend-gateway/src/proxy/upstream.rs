//! A provider, the requests that are meant for it, and the stack that they go through.

use std::cell::LazyCell;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, StatusCode};
use http_body_util::Full;
use serde::Deserialize;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;
use tower_mend::{HttpClient, MendLayer, Prices, Relay, RelayLayer, Replicas};
use tower_mend_core::call::LimitValues;
use tower_mend_wire::endpoint;

use super::coalesce::Coalesced;
use super::forward::{BaseUrl, returned};
use super::refusal::Refusal;
use super::repeats::Repeatable;
use super::supervised::Supervised;
use crate::settings::UpstreamSettings;

pub(super) struct Upstream {
    url: BaseUrl,
    /// Empty, or a path with no slash at its end.
    prefix: String,
    models: Vec<String>,
    layer: MendLayer,
    request_bytes: usize,
    prices: Option<Arc<Prices>>,
    sender: Sender,
}

enum Sender {
    Stack(Relay),
    NoLayers(HttpClient),
}

impl Upstream {
    /// An upstream that takes every request. With no `relay`, they go through no layers at all.
    pub(super) fn new(
        url: &str,
        layer: MendLayer,
        relay: Option<&RelayLayer>,
        http2: bool,
    ) -> Result<Self, BoxError> {
        let mut request_bytes = 0;
        let layer = layer.limits(|limits| {
            request_bytes = LimitValues::from(limits).request_bytes;
            limits
        });
        let client = HttpClient::new().http2_only(http2);
        let sender = match relay {
            Some(relay) => Sender::Stack(
                ServiceBuilder::new()
                    .layer(relay)
                    .layer_fn(Supervised::new)
                    .layer(&layer)
                    .layer(DecompressionLayer::new())
                    .map_response(returned)
                    .service(client),
            ),
            None => Sender::NoLayers(client),
        };
        Ok(Self {
            url: BaseUrl::parse(url)?,
            prefix: String::new(),
            models: Vec::new(),
            layer,
            request_bytes,
            prices: None,
            sender,
        })
    }

    pub(super) fn configured(
        settings: &UpstreamSettings,
        relay: Option<&RelayLayer>,
        replicas: Option<Replicas>,
    ) -> Result<Self, BoxError> {
        let config = &settings.config;
        let layer = replicas
            .into_iter()
            .fold(config.layer()?, MendLayer::replicas);
        let prefix = settings.prefix.as_deref().unwrap_or("/");
        if !prefix.starts_with('/') {
            return Err("its `prefix` must start with a slash".into());
        }
        if settings
            .models
            .iter()
            .any(|model| model.trim_end_matches('*').contains('*'))
        {
            return Err("a `*` can stand only at the end of one of its `models`".into());
        }
        Ok(Self {
            prefix: prefix.trim_end_matches('/').to_owned(),
            models: settings.models.clone(),
            prices: (!config.prices.is_empty()).then(|| Arc::new(config.prices())),
            ..Self::new(&settings.url, layer, relay, settings.http2)?
        })
    }

    pub(super) fn layer(&self) -> &MendLayer {
        &self.layer
    }

    pub(super) fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    pub(super) fn prices(&self) -> Option<Arc<Prices>> {
        self.prices.clone()
    }

    pub(super) async fn send(&self, mut request: Request<Bytes>) -> Response {
        match &self.sender {
            Sender::Stack(relay) => {
                if let Some(repeatable) = Repeatable::of(&request) {
                    request.extensions_mut().insert(repeatable);
                }
                let Ok(response) = relay.send(request.map(Full::new)).await;
                response.map(|body| Body::new(Coalesced::new(body)))
            }
            Sender::NoLayers(client) => {
                match client.clone().oneshot(request.map(Full::new)).await {
                    Ok(response) => returned(response).map(Body::new),
                    Err(failure) => (StatusCode::BAD_GATEWAY, failure.to_string()).into_response(),
                }
            }
        }
    }

    fn path_beneath_prefix<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.prefix)?;
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    }

    fn serves(&self, model: &str) -> bool {
        self.models.iter().any(|name| match name.strip_suffix('*') {
            Some(start) => model.starts_with(start),
            None => model == name,
        })
    }
}

/// Finds the first upstream that takes the request, and aims `head` at it.
pub(super) fn choose<'a>(
    upstreams: &'a [Upstream],
    head: &mut Parts,
    body: &[u8],
) -> Result<&'a Upstream, Refusal> {
    let target = head.uri.clone();
    let model = LazyCell::new(|| model_of(target.path(), body));
    let chosen = upstreams.iter().find_map(|upstream| {
        let path = upstream.path_beneath_prefix(target.path())?;
        let serves = |model| upstream.serves(model);
        (upstream.models.is_empty() || model.as_deref().is_some_and(serves))
            .then_some((upstream, path))
    });
    let none = "none of the gateway's upstreams takes this path and model";
    let (upstream, path) = chosen.ok_or(Refusal::new(StatusCode::NOT_FOUND, none))?;
    let too_long = |_| Refusal::new(StatusCode::URI_TOO_LONG, "the request's target is too long");
    upstream.url.aim(head, path).map_err(too_long)?;
    Ok(upstream)
}

fn model_of(path: &str, body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        model: String,
    }

    match endpoint::model_in_path(path) {
        Some(place) => Some(path[place].to_owned()),
        None => Some(serde_json::from_slice::<Named>(body).ok()?.model),
    }
}
