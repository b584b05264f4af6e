//! One pool of connections for each origin, replaced when one of its connections fails or stalls.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Uri;
use http::uri::{PathAndQuery, Scheme};
use rustls::ClientConfig;
use tokio::time::Instant;
use tower_mend_core::table::Table;

use super::connect::{self, Pool, Settings};
use super::proxy;
use crate::Failure;

/// A body that is dropped in a silence this long may have stalled. One that is dropped sooner was
/// let go by a caller that had read enough. A wrong guess costs only a handshake.
const SUSPECT_SILENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Pools {
    pub(super) settings: Settings,
    /// Loaded for the first `https` URL.
    tls: OnceLock<ClientConfig>,
    by_origin: Table<Uri, Arc<Pool>>,
}

impl Pools {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    pub(super) fn check(&self, url: &Uri) -> Result<(), Failure> {
        self.new_pool(&origin(url)?).map(drop)
    }

    pub(super) fn lease(self: Arc<Self>, url: &Uri) -> Result<PoolUse, Failure> {
        let origin = origin(url)?;
        let current = self.by_origin.change(|pools| pools.get(&origin).cloned());
        let pool = match current {
            Some(pool) => pool,
            None => self.open(&origin)?,
        };
        Ok(PoolUse {
            pools: self,
            origin,
            pool,
            suspect_from: Some(Instant::now()),
        })
    }

    fn new_pool(&self, origin: &Uri) -> Result<Pool, Failure> {
        let proxy = proxy::for_origin(origin)?;
        let is_secure = |url: &Uri| url.scheme() == Some(&Scheme::HTTPS);
        let needs_tls = is_secure(origin) || proxy.as_ref().is_some_and(|it| is_secure(it.uri()));
        let tls = match self.tls.get() {
            Some(tls) => tls.clone(),
            None if !needs_tls => connect::without_roots()?,
            None => {
                let loaded = connect::with_system_roots()?;
                self.tls.get_or_init(|| loaded).clone()
            }
        };
        Ok(self.settings.pool(origin, proxy, tls))
    }

    fn open(&self, origin: &Uri) -> Result<Arc<Pool>, Failure> {
        let new = Arc::new(self.new_pool(origin)?);
        Ok(self.by_origin.change(|pools| {
            let pool = pools.get(origin).cloned().unwrap_or(new);
            pools.insert(origin.clone(), pool.clone());
            pool
        }))
    }
}

/// `url` with `/` for its path, and no query.
fn origin(url: &Uri) -> Result<Uri, Failure> {
    let mut parts = url.clone().into_parts();
    parts.path_and_query = Some(PathAndQuery::from_static("/"));
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    let origin = Uri::from_parts(parts).ok().filter(is_http);
    let summary = "the request's URL must begin with `https://` or `http://`";
    origin.ok_or_else(|| Failure::invalid(summary))
}

/// One request's use of a pool. If it is dropped while its connection seems stalled, the pool is
/// retired.
///
/// A timeout above the client shows itself only as a drop, so this works under any of them.
pub(super) struct PoolUse {
    pools: Arc<Pools>,
    origin: Uri,
    pub(super) pool: Arc<Pool>,
    /// From when a drop counts as a stall. `None` while the connection owes nothing.
    suspect_from: Option<Instant>,
}

impl PoolUse {
    /// The connection gave what was asked of it.
    pub(super) fn answered(&mut self) {
        self.suspect_from = None;
    }

    pub(super) fn waiting(&mut self) {
        self.suspect_from
            .get_or_insert_with(|| Instant::now() + SUSPECT_SILENCE);
    }

    /// Later requests get a new pool, unless another request has seen to that already.
    pub(super) fn retire_pool(&self) {
        self.pools.by_origin.change(|pools| {
            let current = pools.peek(&self.origin);
            if current.is_some_and(|current| Arc::ptr_eq(current, &self.pool)) {
                pools.remove(&self.origin);
            }
        });
    }
}

impl Drop for PoolUse {
    fn drop(&mut self) {
        if self.suspect_from.is_some_and(|from| from <= Instant::now()) {
            self.retire_pool();
        }
    }
}
