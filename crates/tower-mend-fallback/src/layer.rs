use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use tower_mend_core::api::{FailureKind, Policy};
use tower_mend_core::outage::Outage;
use tower_mend_core::request::{Outgoing, Sender};
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply, Shell};
use tower_mend_wire::RequestInfo;

use crate::check::{InvalidRoute, check};
use crate::dispatch::dispatch;
use crate::health::HealthTables;
use crate::probe::{Probe, probe};
use crate::readiness::Readiness;
use crate::route::{ApiKey, Route};
use crate::routes::CallRoutes;
use crate::settings::Settings;

/// Sends a call to its next [`Route`] when the one in use fails in a way that another can mend.
///
/// | the next route has another | it is taken on |
/// |---|---|
/// | key, for the same model | rate limits, spent quota and refused keys |
/// | origin | spent quota, and all that a model is taken on |
/// | model | overload, server errors, broken connections, stalls, damaged streams and invalid output |
///
/// A fallback that cannot serve the call is passed over. With no route left, the call tries all of
/// them in turn while its `Limits` allow, unless their tries are set.
///
/// A switch is in the report, goes to observers and, if the head has not gone out, names the
/// model in a `tower-mend-fallback` response header. Clones of the layer share their circuits.
///
/// ```
/// use tower_mend_classify::FailureKind;
/// use tower_mend_fallback::FallbackLayer;
///
/// let layer = FallbackLayer::new()
///     .chain("flagship", ["previous-flagship", "long-context"])
///     .to("general-backup")
///     .on(FailureKind::ContextOverflow);
/// ```
///
/// # Moves
///
/// A cut answer moves at once after a stall or a limited key, and by the table if the request for
/// the rest fails. Otherwise it moves to another origin at its second cut, or to another model at
/// its third. A background response stays on the route and key that began it. A request in no known
/// dialect never moves, because its `model` could be an embedding model.
///
/// A route is given up for good after two stalls. If a call fails after passing a fallback over, it
/// fails with the outage and not with that fallback's refusal. If all keys are limited, each call
/// waits for the key that can take it soonest. Use one `FallbackLayer` in a stack.
///
/// # Circuits
///
/// If there are several routes, each has a circuit. Calls pass over a route whose circuit is open,
/// unless nothing else can serve them. After each cooldown one call probes the route, and the
/// circuit closes when that answer ends whole. A circuit is forgotten 10 minutes after its last
/// failure or cooldown. Rate limits, errors about one request, cancellations, slowness in a hedge,
/// and the client's own lack of descriptors or ports open no circuit.
#[derive(Clone)]
pub struct FallbackLayer(Arc<Settings>);

impl Default for FallbackLayer {
    fn default() -> Self {
        Sender::read_routes_with(Route::sender_of);
        Self(Arc::default())
    }
}

impl FallbackLayer {
    /// No routes yet, so nothing falls back.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route for every model that has no [`chain`](Self::chain) of its own.
    #[must_use]
    pub fn to(self, route: impl Into<Route>) -> Self {
        self.with(|settings| settings.fallbacks.push(Arc::new(route.into())))
    }

    /// Sets the routes, in order, for requests that ask for `model`.
    #[must_use]
    pub fn chain(
        self,
        model: impl Into<String>,
        routes: impl IntoIterator<Item = impl Into<Route>>,
    ) -> Self {
        let routes = Vec::from_iter(routes.into_iter().map(|route| Arc::new(route.into())));
        self.with(|settings| _ = settings.chains.insert(model.into(), routes))
    }

    /// Starts every call on `route`, in place of the one in its request. The fallbacks follow it.
    ///
    /// A [`Route`] in the extensions of a request that has a host, and then
    /// [`route_by`](Self::route_by), come before it.
    /// A request in no known dialect, such as one for embeddings, is left as it is.
    #[must_use]
    pub fn first(self, route: impl Into<Route>) -> Self {
        self.with(|settings| settings.first = Some(Arc::new(route.into())))
    }

    /// Adds a key to use in place of the caller's, on every route that stays at the caller's origin
    /// and has none of its own.
    ///
    /// Several keys make a pool. Calls stay on one until it is limited or refused.
    #[must_use]
    pub fn key(self, key: impl Into<ApiKey>) -> Self {
        self.with(|settings| settings.own = Arc::new(Route::clone(&settings.own).key(key)))
    }

    /// Adds a peer of the caller's own server, at this scheme and host.
    ///
    /// It gets the same requests for answers, **with the same credentials**, and every route that
    /// stays at the caller's origin becomes a [pool](Route::pool) of that origin and its peers.
    ///
    /// Requests for files, batches and stored responses stay at the first server.
    #[must_use]
    pub fn replica(self, origin: Uri) -> Self {
        self.with(|settings| settings.replicas.push(Arc::new(origin)))
    }

