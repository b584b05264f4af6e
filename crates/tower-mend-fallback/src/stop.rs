//! One route of one call: sending to it, and judging it for its circuit.

use std::sync::Arc;

use http::HeaderValue;
use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::Ledger;
use tower_mend_core::request::{Leash, Outgoing, Tie};
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::stream::Ending;
use tower_mend_dialect::{Dialect, DialectExt, errors};

use crate::circuit::{Admission, Circuit, shows_ill_health};
use crate::journey::Position;
use crate::layer::Policy;

/// Requests that a route leaves for the next, however long its server asks the call to stay.
const KEPT_FOR_NEXT_ROUTE: u32 = 2;

pub(crate) struct Stop {
    policy: Arc<Policy>,
    at: Position,
    circuit: u64,
    ledger: Ledger,
}

impl Stop {
    pub(crate) fn new(policy: &Arc<Policy>, at: &Position, request: &Outgoing) -> Self {
        let (chain, place) = (&at.chain, at.place);
        let key = (
            chain.host(place).map(|host| host.as_str()),
            request.head().uri.path(),
            chain.model(place),
        );
        Self {
            circuit: policy.circuits.digest(key),
            policy: policy.clone(),
            at: at.clone(),
            ledger: request.ledger.clone(),
        }
    }

    pub(crate) fn after(&self, kind: FailureKind) -> Option<usize> {
        self.at
            .chain
            .after(self.at.place, kind, &self.policy.widened)
    }

    fn with_circuit<T>(&self, action: impl FnOnce(&mut Circuit) -> T) -> Option<T> {
        self.policy
            .circuits
            .consult(|circuits| circuits.get_mut(&self.circuit).map(action))
    }

    pub(crate) fn admit(&self) -> Admission {
        self.with_circuit(|circuit| circuit.admit(Instant::now()))
            .unwrap_or(Admission::Use)
    }

    fn is_open(&self) -> bool {
        self.with_circuit(|circuit| circuit.is_open())
            .unwrap_or(false)
    }

    /// Whether backoff should try this route again, when the call could move on instead.
    fn is_worth_another_try(&self, kind: FailureKind) -> bool {
        let is_down = shows_ill_health(kind) && self.is_open();
        self.after(kind).is_none()
            || !(is_down || self.ledger.requests_left() <= KEPT_FOR_NEXT_ROUTE)
    }

    pub(crate) fn leave_for(&self, place: usize, cause: FailureKind) {
        let due = Some((place, cause));
        Position {
            due,
            ..self.at.clone()
        }
        .note(&self.ledger);
    }

    /// The header value that names a fallback route.
    pub(crate) fn label(&self) -> Option<HeaderValue> {
        let model =
            (self.at.place > 0).then(|| self.at.chain.model(self.at.place).unwrap_or_default())?;
        HeaderValue::try_from(model.escape_default().to_string()).ok()
    }
}

/// A request's stay at a [`Stop`]. Dropping it frees the probe's slot.
pub(crate) struct Visit {
    pub(crate) stop: Arc<Stop>,
    pub(crate) probe: bool,
}

impl Visit {
    pub(crate) async fn send(&self, original: &Outgoing, next: &Next) -> Reply {
        let (stop, mut request) = (self.stop.clone(), original.clone());
        let Position { chain, place, .. } = &self.stop.at;
        request.directives.route = chain.role(*place);
        if request.directives.tie != Tie::Call {
            request.directives.leash =
                Some(Leash(Arc::new(move |kind| stop.is_worth_another_try(kind))));
        }
        let Some(route) = chain.route(*place) else {
            return next.send(request).await;
        };
        route.apply(&mut request)?;
        match next.send(request.clone()).await {
            // The history was signed by the model or the provider that the call has left.
            Err(failure) if errors::rejects_signature(&failure) => {
                next.send(without_signatures(request).ok_or(failure)?).await
            }
            reply => reply,
        }
    }

    /// A route is judged by how its streams end, not by their heads.
    pub(crate) fn ended(mut self, ending: Ending<'_>) {
        match ending {
            Ending::Complete => {
                let (stop, probe) = (&self.stop, std::mem::take(&mut self.probe));
                stop.policy.circuits.consult(|circuits| {
                    let is_well = probe || !circuits.peek(&stop.circuit)?.is_open();
                    is_well.then(|| circuits.remove(&stop.circuit))
                });
            }
            Ending::Failed(failure) => self.broke(failure),
            Ending::Dropped => {}
        }
    }

    fn broke(self, failure: &Failure) {
        let (kind, stop) = (failure.kind(), self.stop.clone());
        self.failed(kind, u32::from(stop.ledger.dialect().is_some()));
        if let Some(place) = stop
            .after(kind)
            .filter(|_| shows_ill_health(kind) && stop.is_open())
        {
            stop.leave_for(place, kind);
        }
    }

    pub(crate) fn failed(mut self, kind: FailureKind, requests: u32) {
        let stop = &self.stop;
        if requests == 0 || !shows_ill_health(kind) || stop.after(kind).is_none() {
            return;
        }
        let probe = std::mem::take(&mut self.probe);
        stop.policy.circuits.change(|circuits| {
            let mut circuit = circuits
                .remove(&stop.circuit)
                .unwrap_or(Circuit::Closed { failures: 0 });
            circuit.failed(kind, requests, probe, Instant::now(), stop.policy.tripping);
            circuits.insert(stop.circuit, circuit);
        });
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.probe {
            self.stop.with_circuit(Circuit::probe_left);
        }
    }
}

fn without_signatures(mut request: Outgoing) -> Option<Outgoing> {
    let format = Dialect::of_call(&request.ledger)?.format();
    request.rewrite(|body| format.without_signatures(body))?;
    Some(request)
}
