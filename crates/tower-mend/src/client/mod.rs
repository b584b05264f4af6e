//! The ready HTTP client.

mod connect;
mod pool;
mod proxy;
mod response;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, Uri, Version};
use http_body_util::Full;
use tower_mend_core::service::Service;

use self::connect::Settings;
use self::pool::Pools;
pub use self::response::{HttpBody, HttpFuture};
use crate::Failure;

/// An HTTP client that is set up for the bottom of a stack.
///
/// It speaks `https` with the system's root certificates, and `http` without them. It decodes a
/// compressed response. It follows no redirect, since that would take the key along to another
/// host.
///
/// It goes through the proxy in `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY`, for every address that
/// `NO_PROXY` does not exempt, loopback included. As with curl, the lower-case names come first.
///
/// A load balancer can forget all of a client's idle connections at once, and a retry would only
/// pick the next dead one. So when a connection fails, or a response is dropped because it went
/// silent, the client starts a new pool for that origin. Responses under way carry on.
///
/// ```
/// use tower::Layer;
/// use tower_mend::{HttpClient, MendLayer};
///
/// let client = MendLayer::new().layer(HttpClient::new().http2_only(true));
/// ```
///
/// With the `client` feature, TLS is rustls on aws-lc-rs. `client-light` builds much sooner: it
/// uses ring, which has no post-quantum key exchange, and does not decode compressed responses.
/// Either way, a provider that the process has installed as rustls's default is used instead.
///
/// Clones share their connections. Each setting gives a client with connections of its own.
///
/// `SSL_CERT_FILE` replaces the system's root certificates.
///
/// # Using another client
///
/// On a hyper or reqwest client of your own:
///
/// - Turn redirects off, or `x-api-key` can follow one to another host.
/// - Set `pool_max_idle_per_host` to 0 or 1, so that retries do not go to one dead connection after
///   another, and `pool_idle_timeout` below your balancer's.
/// - Set a connect timeout and TCP keep-alive. With HTTP/2, set `http2_keep_alive_interval` and
///   `http2_keep_alive_while_idle`, or a silent connection is never replaced. hyper needs a timer
///   for these.
/// - Set no total timeout, which would cut long answers.
#[derive(Clone, Default)]
pub struct HttpClient(Arc<Pools>);

impl HttpClient {
    /// An HTTP/1.1 client.
    pub fn new() -> Self {
        Self::default()
    }

    /// Speaks HTTP/2 and nothing else, with prior knowledge if the URL is `http`.
    ///
    /// All calls to an origin then share one connection, and those beyond the server's limit on
    /// streams wait for whole answers to end. That is why HTTP/2 is not offered by default.
    #[must_use]
    pub fn http2_only(self, only: bool) -> Self {
        self.with(|settings| settings.http2_only = only)
    }

    /// How long a connection may be silent before it is pinged: 15 s by default.
    ///
    /// HTTP/2 closes a connection whose ping has had no answer for as long again. HTTP/1.1 has no
    /// pings, so it relies on TCP's keep-alive probes, which count in whole seconds.
    #[must_use]
    pub fn keep_alive(self, interval: Duration) -> Self {
        self.with(|settings| settings.keep_alive = interval)
    }

    /// The most time to open a TCP connection: 10 s by default.
    #[must_use]
    pub fn connect_timeout(self, limit: Duration) -> Self {
        self.with(|settings| settings.connect_timeout = limit)
    }

    /// Finds what would fail every request to `url`: a proxy variable that is no URL, or root
    /// certificates that cannot be read. It sends nothing, so call it at start-up.
    ///
    /// # Errors
    ///
    /// The failure that each request would get.
    pub fn check(&self, url: &Uri) -> Result<(), Failure> {
        self.0.check(url)
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings;
        change(&mut settings);
        Self(Arc::new(Pools::new(settings)))
    }
}

impl Service<Request<Full<Bytes>>> for HttpClient {
    type Response = Response<HttpBody>;
    type Error = Failure;
    type Future = HttpFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Full<Bytes>>) -> HttpFuture {
        // A forwarded request still has the version that its caller spoke.
        *request.version_mut() = Version::default();
        let pools = self.0.clone();
        HttpFuture(Box::pin(async move {
            let mut lease = pools.lease(request.uri())?;
            if let Some(authorization) = lease.pool.proxy_authorization.clone() {
                request
                    .headers_mut()
                    .insert(PROXY_AUTHORIZATION, authorization);
            }
            let client = &lease.pool.client;
            #[cfg(feature = "client")]
            let sent = tower_http::decompression::Decompression::new(client).call(request);
            #[cfg(not(feature = "client"))]
            let sent = client.request(request);
            let response = sent.await.map_err(connect::failure)?;
            lease.answered();
            Ok(response.map(Box::pin).map(|body| HttpBody { body, lease }))
        }))
    }
}

impl fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.settings.fmt(f)
    }
}

#[cfg(feature = "presets")]
impl crate::MendLayer {
    /// This stack on an [`HttpClient`], ready to send.
    pub fn client(&self) -> crate::Mend {
        tower_mend_core::service::Layer::layer(self, HttpClient::new())
    }
}
