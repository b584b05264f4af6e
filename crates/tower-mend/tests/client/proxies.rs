//! Proxies come from the environment, so each call here is made by a process of its own.

use std::env;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tower::Layer;
use tower_mend::HttpClient;
use tower_mend_test::Provider;

use crate::tls::{CERTIFICATE, terminate_tls};
use crate::{TEXT, ask, quick};

/// `me:p@ss`, as a URL has it and as a header does.
const USER: &str = "me:p%40ss";
const AUTHORIZATION: &str = "proxy-authorization: basic bwu6cebzcw==";

/// The first line of each request that a proxy was sent.
type Seen = Arc<Mutex<Vec<String>>>;

/// An HTTP proxy that wants a password, and a SOCKS5 one that does not, on one port.
async fn proxy() -> (std::net::SocketAddr, Seen) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, seen) = (listener.local_addr().unwrap(), Seen::default());
    let noted = seen.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(carry(BufReader::new(client), noted.clone()));
        }
    });
    (address, seen)
}

async fn carry(mut client: BufReader<TcpStream>, seen: Seen) -> std::io::Result<()> {
    let mut head = String::new();
    let port = if client.fill_buf().await?.starts_with(&[5]) {
        client.read_exact(&mut [0; 3]).await?;
        client.write_all(&[5, 0]).await?;
        client.read_exact(&mut [0; 8]).await?;
        seen.lock().unwrap().push("SOCKS".into());
        let port = client.read_u16().await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        port
    } else {
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        seen.lock()
            .unwrap()
            .extend(head.lines().next().map(Into::into));
        if !head.to_lowercase().contains(AUTHORIZATION) {
            return client.write_all(b"HTTP/1.1 407 No\r\n\r\n").await;
        }
        let (_, target) = head.split_once("127.0.0.1:").unwrap();
        let port = target.split([' ', '/']).next().unwrap().parse().unwrap();
        if head.starts_with("CONNECT") {
            head.clear();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        port
    };
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    server.write_all(head.as_bytes()).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// What came of a call to `url`, in a process that has only these `variables`.
async fn call_with(url: &str, variables: &str) -> String {
    let mut command = std::process::Command::new(env::current_exe().unwrap());
    command
        .args([
            std::thread::current().name().unwrap(),
            "--exact",
            "--nocapture",
        ])
        .env_clear()
        .envs(variables.split(' ').filter_map(|pair| pair.split_once('=')))
        .envs([("SSL_CERT_FILE", CERTIFICATE), ("CALL", url)]);
    let output = tokio::task::spawn_blocking(move || command.output()).await;
    String::from_utf8(output.unwrap().unwrap().stdout).unwrap()
}

#[tokio::test]
async fn calls_go_through_the_proxy_that_the_environment_names() {
    if let Ok(url) = env::var("CALL") {
        let client = HttpClient::new().http2_only(env::var("HTTP2").is_ok());
        match ask(&quick().layer(client), &url).await {
            Ok((text, _)) => println!("{text}"),
            Err(failure) => println!("{failure}, after {}", failure.report().attempts.len()),
        }
        return;
    }
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    let http = server.url();
    let https = format!(
        "https://127.0.0.1:{}",
        terminate_tls(server.address()).await
    );
    let (address, seen) = proxy().await;
    let via = format!("http://{USER}@{address}");
    let via_tls = format!("https://{USER}@127.0.0.1:{}", terminate_tls(address).await);
    for (url, variables, at_proxy) in [
        (&https, format!("HTTPS_PROXY={via}"), "CONNECT 127.0.0.1:"),
        (
            &https,
            format!("HTTPS_PROXY={USER}@{address} HTTP2=1"),
            "CONNECT",
        ),
        (
            &https,
            format!("https_proxy={via_tls} HTTPS_PROXY=?"),
            "CONNECT",
        ),
        (&https, format!("ALL_PROXY=socks5://{address}"), "SOCKS"),
        (
            &http,
            format!("HTTP_PROXY={via} https_proxy=?"),
            "POST http://127.0.0.1:",
        ),
        (&http, format!("http_proxy={via} HTTP2=1"), "CONNECT"),
        (
            &http,
            format!("http_proxy={via} no_proxy=127.0.0.2"),
            "POST",
        ),
        (&http, format!("HTTPS_PROXY={via}"), ""),
        (
            &https,
            format!("HTTPS_PROXY={via} NO_PROXY=a.test,127.0.0.0/8"),
            "",
        ),
        (&https, format!("HTTPS_PROXY={via} no_proxy=*"), ""),
    ] {
        let outcome = call_with(url, &variables).await;

        assert!(outcome.contains(TEXT), "{variables}: {outcome}");
        let seen = std::mem::take(&mut *seen.lock().unwrap()).concat();
        assert!(seen.starts_with(at_proxy), "{variables}: {seen}");
        assert_eq!(seen.is_empty(), at_proxy.is_empty(), "{variables}");
        let received = provider.received().pop().unwrap();
        let has_password = received.headers().contains_key("proxy-authorization");
        // A real proxy takes the header off, and this one does not.
        assert_eq!(has_password, at_proxy.starts_with("POST"), "{variables}");
    }

    let requests = provider.request_count();
    for (proxy, problem) in [
        (format!("http://me:secret@{address}"), "at the proxy"),
        (
            format!("ftp://me:secret@{address}"),
            "HTTPS_PROXY must be a URL",
        ),
    ] {
        let outcome = call_with(&https, &format!("HTTPS_PROXY={proxy}")).await;
        assert!(
            outcome.contains(problem) && outcome.contains("after 1\n"),
            "{outcome}"
        );
        assert!(!outcome.contains("secret"), "{outcome}");
    }
    assert_eq!(provider.request_count(), requests);
}
