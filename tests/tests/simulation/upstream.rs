//! The far side of a stack: each conversation's own providers, and a log of what passed on the wire.

use std::fmt;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::{Service, ServiceExt};
use tower_mend_test::{Provider, Received, Step};

use crate::faults::{MENDABLE, Plan};
use crate::settings::{ELSEWHERE, FOREIGN, HOMES};

/// One request and its response.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) plan: Plan,
    pub(crate) sent: Instant,
    /// When the stack let go of it.
    pub(crate) closed: Option<Instant>,
    /// As much of the body as the stack has read, and when it read each chunk.
    pub(crate) chunks: Vec<(Instant, Bytes)>,
    /// Which provider got the request, and its number there.
    place: (usize, usize),
}

impl Exchange {
    pub(crate) fn met(&self, faults: &[&str]) -> bool {
        let fault = self.plan.fault.as_deref();
        fault.is_some_and(|fault| faults.contains(&fault))
    }

    /// Whether the provider showed that it had not begun on the request.
    pub(crate) fn was_not_processed(&self) -> bool {
        // A refusal may come inside a stream, and then ends the generation.
        let refusals = ["server_is_overloaded", "rate_limit_exceeded"];
        self.met(&["429", "overload", "refused", "rejected", MENDABLE])
            || self.met(&["400", "401", "402"])
            || self.has_any(&refusals)
    }

    /// Whether the stack has read one of these in the body.
    pub(crate) fn has_any(&self, words: &[&str]) -> bool {
        let body = self.body();
        let body = String::from_utf8_lossy(&body);
        words.iter().any(|word| body.contains(word))
    }

    pub(crate) fn body(&self) -> Vec<u8> {
        self.chunks
            .iter()
            .flat_map(|(_, chunk)| chunk)
            .copied()
            .collect()
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan {
            fault,
            manner,
            hint,
            says,
            ..
        } = &self.plan;
        write!(f, "{fault:?}, {says:?}, {manner:?}, hint {hint:?}")
    }
}

type Planner = Box<dyn FnMut(usize, &Received) -> Plan + Send>;

/// The call that is under way.
#[derive(Default)]
struct Turn {
    planner: Option<Planner>,
    log: Vec<Exchange>,
}

/// Rides in a request's extensions, and so follows its call to any route.
#[derive(Clone)]
pub(crate) struct Upstream {
    /// One for each host, the caller's own first. Each knows only its own ids.
    providers: [Provider; 5],
    turn: Arc<Mutex<Turn>>,
}

impl Upstream {
    pub(crate) fn new(conversation: u64, takes_prefill: bool, is_strict: bool) -> Self {
        let turn = Arc::<Mutex<Turn>>::default();
        let providers = [0, 1, 2, 3, 4].map(|place| {
            let turn = turn.clone();
            let step = move |request: &Received| {
                let Turn { planner, log } = &mut *turn.lock().unwrap();
                let attempt = log.len() - 1;
                log[attempt].plan = planner.as_mut().unwrap()(attempt, request);
                log[attempt].plan.step.clone()
            };
            let provider = Provider::new("").seed(conversation as u32 * 5 + place);
            let provider = provider.prefill(takes_prefill).strict(is_strict);
            provider.script(step)
        });
        Self { providers, turn }
    }

    /// Starts the log of a new call, whose requests get what `planner` gives for their numbers.
    pub(crate) fn plan_with(&self, planner: impl FnMut(usize, &Received) -> Plan + Send + 'static) {
        *self.turn() = Turn {
            planner: Some(Box::new(planner)),
            log: Vec::new(),
        };
    }

    /// The call's exchanges, and the request of each.
    pub(crate) fn traffic(&self) -> (Vec<Exchange>, Vec<Received>) {
        let received = self.providers.each_ref().map(Provider::received);
        let log = self.turn().log.clone();
        let requests = log
            .iter()
            .map(|it| received[it.place.0][it.place.1].clone());
        let requests = requests.collect();
        (log, requests)
    }

    /// Why the caller's own provider refuses `request`, when no layer is in the way.
    pub(crate) async fn objection_to(&self, request: Request<String>) -> Option<String> {
        let home = &self.providers[0];
        home.push(Step::raw(200, ""));
        let response = home.clone().oneshot(request).await.unwrap();
        let refusal = response.collect().await.unwrap().to_bytes();
        (!refusal.is_empty()).then(|| String::from_utf8_lossy(&refusal).into_owned())
    }

    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().unwrap()
    }

    fn connect(self, host: Option<&str>) -> (Provider, Connection) {
        let place = place_of(host);
        let (provider, index) = (self.providers[place].clone(), self.turn().log.len());
        self.turn().log.push(Exchange {
            // The planner is not asked about a request that the provider finds invalid.
            plan: Plan::fault("rejected", Step::ok()),
            sent: Instant::now(),
            closed: None,
            chunks: Vec::new(),
            place: (place, provider.request_count()),
        });
        let upstream = self;
        (provider, Connection { upstream, index })
    }
}

fn place_of(host: Option<&str>) -> usize {
    let mut hosts = HOMES.into_iter().chain([ELSEWHERE, FOREIGN]);
    hosts.position(|it| Some(it) == host).expect("a known host")
}

struct Connection {
    upstream: Upstream,
    index: usize,
}

impl Connection {
    fn carried(&self, chunk: Option<&Bytes>) {
        let chunks = &mut self.upstream.turn().log[self.index].chunks;
        chunks.extend(chunk.map(|chunk| (Instant::now(), chunk.clone())));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.upstream.turn().log[self.index].closed = Some(Instant::now());
    }
}

/// The HTTP client beneath every stack.
#[derive(Clone)]
pub(crate) struct Network;

impl Service<Request<Full<Bytes>>> for Network {
    type Response = Response<UnsyncBoxBody<Bytes, io::Error>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Full<Bytes>>) -> Self::Future {
        let upstream: Upstream = request
            .extensions_mut()
            .remove()
            .expect("extensions are kept");
        Box::pin(async move {
            // The deletion of a cut response is a call of its own, and always passes.
            if request.method() == Method::DELETE {
                let provider = upstream.providers[place_of(request.uri().host())].clone();
                return Ok(provider.oneshot(request).await?.map(BodyExt::boxed_unsync));
            }
            let (provider, connection) = upstream.connect(request.uri().host());
            Ok(provider.oneshot(request).await?.map(|body| {
                let logged = body.map_frame(move |frame| {
                    connection.carried(frame.data_ref());
                    frame
                });
                logged.boxed_unsync()
            }))
        })
    }
}
