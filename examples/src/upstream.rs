//! The provider that the client examples talk to.

use std::{env, io};

use http::{Request, header};
use serde_json::json;
use tower_mend_test::{At, Provider, Server, Step};

/// A Chat Completions server: yours, or a scripted one that is having a bad day.
#[expect(missing_debug_implementations, reason = "holds a key")]
pub struct Upstream {
    /// The base URL, such as `http://127.0.0.1:8080/v1`.
    pub base: String,
    /// The API key.
    pub key: String,
    /// The model to ask.
    pub model: String,
    _server: Option<Server>,
}

impl Upstream {
    /// What the [`troubled`](Self::troubled) provider says.
    pub const ANSWER: &str = "Tides rise because the Moon pulls harder on the near side of the \
                              Earth than on the far side, which stretches the oceans.";

    /// The server that `LLM_BASE_URL`, `LLM_KEY` and `LLM_MODEL` name, or else a troubled one.
    pub async fn from_env() -> io::Result<Self> {
        let Ok(base) = env::var("LLM_BASE_URL") else {
            eprintln!("LLM_BASE_URL is not set, so a scripted provider answers");
            return Self::serving(&Self::troubled()).await;
        };
        Ok(Self {
            base: base.trim_end_matches('/').to_owned(),
            key: env::var("LLM_KEY").unwrap_or_default(),
            model: env::var("LLM_MODEL").map_err(|_| io::Error::other("set LLM_MODEL too"))?,
            _server: None,
        })
    }

    /// A provider that is overloaded, then drops the connection in mid-answer, then behaves.
    pub fn troubled() -> Provider {
        Provider::new(Self::ANSWER).steps([Step::overloaded(), Step::ok().reset(At::Text(60))])
    }

    /// Serves `provider` on loopback until this is dropped.
    pub async fn serving(provider: &Provider) -> io::Result<Self> {
        let server = provider.serve().await?;
        Ok(Self {
            base: format!("{}/v1", server.url()),
            key: "scripted-key".to_owned(),
            model: "scripted".to_owned(),
            _server: Some(server),
        })
    }

    /// An ordinary request for a streamed answer to `prompt`.
    pub fn request(&self, prompt: &str) -> http::Result<Request<String>> {
        let messages = json!([{"role": "user", "content": prompt}]);
        Request::post(format!("{}/chat/completions", self.base))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.key))
            .header(header::CONTENT_TYPE, "application/json")
            .body(json!({"model": self.model, "messages": messages, "stream": true}).to_string())
    }
}
