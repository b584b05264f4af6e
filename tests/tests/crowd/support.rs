//! Clients, crowds and requests that several modules use.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{Request, Uri};
use tests::calls::{Seen, see};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_mend::{EventBody, Mend, MendLayer, Notice, Route};
use tower_mend_test::{Api, Provider, Received, Step};

pub(crate) const TEXT: &str = "The lighthouse keeper counted eleven ships before dawn, wrote their \
    names in a green ledger, and then walked down to the harbour for bread and news.";

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn client(layer: MendLayer, provider: &Provider) -> Mend {
    layer.seed(1).layer(provider.clone())
}

pub(crate) fn with_backup() -> MendLayer {
    MendLayer::new().fallback(|fallback| fallback.to("backup"))
}

pub(crate) fn elsewhere() -> Route {
    Route::new().origin(Uri::from_static("http://other.test"))
}

/// A provider whose model `primary` follows `script`, and whose other models are well.
pub(crate) fn primary(mut script: impl FnMut(&Received) -> Step + Send + 'static) -> Provider {
    Provider::new(TEXT).script(move |request| match request.model() {
        "primary" => script(request),
        _ => Step::ok(),
    })
}

pub(crate) fn plain() -> Request<String> {
    Api::Anthropic.request("Hi")
}

pub(crate) fn streaming() -> Request<String> {
    Api::Anthropic.streaming_request("Hi")
}

/// A streaming request like no other, as it takes several of to open a circuit.
pub(crate) fn distinct() -> Request<String> {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let number = MADE.fetch_add(1, Ordering::Relaxed);
    Api::Anthropic.streaming_request(&format!("Question {number}"))
}

pub(crate) fn asking_for(model: &str) -> Request<String> {
    let body = plain().body().replace("primary", model);
    with_body(plain(), body)
}

pub(crate) fn with_body(mut request: Request<String>, body: impl ToString) -> Request<String> {
    *request.body_mut() = body.to_string();
    let length = request.body().len();
    with_header(request, CONTENT_LENGTH.as_str(), &length.to_string())
}

pub(crate) fn with_header(
    mut request: Request<String>,
    name: &str,
    value: &str,
) -> Request<String> {
    let name = http::HeaderName::try_from(name).unwrap();
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub(crate) fn with_uri(mut request: Request<String>, uri: &str) -> Request<String> {
    *request.uri_mut() = uri.parse().unwrap();
    request
}

pub(crate) fn with<T>(mut request: Request<String>, extension: T) -> Request<String>
where
    T: Clone + Send + Sync + 'static,
{
    request.extensions_mut().insert(extension);
    request
}

pub(crate) fn start(client: &Mend, request: Request<String>) -> JoinHandle<Seen> {
    let client = client.clone();
    tokio::spawn(async move { see(&client, request).await })
}

/// Starts `calls` calls, `gap` apart, and waits for them all.
pub(crate) async fn crowd(
    client: &Mend,
    calls: usize,
    gap: Duration,
    request: impl Fn() -> Request<String>,
) -> Vec<Seen> {
    let mut started = Vec::new();
    for _ in 0..calls {
        started.push(start(client, request()));
        if !gap.is_zero() {
            sleep(gap).await;
        }
    }
    let mut all = Vec::new();
    for call in started {
        all.push(call.await.unwrap());
    }
    all
}

/// Reads `body` for at most `time`, and then leaves it unpolled.
pub(crate) async fn read_for(body: &mut EventBody, time: Duration) {
    let reading = async { while body.next_text().await.unwrap().is_some() {} };
    _ = timeout(time, reading).await;
}

/// The model of each request that `provider` has had.
pub(crate) fn models(provider: &Provider) -> Vec<String> {
    let received = provider.received();
    received.iter().map(|r| r.model().to_owned()).collect()
}

/// The host of each request that `provider` has had.
pub(crate) fn hosts(provider: &Provider) -> Vec<String> {
    let host = |request: &Received| request.uri().host().unwrap().to_owned();
    provider.received().iter().map(host).collect()
}

/// Keeps what an observer is told.
#[derive(Clone, Default)]
pub(crate) struct Heard(Arc<Mutex<Vec<Notice>>>);

impl Heard {
    pub(crate) fn observer(&self) -> impl Fn(&Notice) + Send + Sync + 'static {
        let heard = self.clone();
        move |notice| heard.0.lock().unwrap().push(notice.clone())
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let notices = self.0.lock().unwrap();
        notices.iter().map(Notice::to_string).collect()
    }
}
