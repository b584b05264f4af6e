//! How connections are made: TCP, TLS and hyper's pool.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tower_mend_core::BoxError;
use tower_mend_core::failure::io_cause;

use super::proxy::{Dialer, Proxy};
use crate::Failure;

/// The connections to one origin.
pub(super) struct Pool {
    pub(super) client: Client<HttpsConnector<Dialer>, Full<Bytes>>,
    /// The header that each request must carry. A tunnel's is sent when it is opened instead.
    pub(super) proxy_authorization: Option<HeaderValue>,
}

/// Less than the 60 s after which many balancers forget an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// The most that Linux takes as a keep-alive time.
const LONGEST_KEEP_ALIVE: Duration = Duration::from_secs(32_767);

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) http2_only: bool,
    pub(super) keep_alive: Duration,
    pub(super) connect_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            http2_only: false,
            keep_alive: Duration::from_secs(15),
            connect_timeout: Duration::from_secs(10),
        }
    }
}

impl Settings {
    pub(super) fn pool(self, origin: &Uri, proxy: Option<Intercept>, tls: ClientConfig) -> Pool {
        let ping = self
            .keep_alive
            .clamp(Duration::from_millis(10), LONGEST_KEEP_ALIVE);
        let probe = ping.max(Duration::from_secs(1));
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(self.connect_timeout));
        tcp.set_keepalive(Some(probe));
        tcp.set_keepalive_interval(Some(probe));
        tcp.set_keepalive_retries(Some(3));
        // TCP sends no probes while it waits for a request to be acknowledged.
        #[cfg(any(target_os = "android", target_os = "linux"))]
        tcp.set_tcp_user_timeout(Some(probe * 4));

        let tls = || {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone());
            builder.https_or_http()
        };
        let proxy = proxy.map(|intercept| Proxy {
            forwards: origin.scheme_str() == Some("http")
                && matches!(intercept.uri().scheme_str(), Some("http" | "https"))
                && !self.http2_only,
            intercept,
            connector: tls().enable_http1().wrap_connector(tcp.clone()),
            connect_timeout: self.connect_timeout,
        });
        let forwarding = proxy.as_ref().filter(|proxy| proxy.forwards);
        let proxy_authorization = forwarding.and_then(|it| it.intercept.basic_auth().cloned());
        let dialer = Dialer { tcp, proxy };
        let connector = if self.http2_only {
            tls().enable_http2().wrap_connector(dialer)
        } else {
            tls().enable_http1().wrap_connector(dialer)
        };
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http2_only(self.http2_only)
            .http2_keep_alive_interval(ping)
            .http2_keep_alive_timeout(ping)
            .http2_keep_alive_while_idle(true)
            .build(connector);
        Pool {
            client,
            proxy_authorization,
        }
    }
}

pub(super) fn with_system_roots() -> Result<ClientConfig, Failure> {
    // The loader would pass over a wrong file without a word, if SSL_CERT_DIR has others.
    if let Some(file) = std::env::var_os("SSL_CERT_FILE").filter(|file| !file.is_empty()) {
        CertificateDer::from_pem_file(file).map_err(|error| {
            let summary = format!("SSL_CERT_FILE names no file of PEM certificates ({error})");
            Failure::invalid(summary)
        })?;
    }
    let tls = tls_builder()?.with_native_roots().map_err(|error| {
        let summary = "this machine has no root certificates, which an `https` URL needs; \
                       install them, or name a file of them in SSL_CERT_FILE";
        Failure::invalid(summary).with_source(error)
    })?;
    Ok(tls.with_no_client_auth())
}

/// For connections with no TLS, whose connector never uses it.
pub(super) fn without_roots() -> Result<ClientConfig, Failure> {
    let tls = tls_builder()?.with_root_certificates(RootCertStore::empty());
    Ok(tls.with_no_client_auth())
}

fn tls_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Failure> {
    let installed = CryptoProvider::get_default().cloned();
    let provider = installed.unwrap_or_else(|| Arc::new(built_in_provider()));
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| {
            let summary = "the process's rustls provider supports no safe version of TLS";
            Failure::invalid(summary).with_source(error)
        })
}

#[cfg(feature = "client")]
fn built_in_provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

#[cfg(not(feature = "client"))]
#[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
fn built_in_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(super) fn failure(error: legacy::Error) -> Failure {
    let cause = io_cause(&error);
    let tls = cause.and_then(|cause| cause.get_ref()?.downcast_ref());
    let untrusted = matches!(tls, Some(rustls::Error::InvalidCertificate(_)));
    let forbidden = cause.is_some_and(|it| it.kind() == ErrorKind::PermissionDenied);
    let failure = Failure::from(BoxError::from(error));
    // Waiting does not mend a certificate, or a proxy's password.
    if untrusted || forbidden {
        failure.permanent()
    } else {
        failure
    }
}
