//! A provider, the requests that are meant for it, and the stack that they go through.

use std::cell::LazyCell;
use std::env;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};
use http_body_util::Full;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;
use tower_mend::config::RouteConfig;
use tower_mend::{HttpClient, MendLayer, Prices, Probe, Relay, RelayLayer, ResumableLayer};
use tower_mend_classify::HeldSecrets;
use tower_mend_core::call::LimitValues;
use tower_mend_wire::{endpoint, stored};

use super::Shared;
use super::coalesce::Coalesced;
use super::forward::{BaseUrl, for_caller};
use super::refusal::Refusal;
use super::supervised::Supervised;
use crate::settings::{UpstreamSettings, secret_parameters};

pub(super) struct Upstream {
    url: BaseUrl,
    /// Empty, or a path with no slash at its end.
    prefix: String,
    models: Vec<String>,
    headers: HeaderMap,
    has_keys: bool,
    /// Whether its provider, or its stack after translating, can have stored a Responses answer.
    may_hold_responses: bool,
    secrets: Option<HeldSecrets>,
    pub(super) layer: MendLayer,
    pub(super) limits: LimitValues,
    pub(super) prices: Option<Arc<Prices>>,
    client: HttpClient,
    http2: bool,
    /// `None` if requests go through no layers at all.
    stack: Option<Relay>,
}

impl Upstream {
    /// An upstream that takes every request.
    pub(super) fn single(url: &str, layer: MendLayer) -> Result<Self, BoxError> {
        let (url, relay) = (BaseUrl::parse(url, None)?, RelayLayer::new());
        Self::new(url, layer, Some(&relay), None, HttpClient::new())
    }

    fn new(
        url: BaseUrl,
        layer: MendLayer,
        relay: Option<&RelayLayer>,
        resumable: Option<&ResumableLayer>,
        client: HttpClient,
    ) -> Result<Self, BoxError> {
        check_client(&client, &url.to_string())?;
        let mut limits = LimitValues::default();
        let layer = layer.limits(|set| {
            limits = set.into();
            set
        });
        let stack = relay.map(|relay| {
            let supervised = ServiceBuilder::new()
                .layer_fn(Supervised)
                .layer(&layer)
                .layer(DecompressionLayer::new())
                .map_response(for_caller)
                .service(client.clone());
            match resumable {
                Some(resumable) => relay.layer(resumable.layer(supervised)),
                None => relay.layer(supervised),
            }
        });
        Ok(Self {
            secrets: held_secrets(&url.to_string(), []),
            may_hold_responses: true,
            url,
            prefix: String::new(),
            models: Vec::new(),
            headers: HeaderMap::new(),
            has_keys: false,
            layer,
            limits,
            prices: None,
            client,
            http2: false,
            stack,
        })
    }

    /// After a reload, the one of `previous` that this replaces hands on its connections, circuits
    /// and pauses.
    pub(super) fn configured(
        settings: &UpstreamSettings,
        relay: Option<&RelayLayer>,
        resumable: Option<&ResumableLayer>,
        shared: &Shared,
        previous: &[Self],
    ) -> Result<Self, BoxError> {
        let prefix = settings.prefix.as_deref().unwrap_or("/");
        if !prefix.starts_with('/') {
            return Err("its `prefix` must start with a slash".into());
        }
        let prefix = prefix.trim_end_matches('/');
        let has_inner_star = |model: &String| model.trim_end_matches('*').contains('*');
        if settings.models.iter().any(has_inner_star) {
            return Err("a `*` can stand only at the end of one of its `models`".into());
        }
        let url = BaseUrl::parse(&settings.url, settings.own.dialect)?;
        let takes_the_same = |old: &&Self| old.prefix == prefix && old.models == settings.models;
        let replaced = previous.iter().find(takes_the_same);
        let replaced = replaced.or_else(|| previous.iter().find(|old| old.url == url));

        let mut layer =
            layer_for(settings, &url)?.continuation(|it| it.store(shared.store.clone()));
        if let Some(replicas) = &shared.replicas {
            layer = layer.replicas(replicas.clone());
        }
        if let Some(old) = replaced {
            layer = layer.sharing_state_with(&old.layer);
        }
        let client = match replaced.filter(|old| old.http2 == settings.http2) {
            Some(old) => old.client.clone(),
            None => HttpClient::new().http2_only(settings.http2),
        };
        let config = &settings.config;
        for url in config.routes.iter().flat_map(|route| &route.url) {
            check_client(&client, url)?;
        }
        Ok(Self {
            prefix: prefix.to_owned(),
            models: settings.models.clone(),
            headers: settings.own.header_map()?,
            has_keys: settings.replaces_callers_key(),
            may_hold_responses: settings.own.dialect.is_some()
                || !stored::is_absent_at(&url.to_string().parse()?),
            secrets: held_secrets(&settings.url, config.routes.iter().chain([&settings.own])),
            prices: (!config.prices.is_empty()).then(|| Arc::new(config.prices())),
            http2: settings.http2,
            ..Self::new(url, layer, relay, resumable, client)?
        })
    }

    pub(super) async fn probe(&self) -> Vec<Probe> {
        let mut address = self.url.route();
        for (name, value) in &self.headers {
            address = address.header(name.clone(), value.clone());
        }
        if let Some(model) = self.models.iter().find(|name| !name.ends_with('*')) {
            address = address.model(model);
        }
        self.layer.probe(&address, self.client.clone()).await
    }

