//! What OpenTelemetry's GenAI conventions call a request and its provider.

use http::Uri;

use crate::{Dialect, RawRequest, endpoint};

/// What the conventions call a request.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// `gen_ai.operation.name`.
    pub name: &'static str,
    /// `gen_ai.provider.name`.
    pub provider: &'static str,
    /// Whether a model generates an answer.
    pub is_inference: bool,
    /// `gen_ai.request.stream`.
    pub is_streaming: bool,
}

/// The ends of host names, each with the conventions' name for its provider.
const PROVIDERS: [(&str, &str); 16] = [
    ("anthropic.com", "anthropic"),
    ("openai.com", "openai"),
    ("openai.azure.com", "azure.ai.openai"),
    ("azure.com", "azure.ai.inference"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("googleapis.com", "gcp.vertex_ai"),
    ("cohere.com", "cohere"),
    ("cohere.ai", "cohere"),
    ("deepseek.com", "deepseek"),
    ("groq.com", "groq"),
    ("mistral.ai", "mistral_ai"),
    ("moonshot.ai", "moonshot_ai"),
    ("moonshot.cn", "moonshot_ai"),
    ("perplexity.ai", "perplexity"),
    ("ml.cloud.ibm.com", "ibm.watsonx.ai"),
    ("x.ai", "x_ai"),
];

/// The operation that `request` is, unless it asks nothing of a model.
pub fn operation(request: &RawRequest, dialect: Option<Dialect>) -> Option<Operation> {
    let uri = &request.head().uri;
    let ends_with = |end| uri.path().trim_end_matches('/').ends_with(end);
    let (name, usual_provider) = match dialect {
        Some(Dialect::Anthropic) => ("chat", "anthropic"),
        Some(Dialect::Chat | Dialect::Responses) => ("chat", "openai"),
        Some(Dialect::Gemini) => ("generate_content", "gcp.gen_ai"),
        None if ends_with("/completions") => ("text_completion", "openai"),
        None if ends_with("/embeddings") => ("embeddings", "openai"),
        None if ends_with(":embedContent") || ends_with(":batchEmbedContents") => {
            ("embeddings", "gcp.gen_ai")
        }
        None => return None,
    };
    Some(Operation {
        name,
        provider: provider_at(uri).unwrap_or(usual_provider),
        is_inference: name != "embeddings",
        is_streaming: endpoint::is_streaming(request),
    })
}

fn provider_at(uri: &Uri) -> Option<&'static str> {
    let host = uri.host()?.to_ascii_lowercase();
    if host.starts_with("bedrock-") {
        return Some("aws.bedrock");
    }
    let is_under = |domain| {
        let rest = host.strip_suffix(domain);
        rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let mut providers = PROVIDERS.into_iter();
    providers.find_map(|(domain, name)| is_under(domain).then_some(name))
}
