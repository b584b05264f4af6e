//! Which key a request draws on, and its passage through that key's gate.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use tower_mend_core::api::Failure;
use tower_mend_core::call::CallState;
use tower_mend_core::outage::RouteLabel;
use tower_mend_core::replicas::{Fact, Topic};
use tower_mend_core::request::{Outgoing, StatedLimits};
use tower_mend_wire::endpoint::rate_limits::{self, Readings, RequestSize};
use tower_mend_wire::{Dialect, RawRequest, RequestInfo, endpoint, info};

use crate::gate::Gate;
use crate::gates::Gates;
use crate::scheduler::{Demand, Grant};

pub(crate) type KeyFn = dyn Fn(RequestInfo<'_>, &mut dyn Hasher) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Keys {
    pub(crate) key: Option<Arc<KeyFn>>,
    pub(crate) gates: Arc<Gates>,
    pub(crate) cooldown: Duration,
    pub(crate) stated: StatedLimits,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            key: None,
            gates: Arc::new(Gates::new(10_000)),
            cooldown: Duration::from_secs(30),
            stated: StatedLimits::default(),
        }
    }
}

impl Keys {
    /// Waits until `request` may go.
    pub(crate) async fn admit(self: &Arc<Self>, request: &Outgoing) -> Result<Permit, Failure> {
        let (call, gate) = (&request.call, self.gate(request));
        let demand = Demand {
            priority: call.priority(),
            tenant: call.tenant().map(|tenant| self.gates.digest(tenant)),
            size: RequestSize::of(request, request.dialect()),
            request: RawRequest::clone(request),
        };
        let of_route = request.directives.stated.as_deref();
        let stated = of_route.map_or(self.stated, |own| own.or(self.stated));
        let peers = call.peers();
        self.refresh(&gate, request);
        let at_once = gate.update(|scheduler, now| {
            scheduler.configure(now, &stated, peers);
            let (longest_wait, cooldown) = (call.limits().longest_wait(), self.cooldown);
            (scheduler.try_grant(now, &demand))
                .or_else(|| scheduler.try_probe(now, &demand, longest_wait, cooldown))
        });
        let grant = match at_once {
            Some(grant) => grant,
            // Boxed, so that a call which does not wait does not carry the timers.
            None => Box::pin(gate.queue(request, &demand, || self.refresh(&gate, request))).await?,
        };
        if grant.is_metered {
            call.publish_spend(self.key(request), grant.cost.map(|amount| amount as u32));
        }
        Ok(Permit {
            keys: self.clone(),
            call: call.clone(),
            attempt: call.next_attempt(),
            gate,
            demand,
            grant,
        })
    }

    fn gate(&self, request: &Outgoing) -> Arc<Gate> {
        self.gates.get_or_insert(self.key(request), || {
            let model = endpoint::model(request);
            Gate::new(RouteLabel::new(request.head().uri.host(), model.as_deref()))
        })
    }

    /// Brings in what other replicas have found out and spent.
    fn refresh(&self, gate: &Gate, request: &Outgoing) {
        let fact = request.call.take_fact(Topic::Pause, self.key(request));
        let spends = request.call.take_spends(self.key(request));
        if fact.is_some() || !spends.is_empty() {
            gate.update(|scheduler, now| {
                fact.inspect(|fact| scheduler.hear(now, fact));
                for (at, spend) in spends {
                    scheduler.hear_spending(at, &spend.map(f64::from));
                }
            });
        }
    }

    fn key<'a>(&'a self, request: &'a RawRequest) -> QueueKey<'a> {
        QueueKey(request, self.key.as_deref())
    }
}

struct QueueKey<'a>(&'a RawRequest, Option<&'a KeyFn>);

impl Hash for QueueKey<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self(request, own) = *self;
        if let Some(own) = own {
            return own(info(request), hasher);
        }
        let head = request.head();
        head.uri.authority().map(|host| host.as_str()).hash(hasher);
        endpoint::model(request).hash(hasher);
        endpoint::caller(head).hash(hasher);
        // Counting a prompt's tokens names the same model, but has limits of its own.
        Dialect::named_by(head).is_some().hash(hasher);
    }
}

/// A request that has been let through. It counts as an open stream until it is dropped.
pub(crate) struct Permit {
    keys: Arc<Keys>,
    gate: Arc<Gate>,
    call: CallState,
    /// The request's index in its call's report.
    attempt: usize,
    demand: Demand,
    grant: Grant,
}

impl Permit {
    /// The request has succeeded as far as these headers.
    pub(crate) fn answered(&self, headers: &HeaderMap) {
        let (readings, demand, grant) = (self.readings(headers), &self.demand, &self.grant);
        let fact =
            (self.gate).update(|scheduler, now| scheduler.answered(now, demand, grant, &readings));
        self.publish(fact);
    }

    /// The request has failed, before its head or after.
    pub(crate) fn failed(&self, failure: &Failure, had_head: bool) {
        let readings = (!had_head).then(|| self.readings(failure.headers()));
        self.publish(self.gate.update(|scheduler, now| {
            scheduler.failed(now, &self.demand, &self.grant, failure, readings.as_ref())
        }));
    }

    fn readings(&self, headers: &HeaderMap) -> Readings {
        rate_limits::readings(headers, self.grant.at.elapsed(), SystemTime::now)
    }

    fn publish(&self, fact: Option<Fact>) {
        if let Some(fact) = fact {
            let key = self.keys.key(&self.demand.request);
            self.call.publish(Topic::Pause, key, fact);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let usage = self.call.usage_of(self.attempt);
        (self.gate)
            .update(|scheduler, now| scheduler.finished(now, &self.demand, &self.grant, &usage));
    }
}
