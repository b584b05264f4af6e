//! Two strict providers behind one client.

use std::pin::Pin;

use bytes::Bytes;
use http::{HeaderValue, Request};
use http_body_util::Full;
use serde_json::{Value, json};
use tests::calls::{Seen, see};
use tests::conversation_field;
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{Dialect, Mend, MendLayer, Notice, Route};
use tower_mend_test::{Answer, Api, Provider, Received};

/// The scripted Gemini demands signatures of a model with this name.
pub(crate) const MODEL: &str = "gemini-3-or-any";

/// Each caller's dialect, with each other one.
pub(crate) fn pairs() -> impl Iterator<Item = (Api, Api)> {
    let all = || Api::ALL.iter().copied();
    all().flat_map(move |from| {
        all()
            .filter(move |to| *to != from)
            .map(move |to| (from, to))
    })
}

pub(crate) fn dialect(api: Api) -> Dialect {
    format!("{api:?}").parse().unwrap()
}

pub(crate) fn route(api: Api) -> Route {
    let route = Route::new().base_url("http://backup.test/v1").model(MODEL);
    route.dialect(dialect(api)).key("backup-key")
}

pub(crate) fn strict(answer: impl Into<Answer>) -> Provider {
    Provider::new(answer).strict(true)
}

/// `layer` over the caller's own provider and the one at `backup.test`.
pub(crate) fn client(layer: MendLayer, primary: &Provider, backup: &Provider) -> Mend {
    let providers = [primary.clone(), backup.clone()];
    layer
        .seed(1)
        .layer(service_fn(move |request: Request<Full<Bytes>>| {
            let provider = &providers[usize::from(request.uri().host() == Some("backup.test"))];
            Box::pin(provider.clone().oneshot(request)) as Pin<Box<dyn Future<Output = _> + Send>>
        }))
}

/// A request with the caller's key, and this `body` in place of the usual one.
pub(crate) fn request(api: Api, streaming: bool, body: &Value) -> Request<String> {
    let mut request = match streaming {
        true => api.streaming_request(""),
        false => api.request(""),
    };
    let mut body = body.clone();
    if api != Api::Gemini {
        (body["model"], body["stream"]) = (MODEL.into(), streaming.into());
    }
    if api == Api::Chat && streaming {
        body["stream_options"] = json!({"include_usage": true});
    }
    *request.body_mut() = body.to_string();
    *request.uri_mut() = request
        .uri()
        .to_string()
        .replace("primary", MODEL)
        .parse()
        .unwrap();
    let length = request.body().len();
    let headers = request.headers_mut();
    headers.insert("content-length", length.into());
    headers.insert(
        "authorization",
        HeaderValue::from_static("Bearer callers-key"),
    );
    if api == Api::Anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static("2026-10-21"));
    }
    request
}

/// A question, with `fields` added.
pub(crate) fn question(api: Api, fields: Value) -> Value {
    let mut body = json!({});
    body[conversation_field(api)] = match api {
        Api::Gemini => json!([{"role": "user", "parts": [{"text": "Weather?"}]}]),
        _ => json!([{"role": "user", "content": "Weather?"}]),
    };
    if api == Api::Anthropic {
        body["max_tokens"] = 4096.into();
    }
    for (name, value) in fields.as_object().unwrap() {
        body[name] = value.clone();
    }
    body
}

pub(crate) fn schema() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})
}

/// A question that offers the tool `weather`.
pub(crate) fn with_tool(api: Api) -> Value {
    let tool = match api {
        Api::Anthropic => json!({"name": "weather", "input_schema": schema()}),
        Api::Chat => {
            json!({"type": "function", "function": {"name": "weather", "parameters": schema()}})
        }
        Api::Responses => {
            json!({"type": "function", "name": "weather", "strict": false, "parameters": schema()})
        }
        _ => {
            json!({"functionDeclarations": [{"name": "weather", "parametersJsonSchema": schema()}]})
        }
    };
    question(api, json!({"tools": [tool]}))
}

/// Sends `request` straight along `route`.
pub(crate) async fn via(route: Route, provider: &Provider, mut request: Request<String>) -> Seen {
    request.extensions_mut().insert(route);
    see(&MendLayer::new().seed(1).layer(provider.clone()), request).await
}

/// What arrives when `body` takes `route`, and what is dropped; or else why it may not.
pub(crate) async fn carried_by(
    route: Route,
    from: Api,
    body: &Value,
) -> Result<(Received, Vec<String>), String> {
    let provider = strict("Sunny.");
    let seen = via(route, &provider, request(from, true, body)).await;
    let Some(arrived) = provider.received().pop() else {
        return Err(passed_over(&seen).expect("a notice that says why"));
    };
    assert_eq!(
        arrived.rejection(),
        None,
        "{:.2000}",
        arrived.json().to_string()
    );
    assert_eq!(seen.message(from).text, "Sunny.");
    Ok((arrived, dropped(&seen)))
}

/// The body that arrives when `body` is translated.
pub(crate) async fn carried(from: Api, to: Api, body: &Value) -> Result<Value, String> {
    let carried = carried_by(route(to), from, body).await;
    carried.map(|(arrived, _)| arrived.json().clone())
}

pub(crate) fn dropped(seen: &Seen) -> Vec<String> {
    let fields = seen
        .report
        .notices
        .iter()
        .filter_map(|notice| match notice {
            Notice::Dropped { fields, .. } => Some(fields.clone()),
            _ => None,
        });
    fields.flatten().collect()
}

pub(crate) fn passed_over(seen: &Seen) -> Option<String> {
    seen.report.notices.iter().find_map(|notice| match notice {
        Notice::PassedOver { reason, .. } => Some(reason.to_string()),
        _ => None,
    })
}
