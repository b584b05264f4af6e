//! A request as the provider saw it.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, Uri, header, request::Parts};
use serde_json::Value;

use super::{
    Answer, Api,
    api::{Endpoint, model_in_path},
    format::{Entry, Rejection},
    resume::Resumption,
};

/// A request as the provider saw it.
#[derive(Clone)]
pub struct Received {
    pub(super) number: usize,
    pub(super) seed: u32,
    pub(super) time: Duration,
    pub(super) endpoint: Endpoint,
    pub(super) rejection: Option<Rejection>,
    pub(super) input: Vec<Value>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
    json: Value,
    continuation: bool,
}

impl Received {
    pub(super) fn new(head: Parts, body: Bytes, answer: &Answer) -> Self {
        let mut received = Self {
            number: 0,
            seed: 0,
            time: Duration::ZERO,
            endpoint: Endpoint::of(&head.method, head.uri.path()),
            rejection: None,
            input: Vec::new(),
            json: serde_json::from_slice(&body).unwrap_or_default(),
            method: head.method,
            uri: head.uri,
            headers: head.headers,
            body,
            continuation: false,
        };
        received.continuation = Resumption::find(&received.entries(), answer).is_some();
        received
    }

    /// Its place among the provider's requests, from 0.
    pub fn number(&self) -> usize {
        self.number
    }

    /// When it arrived, on Tokio's clock, since the provider was made.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The URI.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The body as JSON, or null if it is not JSON.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The items that the model reads for a Responses request: its `input`, after the conversation of
    /// its previous response, and with each reference replaced by its item. Empty for other APIs.
    pub fn input(&self) -> &[Value] {
        &self.input
    }

    /// The API that the path selects.
    pub fn api(&self) -> Option<Api> {
        self.endpoint.api()
    }

    /// The model that the path or else the body names. Empty if neither does.
    pub fn model(&self) -> &str {
        model_in_path(self.uri.path())
            .or(self.json["model"].as_str())
            .unwrap_or_default()
    }

    /// Whether it asks the model to go on with the provider's answer. See [`Manner`](super::Manner).
    pub fn is_continuation(&self) -> bool {
        self.continuation
    }

    /// Why the provider refused the request, if it was invalid.
    pub fn rejection(&self) -> Option<&str> {
        self.rejection
            .as_ref()
            .map(|rejection| rejection.message.as_str())
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.json["stream"] == true
            || self.uri.path().contains(":stream")
            || self.query("stream").is_some_and(|value| value == "true")
    }

    pub(super) fn forbids_calls(&self) -> bool {
        let choice = &self.json["tool_choice"];
        let mode = &self.json["toolConfig"]["functionCallingConfig"]["mode"];
        choice == "none" || choice["type"] == "none" || mode == "NONE"
    }

    pub(super) fn query(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.uri.query()?.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }

    pub(super) fn entries(&self) -> Vec<Entry<'_>> {
        match self.endpoint {
            Endpoint::Generate(api) => api.format().entries(&self.json),
            _ => Vec::new(),
        }
    }

    pub(super) fn check(&self, answer: &Answer, prefill: bool) -> Result<(), Rejection> {
        let length = self.body.len();
        let mut declared = self.headers.get_all(header::CONTENT_LENGTH).iter();
        if declared.any(|value| value.to_str().ok().and_then(|n| n.parse().ok()) != Some(length)) {
            return Err(format!("content-length disagrees with the body of {length} bytes").into());
        }
        let Endpoint::Generate(api) = self.endpoint else {
            return Ok(());
        };
        if !self.json.is_object() {
            return Err("The request body is not valid JSON: expected an object".into());
        }
        if !prefill && matches!(self.entries().last(), Some(Entry::Assistant(_))) {
            return Err(api.format().no_prefill().into());
        }
        api.format().check(self, answer)
    }
}

/// Leaves out the query, headers and body, which hold keys and prompts.
impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("number", &self.number)
            .field("time", &self.time)
            .field("method", &self.method)
            .field("path", &self.uri.path())
            .field("model", &self.model())
            .field("continuation", &self.continuation)
            .field("rejection", &self.rejection())
            .finish_non_exhaustive()
    }
}
