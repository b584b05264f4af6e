//! A provider that is down, and one backup.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Either, Full};
use serde_json::Value;
use tests::calls::{Seen, see};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend::{Mend, MendLayer, Route};
use tower_mend_test::{Api, Provider, Received, Step};

use crate::support::*;

pub(crate) struct Outage {
    stack: Mend,
    pub(crate) backup: Provider,
}

impl Outage {
    pub(crate) fn new(route: Route) -> Self {
        Self::refusing(route, |_| None)
    }

    /// The backup answers 400 to each request of which `objection` has something to say.
    pub(crate) fn refusing(
        route: Route,
        objection: impl Fn(&Received) -> Option<String> + Send + 'static,
    ) -> Self {
        let backup = Provider::new("Sunny.").script(move |got| match objection(got) {
            Some(message) => Step::error(400, message),
            None => Step::ok(),
        });
        Self::with(route, backup)
    }

    pub(crate) fn with(route: Route, backup: Provider) -> Self {
        let healthy = backup.clone();
        let client = service_fn(move |sent: Request<Full<Bytes>>| {
            let healthy = healthy.clone();
            async move {
                if sent.uri().host() != Some("provider.test") {
                    return Ok(healthy.oneshot(sent).await?.map(Either::Left));
                }
                let busy = r#"{"error":{"message":"Overloaded"}}"#.to_owned();
                Ok::<_, BoxError>(Response::builder().status(503).body(Either::Right(busy))?)
            }
        });
        let stack = MendLayer::new().route(route).seed(1).layer(client);
        Self { stack, backup }
    }

    pub(crate) async fn send(&self, request: Request<String>) -> Seen {
        see(&self.stack, request).await
    }

    pub(crate) async fn ask(&self, api: Api, body: &Value) -> Seen {
        self.send(request(api, true, body)).await
    }

    /// The body of the last request that the backup got.
    pub(crate) fn arrived(&self) -> Value {
        self.backup.received().pop().unwrap().json().clone()
    }
}
