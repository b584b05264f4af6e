//! The scripted provider. It shares no code with the layers, so that it can check them.

mod answer;
mod api;
mod body;
mod format;
mod history;
mod ids;
mod limit;
mod plan;
mod received;
mod respond;
mod resume;
mod server;
mod step;
mod stored;

use std::{
    collections::VecDeque,
    fmt, io,
    net::{Ipv4Addr, SocketAddr},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower_service::Service;

pub use self::{
    answer::{Answer, Finish},
    api::Api,
    body::ProviderBody,
    limit::RateLimit,
    received::Received,
    resume::Manner,
    server::Server,
    step::{At, Step},
};
use self::{api::Endpoint, format::Rejection, limit::Limiter, respond::Exchange, stored::Stored};
use crate::{lock, transport::BoxError};

/// A scripted LLM provider: a [`Service`] in memory, or a [`Server`] on loopback.
///
/// Each request takes the next of its [`steps`](Self::steps). When there are none left it takes
/// what its [`script`](Self::script) returns, or else a healthy answer. A request that is over the
/// [`rate_limit`](Self::rate_limit), or that a real provider would reject, takes no step.
///
/// These are rejected with the dialect's 400:
///
/// - a body that is not a JSON object, or that disagrees with its `content-length`;
/// - a prefill, unless [allowed](Self::prefill);
/// - a tool call with no result;
/// - Anthropic: a blank text block, a prefill that ends in whitespace, and thinking that is
///   unsigned, altered or last in its turn;
/// - Chat: `continue_final_message` without `add_generation_prompt: false`;
/// - Responses: a reasoning item with nothing after it, and a `previous_response_id` or (with a 404)
///   an `item_reference` that this provider has not stored, or whose stream was broken;
/// - Gemini: a turn with no parts, and for `gemini-3` models a function call with no signature.
///
/// Unless a request says `store: false`, its response is among the last 10,000 that can be named,
/// fetched and deleted by id. One whose stream was broken is stored as cancelled, with no output.
/// A deletion takes no step and is not counted, since the layers send their own after a cut.
///
/// Clones share everything, settings included. In memory no task is spawned and all waits are on
/// Tokio's clock, so tests can pause it.
#[derive(Clone)]
pub struct Provider(Arc<Shared>);

type Script = Box<dyn FnMut(&Received) -> Step + Send>;

struct Shared {
    answer: Answer,
    started: Instant,
    open: Arc<()>,
    state: Mutex<State>,
    /// Locked apart from the state, so that a script can look at its provider.
    script: Mutex<Option<Script>>,
    stored: Mutex<Stored>,
}

#[derive(Default)]
struct State {
    steps: VecDeque<Step>,
    manner: Manner,
    prefill: bool,
    strict: bool,
    seed: u32,
    limiter: Option<Limiter>,
    discards_requests: bool,
    received: Vec<Received>,
    count: usize,
}

impl Provider {
    /// A healthy provider that gives `answer` to every request.
    pub fn new(answer: impl Into<Answer>) -> Self {
        Self(Arc::new(Shared {
            answer: answer.into(),
            started: Instant::now(),
            open: Arc::default(),
            state: Mutex::default(),
            script: Mutex::default(),
            stored: Mutex::default(),
        }))
    }

    /// Queues steps, one for each request to come.
    pub fn steps(self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.state().steps.extend(steps);
        self
    }

    /// Queues one more step on a provider that is in use.
    pub fn push(&self, step: Step) {
        self.state().steps.push_back(step);
    }

    /// Chooses the step for each request that finds the queue empty.
    pub fn script(self, script: impl FnMut(&Received) -> Step + Send + 'static) -> Self {
        *lock(&self.0.script) = Some(Box::new(script));
        self
    }

    /// Sets how the model replies to continuations whose step does not say. By default it obeys.
    pub fn manner(self, manner: Manner) -> Self {
        self.state().manner = manner;
        self
    }

    /// Sets whether a request may end with an assistant turn. By default it may not.
    pub fn prefill(self, allowed: bool) -> Self {
        self.state().prefill = allowed;
        self
    }

    /// Sets whether requests are held to the rest of what the hosted APIs demand. By default they
    /// are not. These are then rejected too:
    ///
    /// - a top-level field of another dialect, and a role or a block that the dialect lacks;
    /// - a tool's name or a call's id that is too long, repeated or has other characters;
    /// - a result that has no call, or does not directly follow it;
    /// - Anthropic: no `max_tokens` or version, and text before a result;
    /// - Chat: media in a tool's message, and a second leading system message;
    /// - Responses: a limit under 16, an item id that is repeated or has another item's prefix,
    ///   reasoning that is neither stored nor encrypted, and a stored item without its reasoning;
    /// - Gemini: responses split over turns, a `$ref` in one, and JSON Schema in `parameters`.
    pub fn strict(self, strict: bool) -> Self {
        self.state().strict = strict;
        self
    }

    /// Sets what the ids of answers are drawn from. Providers with different seeds share none.
    pub fn seed(self, seed: u32) -> Self {
        self.state().seed = seed;
        self
    }

    /// Limits the requests a second.
    pub fn rate_limit(self, limit: RateLimit) -> Self {
        self.state().limiter = Some(Limiter::new(limit));
        self
    }

    /// Sets whether requests are kept for [`received`](Self::received). By default they are.
    pub fn keep_requests(self, keep: bool) -> Self {
        self.state().discards_requests = !keep;
        self
    }

    /// The requests kept so far, oldest first.
    pub fn received(&self) -> Vec<Received> {
        self.state().received.clone()
    }

    /// How many requests have arrived, kept or not.
    pub fn request_count(&self) -> usize {
        self.state().count
    }

    /// How many responses have been neither read to their end nor dropped, counting those whose
    /// head is still to come.
    pub fn open_responses(&self) -> usize {
        Arc::strong_count(&self.0.open) - 1
    }

    /// Serves the provider on a free loopback port.
    pub async fn serve(&self) -> io::Result<Server> {
        self.serve_on((Ipv4Addr::LOCALHOST, 0).into()).await
    }

    /// Serves the provider on `address`.
    pub async fn serve_on(&self, address: SocketAddr) -> io::Result<Server> {
        Server::start(self.clone(), address)
    }

    async fn handle(&self, head: Parts, body: Bytes) -> io::Result<Response<ProviderBody>> {
        let open = Arc::clone(&self.0.open);
        let Shared { answer, stored, .. } = &*self.0;
        let mut request = Received::new(head, body, answer);
        request.rejection = self.check(&mut request).err();
        let step = match request.endpoint {
            Endpoint::Delete(_) => Step::ok(),
            _ => self.admit(&mut request).unwrap_or_else(|| {
                let mut script = lock(&self.0.script);
                script.as_mut().map_or_else(Step::ok, |it| it(&request))
            }),
        };
        if !step.latency.is_zero() {
            sleep(step.latency).await;
        }
        let manner = step.manner.unwrap_or_else(|| self.state().manner);
        Exchange {
            request: &request,
            step: &step,
            answer,
            manner,
            stored,
        }
        .respond(open)
    }

    fn check(&self, request: &mut Received) -> Result<(), Rejection> {
        let (prefill, strict) = {
            let state = self.state();
            (state.prefill, state.strict)
        };
        if request.endpoint == Endpoint::Generate(Api::Responses) {
            request.input = lock(&self.0.stored).input_of(request.json())?;
        }
        request.check(&self.0.answer, prefill)?;
        if strict {
            history::check(request)?;
            lock(&self.0.stored).check_ids(request.input())?;
        }
        Ok(())
    }

    /// Counts the request, and gives its step unless that is for the script to choose.
    fn admit(&self, request: &mut Received) -> Option<Step> {
        let mut state = self.state();
        request.number = state.count;
        request.seed = state.seed;
        request.time = self.0.started.elapsed();
        state.count += 1;
        if !state.discards_requests {
            state.received.push(request.clone());
        }
        if request.rejection.is_some() {
            return Some(Step::ok());
        }
        let limiter = state.limiter.as_mut();
        match limiter.is_none_or(|limiter| limiter.admits(request.time)) {
            true => state.steps.pop_front(),
            false => Some(Step::rate_limited().retry_after(Duration::from_secs(1))),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

impl<B> Service<Request<B>> for Provider
where
    B: Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<BoxError>,
{
    type Response = Response<ProviderBody>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let provider = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            check_sendable(&head)?;
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            provider.handle(head, body).await
        })
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("request_count", &self.request_count())
            .field("open_responses", &self.open_responses())
            .finish_non_exhaustive()
    }
}

/// Fails as an HTTP client would, so that a test does not pass with a request that has nowhere to
/// go. A request that a server has received has its host in a header.
fn check_sendable(head: &Parts) -> io::Result<()> {
    let is_sendable = match head.uri.scheme_str() {
        Some(scheme) => matches!(scheme, "http" | "https") && head.uri.host() != Some(""),
        None => head.headers.contains_key(http::header::HOST),
    };
    let reason = "the URL needs a host, and the scheme http or https";
    let refusal = || io::Error::new(io::ErrorKind::InvalidInput, reason);
    is_sendable.then_some(()).ok_or_else(refusal)
}