    /// Makes `head` what this upstream should get. `token_place` is the header in which the
    /// caller's SDK put the gateway's token, believing it to be the provider's key.
    pub(super) fn retarget(
        &self,
        head: &mut Parts,
        token_place: Option<HeaderName>,
    ) -> Result<(), Refusal> {
        let target = head.uri.clone();
        let path = self.path_beneath_prefix(target.path()).unwrap_or_default();
        self.url.retarget(head, path).map_err(|_| {
            Refusal::new(StatusCode::URI_TOO_LONG, "the request's target is too long")
        })?;
        // On an endpoint in no known dialect, the layers put the key where they find one.
        if let Some(place) = token_place.filter(|_| self.has_keys) {
            head.headers.insert(place, HeaderValue::from_static(""));
        }
        head.headers.extend(self.headers.clone());
        if let Some(secrets) = &self.secrets {
            head.extensions.insert(secrets.clone());
        }
        Ok(())
    }

    pub(super) async fn send(&self, head: Parts, body: Bytes) -> Response {
        let request = Request::from_parts(head, Full::new(body));
        let Some(stack) = &self.stack else {
            return match self.client.clone().oneshot(request).await {
                Ok(response) => for_caller(response).map(Body::new),
                Err(failure) => (StatusCode::BAD_GATEWAY, failure.to_string()).into_response(),
            };
        };
        let Ok(response) = stack.send(request).await;
        response.map(|body| Body::new(Coalesced::new(body)))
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

/// What an upstream sets for itself makes each call's first route. A fallback that names no URL is
/// at the upstream too, so it has that dialect and model, and sends those headers.
fn layer_for(settings: &UpstreamSettings, url: &BaseUrl) -> Result<MendLayer, BoxError> {
    let (mut own, mut config) = (settings.own.clone(), settings.config.clone());
    own.url = own.dialect.map(|_| url.to_string());
    for route in config.routes.iter_mut().filter(|route| route.url.is_none()) {
        inherit(route, &own);
    }
    let layer = config.layer()?;
    if !settings.rewrites_requests() {
        return Ok(layer);
    }
    let first = own.route()?;
    let layer = layer.fallback(|fallback| fallback.first(first));
    layer.check()?;
    Ok(layer)
}

fn inherit(route: &mut RouteConfig, upstream: &RouteConfig) {
    if upstream.dialect.is_some() && route.dialect.is_none() {
        (route.dialect, route.url) = (upstream.dialect, upstream.url.clone());
        route.allow_dropping.extend(upstream.allow_dropping.clone());
    }
    route.model = route.model.take().or_else(|| upstream.model.clone());
    // Otherwise the headers are on the request already, but translation takes some off.
    if route.dialect.is_some() {
        for (own, inherited) in [
            (&mut route.headers, &upstream.headers),
            (&mut route.header_env, &upstream.header_env),
        ] {
            *own = inherited.clone().into_iter().chain(own.clone()).collect();
        }
    }
}

/// What could be a key in the upstream's `url` and in `routes`, unless there is nothing.
fn held_secrets<'a>(
    url: &'a str,
    routes: impl IntoIterator<Item = &'a RouteConfig>,
) -> Option<HeldSecrets> {
    let (mut urls, mut secrets) = (vec![url], Vec::new());
    for route in routes {
        urls.extend(route.url.as_deref());
        let values = route.header_env.values().flat_map(env::var);
        secrets.extend(values.map(|value| value.trim().to_owned()));
    }
    let pairs = urls.into_iter().flat_map(secret_parameters);
    secrets.extend(pairs.map(|pair| percent_decode_str(pair).decode_utf8_lossy().into()));
    (!secrets.is_empty()).then(|| HeldSecrets(secrets.into()))
}

/// A proxy or a file of certificates that cannot be used would otherwise fail every call.
fn check_client(client: &HttpClient, url: &str) -> Result<(), BoxError> {
    Ok(client.check(&url.trim().parse()?)?)
}

/// The first upstream that takes the request.
pub(super) fn choose<'a>(
    upstreams: &'a [Upstream],
    head: &Parts,
    body: &[u8],
) -> Result<&'a Upstream, Refusal> {
    let path = head.uri.path();
    let model = LazyCell::new(|| model_of(path, body));
    let chosen = upstreams.iter().find(|upstream| {
        let serves = |model| upstream.serves(model);
        upstream.path_beneath_prefix(path).is_some()
            && (upstream.models.is_empty() || model.as_deref().is_some_and(serves))
    });
    if stored::is_about_one(path) && chosen.is_none_or(|it| !it.may_hold_responses) {
        if let Some(holder) = holder_of_responses(upstreams, path, chosen)? {
            return Ok(holder);
        }
    }
    let none = "none of the gateway's upstreams takes this path and model";
    chosen.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, none))
}

/// A request about a stored response names no model, but is for an upstream that has that API.
fn holder_of_responses<'a>(
    upstreams: &'a [Upstream],
    path: &str,
    chosen: Option<&Upstream>,
) -> Result<Option<&'a Upstream>, Refusal> {
    let mut holders = upstreams.iter().filter(|it| {
        let is_peer = chosen.is_none_or(|chosen| it.prefix.starts_with(&chosen.prefix));
        it.may_hold_responses
            && !it.models.is_empty()
            && is_peer
            && it.path_beneath_prefix(path).is_some()
    });
    let several =
        "several of the gateway's upstreams could hold this response; reach its own by a `prefix`";
    match (holders.next(), holders.next()) {
        (holder, None) => Ok(holder),
        _ => Err(Refusal::new(StatusCode::NOT_FOUND, several)),
    }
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
