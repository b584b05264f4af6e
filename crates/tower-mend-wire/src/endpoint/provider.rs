//! Where the hosted providers are.

use std::env;

use crate::Dialect;

/// A hosted API.
#[derive(Debug)]
pub struct Provider {
    /// Its base URL, with its version. `None` if a name given for it could not be part of a URL.
    pub base_url: Option<String>,
    /// The dialect that serves it best.
    pub dialect: Dialect,
    /// The environment variable in which its own SDK looks for a key.
    pub key_variable: Option<&'static str>,
}

impl Provider {
    fn new(base_url: Option<String>, dialect: Dialect, key_variable: &'static str) -> Self {
        Self {
            base_url,
            dialect,
            key_variable: Some(key_variable),
        }
    }

    /// Anthropic's own API.
    pub fn anthropic() -> Self {
        let url = root("ANTHROPIC_BASE_URL", "https://api.anthropic.com") + "/v1";
        Self::new(Some(url), Dialect::Anthropic, "ANTHROPIC_API_KEY")
    }

    /// OpenAI's own API. Its Chat endpoint refuses tools together with reasoning.
    pub fn openai() -> Self {
        let url = root("OPENAI_BASE_URL", "https://api.openai.com/v1");
        Self::new(Some(url), Dialect::Responses, "OPENAI_API_KEY")
    }

    /// The Gemini API.
    pub fn gemini() -> Self {
        let usual = "https://generativelanguage.googleapis.com";
        let url = root("GOOGLE_GEMINI_BASE_URL", usual) + "/v1beta";
        Self::new(Some(url), Dialect::Gemini, "GEMINI_API_KEY")
    }

    /// An Azure OpenAI resource.
    pub fn azure(resource: &str) -> Self {
        let url = format!("https://{resource}.openai.azure.com/openai/v1");
        let url = is_label(resource).then_some(url);
        Self::new(url, Dialect::Responses, "AZURE_OPENAI_API_KEY")
    }

    /// Vertex AI, which takes only short-lived tokens.
    pub fn vertex(project: &str, location: &str) -> Self {
        let host = match location {
            "global" => "aiplatform.googleapis.com".to_owned(),
            "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
            _ => format!("{location}-aiplatform.googleapis.com"),
        };
        let url = format!("https://{host}/v1/projects/{project}/locations/{location}");
        // A project may be scoped by a domain, as in `example.com:name`.
        let is_valid = project.split(['.', ':']).all(is_label) && is_label(location);
        Self {
            base_url: is_valid.then_some(url),
            dialect: Dialect::Gemini,
            key_variable: None,
        }
    }

    /// Bedrock's Messages endpoint.
    pub fn bedrock(region: &str) -> Self {
        let url = format!("https://bedrock-runtime.{region}.amazonaws.com/anthropic/v1");
        let url = is_label(region).then_some(url);
        Self::new(url, Dialect::Anthropic, "AWS_BEARER_TOKEN_BEDROCK")
    }
}

/// The URL that the provider's own SDK would use.
fn root(variable: &str, usual: &str) -> String {
    let set = env::var(variable).ok().filter(|url| !url.trim().is_empty());
    let url = set.as_deref().unwrap_or(usual);
    url.trim().trim_end_matches('/').to_owned()
}

fn is_label(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    !name.is_empty() && name.bytes().all(is_allowed)
}
