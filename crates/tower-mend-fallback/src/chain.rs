//! The routes of one call, with pools spelled out and nothing left to inherit.

use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use http::Uri;
use http::request::Parts;
use http::uri::Authority;
use smallvec::SmallVec;
use tower_mend_core::api::RouteRole;
use tower_mend_core::outage::RouteLabel;

use crate::candidate::Candidate;
use crate::route::Route;

pub(crate) struct Chain {
    /// In the order of their ranks, and never empty.
    pub(crate) members: SmallVec<[Member; 2]>,
    /// Whether the first route was chosen, in place of the one in the caller's request.
    pub(crate) is_chosen: bool,
    pub(crate) asked_model: Option<String>,
    pub(crate) head: Arc<Parts>,
    /// The body of the call's first request, by which circuits tell it from other requests.
    pub(crate) body: Bytes,
}

/// A route, or one member of a route that is a pool.
pub(crate) struct Member {
    pub(crate) route: Arc<Route>,
    /// The route's position in the call's list, from 0.
    pub(crate) rank: usize,
    /// The origin that stands in for the caller's own.
    pub(crate) replica: Option<Arc<Uri>>,
    /// Whether the route brought a key itself, and did not inherit one.
    pub(crate) has_own_key: bool,
    pub(crate) is_bare: bool,
}

impl Chain {
    /// One candidate for each key of each member.
    pub(crate) fn candidates(&self) -> Vec<Candidate> {
        let mut candidates = Vec::with_capacity(self.members.len());
        for (index, member) in self.members.iter().enumerate() {
            let same_origin = (0..index).find(|other| self.host(*other) == self.host(index));
            let same_model = (0..index).find(|other| self.model(*other) == self.model(index));
            let keys = 0..member.route.key_count().max(1);
            candidates.extend(keys.map(|key| Candidate {
                rank: member.rank,
                member: index,
                key,
                origin: same_origin.unwrap_or(index),
                model: same_model.unwrap_or(index),
                has_own_key: member.has_own_key,
                is_bare: member.is_bare,
                ..Candidate::default()
            }));
        }
        candidates
    }

    pub(crate) fn route(&self, member: usize) -> &Route {
        &self.members[member].route
    }

    pub(crate) fn role(&self, member: usize) -> RouteRole {
        match self.members[member].rank {
            0 if self.is_chosen => RouteRole::Chosen,
            0 => RouteRole::Requested,
            _ => RouteRole::Fallback,
        }
    }

    pub(crate) fn model(&self, member: usize) -> Option<&str> {
        let own = self.route(member).model_name();
        own.or(self.asked_model.as_deref())
    }

    pub(crate) fn owned_model(&self, member: usize) -> Option<String> {
        self.model(member).map(str::to_owned)
    }

    pub(crate) fn host(&self, member: usize) -> Option<&Authority> {
        let Member { route, replica, .. } = &self.members[member];
        let callers = replica.as_deref().unwrap_or(&self.head.uri);
        route.authority().or(callers.authority())
    }

    pub(crate) fn label(&self, member: usize) -> RouteLabel {
        RouteLabel::new(self.host(member).map(Authority::host), self.model(member))
    }

    pub(crate) fn is_in_pool(&self, member: usize) -> bool {
        let neighbours = [member.wrapping_sub(1), member + 1].map(|i| self.members.get(i));
        let mut neighbours = neighbours.into_iter().flatten();
        neighbours.any(|other| other.rank == self.members[member].rank)
    }

    /// What tells the member's server and model from any other, in this chain or another.
    pub(crate) fn identity(&self, member: usize) -> impl Hash {
        let changes = self.route(member).identity();
        (self.host(member), self.model(member), changes)
    }

    /// The same whatever model is asked for, as a request for a stored response asks for none.
    pub(crate) fn server_identity(&self, member: usize) -> impl Hash {
        (self.host(member), self.route(member).identity())
    }
}
