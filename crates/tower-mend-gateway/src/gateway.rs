//! A proxy with its listeners, from binding to draining.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{OptionFuture, join};
use tokio::net::lookup_host;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tower_mend::MendLayer;
use tower_mend_redis::Driver;

use crate::admin::Admin;
use crate::proxy::{Access, Proxy};
use crate::reload::CurrentProxy;
use crate::server::{Server, Timeouts, call_capacity};
use crate::settings::{DRAIN, Options, Settings, TIMEOUTS};

/// How long callers get to read their error events once the drain is over.
const LAST_WRITES: Duration = Duration::from_secs(1);
/// The admin port has descriptors of its own, so that it answers while the other is full.
const ADMIN_CONNECTIONS: usize = 32;

/// The proxy, bound to its address.
pub struct Gateway {
    pub(crate) proxy: CurrentProxy,
    server: Server,
    admin: Option<(Server, Admin)>,
    redis: Option<Driver>,
    drain: Duration,
}

/// A gateway whose settings have all been checked. It has opened no socket yet.
pub(crate) struct Unbound {
    pub(crate) proxy: Proxy,
    address: SocketAddr,
    admin: Option<SocketAddr>,
    timeouts: Timeouts,
    redis: Option<Driver>,
    drain: Duration,
}

impl Unbound {
    pub(crate) async fn new(settings: &Settings) -> Result<Self, BoxError> {
        let process = &settings.process;
        let address = resolve(&process.listen).await?;
        let admin = OptionFuture::from(process.admin.as_deref().map(resolve));
        let redis = process.redis.as_deref().map(tower_mend_redis::replicas);
        let (replicas, redis) = redis.transpose()?.unzip();
        let access = Access::of(settings, address)?;
        Ok(Self {
            proxy: Proxy::new(settings, access, replicas)?,
            address,
            admin: admin.await.transpose()?,
            redis,
            timeouts: process.timeouts,
            drain: process.drain,
        })
    }

    pub(crate) async fn bind(mut self) -> Result<Gateway, BoxError> {
        // So that even the first call heeds a pause that the other replicas know of.
        OptionFuture::from(self.redis.as_mut().map(Driver::catch_up)).await;
        let proxy = CurrentProxy::new(self.proxy);
        let bind = |address, capacity| {
            Server::bind(address, self.timeouts, capacity)
                .map_err(|error| format!("cannot listen on {address}: {error}"))
        };
        let admin = match self.admin {
            Some(address) => Some((
                bind(address, ADMIN_CONNECTIONS)?,
                Admin::new(proxy.clone())?,
            )),
            None => None,
        };
        Ok(Gateway {
            server: bind(self.address, call_capacity())?,
            admin,
            proxy,
            redis: self.redis,
            drain: self.drain,
        })
    }
}

async fn resolve(address: &str) -> Result<SocketAddr, String> {
    let found = lookup_host(address).await.and_then(|mut found| {
        let none = || io::ErrorKind::AddrNotAvailable.into();
        found.next().ok_or_else(none)
    });
    found.map_err(|error| format!("cannot listen on {address}: {error}"))
}

impl Gateway {
    /// The gateway that the program's flags describe.
    ///
    /// # Errors
    ///
    /// If a setting or an address cannot be used.
    #[doc(hidden)]
    pub async fn bind(options: &Options) -> Result<Self, BoxError> {
        Unbound::new(&Settings::of(options)?).await?.bind().await
    }

    /// A gateway on a free loopback port, which sends every request to `upstream` through `layer`.
    ///
    /// It refuses web pages, but any program on this machine can use it, and the keys in `layer`.
    ///
    /// # Errors
    ///
    /// If `upstream` is no `http` or `https` URL, or one of the layer's routes cannot be followed.
    pub async fn loopback(upstream: &str, layer: MendLayer) -> Result<Self, BoxError> {
        let unbound = Unbound {
            proxy: Proxy::single(upstream, layer, Access::Local)?,
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            admin: None,
            timeouts: TIMEOUTS,
            redis: None,
            drain: DRAIN,
        };
        unbound.bind().await
    }

    /// The address that callers use.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The address of `/healthz`, `/metrics` and `/status`, if `--admin` gave one.
    #[doc(hidden)]
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|(server, _)| server.address)
    }

    /// Serves callers, over HTTP/1.1 and HTTP/2 with prior knowledge, until it is dropped.
    pub async fn serve(self) -> io::Result<()> {
        self.serve_until(pending()).await
    }

    /// Serves callers until `stop` ends. It then frees its ports, and gives open
    /// calls the drain time to finish. Any that are left get their dialect's error.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let stopping = CancellationToken::new();
        let proxy = self.proxy.clone();
        let callers = self.server.serve(&stopping, &stopping, move |request| {
            let proxy = proxy.get();
            async move { proxy.forward(request).await }
        });
        let hand_over = async {
            stopping.cancelled().await;
            self.proxy.get().hand_over().await;
        };
        let drain = async {
            stop.await;
            stopping.cancel();
            tracing::info!("stopping; open calls have {:?} to finish", self.drain);
            sleep(self.drain).await;
            self.proxy.get().end_open_calls(LAST_WRITES).await;
            sleep(LAST_WRITES).await;
        };
        let admin = self
            .admin
            .map(|(server, admin)| admin.serve(server, stopping.clone()));
        tokio::select! {
            _ = join(callers, hand_over) => {}
            () = drain => {}
            Some(()) = OptionFuture::from(admin) => {}
            Some(()) = OptionFuture::from(self.redis.map(Driver::run)) => {}
        }
        Ok(())
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway")
            .field("address", &self.address())
            .finish_non_exhaustive()
    }
}
