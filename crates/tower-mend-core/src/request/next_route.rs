//! What fallback tells continuation about the route that a call's next request takes.

use tower_mend_wire::Prefill;

use crate::call::CallState;

/// The route that a call's next request takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NextRoute {
    /// Its place among the call's routes, from 0.
    pub index: usize,
    /// Whether a cut answer is continued there by prefill.
    pub prefill: PrefillPolicy,
    /// Whether the call has a later route.
    pub has_later: bool,
    /// Whether it is another route or key than the one that has just failed, so that no delay need
    /// come before the request.
    pub is_switch: bool,
}

/// Whether a route takes a prefill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PrefillPolicy {
    /// As the continuation layer is set.
    #[default]
    Inherit,
    /// Only if its server shows that it does.
    Detect,
    /// It does not.
    Never,
    /// It does, in this style.
    Always(Prefill),
}

impl NextRoute {
    /// The next route of `call`; the caller's own unless fallback has given it others.
    pub fn of(call: &CallState) -> Self {
        call.next_route()
    }
}
