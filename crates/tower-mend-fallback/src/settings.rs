//! The layer's settings, and the routes that they give a request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Uri};
use smallvec::SmallVec;
use tower_mend_core::api::Policy;
use tower_mend_core::call::Schedule;
use tower_mend_core::request::{KindSet, Outgoing};
use tower_mend_core::stored::Addressed;
use tower_mend_wire::{RequestInfo, endpoint, info, stored};

use crate::chain::{Chain, Member};
use crate::circuit::CircuitSettings;
use crate::health::HealthTables;
use crate::readiness::Sampler;
use crate::route::Route;

type Router = Arc<dyn Fn(RequestInfo<'_>) -> Vec<Route> + Send + Sync>;

/// In a request's extensions, keeps it on its first route, whatever happens there.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoFallback;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// The caller's request as it is, but for the layer's keys.
    pub(crate) own: Arc<Route>,
    /// Origins that stand in for the caller's own.
    pub(crate) replicas: Vec<Arc<Uri>>,
    pub(crate) first: Option<Arc<Route>>,
    pub(crate) router: Option<Router>,
    pub(crate) fallbacks: Vec<Arc<Route>>,
    pub(crate) chains: HashMap<String, Vec<Arc<Route>>>,
    /// The kinds that the user has added to the table.
    pub(crate) added: KindSet,
    pub(crate) policy: Option<Arc<dyn Policy>>,
    /// The delays between rounds.
    pub(crate) schedule: Schedule,
    pub(crate) hedge: Option<Duration>,
    pub(crate) circuits: CircuitSettings,
    pub(crate) tables: Arc<HealthTables>,
    pub(crate) sampler: Arc<Sampler>,
}

impl Settings {
    /// The routes of a call, or `None` if it has only the caller's own request.
    pub(crate) fn chain(&self, request: &Outgoing) -> Option<Chain> {
        let head = request.head();
        let given = head.extensions.get::<Route>();
        let changes_own = self.own.key_count() > 0 || !self.replicas.is_empty();
        let has_fallbacks = !self.fallbacks.is_empty() || !self.chains.is_empty();
        let chooses = self.first.is_some() || self.router.is_some();
        if !(changes_own || has_fallbacks || chooses || given.is_some()) {
            return None;
        }
        if head.method == Method::DELETE && head.extensions.get::<Addressed>().is_some() {
            return None;
        }
        // Resolved here, before any route changes the path.
        let is_known = request.dialect().is_some();
        let is_post = head.method == Method::POST;
        // A request from `Route::request` has no host. Its route is its address, and no choice.
        let address = given.filter(|route| head.uri.host().is_none() && route.has_url());
        let mut routes: SmallVec<[Arc<Route>; 4]> = match given {
            Some(first) if address.is_none() => [Arc::new(first.clone())].into_iter().collect(),
            // A call that the closure left alone must not be routed halfway through its answer.
            _ if is_post && is_known && request.call.requests() == 0 => {
                let routed = self.route_by_task(request, address).into_iter();
                routed.map(Arc::new).collect()
            }
            _ => SmallVec::new(),
        };
        let has_own_fallbacks = !routes.is_empty() && given.is_none_or(|_| address.is_some());
        if routes.is_empty() && is_post && is_known {
            routes.extend(self.first.clone());
        }
        let is_chosen = !routes.is_empty();
        if !is_chosen {
            routes.push(self.own.clone());
        }
        let asked_model = match address.and_then(Route::model_name) {
            Some(model) => Some(model.into()),
            None => endpoint::model(request),
        };
        if !is_post || head.extensions.get::<NoFallback>().is_some() {
            routes.truncate(1);
        } else if !has_own_fallbacks {
            let model = routes[0].model_name().or(asked_model.as_deref());
            let own_chain = model.and_then(|model| self.chains.get(model));
            routes.extend(own_chain.unwrap_or(&self.fallbacks).iter().cloned());
        }
        if !(changes_own || is_chosen || address.is_some() || routes.len() > 1) {
            return None;
        }
        // Files, batches and stored responses may exist on one server only.
        let is_located = || stored::addressed(head).is_some_and(|id| self.tables.pools.knows(id));
        let has_replicas = !self.replicas.is_empty() && ((is_post && is_known) || is_located());
        let home = address.and_then(Route::url).unwrap_or(&head.uri);
        let mut members = SmallVec::new();
        for (rank, route) in routes.into_iter().enumerate() {
            for member in self.members(route, rank, address, &head.uri) {
                let is_at_home = has_replicas && !member.route.leaves(home);
                let replicas = self.replicas.iter().filter(|_| is_at_home);
                let origins = [None].into_iter().chain(replicas.cloned().map(Some));
                members.extend(origins.map(|replica| Member {
                    route: match &replica {
                        Some(origin) if member.route.has_url() => {
                            Arc::new(member.route.at_replica(origin))
                        }
                        _ => member.route.clone(),
                    },
                    // The request's own credentials go along only if they were meant for that origin.
                    replica: replica.filter(|_| address.is_none()),
                    ..member
                }));
            }
        }
        Some(Chain {
            members,
            is_chosen: is_chosen || address.is_some(),
            asked_model: asked_model.map(String::from),
            head: request.shared_head(),
            body: request.body().clone(),
        })
    }

