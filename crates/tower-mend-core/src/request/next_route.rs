//! What fallback tells continuation about the route that a call's next request takes.

use std::sync::Arc;

use tower_mend_wire::Prefill;

use crate::call::CallState;
use crate::request::Outgoing;
use crate::service::{BoxFuture, Next, Reply};

/// The route that a call's next request takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NextRoute {
    /// Its place among the call's routes, from 0.
    pub index: usize,
    /// Whether a cut answer is continued there by prefill.
    pub prefill: PrefillPolicy,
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
        let routing = <dyn Routing>::of(call);
        routing.map_or_else(Self::default, |routing| routing.next_route(call))
    }
}

/// A call's routes, and where it stands among them. The call keeps this between its requests.
pub trait Routing: Send + Sync {
    /// The route that the next request of `call` takes.
    fn next_route(&self, call: &CallState) -> NextRoute;

    /// Sends `request` on from where the call stands.
    fn send(self: Arc<Self>, request: Outgoing, next: &Next) -> BoxFuture<'_, Reply>;
}

impl dyn Routing {
    /// The routes that fallback has given `call`.
    pub fn of(call: &CallState) -> Option<&Arc<Self>> {
        call.routing()?.downcast_ref()
    }

    /// Gives these routes to `call`.
    pub fn attach(self: Arc<Self>, call: &CallState) {
        call.set_routing(Box::new(self));
    }
}
