use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tower_mend_wire::Dialect;

use super::{Progress, RouteTerms, StatedLimits};
use crate::call::Purpose;
use crate::failure::{Failure, FailureKind};

/// What one layer asks of the layers beneath it, for one request.
#[derive(Clone, Debug, Default)]
pub struct Directives {
    /// The last layer that the request has passed.
    pub above: Option<LayerOrder>,
    /// The dialect that a route has translated the request into.
    pub translated_to: Option<Dialect>,
    /// Why the request is sent.
    pub purpose: Purpose,
    /// How freely fallback may move it.
    pub affinity: Affinity,
    /// A layer above remembers the answer, so no other needs to.
    pub remembered_above: bool,
    /// A layer above wants the whole answer, so a cut is best met with a fresh request.
    pub hold_whole: bool,
    /// A layer above resumes a generation that the provider pauses, so a pause is no cut.
    pub follows_pauses: bool,
    /// A layer above must read the answer, so a `POST` in no known dialect is not to be sent.
    pub needs_dialect: bool,
    /// The route that gave the last response counts as having failed in this way, for this call
    /// only. The request goes to the next route by the table, or fails with this kind.
    pub leave: Option<FailureKind>,
    /// How much of the call the route is worth. Every layer holds a copy of the request, so this is
    /// shared.
    pub terms: Option<Arc<RouteTerms>>,
    /// The limits that the route states, if it has any.
    pub stated: Option<Arc<StatedLimits>>,
    /// Where the attempts note how far they have got, if the request may be hedged.
    pub progress: Option<Arc<Mutex<Progress>>>,
    /// The watchdog's line to the layer that reads the bytes.
    pub liveness: Option<Arc<Liveness>>,
}

impl Directives {
    /// The route's terms. A request that has none has nowhere else to go.
    pub fn terms(&self) -> RouteTerms {
        self.terms.as_deref().copied().unwrap_or_default()
    }
}

/// A layer's place in the stack, from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is a layer's name")]
pub enum LayerOrder {
    Continuation,
    Fallback,
    Validate,
    Backoff,
    RetryAfter,
    Watchdog,
}

/// How a request is bound to the route in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Affinity {
    /// Any route can answer it.
    #[default]
    None,
    /// It is written for this route; the call's next request may go to another.
    Request,
    /// It fetches something that only this route has.
    Call,
}

/// Lets the watchdog see bytes that make no event yet, and end the attempt as a reset would.
#[derive(Debug, Default)]
pub struct Liveness {
    beats: AtomicU32,
    unrepeatable: AtomicBool,
    interruption: OnceLock<Failure>,
}

impl Liveness {
    /// Notes that bytes came.
    #[inline]
    pub fn beat(&self) {
        // There is one writer, so no read-modify-write is needed.
        let next = self.beats().wrapping_add(1);
        self.beats.store(next, Ordering::Relaxed);
    }

    /// A number that changes whenever bytes come.
    #[inline]
    pub fn beats(&self) -> u32 {
        self.beats.load(Ordering::Relaxed)
    }

    /// Notes that the request may do its work twice if it is sent again after a stall.
    pub fn forbid_resending(&self) {
        self.unrepeatable.store(true, Ordering::Relaxed);
    }

    /// Asks for the attempt to end with `failure`, and gives that back as it then stands.
    pub fn interrupt(&self, mut failure: Failure) -> &Failure {
        failure.details_mut().resendable = !self.unrepeatable.load(Ordering::Relaxed);
        self.interruption.get_or_init(|| failure)
    }

    /// The failure that the attempt is to end with.
    #[inline]
    pub fn interruption(&self) -> Option<&Failure> {
        self.interruption.get()
    }
}
