//! The layer's settings, and the routes that they give a request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tower_mend_core::api::FailureKind;
use tower_mend_core::request::Outgoing;
use tower_mend_wire::{RequestInfo, endpoint, info};

use crate::chain::Chain;
use crate::circuit::CircuitSettings;
use crate::health::HealthTables;
use crate::route::Route;

type Router = Arc<dyn Fn(RequestInfo<'_>) -> Vec<Route> + Send + Sync>;

/// In a request's extensions, keeps it on its first route, whatever happens there.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoFallback;

#[derive(Clone)]
pub(crate) struct Policy {
    /// The caller's request as it is, but for the pool of keys.
    pub(crate) own: Arc<Route>,
    pub(crate) first: Option<Arc<Route>>,
    pub(crate) router: Option<Router>,
    pub(crate) fallbacks: Arc<[Route]>,
    pub(crate) chains: HashMap<String, Arc<[Route]>>,
    pub(crate) widened: Vec<FailureKind>,
    pub(crate) hedge: Option<Duration>,
    pub(crate) circuits: CircuitSettings,
    pub(crate) tables: Arc<HealthTables>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            own: Arc::default(),
            first: None,
            router: None,
            fallbacks: Arc::default(),
            chains: HashMap::new(),
            widened: Vec::new(),
            hedge: None,
            circuits: CircuitSettings {
                open_after: 3,
                cooldown: Duration::from_secs(30),
            },
            tables: Arc::default(),
        }
    }
}

impl Policy {
    /// The routes of a call, or `None` if it has only the caller's own request.
    pub(crate) fn chain(&self, request: &Outgoing) -> Option<Chain> {
        let head = request.head();
        let has_keys = self.own.key_count() > 0;
        let has_fallbacks = !self.fallbacks.is_empty() || !self.chains.is_empty();
        let chooses = self.first.is_some() || self.router.is_some();
        let given = head.extensions.get::<Route>();
        if !(has_keys || has_fallbacks || chooses || given.is_some()) {
            return None;
        }
        // Resolved here, before any route changes the path.
        let is_known = request.dialect().is_some();
        let is_post = head.method == Method::POST;
        let (chosen, routed) = match given {
            Some(route) => (Some(Arc::new(route.clone())), None),
            // A call that the closure left alone must not be routed halfway through its answer.
            None if is_post && is_known && request.call.requests() == 0 => self.choose(request),
            None => (None, None),
        };
        let asked_model = endpoint::model(request);
        let model = chosen.as_deref().and_then(Route::model_name);
        let own_chain = || self.chains.get(model.or(asked_model.as_deref())?).cloned();
        let fallbacks = match is_post && head.extensions.get::<NoFallback>().is_none() {
            true => routed
                .or_else(own_chain)
                .unwrap_or_else(|| self.fallbacks.clone()),
            false => Arc::default(),
        };
        (has_keys || chosen.is_some() || !fallbacks.is_empty()).then(|| Chain {
            own: self.own.clone(),
            chosen,
            fallbacks,
            asked_model: asked_model.map(String::from),
            head: request.shared_head(),
        })
    }

    /// The first route, and the fallbacks if the closure has given them too.
    fn choose(&self, request: &Outgoing) -> (Option<Arc<Route>>, Option<Arc<[Route]>>) {
        let routes = self.router.as_ref().map(|choose| choose(info(request)));
        let mut routes = routes.unwrap_or_default().into_iter();
        match routes.next() {
            Some(first) => (Some(Arc::new(first)), Some(routes.collect())),
            None => (self.first.clone(), None),
        }
    }
}
