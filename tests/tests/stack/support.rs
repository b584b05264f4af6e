use std::time::Duration;

use http::Request;
use serde_json::{Value, json};
use tests::calls::{Seen, through};
use tests::strict::Message;
use tokio::time::Instant;
use tower_mend::{Answer, Failure, FailureKind, Jitter, MendLayer, ResponseFuture};
use tower_mend_test::{Api, Provider, Step};

pub(crate) const TEXT: &str = "The harbour froze early that winter, so the ferry stayed in port \
    and the post went round by road, which took three days longer than anyone had planned for.";

pub(crate) const DONE: &str = "data: [DONE]\n\n";

pub(crate) fn apis() -> impl Iterator<Item = Api> {
    Api::ALL.iter().copied()
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The default stack, with delays of exactly 1, 2, 4… seconds.
pub(crate) fn steady() -> MendLayer {
    MendLayer::new()
        .backoff(|backoff| backoff.jitter(Jitter::None))
        .continuation(|continuation| continuation.jitter(Jitter::None))
}

/// The default stack, allowed one request.
pub(crate) fn once() -> MendLayer {
    MendLayer::new().limits(|limits| limits.requests(1))
}

pub(crate) fn with_backup() -> MendLayer {
    steady().fallback(|fallback| fallback.to("backup"))
}

/// A provider of [`TEXT`] that first takes `steps`.
pub(crate) fn after(steps: impl IntoIterator<Item = Step>) -> Provider {
    Provider::new(TEXT).steps(steps)
}

pub(crate) fn always(step: Step) -> Provider {
    Provider::new(TEXT).script(move |_| step.clone())
}

/// A provider at which only the model `backup` is healthy.
pub(crate) fn failing_primary(step: Step) -> Provider {
    Provider::new(TEXT).script(move |request| match request.model() {
        "backup" => Step::ok(),
        _ => step.clone(),
    })
}

/// One call, from both ends.
pub(crate) struct Run {
    pub(crate) api: Api,
    pub(crate) seen: Seen,
    pub(crate) provider: Provider,
    pub(crate) took: Duration,
}

/// Makes a streaming call.
pub(crate) async fn run(layer: MendLayer, api: Api, provider: Provider) -> Run {
    send(layer, api, provider, api.streaming_request("Hi")).await
}

pub(crate) async fn send(
    layer: MendLayer,
    api: Api,
    provider: Provider,
    request: Request<String>,
) -> Run {
    let started = Instant::now();
    let seen = through(layer, &provider, request).await;
    assert_eq!(provider.open_responses(), 0, "a response was left open");
    Run {
        api,
        seen,
        provider,
        took: started.elapsed(),
    }
}

impl Run {
    #[track_caller]
    pub(crate) fn message(&self) -> Message {
        self.seen.message(self.api)
    }

    /// The caller read [`TEXT`] as one valid message, which took `requests`.
    #[track_caller]
    pub(crate) fn assert_whole(&self, requests: usize) {
        assert_eq!(self.message().text, TEXT, "{:?}", self.api);
        assert_eq!(self.requests(), requests, "{:?}", self.api);
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, kind: FailureKind, requests: usize) -> &Failure {
        let failure = self.seen.failed();
        let outcome = (failure.kind(), self.requests());
        assert_eq!(outcome, (kind, requests), "{:?}: {failure}", self.api);
        failure
    }

    pub(crate) fn requests(&self) -> usize {
        self.provider.request_count()
    }

    /// The seconds between each request and the next.
    pub(crate) fn gaps(&self) -> Vec<f64> {
        let received = self.provider.received();
        let pairs = received.windows(2);
        pairs
            .map(|pair| (pair[1].time() - pair[0].time()).as_secs_f64())
            .collect()
    }

    pub(crate) fn models(&self) -> Vec<String> {
        let received = self.provider.received();
        received.iter().map(|sent| sent.model().into()).collect()
    }

    pub(crate) fn body(&self) -> String {
        String::from_utf8_lossy(&self.seen.body).into_owned()
    }
}

pub(crate) async fn answer(response: ResponseFuture) -> Result<Answer, Failure> {
    response.await?.into_body().answer().await
}

/// The failure that `step` stands for.
pub(crate) async fn failure_of(api: Api, step: Step) -> Failure {
    let run = run(once(), api, after([step])).await;
    run.seen.failed().clone()
}

/// The streaming request and the non-streaming one.
pub(crate) fn both_requests(api: Api) -> [Request<String>; 2] {
    [api.streaming_request("Hi"), api.request("Hi")]
}

pub(crate) fn edited(
    mut request: Request<String>,
    edit: impl FnOnce(&mut Value),
) -> Request<String> {
    let mut body = serde_json::from_str(request.body()).unwrap();
    edit(&mut body);
    request.headers_mut().remove("content-length");
    request.map(|_| body.to_string())
}

pub(crate) fn data(json: Value) -> String {
    format!("data: {json}\n\n")
}

/// A Chat event with one choice.
pub(crate) fn chat_choice(choice: Value) -> String {
    data(
        json!({"id": "c1", "object": "chat.completion.chunk", "model": "primary", "choices": [choice]}),
    )
}

pub(crate) fn chat_start() -> String {
    chat_choice(json!({"index": 0, "delta": {"role": "assistant", "content": ""}}))
}

pub(crate) fn chat_text(text: &str) -> String {
    chat_choice(json!({"index": 0, "delta": {"content": text}}))
}

pub(crate) fn chat_stop() -> String {
    chat_choice(json!({"index": 0, "delta": {}, "finish_reason": "stop"}))
}

/// A whole Chat stream that says `text`.
pub(crate) fn chat_stream(text: &str) -> String {
    chat_start() + &chat_text(text) + &chat_stop() + DONE
}

/// The bytes of a healthy stream of `text`.
pub(crate) async fn healthy(api: Api, text: &str) -> String {
    run(once(), api, Provider::new(text)).await.body()
}
