//! A random subset of the layers, with random settings.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use rand::RngExt;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_mend::{
    BackoffLayer, CallLayer, ClassifyLayer, ContinuationLayer, Delta, Event, EventBody, Failure,
    FallbackLayer, MendLayer, Relay, RelayLayer, ResumableLayer, RetryAfterLayer, RetryBudget,
    ValidateLayer, WatchdogLayer,
};

use crate::caller::FOR_EVER;
use crate::dice::{Dice, Rng};
use crate::settings::{
    Settings, backoff, continuation, defaults, fallback, limits, relay, retry_after, routes,
    validate, watchdog,
};
use crate::upstream::Network;

type Boxed = BoxCloneSyncService<Request<Full<Bytes>>, Response<EventBody>, BoxError>;

#[derive(Clone)]
pub(crate) enum Client {
    Direct(Boxed),
    Relayed(Relay),
}

/// Each frame's bytes, and the text that the stack says it adds.
type Frames = BoxStream<'static, Result<(Bytes, String), BoxError>>;

impl Client {
    pub(crate) async fn send(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<(StatusCode, Frames), BoxError> {
        let read = |event: Event| {
            let texts = event.deltas().filter_map(|delta| match delta {
                Delta::Text(text) => Some(text),
                _ => None,
            });
            (event.wire().clone(), texts.collect())
        };
        Ok(match self {
            Self::Direct(stack) => {
                let response = stack.clone().oneshot(request).boxed().await?;
                let (status, events) = (response.status(), response.into_data_stream());
                (status, events.map(move |event| Ok(read(event?))).boxed())
            }
            Self::Relayed(relay) => {
                let Ok(response) = relay.send(request).await;
                let (status, chunks) = (response.status(), response.into_data_stream());
                let why = "a relayed body in a known dialect never fails";
                let frames = chunks.map(move |chunk| Ok((chunk.expect(why), String::new())));
                (status, frames.boxed())
            }
        })
    }
}

pub(crate) struct Stack {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) permits: Arc<Semaphore>,
    pub(crate) lockouts: Mutex<Vec<Lockout>>,
    /// When each request of any call was sent.
    pub(crate) sent: Mutex<Vec<Instant>>,
}

/// A server's word, to any call, that a key will not work for a while.
#[derive(Clone)]
pub(crate) struct Lockout {
    pub(crate) host: String,
    pub(crate) key: Option<String>,
    pub(crate) until: Instant,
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
        if rng.one_in(4) {
            return Self::on_defaults(rng);
        }
        let (mut settings, is_preset) = (limits(rng), rng.random::<bool>());
        let [watches, pauses, retries, falls_back, continues] =
            [(); 5].map(|()| is_preset || !rng.one_in(4));
        (settings.watches, settings.validates) = (watches, rng.one_in(8));
        settings.delays_text = settings.validates;
        (settings.resumes, settings.has_budget) = (rng.one_in(3), rng.one_in(10));
        let parts = Parts {
            watchdog: watches.then(|| watchdog(rng, &mut settings)),
            retry_after: pauses.then(|| retry_after(rng, &mut settings)),
            backoff: retries.then(|| backoff(rng, &mut settings)),
            validate: settings.validates.then(|| validate(rng)),
            fallback: falls_back.then(|| fallback(rng, &mut settings)),
            continuation: continues.then(|| continuation(rng, &mut settings)),
            budget: settings.has_budget.then(|| RetryBudget::new(0.2, 1)),
            relay: rng.one_in(3).then(|| relay(rng)),
        };
        let is_bare = !is_preset && parts.relay.is_none() && !settings.resumes;
        settings.limits_by_call = is_bare && rng.random::<bool>();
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
            lockouts: Mutex::default(),
            sent: Mutex::default(),
        }
    }

    fn on_defaults(rng: &mut Rng) -> Self {
        let (mut settings, mut layer) = (defaults(rng), MendLayer::new());
        if rng.random::<bool>() {
            let routes = routes(rng, &mut settings);
            layer = layer.fallback(|_| routes);
        }
        let relay = rng.one_in(3).then(RelayLayer::new);
        Self {
            client: client(layer.layer(Network), relay, &settings),
            permits: Arc::new(Semaphore::new(settings.permits)),
            settings,
            lockouts: Mutex::default(),
            sent: Mutex::default(),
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
        client(layer.layer(limit.layer(Network)), self.relay, settings)
    }

    /// Boxing puts a foreign service, with boxed errors, between each two layers.
    fn by_hand(self, limit: &GlobalConcurrencyLimitLayer, settings: &Settings) -> Client {
        let stack = boxed(ClassifyLayer::new().layer(limit.layer(Network)));
        let stack = under(under(stack, self.watchdog), self.retry_after);
        let stack = under(under(stack, self.backoff), self.validate);
        let stack = under(under(stack, self.fallback), self.continuation);
        let call = CallLayer::new().limits(settings.limits);
        let call = self.budget.into_iter().fold(call, CallLayer::retry_budget);
        match settings.limits_by_call {
            true => Client::Direct(stack),
            false => client(call.layer(stack), self.relay, settings),
        }
    }
}

type AnyBody<E> = UnsyncBoxBody<Bytes, E>;

/// Puts Resumable and Relay on top. Each sends a body of its own type down.
fn client<S>(stack: S, relay: Option<RelayLayer>, settings: &Settings) -> Client
where
    S: Ours + Ours<AnyBody<Failure>> + Ours<AnyBody<BoxError>>,
{
    // A slow reader may come back hours after the end.
    let resumable = ResumableLayer::new().keep_for(FOR_EVER);
    match (relay, settings.resumes) {
        (Some(relay), true) => Client::Relayed(relay.layer(resumable.layer(stack))),
        (Some(relay), false) => Client::Relayed(relay.layer(stack)),
        (None, true) => Client::Direct(boxed(resumable.layer(stack))),
        (None, false) => Client::Direct(boxed(stack)),
    }
}

trait Ours<B = Full<Bytes>>:
    Service<Request<B>, Response = Response<EventBody>, Error = Failure, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S, B> Ours<B> for S where
    S: Service<Request<B>, Response = Response<EventBody>, Error = Failure, Future: Send>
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
