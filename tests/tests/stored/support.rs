//! Two strict providers, and a caller that holds a conversation with them through a stack.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::Full;
use serde_json::{Value, json};
use tests::calls::{Seen, see};
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{Mend, MendLayer, Route};
use tower_mend_test::{Answer, Api, At, Provider, Step};

pub(crate) const TEXT: &str = "The tide came in over the flats, lifted each boat off the mud in \
    turn, and swung them all to face the open sea before the first of the crews was awake.";
pub(crate) const URL: &str = "http://provider.test/v1/responses";

/// Why the caller's provider does not hold an answer as the caller got it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    Cut,
    CutAndMovedTo(Api),
    MovedTo(Api),
}

impl Trouble {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let moves = Api::ALL
            .iter()
            .flat_map(|&api| [Self::CutAndMovedTo(api), Self::MovedTo(api)]);
        moves.chain([Self::Cut])
    }
}

pub(crate) struct World {
    pub(crate) primary: Provider,
    pub(crate) backup: Provider,
    pub(crate) client: Mend,
    trouble: Trouble,
    is_down: Arc<AtomicBool>,
}

impl World {
    pub(crate) fn new(trouble: Trouble) -> Self {
        Self::answering(Answer::new().reasoning("Tides, then.").text(TEXT), trouble)
    }

    pub(crate) fn answering(answer: Answer, trouble: Trouble) -> Self {
        let is_down = Arc::new(AtomicBool::new(false));
        let outage = is_down.clone();
        let script = move |_: &_| match outage.load(Ordering::Relaxed) {
            true => Step::server_error(),
            false => Step::ok(),
        };
        let primary = Provider::new(answer.clone()).strict(true).script(script);
        let backup = Provider::new(answer).strict(true);
        let client = client(MendLayer::new(), trouble, [&primary, &backup], &is_down);
        Self {
            primary,
            backup,
            client,
            trouble,
            is_down,
        }
    }

    /// Replaces the stack, as a restart would.
    pub(crate) fn restart(&mut self, layer: MendLayer) {
        self.client = client(
            layer,
            self.trouble,
            [&self.primary, &self.backup],
            &self.is_down,
        );
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    /// The closing response of a call that meets the trouble. The primary is then well again.
    pub(crate) async fn troubled(&self, body: Value) -> Named {
        if !matches!(self.trouble, Trouble::MovedTo(_)) {
            self.primary.push(Step::ok().reset(At::Text(60)));
        }
        self.set_down(self.trouble != Trouble::Cut);
        let named = self.ask(body).await;
        self.set_down(false);
        // Any circuit that has opened is then ready for a probe.
        tokio::time::sleep(std::time::Duration::from_secs(600)).await;
        named
    }

    pub(crate) async fn ask(&self, body: Value) -> Named {
        Named::of(&self.send(post(body)).await)
    }

    pub(crate) async fn send(&self, request: Request<String>) -> Seen {
        see(&self.client, request).await
    }

    /// What the primary's model read last: each item's text, or else its type.
    pub(crate) fn last_read(&self) -> Vec<String> {
        let request = self.primary.received().pop().unwrap();
        let summary = |item: &Value| {
            let text = item["content"]
                .as_str()
                .or(item["content"][0]["text"].as_str());
            text.or(item["type"].as_str()).unwrap().to_owned()
        };
        request.input().iter().map(summary).collect()
    }
}

fn client(
    layer: MendLayer,
    trouble: Trouble,
    providers: [&Provider; 2],
    is_down: &Arc<AtomicBool>,
) -> Mend {
    let layer = match trouble {
        Trouble::Cut => layer,
        Trouble::CutAndMovedTo(api) | Trouble::MovedTo(api) => {
            let route = Route::new()
                .base_url("http://backup.test/v1")
                .model("backup");
            layer.route(
                route
                    .dialect(format!("{api:?}").parse().unwrap())
                    .key("backup-key"),
            )
        }
    };
    let (providers, is_down) = (providers.map(Provider::clone), is_down.clone());
    layer
        .seed(1)
        .layer(service_fn(move |mut request: Request<Full<Bytes>>| {
            // A deletion takes no step, so it is sent where it meets the outage.
            if request.method() == Method::DELETE && is_down.load(Ordering::Relaxed) {
                *request.uri_mut() = "http://provider.test/outage".parse().unwrap();
            }
            let provider = &providers[usize::from(request.uri().host() == Some("backup.test"))];
            Box::pin(provider.clone().oneshot(request)) as Pin<Box<dyn Future<Output = _> + Send>>
        }))
}

/// An answer, as its closing event restates it.
pub(crate) struct Named {
    pub(crate) response: Value,
    /// The id of each response that went into it.
    pub(crate) attempts: Vec<String>,
}

impl Named {
    pub(crate) fn of(seen: &Seen) -> Self {
        let attempts = seen.report.attempts.iter();
        let attempts = attempts.filter_map(|it| it.response_id.clone()).collect();
        if let Ok(response) = serde_json::from_slice::<Value>(&seen.body) {
            return Self { response, attempts };
        }
        let (_, closing) = str::from_utf8(&seen.body)
            .unwrap()
            .rsplit_once("data:")
            .unwrap();
        let response = serde_json::from_str::<Value>(closing).unwrap()["response"].take();
        assert_eq!(
            response["id"],
            seen.message(Api::Responses).id,
            "the SDKs raise"
        );
        Self { response, attempts }
    }

    pub(crate) fn id(&self) -> &str {
        self.response["id"].as_str().unwrap()
    }

    pub(crate) fn output(&self) -> Vec<Value> {
        self.response["output"].as_array().unwrap().clone()
    }

    pub(crate) fn references(&self) -> Vec<Value> {
        let reference = |item: &Value| json!({"type": "item_reference", "id": item["id"]});
        self.output().iter().map(reference).collect()
    }
}

pub(crate) fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub(crate) fn after(id: &str, text: &str) -> Value {
    json!({"previous_response_id": id, "input": text})
}

/// A request that streams, unless `body` says otherwise.
pub(crate) fn post(mut body: Value) -> Request<String> {
    body["model"] = "primary".into();
    body["stream"] = (body["stream"] != false).into();
    request(Method::POST, URL, body.to_string())
}

pub(crate) fn about(method: Method, id: &str) -> Request<String> {
    request(method, &format!("{URL}/{id}"), String::new())
}

fn request(method: Method, url: &str, body: String) -> Request<String> {
    let request = Request::builder().method(method).uri(url);
    let request = request.header("content-type", "application/json");
    request
        .header("authorization", "Bearer callers-key")
        .body(body)
        .unwrap()
}

pub(crate) fn status(seen: &Seen) -> u16 {
    seen.failure
        .as_ref()
        .map_or(200, |failure| failure.status().unwrap().as_u16())
}
