//! The model's server, behind a cache and a proxy that can cut its first stream.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend::{
    Answer, Attempt, Call, Failure, FailureKind, HttpClient, MendLayer, Outcome, Report,
};

/// As many as the server has slots, with `-np 8`.
const AT_ONCE: usize = 8;

/// What the stack can tell of the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// It does not name itself, refuses a prefill, and never gives the same sample twice.
    Hidden,
    Plain,
}

#[derive(Clone)]
pub(crate) struct Model {
    url: String,
    cache: PathBuf,
    client: HttpClient,
}

/// The body of a request for the answer to `prompt`.
pub(crate) fn asking(prompt: &str) -> Value {
    let messages = json!([{"role": "user", "content": prompt}]);
    json!({"messages": messages, "stream": true, "temperature": 0, "max_tokens": 240})
}

/// Runs `tasks` so that the server can batch them.
pub(crate) async fn batched<T>(
    tasks: impl IntoIterator<Item = impl Future<Output = Result<T, BoxError>>>,
) -> Result<Vec<T>, BoxError> {
    let running = stream::iter(tasks).buffer_unordered(AT_ONCE);
    running.try_collect().await
}

impl Model {
    pub(crate) fn from_env() -> Result<Self, BoxError> {
        let setting = |name| env::var(name).map_err(|_| format!("set {name}"));
        let model = Self {
            url: setting("TOWER_MEND_MODEL_URL")?,
            cache: setting("TOWER_MEND_MODEL_CACHE")?.into(),
            client: HttpClient::new(),
        };
        fs::create_dir_all(&model.cache)?;
        Ok(model)
    }

    /// A reply reaches the stack only when it is whole, which takes a slow model minutes.
    pub(crate) fn patient(layer: MendLayer) -> MendLayer {
        let layer = layer.watchdog(|watchdog| watchdog.first_token(Duration::MAX));
        layer.delays(Duration::ZERO, Duration::ZERO)
    }

    /// The text that each event of the unbroken stream for `body` adds.
    pub(crate) async fn pieces(&self, body: &Value) -> Result<Vec<String>, BoxError> {
        let (_, stream) = self.generate(body).await?;
        let text = |event: &str| {
            let chunk: Value = serde_json::from_str(event.strip_prefix("data: ")?).ok()?;
            Some(chunk["choices"][0]["delta"]["content"].as_str()?.to_owned())
        };
        let events = stream.split_inclusive("\n\n");
        Ok(events
            .map(|event| text(event).unwrap_or_default())
            .collect())
    }

    /// Sends `body` through `layer`. The first stream is cut after `events`.
    pub(crate) async fn call(
        &self,
        layer: MendLayer,
        body: &Value,
        view: View,
        events: usize,
    ) -> Result<(Result<Answer, Failure>, Report), BoxError> {
        let (model, sent) = (self.clone(), Arc::new(AtomicUsize::new(0)));
        let first = body.clone();
        let upstream = service_fn(move |request: Request<Full<Bytes>>| {
            let (model, first) = (model.clone(), first.clone());
            let number = sent.fetch_add(1, Ordering::Relaxed);
            async move {
                let mut body: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
                if view == View::Hidden && number > 0 && body["messages"] == first["messages"] {
                    (body["temperature"], body["seed"]) = (json!(1), json!(number));
                }
                let events = if number == 0 { events } else { usize::MAX };
                model.respond(&body, view, events).await
            }
        });
        let layer = Self::patient(layer);
        let (call, mut request) = (Call::new(), self.request(body)?);
        request.extensions_mut().insert(call.clone());
        let answer = match layer.layer(upstream).send(request).await {
            Ok(response) => response.into_body().answer().await,
            Err(failure) => Err(failure),
        };
        let report = call.report();
        let is_unreachable = |it: &Attempt| it.outcome == Outcome::Failed(FailureKind::Transport);
        match report.attempts.iter().any(is_unreachable) {
            true => Err("the model's server did not answer".into()),
            false => Ok((answer, report)),
        }
    }

    async fn respond(
        &self,
        body: &Value,
        view: View,
        events: usize,
    ) -> Result<Response<Full<Bytes>>, BoxError> {
        let last = body["messages"].as_array().and_then(|all| all.last());
        if view == View::Hidden && last.is_some_and(|last| last["role"] == "assistant") {
            let refusal =
                r#"{"error":{"message":"The conversation must end with a user message."}}"#;
            return Ok(Response::builder().status(400).body(refusal.into())?);
        }
        let (server, stream) = self.generate(body).await?;
        let stream: String = stream.split_inclusive("\n\n").take(events).collect();
        let mut response = Response::builder().header("content-type", "text/event-stream");
        if view == View::Plain {
            response = response.header("server", server);
        }
        Ok(response.body(stream.into())?)
    }

    /// The server's name, and its whole stream for `body`.
    async fn generate(&self, body: &Value) -> Result<(String, String), BoxError> {
        let mut hasher = DefaultHasher::new();
        body.to_string().hash(&mut hasher);
        let file = self.cache.join(format!("{:016x}", hasher.finish()));
        if let Ok(kept) = fs::read(&file) {
            let (server, stream, _): (_, _, Value) = serde_json::from_slice(&kept)?;
            return Ok((server, stream));
        }
        let response = self.client.clone().oneshot(self.request(body)?).await?;
        if !response.status().is_success() {
            return Err(format!("the model's server answered {}", response.status()).into());
        }
        let server = response.headers()["server"].to_str()?.to_owned();
        let stream = String::from_utf8(response.collect().await?.to_bytes().into())?;
        fs::write(file, json!([server, stream, body]).to_string())?;
        Ok((server, stream))
    }

    fn request(&self, body: &Value) -> Result<Request<Full<Bytes>>, BoxError> {
        let url = format!("{}/v1/chat/completions", self.url);
        Ok(Request::post(url).body(body.to_string().into())?)
    }
}
