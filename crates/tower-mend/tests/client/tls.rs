//! Root certificates come from the environment, so each of these runs in a process of its own.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tower::Layer;
use tower_mend::HttpClient;
use tower_mend_test::Provider;

use crate::{TEXT, ask, quick};

/// Self-signed, for 127.0.0.1. Its key guards nothing.
pub(crate) const CERTIFICATE: &str = "tests/client/fixtures/localhost.pem";
const KEY: &str = "tests/client/fixtures/localhost.key";

/// Whether this process trusts just the certificates in `roots`. If not, runs the current test in
/// one that does.
fn trusts_only(roots: &str) -> bool {
    if std::env::var("SSL_CERT_FILE").is_ok_and(|file| file == roots) {
        return true;
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact"])
        .env("SSL_CERT_FILE", roots)
        .env_remove("SSL_CERT_DIR")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    false
}

/// Ends TLS in front of `upstream`, and gives its own port.
pub(crate) async fn terminate_tls(upstream: SocketAddr) -> u16 {
    let certificate = CertificateDer::from_pem_file(CERTIFICATE).unwrap();
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate],
            PrivateKeyDer::from_pem_file(KEY).unwrap(),
        )
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let handshake = acceptor.accept(client);
            tokio::spawn(async move {
                let mut server = TcpStream::connect(upstream).await?;
                copy_bidirectional(&mut handshake.await?, &mut server).await
            });
        }
    });
    port
}

#[tokio::test]
async fn https_works_with_a_trusted_certificate_and_fails_at_once_with_another_name() {
    if !trusts_only(CERTIFICATE) {
        return;
    }
    let server = Provider::new(TEXT).serve().await.unwrap();
    let port = terminate_tls(server.address()).await;
    for http2 in [false, true] {
        let client = quick().layer(HttpClient::new().http2_only(http2));
        let answer = ask(&client, &format!("https://127.0.0.1:{port}")).await;
        assert_eq!(answer.unwrap(), (TEXT.into(), 1));

        let failure = ask(&client, &format!("https://localhost:{port}")).await;
        let failure = failure.unwrap_err();
        assert!(failure.to_string().contains("certificate"), "{failure}");
        assert_eq!(failure.report().attempts.len(), 1);
    }
}

#[tokio::test]
async fn with_no_root_certificates_http_works_and_https_says_why_not() {
    if !trusts_only("tests/client/fixtures/no-such-file") {
        return;
    }
    let server = Provider::new(TEXT).serve().await.unwrap();
    let client = quick().client();
    assert_eq!(ask(&client, &server.url()).await.unwrap(), (TEXT.into(), 1));

    let failure = ask(&client, &format!("https://{}", server.address())).await;
    let failure = failure.unwrap_err();
    assert!(failure.to_string().contains("SSL_CERT_FILE"), "{failure}");
    assert_eq!(failure.report().attempts.len(), 1);
}
