//! The provider may finish and store a response whose stream broke on its way to us. The mended
//! answer has that response's ids, and a stack that has restarted knows nothing of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::{Method, Request, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::json;
use tests::calls::see;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{Call, Dialect, Mend, MendLayer, Route, Tenant};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::{Named, TEXT, about, after, post, status, user};

/// The caller's provider, and a second server at `other.test`. The first stream breaks in transit.
#[derive(Clone)]
struct Network {
    servers: [Provider; 2],
    streams: Arc<AtomicUsize>,
    /// After its first stream, the provider answers nothing.
    is_silent: Arc<AtomicBool>,
}

impl Network {
    fn new() -> Self {
        let answer = Answer::new()
            .reasoning("Tides, then.")
            .text(TEXT)
            .delta_size(4);
        Self {
            servers: [0, 1].map(|seed| Provider::new(answer.clone()).strict(true).seed(seed)),
            streams: Arc::default(),
            is_silent: Arc::default(),
        }
    }

    fn client(&self, layer: MendLayer) -> Mend {
        let network = self.clone();
        layer
            .seed(1)
            .layer(service_fn(move |request: Request<Full<Bytes>>| {
                let is_other = request.uri().host() == Some("other.test");
                let is_first = network.streams.fetch_add(1, Relaxed) == 0;
                let is_silent = network.is_silent.load(Relaxed) && !is_first && !is_other;
                let server = network.servers[usize::from(is_other)].clone();
                let reply = async move {
                    if is_silent {
                        std::future::pending::<()>().await;
                    }
                    let events = if is_first { 30 } else { usize::MAX };
                    server.oneshot(request).await.map(|response| {
                        response.map(|body| {
                            let chunks = body.into_data_stream().take(events);
                            StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)))
                                .boxed_unsync()
                        })
                    })
                };
                reply.boxed()
            }))
    }

    /// The status of each request that names `answer`, through a stack that has just started.
    async fn statuses_after_restart(&self, answer: &Named) -> [u16; 3] {
        let client = self.client(MendLayer::new());
        let input = [answer.references(), vec![user("Two?")]].concat();
        [
            status(&see(&client, post(after(answer.id(), "Two?"))).await),
            status(&see(&client, post(json!({"input": input}))).await),
            status(&see(&client, about(Method::GET, answer.id())).await),
        ]
    }

    async fn holds(&self, id: &str) -> bool {
        for server in self.servers.clone() {
            if server
                .oneshot(about(Method::GET, id))
                .await
                .unwrap()
                .status()
                == 200
            {
                return true;
            }
        }
        false
    }
}

fn other_server() -> Route {
    Route::new()
        .base_url("http://other.test/v1")
        .model("backup")
        .key("backup-key")
}

async fn ask(client: &Mend) -> Named {
    let seen = see(client, post(json!({"input": "One?"}))).await;
    assert_eq!(seen.message(Api::Responses).text, TEXT);
    Named::of(&seen)
}

#[tokio::test(start_paused = true)]
async fn the_provider_keeps_no_part_of_a_mended_answer() {
    let pool = MendLayer::new().fallback(|it| it.replica(Uri::from_static("http://other.test")));
    let chosen = MendLayer::new().fallback(|it| it.first(other_server()));
    let keys = MendLayer::new().fallback(|it| it.key("pooled-key"));
    for layer in [MendLayer::new(), pool, chosen, keys] {
        let network = Network::new();
        let first = ask(&network.client(layer)).await;
        assert_eq!(first.attempts.len(), 2);
        for id in &first.attempts {
            assert!(!network.holds(id).await);
        }
        assert_eq!(
            network.statuses_after_restart(&first).await,
            [400, 404, 404]
        );

        let history = [first.output(), vec![user("Two?")]].concat();
        let next = network.servers[0]
            .clone()
            .oneshot(post(json!({"input": history})));
        assert_eq!(next.await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_an_outage_stopped_is_sent_after_the_providers_next_answer() {
    let network = Network::new();
    network.is_silent.store(true, Relaxed);
    let client = network.client(MendLayer::new().route(other_server()));
    let first = ask(&client).await;
    assert!(network.holds(first.id()).await);

    network.is_silent.store(false, Relaxed);
    sleep(Duration::from_secs(600)).await;
    let began = Instant::now();
    let healthy = ask(&client).await;
    assert!(began.elapsed().is_zero());
    assert_eq!(
        network.statuses_after_restart(&first).await,
        [400, 404, 404]
    );
    assert!(network.holds(healthy.id()).await);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_another_model_of_the_provider_gave_whole_stays_there() {
    let provider = Provider::new(TEXT).steps([Step::overloaded()]);
    let layer = MendLayer::new().route("backup").backoff(|it| it.tries(1));
    let first = ask(&layer.layer(provider.clone())).await;
    let restarted = MendLayer::new().layer(provider);
    assert_eq!(
        status(&see(&restarted, post(after(first.id(), "Two?"))).await),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_route_addresses_is_deleted_at_that_route() {
    let network = Network::new();
    let route = other_server().dialect(Dialect::Responses);
    let request = route.request(json!({"input": "One?", "stream": true}));
    let first = Named::of(&see(&network.client(MendLayer::new()), request).await);
    assert_eq!(first.attempts.len(), 2);
    assert!(!network.holds(first.id()).await);
}

#[tokio::test(start_paused = true)]
async fn other_answers_that_share_the_mended_ones_handle_are_not_deleted() {
    let cut = Step::ok().reset(At::Text(60));
    let provider = Provider::new(TEXT).steps([Step::ok(), cut]);
    let (client, call) = (MendLayer::new().layer(provider.clone()), Call::new());
    for _ in 0..3 {
        let mut request = post(json!({"input": "One?"}));
        request.extensions_mut().insert(call.clone());
        let response = client.send(request).await.unwrap();
        assert_eq!(response.into_body().answer().await.unwrap().text(), TEXT);
    }
    let mut held = Vec::new();
    for attempt in call.report().attempts {
        let fetch = about(Method::GET, &attempt.response_id.unwrap());
        held.push(provider.clone().oneshot(fetch).await.unwrap().status() == 200);
    }
    assert_eq!(held, [true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_does_not_keep_a_call_past_its_deadline() {
    let cut = Step::ok().reset(At::Text(60));
    let provider = Provider::new(TEXT).steps([cut]);
    let deadline = Duration::from_millis(1500);
    let layer = MendLayer::new().seed(1).limits(|it| it.deadline(deadline));
    let client = layer.layer(service_fn(
        move |request: Request<Full<Bytes>>| match *request.method() {
            Method::DELETE => std::future::pending().boxed(),
            _ => provider.clone().oneshot(request).boxed(),
        },
    ));
    let began = Instant::now();
    ask(&client).await;
    assert!(began.elapsed() <= deadline + Duration::from_millis(1));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_hangs_delays_no_other_tenant() {
    let provider = Provider::new(TEXT).steps([Step::ok().reset(At::Text(60))]);
    let client =
        MendLayer::new().layer(service_fn(
            move |request: Request<Full<Bytes>>| match *request.method() {
                Method::DELETE => std::future::pending().boxed(),
                _ => provider.clone().oneshot(request).boxed(),
            },
        ));
    ask(&client).await;
    let (began, mut request) = (Instant::now(), post(json!({"input": "One?"})));
    request.extensions_mut().insert(Tenant::new("neighbour"));
    assert_eq!(status(&see(&client, request).await), 200);
    assert!(began.elapsed().is_zero());
}
