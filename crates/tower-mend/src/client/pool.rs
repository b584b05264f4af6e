//! One pool of connections for each origin, replaced when one of its connections lets a request down.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Uri;
use http::uri::{Authority, Scheme};
use rustls::ClientConfig;
use tokio::time::Instant;
use tower_mend_core::table::Table;

use super::connect::{self, Pool, Settings};
use super::proxy;
use crate::Failure;

/// A body that is dropped in a silence this long may have stalled. One that is dropped sooner was
/// let go by a caller that had read enough. A wrong guess costs only a handshake.
const SUSPECT_SILENCE: Duration = Duration::from_millis(100);

type Origin = (Scheme, Authority);

#[derive(Default)]
pub(super) struct Pools {
    pub(super) settings: Settings,
    /// Loaded for the first `https` URL.
    tls: OnceLock<ClientConfig>,
    by_origin: Table<Origin, Arc<Pool>>,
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

    pub(super) fn lease(self: Arc<Self>, url: &Uri) -> Result<Lease, Failure> {
        let origin = origin(url)?;
        let current = self.by_origin.change(|pools| pools.get(&origin).cloned());
        let pool = match current {
            Some(pool) => pool,
            None => self.open(&origin)?,
        };
        Ok(Lease {
            pools: self,
            origin,
            pool,
            suspect_from: Some(Instant::now()),
        })
    }

    fn new_pool(&self, (scheme, authority): &Origin) -> Result<Pool, Failure> {
        let url = Uri::builder()
            .scheme(scheme.clone())
            .authority(authority.clone());
        let url = url.path_and_query("/").build().unwrap_or_default();
        let proxy = proxy::for_origin(&url)?;
        let is_secure = |url: &Uri| url.scheme() == Some(&Scheme::HTTPS);
        let needs_tls = is_secure(&url) || proxy.as_ref().is_some_and(|it| is_secure(it.uri()));
        let tls = match self.tls.get() {
            Some(tls) => tls.clone(),
            None if !needs_tls => connect::without_roots()?,
            None => {
                let loaded = connect::with_system_roots()?;
                self.tls.get_or_init(|| loaded).clone()
            }
        };
        Ok(self.settings.pool(&url, proxy, tls))
    }

    fn open(&self, origin: &Origin) -> Result<Arc<Pool>, Failure> {
        let new = Arc::new(self.new_pool(origin)?);
        Ok(self.by_origin.change(|pools| {
            let pool = pools.get(origin).cloned().unwrap_or(new);
            pools.insert(origin.clone(), pool.clone());
            pool
        }))
    }
}

fn origin(url: &Uri) -> Result<Origin, Failure> {
    match (url.scheme(), url.authority()) {
        (Some(scheme), Some(authority)) if [Scheme::HTTPS, Scheme::HTTP].contains(scheme) => {
            Ok((scheme.clone(), authority.clone()))
        }
        _ => Err(Failure::invalid(
            "the request's URL must begin with `https://` or `http://`",
        )),
    }
}

/// One request's use of a pool. If it is dropped under suspicion, so is the pool.
///
/// A timeout above the client shows itself only as a drop, so this works under any of them.
pub(super) struct Lease {
    pools: Arc<Pools>,
    origin: Origin,
    pub(super) pool: Arc<Pool>,
    suspect_from: Option<Instant>,
}

impl Lease {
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

impl Drop for Lease {
    fn drop(&mut self) {
        if self.suspect_from.is_some_and(|from| from <= Instant::now()) {
            self.retire_pool();
        }
    }
}
