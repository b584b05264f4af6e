//! The routes of one call, and which of them a failure may move it to.

use std::hash::Hash;
use std::sync::Arc;

use http::request::Parts;
use http::uri::Authority;
use tower_mend_core::api::{FailureKind, RouteRole};
use tower_mend_core::outage::RouteLabel;
use tower_mend_wire::endpoint;

use crate::circuit::shows_ill_health;
use crate::route::Route;

/// A call's routes by their index. The first is the caller's own, unless another was chosen.
pub(crate) struct Chain {
    /// The caller's request as it is, but for the layer's pool of keys.
    pub(crate) own: Arc<Route>,
    pub(crate) chosen: Option<Arc<Route>>,
    pub(crate) fallbacks: Arc<[Route]>,
    pub(crate) asked_model: Option<String>,
    pub(crate) head: Arc<Parts>,
}

/// A route of the chain, and one of its keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) route: usize,
    pub(crate) key: usize,
}

/// Which later routes a failure may move a call to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    None,
    OtherOrigin,
    Any,
}

impl Reach {
    pub(crate) fn of(kind: FailureKind, widened: &[FailureKind]) -> Self {
        match kind {
            FailureKind::Overloaded | FailureKind::InvalidOutput => Self::Any,
            _ if widened.contains(&kind) => Self::Any,
            // Another model behind the same broken server would fare no better.
            _ if shows_ill_health(kind) => Self::OtherOrigin,
            _ => Self::None,
        }
    }
}

impl Chain {
    pub(crate) fn len(&self) -> usize {
        1 + self.fallbacks.len()
    }

    pub(crate) fn route(&self, index: usize) -> &Route {
        let fallback = index.checked_sub(1).and_then(|i| self.fallbacks.get(i));
        fallback.or(self.chosen.as_deref()).unwrap_or(&self.own)
    }

    pub(crate) fn role(&self, index: usize) -> RouteRole {
        match index {
            0 if self.chosen.is_some() => RouteRole::Chosen,
            0 => RouteRole::Requested,
            _ => RouteRole::Fallback,
        }
    }

    pub(crate) fn model(&self, index: usize) -> Option<&str> {
        let own = self.route(index).model_name();
        own.or(self.asked_model.as_deref())
    }

    pub(crate) fn owned_model(&self, index: usize) -> Option<String> {
        self.model(index).map(str::to_owned)
    }

    pub(crate) fn label(&self, index: usize) -> RouteLabel {
        RouteLabel::new(self.host(index).map(Authority::host), self.model(index))
    }

    pub(crate) fn changes_origin(&self, from: usize, to: usize) -> bool {
        self.host(from) != self.host(to)
    }

    /// Whether a failure with this reach on the route `from` may move the call to the route `to`.
    pub(crate) fn allows(&self, from: usize, to: usize, reach: Reach) -> bool {
        match reach {
            Reach::None => false,
            Reach::OtherOrigin => self.changes_origin(from, to),
            Reach::Any => {
                self.model(from) != self.model(to) || !(self.is_bare(from) && self.is_bare(to))
            }
        }
    }

    /// Whether the route `to` comes later, and offers the model of `from` on another account.
    pub(crate) fn has_other_account(&self, from: usize, to: usize) -> bool {
        to > from && self.model(from) == self.model(to) && self.route(to).has_own_key()
    }

    /// Whether the route is sent with the layer's keys, in place of the caller's.
    pub(crate) fn borrows_keys(&self, index: usize) -> bool {
        let route = self.route(index);
        self.own.key_count() > 0 && !route.has_own_key() && !route.leaves(&self.head.uri)
    }

    /// How many keys the route can be sent with, counting the caller's as one.
    pub(crate) fn key_count(&self, index: usize) -> usize {
        self.key_holder(index).key_count().max(1)
    }

    /// What tells the route from any other, in this chain or another.
    pub(crate) fn route_identity(&self, index: usize) -> impl Hash {
        let changes = (!self.is_bare(index)).then(|| self.route(index).identity());
        let path = self.head.uri.path();
        (self.host(index), self.model(index), path, changes)
    }

    /// What tells the target's key, for its model, from any other.
    pub(crate) fn key_identity(&self, target: Target) -> impl Hash {
        let (index, holder) = (target.route, self.key_holder(target.route));
        let callers = endpoint::credentials(&self.head).filter(|_| !holder.has_own_key());
        let keys = (holder.key_identity(target.key), Vec::from_iter(callers));
        (self.host(index), self.model(index), holder.identity(), keys)
    }

    fn key_holder(&self, index: usize) -> &Route {
        match self.borrows_keys(index) {
            true => &self.own,
            false => self.route(index),
        }
    }

    fn host(&self, index: usize) -> Option<&Authority> {
        let own = self.route(index).authority();
        own.or(self.head.uri.authority())
    }

    fn is_bare(&self, index: usize) -> bool {
        self.role(index) == RouteRole::Requested || self.route(index).is_bare()
    }
}
