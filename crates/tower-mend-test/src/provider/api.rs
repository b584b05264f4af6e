//! The provider APIs, and the paths that select them.

use http::{HeaderValue, Method, Request, Uri, header};
use serde_json::json;

use super::format::{Anthropic, Chat, Format, Gemini, Responses};

/// An API that the scripted provider speaks. The request's path selects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Api {
    /// Anthropic Messages: `…/messages`, or on Vertex `…:rawPredict` and `…:streamRawPredict`.
    Anthropic,
    /// OpenAI Chat Completions: `…/chat/completions`, also under an Azure deployment.
    Chat,
    /// OpenAI Responses: `…/responses`.
    Responses,
    /// Gemini: `…:generateContent` and `…:streamGenerateContent?alt=sse`.
    Gemini,
}

impl Api {
    /// Every API.
    pub const ALL: &[Self] = &[Self::Anthropic, Self::Chat, Self::Responses, Self::Gemini];

    /// A request for a streamed answer to `prompt`, from the model `primary`.
    pub fn streaming_request(self, prompt: &str) -> Request<String> {
        self.build(prompt, true)
    }

    /// A request for an answer to `prompt` in one piece, from the model `primary`.
    pub fn request(self, prompt: &str) -> Request<String> {
        self.build(prompt, false)
    }

    fn build(self, prompt: &str, stream: bool) -> Request<String> {
        let turns = json!([{"role": "user", "content": prompt}]);
        let (uri, mut body) = match self {
            Self::Anthropic => (
                "http://provider.test/v1/messages",
                json!({"model": "primary", "max_tokens": 4096, "messages": turns, "stream": stream}),
            ),
            Self::Chat => (
                "http://provider.test/v1/chat/completions",
                json!({"model": "primary", "messages": turns, "stream": stream}),
            ),
            Self::Responses => (
                "http://provider.test/v1/responses",
                json!({"model": "primary", "input": turns, "stream": stream}),
            ),
            Self::Gemini => (
                if stream {
                    "http://provider.test/v1beta/models/primary:streamGenerateContent?alt=sse"
                } else {
                    "http://provider.test/v1beta/models/primary:generateContent"
                },
                json!({"contents": [{"role": "user", "parts": [{"text": prompt}]}]}),
            ),
        };
        if self == Self::Chat && stream {
            body["stream_options"] = json!({"include_usage": true});
        }
        let body = body.to_string();
        let length = HeaderValue::from(body.len());
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_static(uri);
        let headers = request.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(header::CONTENT_LENGTH, length);
        request
    }

    pub(super) fn format(self) -> &'static dyn Format {
        match self {
            Self::Anthropic => &Anthropic,
            Self::Chat => &Chat,
            Self::Responses => &Responses,
            Self::Gemini => &Gemini,
        }
    }
}

/// What a request's method and path ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Generate(Api),
    /// A stored response, by id.
    Retrieve(String),
    Delete(String),
    Cancel(String),
    Unknown,
}

impl Endpoint {
    pub(super) fn of(method: &Method, path: &str) -> Self {
        let stored = path.rsplit_once("/responses/").map(|(_, rest)| rest);
        if method == Method::GET {
            return stored.map_or(Self::Unknown, |id| Self::Retrieve(id.to_owned()));
        }
        if method == Method::DELETE {
            return stored.map_or(Self::Unknown, |id| Self::Delete(id.to_owned()));
        }
        if method != Method::POST {
            return Self::Unknown;
        }
        if let Some(id) = stored.and_then(|rest| rest.strip_suffix("/cancel")) {
            return Self::Cancel(id.to_owned());
        }
        [
            ("/messages", Api::Anthropic),
            (":rawPredict", Api::Anthropic),
            (":streamRawPredict", Api::Anthropic),
            ("/chat/completions", Api::Chat),
            ("/responses", Api::Responses),
            (":generateContent", Api::Gemini),
            (":streamGenerateContent", Api::Gemini),
        ]
        .into_iter()
        .find(|(suffix, _)| path.ends_with(suffix))
        .map_or(Self::Unknown, |(_, api)| Self::Generate(api))
    }

    pub(super) fn api(&self) -> Option<Api> {
        match self {
            Self::Generate(api) => Some(*api),
            Self::Retrieve(_) | Self::Delete(_) | Self::Cancel(_) => Some(Api::Responses),
            Self::Unknown => None,
        }
    }
}

/// The model that a Gemini, Vertex or Azure path names.
pub(super) fn model_in_path(path: &str) -> Option<&str> {
    let (_, rest) = path
        .rsplit_once("/models/")
        .or_else(|| path.rsplit_once("/deployments/"))?;
    rest.split([':', '/']).next()
}
