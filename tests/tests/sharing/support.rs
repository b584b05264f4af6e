//! A limited provider, calls of a given size, and batches of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use tests::calls::{Seen, see};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tower::Layer;
use tower_mend::{Mend, MendLayer};
use tower_mend_test::{Api, MinuteLimit, Provider, Refill};

/// Tokens a minute.
pub(crate) const LIMIT: u32 = 100_000;
/// The tokens of a batch's call.
pub(crate) const SIZE: usize = 1000;

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn token_limit(refill: Refill) -> MinuteLimit {
    MinuteLimit::new(refill).tokens(LIMIT).latency(millis(300))
}

#[derive(Clone)]
pub(crate) struct Limited {
    pub(crate) provider: Provider,
    limit: Arc<Mutex<MinuteLimit>>,
}

impl Limited {
    pub(crate) fn new(limit: MinuteLimit) -> Self {
        let limit = Arc::new(Mutex::new(limit));
        let shared = limit.clone();
        let provider = Provider::new("Done.")
            .keep_requests(false)
            .script(move |request| shared.lock().unwrap().step(request));
        Self { provider, limit }
    }

    pub(crate) fn client(&self, layer: MendLayer) -> Mend {
        layer.seed(1).layer(self.provider.clone())
    }

    /// A client that has had one answer, and so has seen the limit.
    pub(crate) async fn warm_client(&self, layer: MendLayer, api: Api) -> Mend {
        let client = self.client(layer);
        waited(&client, sized(api, 100)).await;
        client
    }

    pub(crate) fn refused(&self) -> usize {
        self.limit.lock().unwrap().refused()
    }
}

/// A request that the provider counts as exactly `tokens`.
pub(crate) fn sized(api: Api, tokens: usize) -> Request<String> {
    let length = tokens * 4 - api.request("").body().len();
    api.request(&"word ".repeat(length / 5 + 1)[..length])
}

/// `request` with `member` added to its body.
pub(crate) fn with_member(request: Request<String>, member: &str) -> Request<String> {
    let mut request = request.map(|body| format!("{{{member},{}", &body[1..]));
    request.headers_mut().remove("content-length");
    request
}

pub(crate) fn with<T>(mut request: Request<String>, extension: T) -> Request<String>
where
    T: Clone + Send + Sync + 'static,
{
    request.extensions_mut().insert(extension);
    request
}

pub(crate) fn with_header(
    mut request: Request<String>,
    name: &'static str,
    value: &str,
) -> Request<String> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub(crate) fn start(client: &Mend, request: Request<String>) -> JoinHandle<Seen> {
    let client = client.clone();
    tokio::spawn(async move { see(&client, request).await })
}

/// How long a call that must succeed has waited.
pub(crate) async fn waited(client: &Mend, request: Request<String>) -> Duration {
    let seen = see(client, request).await;
    assert!(seen.failure.is_none(), "{:?}", seen.failure);
    seen.report.waited
}

/// Starts `calls` copies of `request` at once. All must succeed. Gives the seconds that they take.
pub(crate) fn batch(client: &Mend, calls: usize, request: Request<String>) -> JoinHandle<f64> {
    let began = Instant::now();
    let calls = Vec::from_iter((0..calls).map(|_| start(client, request.clone())));
    tokio::spawn(async move {
        for seen in join_all(calls).await {
            let failure = seen.unwrap().failure;
            assert!(failure.is_none(), "{failure:?}");
        }
        began.elapsed().as_secs_f64()
    })
}

/// The least seconds in which a fresh limit lets this many minutes' worth through.
pub(crate) fn least_seconds(refill: Refill, minutes: f64) -> f64 {
    match refill {
        Refill::Bucket => (minutes - 1.0) * 60.0,
        _ => (minutes.ceil() - 1.0) * 60.0,
    }
}
