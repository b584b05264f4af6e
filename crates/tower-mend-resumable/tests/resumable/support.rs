use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use tests::strict::{self, Message};
use tower::ServiceBuilder;
use tower_mend::{EventBody, Failure, MendLayer, Store};
use tower_mend_resumable::{Owner, Resumable, ResumableLayer, event_id};
use tower_mend_test::{Answer, Api, Provider};

use crate::simulated_store::{Link, Server};

pub(crate) const TEXT: &str = "The lighthouse keeper counted eleven ships before dawn, wrote each \
    name in a green ledger, trimmed the wick, and slept until the gulls woke him for a late lunch.";
pub(crate) const NAME: &str = "message-17";
pub(crate) const PACE: Duration = Duration::from_millis(100);

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// It takes about two seconds over `TEXT`.
pub(crate) fn provider() -> Provider {
    Provider::new(Answer::from(TEXT).delta_size(8).pace(PACE))
}

pub(crate) fn client(layer: &ResumableLayer, provider: &Provider) -> Resumable {
    let stack = ServiceBuilder::new().layer(layer);
    stack
        .layer(MendLayer::new().seed(1))
        .service(provider.clone())
}

pub(crate) fn with(
    mut request: Request<String>,
    name: &'static str,
    value: &str,
) -> Request<String> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

/// A streaming request under `NAME`, from a client that understands ids.
pub(crate) fn named(api: Api) -> Request<String> {
    let request = with(api.streaming_request("Hi"), "idempotency-key", NAME);
    with(request, "last-event-id", "0")
}

/// `request`, with one more member in its body.
pub(crate) fn adding(member: &str, mut request: Request<String>) -> Request<String> {
    request.headers_mut().remove("content-length");
    request.body_mut().insert_str(1, &format!("{member},"));
    request
}

pub(crate) fn with_side_effects() -> Request<String> {
    let servers = r#""mcp_servers":[{"type":"url","name":"shop","url":"https://shop.test"}]"#;
    adding(servers, named(Api::Anthropic))
}

/// The owner of requests that have no key.
pub(crate) fn nobody() -> Owner {
    Owner::of(&Request::new(()).into_parts().0)
}

/// What a reader has had, over all its connections.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reader {
    pub(crate) bytes: Vec<u8>,
    pub(crate) ids: Vec<String>,
}

impl Reader {
    /// `request`, for what follows the last event.
    pub(crate) fn resuming(&self, request: Request<String>) -> Request<String> {
        with(
            request,
            "last-event-id",
            self.ids.last().map_or("0", |id| id),
        )
    }

    /// Reads at most `count` events.
    pub(crate) async fn read(&mut self, body: &mut EventBody, count: usize) -> Result<(), Failure> {
        for _ in 0..count {
            let Some(frame) = body.frame().await else {
                break;
            };
            let event = frame?.into_data().unwrap();
            self.bytes.extend(event.wire());
            self.ids.extend(event_id(&event).map(String::from));
        }
        Ok(())
    }

    /// Connects, reads `count` events, and keeps the connection.
    pub(crate) async fn begin(
        &mut self,
        client: &Resumable,
        request: Request<String>,
        count: usize,
    ) -> EventBody {
        let response = client.send(self.resuming(request)).await;
        let mut body = response.unwrap().into_body();
        self.read(&mut body, count).await.unwrap();
        body
    }

    /// Connects, and reads to the end.
    pub(crate) async fn finish(
        &mut self,
        client: &Resumable,
        request: Request<String>,
    ) -> Result<(), Failure> {
        self.take(client.send(self.resuming(request)).await).await
    }

    pub(crate) async fn take(
        &mut self,
        reply: Result<Response<EventBody>, Failure>,
    ) -> Result<(), Failure> {
        self.read(&mut reply?.into_body(), usize::MAX).await
    }

    #[track_caller]
    pub(crate) fn message(&self, api: Api) -> Message {
        let shown = String::from_utf8_lossy(&self.bytes);
        strict::read(api, &self.bytes).unwrap_or_else(|fault| panic!("{api:?}: {fault}\n{shown}"))
    }
}

/// A new reader of all of the call that `request` names.
pub(crate) async fn whole(client: &Resumable, request: Request<String>) -> Reader {
    let mut reader = Reader::default();
    reader.take(client.send(request).await).await.unwrap();
    reader
}

/// The failure that a new reader ends with.
pub(crate) async fn failure(client: &Resumable, request: Request<String>) -> Failure {
    let mut reader = Reader::default();
    reader.take(client.send(request).await).await.unwrap_err()
}

#[track_caller]
pub(crate) fn assert_refusal(failure: &Failure, status: u16, code: &str) {
    let found = (failure.status().map(u16::from), failure.code());
    assert_eq!(found, (Some(status), Some(code)), "{failure}");
}

pub(crate) struct Replica {
    pub(crate) layer: ResumableLayer,
    pub(crate) client: Resumable,
    pub(crate) link: Arc<Link>,
}

impl Replica {
    pub(crate) fn new(server: &Server, provider: &Provider) -> Self {
        Self::with(ResumableLayer::new(), server, provider)
    }

    pub(crate) fn with(layer: ResumableLayer, server: &Server, provider: &Provider) -> Self {
        let link = server.link();
        let layer = layer.store(Store::new().backed_by(link.clone()));
        let client = client(&layer, provider);
        Self {
            layer,
            client,
            link,
        }
    }
}
