//! The HTTP client beneath the examples' stacks.

use std::io;

use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};

/// hyper-util's client with rustls, for `http` and `https` URLs alike.
pub type HttpsClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A client that trusts the system's certificates and follows no redirects.
///
/// # Errors
///
/// If the system has no root certificates.
pub fn https_client() -> io::Result<HttpsClient> {
    Ok(client_builder().build(connector()?))
}

pub(crate) fn client_builder() -> Builder {
    let mut builder = Client::builder(TokioExecutor::new());
    // Without a timer, idle connections stay in the pool for ever.
    builder.pool_timer(TokioTimer::new());
    builder
}

pub(crate) fn connector() -> io::Result<HttpsConnector<HttpConnector>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(HttpsConnectorBuilder::new()
        .with_native_roots()?
        .https_or_http()
        .enable_all_versions()
        .wrap_connector(tcp))
}
