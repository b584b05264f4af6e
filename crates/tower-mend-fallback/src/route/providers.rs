//! Routes to whole providers, and requests that start on one.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request};
use tower_mend_wire::endpoint::{self, Provider};
use tower_mend_wire::{Dialect, fit};

use super::{ApiKey, Route};

/// Each of these sets the URL, the dialect and the key's header. A route that is given no
/// [`key`](Self::key) reads the variable that the provider's own SDK does.
impl Route {
    /// Anthropic's Messages API, with `ANTHROPIC_API_KEY` and any `ANTHROPIC_BASE_URL`.
    pub fn anthropic(model: impl Into<String>) -> Self {
        Self::hosted(Provider::anthropic()).model(model)
    }

    /// OpenAI's Responses API, with `OPENAI_API_KEY` and any `OPENAI_BASE_URL`. For Chat
    /// Completions, add a [`dialect`](Self::dialect).
    pub fn openai(model: impl Into<String>) -> Self {
        Self::hosted(Provider::openai()).model(model)
    }

    /// The Gemini API, with `GEMINI_API_KEY` and any `GOOGLE_GEMINI_BASE_URL`.
    pub fn gemini(model: impl Into<String>) -> Self {
        Self::hosted(Provider::gemini()).model(model)
    }

    /// The Responses API at `RESOURCE.openai.azure.com`, with `AZURE_OPENAI_API_KEY`. A
    /// [`ApiKey::from_fn`] is sent as an Entra token.
    pub fn azure(resource: &str, deployment: impl Into<String>) -> Self {
        Self::hosted(Provider::azure(resource)).model(deployment)
    }

    /// Gemini on Vertex AI, or Claude if you add [`Dialect::Anthropic`]. It needs an access token:
    /// see [`ApiKey::from_fn`].
    pub fn vertex(project: &str, location: &str, model: impl Into<String>) -> Self {
        Self::hosted(Provider::vertex(project, location)).model(model)
    }

    /// Bedrock's Messages endpoint, with `AWS_BEARER_TOKEN_BEDROCK`.
    pub fn bedrock(region: &str, model: impl Into<String>) -> Self {
        Self::hosted(Provider::bedrock(region)).model(model)
    }

    /// A server that speaks Chat Completions under this [`base_url`](Self::base_url). It needs no
    /// key.
    pub fn compatible(base_url: impl AsRef<str>, model: impl Into<String>) -> Self {
        let route = Self::new().base_url(base_url).dialect(Dialect::Chat);
        route.model(model)
    }

    fn hosted(provider: Provider) -> Self {
        let mut route = Self::new().dialect(provider.dialect);
        let no_key = || ApiKey::missing("this provider's route needs a key");
        route.usual_key = Some(provider.key_variable.map_or_else(no_key, ApiKey::env));
        match provider.base_url {
            Some(url) => route.base_url(url),
            None => Self {
                bad_base: Some("a resource, project or region has only letters, digits and `-`"),
                ..route
            },
        }
    }
}

impl Route {
    /// A request that starts on this route, for a stack with a `FallbackLayer`.
    ///
    /// `body` is JSON in the route's dialect, or in Chat Completions if it has none. It needs no
    /// model, and `"stream": true` asks for a stream in every dialect. To write in another
    /// dialect, post to that one's path and put the route in the request's extensions.
    ///
    /// ```
    /// use serde_json::json;
    /// use tower_mend_fallback::Route;
    ///
    /// let route = Route::compatible("http://localhost:8080/v1", "a-model");
    /// let request = route.request(json!({ "messages": [{ "role": "user", "content": "Hi" }] }));
    /// ```
    pub fn request(&self, body: impl ToString) -> Request<String> {
        let first = self.members.first().unwrap_or(self);
        let dialect = first.own_dialect().or(self.own_dialect());
        let model = first.model_name().or(self.model_name());
        let dialect = dialect.unwrap_or(Dialect::Chat);
        let (target, body) = endpoint::plain_request(dialect, model, body.to_string());
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = target;
        let json = HeaderValue::from_static("application/json");
        request.headers_mut().insert(CONTENT_TYPE, json);
        request.extensions_mut().insert(self.clone());
        request
    }

    /// The route's dialect, or else those that its server may speak, the likeliest first.
    pub(crate) fn likely_dialects(&self) -> Vec<Dialect> {
        match self.own_dialect() {
            Some(own) => vec![own],
            None => fit::likely_dialects(&self.url().cloned().unwrap_or_default()),
        }
    }

    pub(crate) fn probe_request(&self, dialect: Dialect) -> Request<String> {
        self.request(fit::probe_body(dialect, !self.patches.is_empty()))
    }
}
