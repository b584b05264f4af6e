//! How one dialect is addressed in different places: its path, its version and its key's header.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};

use super::{
    ANTHROPIC_KEY, AZURE_KEY, CREDENTIAL_HEADERS, GOOGLE_KEY, key_place, name_of, parameters,
    path_segment, with_target,
};
use crate::{Dialect, RawRequest, json};

const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");

/// How the names of headers that only one provider understands begin.
const PROVIDER_HEADERS: [&str; 4] = ["anthropic-", "openai-", "x-goog-", "x-stainless-"];

/// The platforms that are known by the end of their host's name alone.
const DOMAINS: [(&str, Platform); 6] = [
    (".openai.com", Platform::OpenAi),
    (".anthropic.com", Platform::Anthropic),
    (".deepseek.com", Platform::DeepSeek),
    (".moonshot.ai", Platform::DeepSeek),
    (".moonshot.cn", Platform::DeepSeek),
    (".mistral.ai", Platform::Mistral),
];

/// Who runs a server, as far as its URL shows and it matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    /// Anthropic.
    Anthropic,
    /// DeepSeek or Kimi, which want reasoning with each call in their history.
    DeepSeek,
    /// Mistral.
    Mistral,
    /// OpenAI.
    OpenAi,
    /// Azure.
    Azure,
    /// Vertex AI.
    Vertex,
    /// Bedrock.
    Bedrock,
    /// Anyone else.
    #[default]
    Other,
}

impl Platform {
    /// The platform at `url`.
    pub fn at(url: &Uri) -> Self {
        let host = url.host().unwrap_or_default().to_ascii_lowercase();
        if url.path().contains("/projects/") && url.path().contains("/locations/") {
            Self::Vertex
        } else if host.ends_with(".azure.com") || url.path().contains("/openai/deployments/") {
            Self::Azure
        } else if host.starts_with("bedrock-") {
            Self::Bedrock
        } else {
            let known = DOMAINS.iter().find(|(domain, _)| host.ends_with(domain));
            known.map_or(Self::Other, |(_, platform)| *platform)
        }
    }

    /// What Gemini takes here in place of a call's signature: the same words, but only Vertex wants
    /// them as they are and not in base64.
    pub(crate) fn placeholder_signature(self) -> &'static str {
        match self {
            Self::Vertex => "skip_thought_signature_validator",
            _ => "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=",
        }
    }

    /// The path that generates an answer, beneath `base`.
    pub fn path(self, base: &str, dialect: Dialect, model: &str, streaming: bool) -> String {
        let base = base.trim_end_matches('/');
        let at_model = |publisher| {
            let verb = verb(dialect, streaming);
            let model = path_segment(model.strip_prefix("models/").unwrap_or(model));
            match self == Self::Vertex && !base.contains("/publishers/") {
                true => format!("{base}/publishers/{publisher}/models/{model}:{verb}"),
                false => format!("{base}/models/{model}:{verb}"),
            }
        };
        match (dialect, self) {
            (Dialect::Gemini, _) => at_model("google"),
            (Dialect::Anthropic, Self::Vertex) => at_model("anthropic"),
            (Dialect::Anthropic, _) => format!("{base}/messages"),
            (Dialect::Chat, Self::Vertex) if !base.contains("/endpoints/") => {
                format!("{base}/endpoints/openapi/chat/completions")
            }
            (Dialect::Chat, _) => format!("{base}/chat/completions"),
            (Dialect::Responses, _) => format!("{base}/responses"),
        }
    }

    /// The header that takes a key for a request with this `head`, which still has the caller's.
    /// `expires` says that the key is a short-lived token.
    pub fn key_header(self, dialect: Option<Dialect>, head: &Parts, expires: bool) -> HeaderName {
        match (self, dialect) {
            (Self::Vertex | Self::Bedrock, _) => AUTHORIZATION,
            (Self::Azure, _) if expires => AUTHORIZATION,
            (_, Some(Dialect::Anthropic)) => ANTHROPIC_KEY,
            (Self::Azure, _) => AZURE_KEY,
            (_, Some(Dialect::Gemini)) => GOOGLE_KEY,
            (_, Some(Dialect::Chat | Dialect::Responses)) => AUTHORIZATION,
            (_, None) => match key_place(head) {
                None if head.headers.contains_key(ANTHROPIC_VERSION) => ANTHROPIC_KEY,
                place => place.unwrap_or(AUTHORIZATION),
            },
        }
    }
}

/// What follows the model in a path of Gemini's, or of Anthropic's on Vertex.
fn verb(dialect: Dialect, streaming: bool) -> &'static str {
    match (dialect, streaming) {
        (Dialect::Gemini, true) => "streamGenerateContent",
        (Dialect::Gemini, false) => "generateContent",
        (_, true) => "streamRawPredict",
        (_, false) => "rawPredict",
    }
}

/// The version with which a dialect's paths usually begin.
pub fn usual_base(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Gemini => "/v1beta",
        Dialect::Anthropic | Dialect::Chat | Dialect::Responses => "/v1",
    }
}

/// The base under which the server that has `path` would have `dialect`.
pub fn sibling_base(path: &str, dialect: Dialect) -> String {
    let ends = ["/publishers/", "/deployments/", "/models/"].into_iter();
    let ends = ends.chain(["/messages", "/chat/completions", "/responses"]);
    let end = ends.filter_map(|end| path.rfind(end)).min();
    let base = &path[..end.unwrap_or(0)];
    let root = base.strip_suffix("/v1beta").or(base.strip_suffix("/v1"));
    match root {
        _ if path.contains("/projects/") => base.to_owned(),
        None if base.is_empty() && end.is_some() => String::new(),
        _ => [root.unwrap_or(base), usual_base(dialect)].concat(),
    }
}

