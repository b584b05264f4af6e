//! A gateway in this process, and a caller for it.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use clap::Parser;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tests::strict::{self, Message};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tower_mend_gateway::{Gateway, Options};
use tower_mend_test::{Api, Provider, Server};

pub(crate) const TEXT: &str = "The tide came in over the flats, lifted each boat off the mud in \
    turn, and swung them all to face the open sea before the first of the crews was awake.";

/// Far longer than anything takes, even on a busy machine, and shorter than the stack's defaults.
const PATIENCE: Duration = Duration::from_secs(100);

/// Sends requests to one gateway.
#[derive(Clone)]
pub(crate) struct Caller {
    address: SocketAddr,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Caller {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            client: Client::builder(TokioExecutor::new()).build_http(),
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends `request` to the gateway, keeping its path and query.
    pub(crate) async fn send(
        &self,
        mut request: Request<String>,
    ) -> Result<Response<Incoming>, BoxError> {
        let target = request.uri().path_and_query().unwrap();
        *request.uri_mut() = format!("http://{}{target}", self.address).parse()?;
        Ok(self.client.request(request.map(Full::from)).await?)
    }

    pub(crate) async fn fetch(&self, request: Request<String>) -> Response<Bytes> {
        in_time(async {
            let (head, body) = self.send(request).await.unwrap().into_parts();
            Response::from_parts(head, body.collect().await.unwrap().to_bytes())
        })
        .await
    }

    /// The message of a streaming call that must succeed.
    pub(crate) async fn message(&self, api: Api) -> Message {
        let response = self.fetch(api.streaming_request("Hi")).await;
        strict::read(api, response.body())
            .unwrap_or_else(|fault| panic!("{api:?}: {fault}\n{response:?}"))
    }

    /// Makes enough different calls to open the circuit of a model that fails them. A fallback must
    /// answer each.
    pub(crate) async fn open_circuit(&self) {
        for prompt in ["One", "Two", "Three"] {
            let response = self.fetch(Api::Chat.request(prompt)).await;
            assert!(response.headers().contains_key("tower-mend-fallback"));
        }
    }

    /// A connection of its own, on which `bytes` have been sent.
    pub(crate) async fn write(&self, bytes: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        socket.write_all(bytes.as_bytes()).await.unwrap();
        socket
    }
}

/// Options with a free port and short delays, unless `flags` say otherwise.
pub(crate) fn options(upstream: &str, flags: &str) -> Result<Options, clap::Error> {
    let base = [
        "gateway",
        "--listen",
        "127.0.0.1:0",
        "--backoff",
        "1ms",
        "--upstream",
        upstream,
    ];
    Options::try_parse_from(base.into_iter().chain(flags.split_whitespace()))
}

/// Starts a gateway that lasts as long as the test's runtime.
pub(crate) async fn gateway(upstream: &str, flags: &str) -> Caller {
    let gateway = Gateway::bind(&options(upstream, flags).unwrap())
        .await
        .unwrap();
    let caller = Caller::new(gateway.address());
    tokio::spawn(gateway.serve());
    caller
}

/// Serves `provider`, and starts a gateway in front of it.
pub(crate) async fn in_front_of(provider: &Provider, flags: &str) -> (Caller, Server) {
    let server = provider.serve().await.unwrap();
    (gateway(&server.url(), flags).await, server)
}

pub(crate) async fn in_time<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future)
        .await
        .expect("it should have happened by now")
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    in_time(async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// A request for `model`.
pub(crate) fn asking(api: Api, model: &str) -> Request<String> {
    let mut request = api.request("Hi").map(|body| body.replace("primary", model));
    request.headers_mut().remove("content-length");
    request
}

pub(crate) fn get(path: &str) -> Request<String> {
    Request::get(path).body(String::new()).unwrap()
}

pub(crate) fn with_header(
    mut request: Request<String>,
    name: &'static str,
    value: &str,
) -> Request<String> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub(crate) fn text_of(response: &Response<Bytes>) -> &str {
    std::str::from_utf8(response.body()).unwrap()
}

/// A variable that cargo sets for tests, and its value: a test cannot set one of its own.
pub(crate) const KEY_VARIABLE: &str = "CARGO_PKG_NAME";
pub(crate) const KEY: &str = env!("CARGO_PKG_NAME");
