//! Who a request is from, for the layers that keep something for a caller.

use std::sync::OnceLock;

use http::request::Parts;
use http::uri::Authority;
use tower_mend_wire::endpoint::{self, Caller};

/// Gives a head with the URL and the credentials of the route in its extensions, if it has one.
type ApplyRoute = fn(&Parts) -> Option<Parts>;

/// A route is Fallback's type, and the layers above it must know the caller before it runs.
static APPLY_ROUTE: OnceLock<ApplyRoute> = OnceLock::new();

/// The credentials of a request and the server that they are for, whether they are in its head or
/// in its own route.
#[derive(Debug)]
pub struct Sender {
    /// The credentials and the account.
    pub caller: Caller,
    /// The server's host and port.
    pub server: Option<Authority>,
}

impl Sender {
    /// The sender of the request with this `head`. A proxy that adds credentials of its own leaves
    /// the [`Caller`] in the extensions.
    pub fn of(head: &Parts) -> Self {
        let routed = APPLY_ROUTE.get().and_then(|apply| apply(head));
        let head = routed.as_ref().unwrap_or(head);
        Self {
            caller: head
                .extensions
                .get()
                .cloned()
                .unwrap_or_else(|| endpoint::caller(head)),
            server: head.uri.authority().cloned(),
        }
    }

    /// Says how a request's route is read. Without a Fallback layer, a route has no effect.
    pub fn read_routes_with(apply: ApplyRoute) {
        APPLY_ROUTE.get_or_init(|| apply);
    }
}
