//! The proxy that the environment names, and connections through it.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{env, fmt};

use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_mend_core::BoxError;
use tower_mend_core::failure::io_cause;
use tower_mend_core::service::{BoxFuture, Service};

use crate::Failure;

/// The proxy for `origin`, unless none is set or `NO_PROXY` exempts it.
pub(super) fn for_origin(origin: &Uri) -> Result<Option<Intercept>, Failure> {
    let names = match origin.scheme() == Some(&Scheme::HTTPS) {
        true => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        // Under CGI, a request's `Proxy` header becomes HTTP_PROXY.
        false if env::var_os("REQUEST_METHOD").is_some() => {
            ["http_proxy", "http_proxy", "all_proxy", "ALL_PROXY"]
        }
        false => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
    };
    let Some((name, proxy)) = first_set(&names) else {
        return Ok(None);
    };
    let (_, exempt) = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
    // The matcher takes `*` for every name, but not for every address.
    if exempt == "*" {
        return Ok(None);
    }
    let matcher = |exempt: &str| Matcher::builder().all(&proxy).no(exempt).build();
    if matcher("").intercept(origin).is_none() {
        // To go round a proxy is worse than to fail. The value may hold a password.
        let summary = format!("{name} must be a URL such as `http://HOST:PORT`");
        return Err(Failure::invalid(summary));
    }
    Ok(matcher(&exempt).intercept(origin))
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|&name| {
        let value = env::var(name).ok()?.trim().to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// Opens connections for one origin, beneath any TLS to that origin.
#[derive(Clone)]
pub(super) struct Dialer {
    pub(super) tcp: HttpConnector,
    pub(super) proxy: Option<Proxy>,
}

#[derive(Clone)]
pub(super) struct Proxy {
    pub(super) intercept: Intercept,
    /// Reaches the proxy itself, with TLS if its own URL is `https`.
    pub(super) connector: HttpsConnector<HttpConnector>,
    /// Whether requests are handed to the proxy, as plain HTTP/1.1 ones are, and not tunnelled.
    pub(super) forwards: bool,
    pub(super) connect_timeout: Duration,
}

impl Proxy {
    async fn connect(mut self, tcp: HttpConnector, origin: Uri) -> Result<Io, BoxError> {
        let address = self.intercept.uri().clone();
        Ok(match address.scheme_str().unwrap_or_default() {
            _ if self.forwards => self.connector.call(address).await?,
            scheme @ ("socks4" | "socks4a") => {
                let mut socks = SocksV4::new(address.clone(), tcp).local_dns(scheme == "socks4");
                socks.call(origin).await?.into()
            }
            scheme @ ("socks5" | "socks5h") => {
                let mut socks = SocksV5::new(address.clone(), tcp).local_dns(scheme == "socks5");
                if let Some((user, password)) = self.intercept.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                socks.call(origin).await?.into()
            }
            _ => {
                let mut tunnel = Tunnel::new(address, self.connector);
                if let Some(authorization) = self.intercept.basic_auth() {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                tunnel.call(origin).await?
            }
        })
    }
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let Self { mut tcp, proxy } = self.clone();
        Box::pin(async move {
            let forwarded = proxy.as_ref().is_some_and(|proxy| proxy.forwards);
            let io = match proxy {
                None => tcp.call(origin).await?.into(),
                Some(proxy) => timeout(proxy.connect_timeout, proxy.connect(tcp, origin))
                    .await
                    .map_err(|_| blame_proxy("it did not answer in time"))?
                    .map_err(|error| match io_cause(&*error) {
                        Some(cause) => blame_proxy(cause),
                        None => blame_proxy(error),
                    })?,
            };
            Ok(Stream { io, forwarded })
        })
    }
}

/// A failure shows its deepest I/O error, so this one has none beneath it.
fn blame_proxy(cause: impl fmt::Display) -> io::Error {
    let text = format!("at the proxy: {cause}");
    // hyper-util's type for a 407 is private.
    let kind = match text.contains("authorization") {
        true => ErrorKind::PermissionDenied,
        false => ErrorKind::ConnectionRefused,
    };
    io::Error::new(kind, text)
}

type Io = MaybeHttpsStream<TokioIo<TcpStream>>;

/// A connection that tells hyper whether to write whole URLs, as a forwarding proxy needs.
pub(super) struct Stream {
    io: Io,
    forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.io.connected().proxy(self.forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