    /// Starts the next route as well, when one has given no content for `delay`: off by default.
    ///
    /// The first with content wins and the other is closed, though both may be billed. Requests
    /// that may have side effects, and continuations, are never hedged.
    ///
    /// A call that is waiting out a rate limit is not hedged either.
    #[must_use]
    pub fn hedge(self, delay: Duration) -> Self {
        self.with(|settings| settings.hedge = Some(delay))
    }

    /// Lets failures of `kind` move the call to any later route, at once.
    #[must_use]
    pub fn on(self, kind: FailureKind) -> Self {
        self.with(|settings| settings.added = settings.added.with(kind))
    }

    /// Has [`Policy::fall_back`] decide whether a call that has given a route up takes another.
    #[must_use]
    pub fn policy(self, own: impl Policy) -> Self {
        self.with(|settings| settings.policy = Some(Arc::new(own)))
    }

    /// The first delay and the longest, before jitter, between two rounds over routes that all
    /// fail: 1 and 30 s by default.
    #[must_use]
    pub fn delays(self, first: Duration, longest: Duration) -> Self {
        self.with(|settings| {
            (settings.schedule.first, settings.schedule.longest) = (first, longest)
        })
    }

    /// Routes by task: `choose` gives a call's first route and then its fallbacks, or none to leave
    /// the call as it is. The report has the first as chosen, not as a fallback.
    #[must_use]
    pub fn route_by(
        self,
        choose: impl Fn(RequestInfo<'_>) -> Vec<Route> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.router = Some(Arc::new(choose)))
    }

    /// How many different requests must give a route up, or lose their streams there, with no
    /// success between, to open its circuit: 3 by default. Retries of one request count once.
    ///
    /// While all of them are from one key and tenant, the circuit is open for that caller alone.
    #[must_use]
    pub fn open_after(self, failures: u32) -> Self {
        self.with(|settings| settings.circuits.open_after = failures)
    }

    /// How long an open circuit waits before one call probes its route, and how long a refused key
    /// is left alone: 30 s by default. Others still try a key that gave just one caller a 401.
    #[must_use]
    pub fn cooldown(self, cooldown: Duration) -> Self {
        self.with(|settings| settings.circuits.cooldown = cooldown)
    }

    /// The most circuits, keys and conversations that are remembered: 10,000 of each by default.
    /// The least recently used goes first.
    #[must_use]
    pub fn capacity(self, circuits: usize) -> Self {
        self.with(|settings| settings.tables = Arc::new(HealthTables::new(circuits)))
    }

    /// Finds a route that no request could follow, such as one with a bad URL or a missing key.
    ///
    /// Call it at start-up. Otherwise such a route shows only when an outage brings a call to it.
    pub fn check(&self) -> Result<(), InvalidRoute> {
        check(&self.0)
    }

    /// Sends one tiny request to each route and key, and says how each took it. The requests are
    /// billed, and each route has 30 s to answer.
    ///
    /// `address` is where your own requests go, since routes keep what they do not set. `client` is
    /// your HTTP client beneath `ClassifyLayer`. The routes of [`route_by`](Self::route_by) are not
    /// known in advance, and are not probed.
    ///
    /// If a route names no dialect, the other dialects are tried after a 401, 403, 404 or 405.
    pub async fn probe(&self, address: &Route, client: impl Shell) -> Vec<Probe> {
        probe(&self.0, address, client.into_stack()).await
    }

    /// What each backup could have carried of the calls that their first route answered lately.
    ///
    /// Up to ten such requests a second are fitted to each backup, and not sent. The first time
    /// that something stands in the way, a `tracing` warning says what to set.
    ///
    /// Sampling takes at most a megabyte a second on average, and a share is of the last 1,000
    /// samples.
    pub fn readiness(&self) -> Vec<Readiness> {
        self.0.sampler.readiness()
    }

    /// The circuits that are open now.
    #[doc(hidden)]
    pub fn outages(&self) -> Vec<Outage> {
        self.0.tables.outages()
    }

    /// These settings, with what `other` has learnt of routes and keys.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_state_with(self, other: &Self) -> Self {
        self.with(|settings| settings.tables = other.0.tables.clone())
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

#[doc(hidden)]
impl Handler for FallbackLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::Fallback);

    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        // A continuation goes on from where the call's last request left it.
        let routes = request.call.local().or_else(|| {
            let chain = self.0.chain(&request)?;
            let routes = Arc::new(CallRoutes::new(self.0.clone(), chain, &request));
            request.call.keep_local(routes.clone());
            Some(routes)
        });
        match routes {
            Some(routes) => Box::pin(dispatch(routes, request, next)),
            None => next.send(request),
        }
    }
}

impl fmt::Debug for FallbackLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FallbackLayer")
            .field("first", &self.0.first)
            .field("keys", &self.0.own.key_count())
            .field("routes", &self.0.fallbacks)
            .field("chains", &self.0.chains)
            .field("on", &self.0.added)
            .field("hedge", &self.0.hedge)
            .finish_non_exhaustive()
    }
}

/// The service of [`FallbackLayer`].
#[derive(Clone, Debug)]
pub struct Fallback(Next);

tower_mend_core::shell!(Fallback from FallbackLayer);
