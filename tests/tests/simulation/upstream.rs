//! The far side of a stack: each call's own provider, and a log of what passed on the wire.

use std::fmt;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::{Service, ServiceExt};
use tower_mend_test::{Provider, Received};

use crate::faults::Plan;

/// One request and its response.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) plan: Plan,
    pub(crate) sent: Instant,
    /// When the stack let go of it.
    pub(crate) closed: Option<Instant>,
    /// As much of the body as the stack has read, and when it read each chunk.
    pub(crate) chunks: Vec<(Instant, Bytes)>,
}

impl Exchange {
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
            ..
        } = &self.plan;
        write!(f, "{fault:?}, {manner:?}, hint {hint:?}")
    }
}

type Planner = Box<dyn FnMut(usize) -> Plan + Send>;

/// Rides in a request's extensions, and so follows its call to any route.
#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) provider: Provider,
    planner: Arc<Mutex<Planner>>,
    log: Arc<Mutex<Vec<Exchange>>>,
}

impl Upstream {
    pub(crate) fn new(
        provider: Provider,
        planner: impl FnMut(usize) -> Plan + Send + 'static,
    ) -> Self {
        let log = Arc::<Mutex<Vec<Exchange>>>::default();
        let planned = log.clone();
        let step =
            move |request: &Received| planned.lock().unwrap()[request.number()].plan.step.clone();
        Self {
            provider: provider.script(step),
            planner: Arc::new(Mutex::new(Box::new(planner))),
            log,
        }
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Vec<Exchange>> {
        self.log.lock().unwrap()
    }

    fn connect(self) -> Connection {
        let index = self.log().len();
        let plan = self.planner.lock().unwrap()(index);
        self.log().push(Exchange {
            plan,
            sent: Instant::now(),
            closed: None,
            chunks: Vec::new(),
        });
        Connection {
            upstream: self,
            index,
        }
    }
}

struct Connection {
    upstream: Upstream,
    index: usize,
}

impl Connection {
    fn carried(&self, chunk: Option<&Bytes>) {
        let chunks = &mut self.upstream.log()[self.index].chunks;
        chunks.extend(chunk.map(|chunk| (Instant::now(), chunk.clone())));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.upstream.log()[self.index].closed = Some(Instant::now());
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
        let (provider, connection) = (upstream.provider.clone(), upstream.connect());
        Box::pin(async move {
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
