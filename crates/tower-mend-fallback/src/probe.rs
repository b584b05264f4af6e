//! Finding a route that is dead or refuses its key, before an outage does.

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::Uri;
use tokio::time::{Instant, timeout};
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Handler, Next, Reply, enter};
use tower_mend_wire::{Dialect, endpoint, fit};

use crate::route::{Refusals, Route};
use crate::settings::Settings;

/// How long a route has for its whole answer.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// What is asked of a route that keeps the caller's model, if that is not known.
const NO_MODEL: &str = "tower-mend-probe";

/// How one route, with one of its keys, took a tiny request. `Display` says so in one line, which
/// shows no key.
#[derive(Clone, Debug)]
pub struct Probe {
    name: String,
    host: Option<String>,
    model: Option<String>,
    outcome: ProbeOutcome,
}

#[derive(Clone, Debug)]
enum ProbeOutcome {
    Answered(Duration),
    /// The server is up, but could not be expected to answer, for this reason.
    Up(&'static str),
    Failed(Failure),
}

impl Probe {
    /// The route's host, with any port.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The route's model, if it is known.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Why the route cannot be relied on. A rate limit is no such reason, and neither is a refusal
    /// for want of a key or a model that only a caller would bring.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            ProbeOutcome::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.model().unwrap_or("the caller's model");
        let host = self.host().unwrap_or("no host");
        write!(f, "{} ({model} at {host}) ", self.name)?;
        match &self.outcome {
            ProbeOutcome::Answered(time) => write!(f, "answered in {} ms", time.as_millis()),
            ProbeOutcome::Up(reason) => write!(f, "is up, but {reason}"),
            ProbeOutcome::Failed(failure) => write!(f, "failed: {failure}"),
        }
    }
}

/// Probes each key of each route in turn, on top of the route by which requests are addressed.
pub(crate) async fn probe(settings: &Settings, address: &Route, client: Next) -> Vec<Probe> {
    let (mut probes, mut seen, hasher) = (Vec::new(), HashSet::new(), RandomState::new());
    for (name, route) in resolved_routes(settings, address) {
        for key in 0..route.key_count().max(1) {
            let identity = (
                route.identity(),
                route.model_name(),
                route.key_identity(key),
            );
            if !seen.insert(hasher.hash_one(identity)) {
                continue;
            }
            let is_at_home = address.url().is_some_and(|home| !route.leaves(home));
            let authority = route.authority().map(|it| it.as_str().rsplit('@').next());
            probes.push(Probe {
                name: match route.key_count() {
                    0 | 1 => name.clone(),
                    _ => format!("key {} of {name}", key + 1),
                },
                host: authority.flatten().map(str::to_owned),
                model: route.model_name().map(str::to_owned),
                outcome: outcome(&route, key, is_at_home, &client).await,
            });
        }
    }
    probes
}

/// The routes as a call would have them, with pools and replicas spelled out.
fn resolved_routes(settings: &Settings, address: &Route) -> Vec<(String, Route)> {
    let mut all = Vec::new();
    for (name, asked_model, route) in settings.named_routes() {
        let address = asked_model.map_or(address.clone(), |model| address.clone().model(model));
        for member in settings.members(route.clone(), 0, Some(&address), &Uri::default()) {
            let resolved = Route::clone(&member.route);
            all.push((name.clone(), resolved.clone()));
            let is_at_home = address.url().is_some_and(|home| !resolved.leaves(home));
            let replicas = settings.replicas.iter().filter(|_| is_at_home);
            all.extend(replicas.map(|origin| (name.clone(), resolved.at_replica(origin))));
        }
    }
    all
}

async fn outcome(route: &Route, key: usize, is_at_home: bool, client: &Next) -> ProbeOutcome {
    let mut dialects = route.likely_dialects();
    let has_model = route.model_name().is_some();
    if !has_model {
        // Every dialect would be refused alike.
        dialects.truncate(1);
    }
    let is_key_in = |url| endpoint::credentials_in_query(url).next().is_some();
    let has_key = route.has_own_key() || route.url().is_some_and(is_key_in);
    let mut refusal: Option<Failure> = None;
    for dialect in dialects {
        let start = Instant::now();
        let Err(failure) = ask(route, key, dialect, client).await else {
            return ProbeOutcome::Answered(start.elapsed());
        };
        let status = failure.status().map(|status| status.as_u16());
        match (failure.kind(), status) {
            (FailureKind::RateLimited, _) => return ProbeOutcome::Up("its rate limit is reached"),
            (FailureKind::Auth, Some(_)) if is_at_home && !has_key => {
                return ProbeOutcome::Up("it needs the caller's key");
            }
            (FailureKind::InvalidRequest, Some(_)) if !has_model => {
                return ProbeOutcome::Up("no model is named to ask it for");
            }
            // The server may have another dialect's path, or take its key in another's header.
            (_, Some(404 | 405)) => _ = refusal.get_or_insert(failure),
            (FailureKind::Auth, Some(_)) => refusal = Some(failure),
            _ => return ProbeOutcome::Failed(failure),
        }
    }
    let unasked = || Failure::new(FailureKind::InvalidRequest, "the route has no dialect");
    ProbeOutcome::Failed(refusal.unwrap_or_else(unasked))
}

async fn ask(route: &Route, key: usize, dialect: Dialect, client: &Next) -> Result<(), Failure> {
    let model = route.model_name().unwrap_or(NO_MODEL);
    let route = route.clone().dialect(dialect).model(model);
    let request = route.probe_request(dialect);
    let stack = client.clone().under(OneTry {
        route,
        key,
        dialect,
    });
    let answer = async {
        let mut body = enter(&stack, request).await?.into_body();
        while body.next_event().await.transpose()?.is_some() {}
        Ok(())
    };
    let summary = format!("no answer came in {TIME_LIMIT:?}");
    let late = |_| Failure::new(FailureKind::Stalled, summary);
    timeout(TIME_LIMIT, answer).await.map_err(late)?
}

/// Sends a request along one route as if that were a backup, so that a refusal is mended if it can be.
struct OneTry {
    route: Route,
    key: usize,
    dialect: Dialect,
}

impl Handler for OneTry {
    fn handle<'a>(&'a self, mut request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        endpoint::set_version(&mut request, self.dialect);
        Box::pin(async move {
            let (route, refusals) = (&self.route, Refusals::default());
            let sent = route.send(request, self.key, Some(route), &refusals, next);
            let unsent =
                |why: fit::Ineligible| Failure::new(FailureKind::InvalidRequest, why.to_string());
            sent.await.map_err(unsent)?
        })
    }
}
