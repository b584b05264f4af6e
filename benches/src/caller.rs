//! The stack under measurement, and a caller of it.

use std::fmt::Debug;
use std::hint::black_box;
use std::pin::pin;

use bytes::{Buf, Bytes};
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tokio::runtime::{Builder, Runtime};
use tower::{Service, ServiceExt};
use tower_mend::{Mend, MendLayer};

/// A request that is cheap to clone.
pub type Prepared = Request<Full<Bytes>>;

/// A service that takes a [`Prepared`] request and gives any body.
pub trait Client:
    Service<Prepared, Response = Response<Self::Body>, Error: Debug> + Clone + 'static
{
    /// The response's body.
    type Body: Body<Error: Debug>;
}

impl<S, B> Client for S
where
    S: Service<Prepared, Response = Response<B>, Error: Debug> + Clone + 'static,
    B: Body<Error: Debug>,
{
    type Body = B;
}

/// Every layer with its defaults, and one fallback route.
pub fn all_layers() -> MendLayer {
    MendLayer::new().fallback(|fallback| fallback.to("backup"))
}

/// One thread, on the real clock.
pub fn runtime() -> Runtime {
    Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime")
}

/// One thread, on a clock that skips every wait.
pub fn paused_runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime")
}

/// Sends `request`, reads the body to its end, and gives the number of bytes in it.
pub async fn call(client: &mut impl Client, request: &Prepared) -> usize {
    let client = client.ready().await.expect("the service is ready");
    let response = client.call(request.clone()).await.expect("a response");
    let (mut body, mut bytes) = (pin!(response.into_body()), 0);
    while let Some(frame) = body.frame().await {
        let frame = black_box(frame.expect("a whole body"));
        bytes += frame.data_ref().map_or(0, Buf::remaining);
    }
    bytes
}

/// Panics unless `client` gives exactly the bytes of `events`.
pub async fn check_bytes(client: &mut impl Client, request: &Prepared, events: &[String]) {
    let client = client.ready().await.expect("the service is ready");
    let response = client.call(request.clone()).await.expect("a response");
    let body = response.into_body().collect().await.expect("a whole body");
    assert!(body.to_bytes() == events.concat(), "the body was changed");
}

/// Panics unless `client` reads its answer as exactly `pieces`.
pub async fn check_text(client: &Mend, request: &Prepared, pieces: &[&str]) {
    let response = client.send(request.clone()).await.expect("a response");
    let answer = response.into_body().answer().await.expect("a whole answer");
    assert!(answer.text() == pieces.concat(), "the text was changed");
}
