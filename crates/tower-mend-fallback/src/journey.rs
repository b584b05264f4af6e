//! One request's way along its chain.

use std::sync::Arc;

use tower_mend_core::api::FailureKind;
use tower_mend_core::call::Ledger;
use tower_mend_core::failure::FailureExt;
use tower_mend_core::request::{Outgoing, Tie};
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::stream::{Ending, EventBodyExt};
use tower_mend_dialect::{Continuing, Dialect, DialectExt};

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
        let mut stop = Stop::new(policy, &at, ledger);
        if tie == Tie::None {
            if let Admission::Skip(cause) = stop.admit() {
                if let Some(place) = stop.after(cause) {
                    at.switch(place, cause, true, ledger);
                    continue;
                }
            }
        }
        let stop = Arc::new(stop);
        let visit = Visit::new(stop.clone());
        let failure = match visit.send(&request, next).await {
            Ok(mut response) => {
                if let Some(label) = stop.label() {
                    response.headers_mut().insert("tower-mend-fallback", label);
                }
                if response.body().has_source() {
                    response.body_mut().on_end(|ending| visit.ended(ending));
                } else {
                    visit.ended(Ending::Complete);
                }
                return Ok(response);
            }
            Err(failure) => failure,
        };
        let kind = stop.counts_as(failure.kind());
        // An unknown endpoint's `model` may be of another sort, such as an embedding model. The
        // ledger alone cannot tell, since a shared pause may have kept the call from sending.
        let is_known =
            ledger.dialect().is_some() || Dialect::of_request(request.head(), None).is_some();
        let may_leave = failure.details().resendable && is_known;
        if may_leave {
            visit.failed(kind);
        }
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
