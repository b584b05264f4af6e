//! Routes that are made of other routes: pools, and a route on top of a request's own.

use http::Uri;
use tower_mend_wire::endpoint;

use super::Route;

impl Route {
    /// A route whose `members` are equals, such as replicas of one model.
    ///
    /// A call goes to the member with the fewest open calls, counted to the end of their streams,
    /// or on a tie to the one that has been quickest. A conversation stays on one member, for its
    /// prompt cache, unless that one is clearly busier. A member that fails is left at once.
    ///
    /// What is set on the pool, such as a model or a key, holds for each member that does not set
    /// its own.
    ///
    /// A member is clearly busier when it is more than two calls, and more than a quarter, above
    /// the least busy. A request that names a stored response goes to the member that gave it. A
    /// later route is taken only when all members have failed.
    ///
    /// ```
    /// use tower_mend_fallback::Route;
    ///
    /// let servers = ["http://gpu-1:8000/v1", "http://gpu-2:8000/v1"];
    /// let pool = Route::pool(servers.map(|url| Route::compatible(url, "open-model")));
    /// ```
    pub fn pool(members: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let members = members.into_iter().map(Into::into);
        let members = Vec::from_iter(members.flat_map(|member: Self| member.members()));
        Self {
            bad_base: members.is_empty().then_some("a pool needs a member"),
            members,
            ..Self::default()
        }
    }

    pub(crate) fn is_pool(&self) -> bool {
        !self.members.is_empty()
    }

    /// The pool's members with what the pool sets, or else the route itself.
    pub(crate) fn members(&self) -> Vec<Self> {
        let whole = |member: &Self| {
            let mut member = member.clone();
            member.inherit_address(self);
            member.inherit_settings(self);
            member.model = member.model.or_else(|| self.model.clone());
            // A key that the user gave the pool comes before one that was found in the environment.
            if member.keys.is_empty() && !self.keys.is_empty() {
                member.keys.clone_from(&self.keys);
            }
            member
        };
        match self.is_pool() {
            true => self.members.iter().map(whole).collect(),
            false => vec![self.clone()],
        }
    }

    /// This route, for a request that is addressed by the route `address`. That route's keys,
    /// headers and patches go no further than its origin.
    pub(crate) fn on_top_of(&self, address: &Self) -> Self {
        let mut route = self.clone();
        route.model = route.model.or_else(|| address.model.clone());
        route.inherit_address(address);
        if address.url().is_some_and(|home| self.leaves(home)) {
            if self.base.is_none() {
                // The query of a base URL may hold a key.
                let bare = |base: Uri| endpoint::with_target(&base, base.path(), [].into_iter());
                route.base = route.base.and_then(bare);
            }
            return route;
        }
        if route.own_dialect() == address.own_dialect() {
            route.inherit_settings(address);
        }
        if !self.has_own_key() {
            route.keys.clone_from(&address.keys);
            route.usual_key.clone_from(&address.usual_key);
            route.inherit_headers(address);
        }
        route
    }

    pub(crate) fn use_keys_of(&mut self, other: &Self) {
        self.keys = other.keys().to_vec();
    }

    fn inherit_address(&mut self, from: &Self) {
        if self.own_dialect().is_none() {
            self.dialect = from.dialect;
            self.path = self.path.take().or_else(|| from.path.clone());
        }
        if self.base.is_none() && self.bad_base.is_none() {
            (self.base, self.bad_base) = (from.base.clone(), from.bad_base);
            self.origin = self.origin.take().or_else(|| from.origin.clone());
        }
    }

    fn inherit_headers(&mut self, from: &Self) {
        let own = std::mem::replace(&mut self.headers, from.headers.clone());
        self.headers.extend(own);
    }

    fn inherit_settings(&mut self, from: &Self) {
        self.inherit_headers(from);
        self.patches.splice(..0, from.patches.iter().cloned());
        self.droppable.extend(from.droppable.iter().cloned());
        self.output_limit = self.output_limit.or(from.output_limit);
        self.effort = self.effort.take().or_else(|| from.effort.clone());
        if let Some(inherited) = &from.stated {
            let own = self.stated.as_deref().copied().unwrap_or_default();
            self.stated = Some(own.or(**inherited).into());
        }
        if self.prefill == Default::default() {
            self.prefill = from.prefill;
        }
    }
}
