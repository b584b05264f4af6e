//! One request's way along its chain.

use std::sync::Arc;

use tower_mend_core::api::FailureKind;
use tower_mend_core::call::Ledger;
use tower_mend_core::failure::FailureExt;
use tower_mend_core::request::{Outgoing, Tie};
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::stream::EventBodyExt;
use tower_mend_dialect::Continuing;

use crate::chain::Chain;
use crate::circuit::Admission;
use crate::layer::Policy;
use crate::stop::{Stop, Visit};

/// Where a call stands. It is noted in the ledger, so that continuations go on from there.
#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) chain: Chain,
    pub(crate) place: usize,
    /// A switch that the call's next request is to make, and its cause.
    pub(crate) due: Option<(usize, FailureKind)>,
}

impl Position {
    pub(crate) fn note(&self, ledger: &Ledger) {
        let coming = self
            .chain
            .route(self.due.map_or(self.place, |(place, _)| place));
        ledger.note(coming.map_or(Continuing::AsSet, |route| route.continuing()));
        ledger.note(self.clone());
    }

    fn switch(&mut self, place: usize, cause: FailureKind, circuit_open: bool, ledger: &Ledger) {
        (self.place, self.due) = (place, None);
        self.note(ledger);
        ledger.switched(
            self.chain.model(place).map(str::to_owned),
            cause,
            circuit_open,
        );
    }
}

pub(crate) async fn travel(
    policy: &Arc<Policy>,
    mut at: Position,
    request: Outgoing,
    next: &Next,
) -> Reply {
    let (ledger, tie) = (&request.ledger, request.directives.tie);
    if let Some((place, cause)) = at.due.filter(|_| tie != Tie::Call) {
        at.switch(place, cause, false, ledger);
    }
    loop {
        let stop = Arc::new(Stop::new(policy, &at, &request));
        let admission = if tie == Tie::None {
            stop.admit()
        } else {
            Admission::Use
        };
        if let Admission::Skip(cause) = admission {
            if let Some(place) = stop.after(cause) {
                at.switch(place, cause, true, ledger);
                continue;
            }
        }
        let visit = Visit {
            stop,
            probe: admission == Admission::Probe,
        };
        let sent_before = ledger.requests();
        let failure = match visit.send(&request, next).await {
            Ok(mut response) => {
                if let Some(label) = visit.stop.label() {
                    response.headers_mut().insert("tower-mend-fallback", label);
                }
                response.body_mut().on_end(|ending| visit.ended(ending));
                return Ok(response);
            }
            Err(failure) => failure,
        };
        let (kind, stop) = (failure.kind(), visit.stop.clone());
        // An unknown endpoint's `model` may be of another sort, such as an embedding model.
        let may_leave = failure.details().resendable && ledger.dialect().is_some();
        visit.failed(
            kind,
            if may_leave {
                ledger.requests() - sent_before
            } else {
                0
            },
        );
        match (stop.after(kind).filter(|_| may_leave), tie) {
            (Some(place), Tie::None) if ledger.requests_left() > 0 => {
                at.switch(place, kind, false, ledger)
            }
            (Some(place), Tie::Request) => {
                stop.leave_for(place, kind);
                return Err(failure);
            }
            _ => return Err(failure),
        }
    }
}
