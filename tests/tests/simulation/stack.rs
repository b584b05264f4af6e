//! A random subset of the layers, with random settings.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use rand::{RngExt, SeedableRng};
use tokio::sync::Semaphore;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_mend::{
    BackoffLayer, CallLayer, ClassifyLayer, ContinuationLayer, EventBody, Failure, FallbackLayer,
    MendLayer, Relay, RelayLayer, RetryAfterLayer, RetryBudget, ValidateLayer, WatchdogLayer,
};

use crate::dice::{Dice, Rng};
use crate::settings::{
    Settings, backoff, continuation, fallback, limits, relay, replicas, retry_after, validate,
    watchdog,
};
use crate::upstream::Network;

type Boxed = BoxCloneSyncService<Request<Full<Bytes>>, Response<EventBody>, BoxError>;

#[derive(Clone)]
pub(crate) enum Client {
    Direct(Boxed),
    Relayed(Relay),
}

pub(crate) struct Stack {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) permits: Arc<Semaphore>,
}

/// A preset has every part but validation; a stack built by hand has most.
struct Parts {
    watchdog: Option<WatchdogLayer>,
    retry_after: Option<RetryAfterLayer>,
    backoff: Option<BackoffLayer>,
    validate: Option<ValidateLayer>,
    fallback: Option<FallbackLayer>,
    continuation: Option<ContinuationLayer>,
    budget: Option<RetryBudget>,
    relay: Option<RelayLayer>,
}

impl Stack {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let (mut settings, is_preset) = (limits(rng), rng.random::<bool>());
        let [watches, pauses, retries, falls_back, continues] =
            [(); 5].map(|()| is_preset || !rng.one_in(4));
        (settings.watches, settings.validates) = (watches, rng.one_in(8));
        settings.delays_text = settings.validates;
        let mut sharing = rng.clone().fork();
        let parts = Parts {
            watchdog: watches.then(|| watchdog(rng)),
            retry_after: pauses.then(|| retry_after(&mut sharing)),
            backoff: retries.then(|| backoff(rng, &mut settings)),
            validate: settings.validates.then(|| validate(rng)),
            fallback: falls_back.then(|| replicas(&mut sharing, fallback(rng, &mut settings))),
            continuation: continues.then(|| continuation(rng, &mut settings)),
            budget: rng.one_in(10).then(|| RetryBudget::new(0.2, 1)),
            relay: rng.one_in(3).then(|| relay(rng)),
        };
        settings.limits_by_call = !is_preset && parts.relay.is_none() && rng.random::<bool>();
        settings.layers = vec![
            format!("{:?}", parts.watchdog),
            format!("{:?}", parts.retry_after),
            format!("{:?}", parts.backoff),
            format!("{:?}", parts.fallback),
            format!("{:?}", parts.continuation),
            format!("{:?}", parts.relay),
        ];
        let permits = Arc::new(Semaphore::new(settings.permits));
        let limit = GlobalConcurrencyLimitLayer::with_semaphore(permits.clone());
        let client = match is_preset {
            true => parts.preset(&limit, &settings),
            false => parts.by_hand(&limit, &settings),
        };
        Self {
            client,
            settings,
            permits,
        }
    }
}

impl Parts {
    fn preset(self, limit: &GlobalConcurrencyLimitLayer, settings: &Settings) -> Client {
        let mut layer = MendLayer::new()
            .limits(|_| settings.limits)
            .watchdog(|own| self.watchdog.unwrap_or(own))
            .retry_after(|own| self.retry_after.unwrap_or(own))
            .backoff(|own| self.backoff.unwrap_or(own))
            .fallback(|own| self.fallback.unwrap_or(own))
            .continuation(|own| self.continuation.unwrap_or(own));
        if let Some(validate) = self.validate {
            layer = layer.validate(|_| validate);
        }
        if let Some(budget) = self.budget {
            layer = layer.retry_budget(budget);
        }
        let mend = layer.layer(limit.layer(Network));
        match self.relay {
            Some(relay) => Client::Relayed(relay.layer(mend)),
            None => Client::Direct(boxed(mend)),
        }
    }

    /// Boxing puts a foreign service, with boxed errors, between each two layers.
    fn by_hand(self, limit: &GlobalConcurrencyLimitLayer, settings: &Settings) -> Client {
        let stack = boxed(ClassifyLayer::new().layer(limit.layer(Network)));
        let stack = under(under(stack, self.watchdog), self.retry_after);
        let stack = under(under(stack, self.backoff), self.validate);
        let stack = under(under(stack, self.fallback), self.continuation);
        let call = CallLayer::new().limits(settings.limits);
        let call = self.budget.into_iter().fold(call, CallLayer::retry_budget);
        match self.relay {
            Some(relay) => Client::Relayed(relay.layer(call.layer(stack))),
            None => Client::Direct(under(stack, (!settings.limits_by_call).then_some(call))),
        }
    }
}

trait Ours:
    Service<Request<Full<Bytes>>, Response = Response<EventBody>, Error = Failure, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Ours for S where
    S: Service<Request<Full<Bytes>>, Response = Response<EventBody>, Error = Failure, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

fn boxed(service: impl Ours) -> Boxed {
    Boxed::new(service.map_err(BoxError::from))
}

fn under(stack: Boxed, layer: Option<impl Layer<Boxed, Service: Ours>>) -> Boxed {
    match layer {
        Some(layer) => boxed(layer.layer(stack)),
        None => stack,
    }
}