/// The dialect that a `POST` to `path` is in.
pub fn dialect_at(path: &str) -> Option<Dialect> {
    let path = path.split('?').next()?;
    let request = Request::post(format!("{path}?alt=sse")).body(()).ok()?;
    Dialect::named_by(&request.into_parts().0)
}

/// The usual path for a request with this `body`, and the body as its dialect takes it.
pub fn plain_request(dialect: Dialect, model: Option<&str>, mut body: String) -> (Uri, String) {
    let streams_by_url = dialect == Dialect::Gemini && json::get(&body, "stream") == Some("true");
    let model = model.unwrap_or_default();
    let mut target = Platform::Other.path(usual_base(dialect), dialect, model, streams_by_url);
    if dialect == Dialect::Gemini {
        body = json::remove(&body, "stream");
        target += if streams_by_url { "?alt=sse" } else { "" };
    }
    (target.parse().unwrap_or_default(), body)
}

/// Makes the URL ask for a stream or not, where it is the URL that asks.
pub fn set_streaming(head: &mut Parts, dialect: Dialect, streaming: bool) -> Option<()> {
    let uri = &head.uri;
    let is_on_vertex = dialect == Dialect::Anthropic && uri.path().ends_with("awPredict");
    if dialect != Dialect::Gemini && !is_on_vertex {
        return Some(());
    }
    let path = match uri.path().rsplit_once(':') {
        Some((model, _)) => format!("{model}:{}", verb(dialect, streaming)),
        None => uri.path().to_owned(),
    };
    let events = (dialect == Dialect::Gemini && streaming).then_some("alt=sse");
    let others = parameters(uri).filter(|pair| name_of(pair) != "alt");
    head.uri = with_target(uri, &path, others.chain(events))?;
    Some(())
}

/// Gives an Anthropic request its version, which Vertex wants in the body in place of the model.
/// The caller's own is kept, since the rest of its request is written for that.
pub fn set_version(request: &mut RawRequest, dialect: Dialect) -> Option<()> {
    const FIELD: &str = "anthropic_version";
    // The first version, under its name at Anthropic and at Vertex.
    const FIRST: [&str; 2] = ["2023-06-01", "vertex-2023-10-16"];
    if dialect != Dialect::Anthropic {
        return Some(());
    }
    let is_vertex = request.head().uri.path().ends_with("awPredict");
    let in_header = request.head().headers.get(ANTHROPIC_VERSION);
    let in_header = in_header.and_then(|version| Some(version.to_str().ok()?.into()));
    let version = request.string(FIELD).or(in_header);
    let version = version.filter(|version| !FIRST.contains(&&**version));
    let version = version.map_or(FIRST[usize::from(is_vertex)].to_owned(), String::from);
    if is_vertex {
        return request.rewrite(|body| {
            let body = json::remove(body, "model");
            Some(json::set(&body, FIELD, &json::quote(&version)))
        });
    }
    let headers = &mut request.head_mut().headers;
    headers.insert(ANTHROPIC_VERSION, version.try_into().ok()?);
    match request.field(FIELD) {
        Some(_) => request.rewrite(|body| Some(json::remove(body, FIELD))),
        None => Some(()),
    }
}

/// The caller's key, wherever it is.
pub fn key_of(head: &Parts) -> Option<String> {
    let mut values = CREDENTIAL_HEADERS.iter().flat_map(|n| head.headers.get(n));
    let Some(value) = values.next() else {
        return key_in_query(&head.uri).map(str::to_owned);
    };
    let value = value.to_str().ok()?;
    match value.split_once(' ') {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => Some(key.trim().to_owned()),
        Some(_) => None,
        None => Some(value.to_owned()),
    }
}

fn key_in_query(uri: &Uri) -> Option<&str> {
    parameters(uri).find_map(|pair| pair.strip_prefix("key="))
}

/// Makes `key`, in the header `name`, the request's only credential.
pub fn set_key(head: &mut Parts, name: HeaderName, key: &str) -> Option<()> {
    let scheme = if name == AUTHORIZATION { "Bearer " } else { "" };
    let mut value = HeaderValue::try_from([scheme, key].concat()).ok()?;
    value.set_sensitive(true);
    for name in &CREDENTIAL_HEADERS {
        head.headers.remove(name);
    }
    head.headers.insert(name, value);
    if key_in_query(&head.uri).is_some() {
        let others = parameters(&head.uri).filter(|pair| name_of(pair) != "key");
        head.uri = with_target(&head.uri, head.uri.path(), others)?;
    }
    Some(())
}

/// Removes the headers that only one provider understands, but for its key.
pub fn strip_provider_headers(headers: &mut HeaderMap) {
    let is_specific = |name: &&HeaderName| {
        let mut starts = PROVIDER_HEADERS.iter();
        starts.any(|start| name.as_str().starts_with(start)) && **name != GOOGLE_KEY
    };
    let names: Vec<_> = headers.keys().filter(is_specific).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sibling_keeps_the_prefix_and_takes_its_own_version() {
        for (path, dialect, base) in [
            ("/v1/messages", Dialect::Chat, "/v1"),
            ("/api/v1/chat/completions", Dialect::Gemini, "/api/v1beta"),
            ("/v1beta/models/m:generateContent", Dialect::Chat, "/v1"),
            ("/chat/completions", Dialect::Responses, ""),
            (
                "/openai/deployments/d/chat/completions",
                Dialect::Responses,
                "/openai/v1",
            ),
            (
                "/v1/projects/p/locations/l/publishers/google/models/m:generateContent",
                Dialect::Anthropic,
                "/v1/projects/p/locations/l",
            ),
            ("/custom", Dialect::Chat, "/v1"),
        ] {
            assert_eq!(sibling_base(path, dialect), base, "{path}");
        }
    }
}