    /// Every route that is set, with its name for messages and the model whose chain it is in.
    pub(crate) fn named_routes(&self) -> Vec<(String, Option<&str>, &Arc<Route>)> {
        let first = self.first.as_ref().unwrap_or(&self.own);
        let mut all = vec![("the first route".to_owned(), None, first)];
        let mut chains = Vec::from_iter(self.chains.iter().map(|(m, routes)| (Some(&**m), routes)));
        chains.sort_by_key(|(model, _)| *model);
        for (model, routes) in [(None, &self.fallbacks)].into_iter().chain(chains) {
            let of = model.map(|it| format!(" of {it:?}")).unwrap_or_default();
            let named = |(number, route)| (format!("fallback route {number}{of}"), model, route);
            all.extend((1..).zip(routes).map(named));
        }
        all
    }

    /// What the user's closure gives: the first route and its fallbacks, or nothing.
    fn route_by_task(&self, request: &Outgoing, address: Option<&Route>) -> Vec<Route> {
        let Some(router) = &self.router else {
            return Vec::new();
        };
        // The closure sees the model that the request asks for, also if only its route names one.
        let mut request = request.clone();
        if let Some(model) = address.and_then(Route::model_name) {
            endpoint::set_model(&mut request, model);
        }
        router(info(&request))
    }

    /// The members of `route`, each on top of the request's `address`, and with the layer's keys if
    /// it stays at the caller's origin and has none.
    pub(crate) fn members(
        &self,
        route: Arc<Route>,
        rank: usize,
        address: Option<&Route>,
        callers: &Uri,
    ) -> SmallVec<[Member; 1]> {
        let is_own = Arc::ptr_eq(&route, &self.own);
        let member = |route: &Arc<Route>, address: Option<&Route>| {
            let leaves = route.leaves(address.and_then(Route::url).unwrap_or(callers));
            let mut whole = match address {
                Some(address) => Arc::new(route.on_top_of(address)),
                None => route.clone(),
            };
            if self.own.key_count() > 0 && !route.has_own_key() && !leaves {
                Arc::make_mut(&mut whole).use_keys_of(&self.own);
            }
            Member {
                route: whole,
                rank,
                replica: None,
                has_own_key: !is_own && route.has_own_key(),
                is_bare: is_own || route.is_bare(),
            }
        };
        let addresses = address.map(Route::members);
        match (&addresses, route.is_pool()) {
            (None, false) => [member(&route, None)].into(),
            (Some(addresses), false) if !route.has_url() => {
                let addresses = addresses.iter();
                addresses.map(|one| member(&route, Some(one))).collect()
            }
            _ => {
                let address = addresses.as_ref().and_then(|all| all.first());
                let routes = route.members().into_iter().map(Arc::new);
                routes.map(|route| member(&route, address)).collect()
            }
        }
    }
}
