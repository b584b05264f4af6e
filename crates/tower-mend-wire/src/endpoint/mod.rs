//! What a request's URL and headers mean to providers, whatever the dialect.

mod caller;
mod operation;
mod platform;
mod provider;
mod question;
pub mod rate_limits;
pub mod tuning;

use std::borrow::Cow;
use std::ops::Range;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Uri};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Dialect, RawRequest, json};

pub use self::caller::{
    Caller, SHORTEST_REAL_KEY, caller, credentials_in_query, is_credential_name, key_place,
    may_hold_credential, without_scheme,
};
pub use self::operation::{Operation, operation};
pub use self::platform::{
    Platform, dialect_at, key_of, plain_request, set_key, set_streaming, set_version, sibling_base,
    strip_provider_headers, usual_base,
};
pub use self::provider::Provider;
pub use self::question::question;

const ANTHROPIC_KEY: HeaderName = HeaderName::from_static("x-api-key");
const AZURE_KEY: HeaderName = HeaderName::from_static("api-key");
const GOOGLE_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");

/// The headers in which providers take a key.
pub static CREDENTIAL_HEADERS: [HeaderName; 4] =
    [AUTHORIZATION, ANTHROPIC_KEY, AZURE_KEY, GOOGLE_KEY];

static REQUEST_ID_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("request-id"),
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("apim-request-id"),
];

/// What may follow a request to another origin. Anything else could be a credential.
const PORTABLE_HEADERS: [&str; 10] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-encoding",
    "content-length",
    "content-type",
    "openai-beta",
    "traceparent",
    "tracestate",
    "user-agent",
];
const PORTABLE_PARAMETERS: [&str; 5] = ["alt", "api-version", "beta", "starting_after", "stream"];

const NOT_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'@');

/// The model that the request asks for, in its URL or else in its body.
pub fn model(request: &RawRequest) -> Option<Cow<'_, str>> {
    let path = request.head().uri.path();
    match model_in_path(path) {
        Some(place) => Some(path[place].into()),
        None => request.string("model"),
    }
}

/// Makes the request ask for `model`. Gives `None` if it has no place for one.
pub fn set_model(request: &mut RawRequest, model: &str) -> Option<()> {
    let uri = &request.head().uri;
    let place = model_in_path(uri.path());
    if let Some(place) = place.clone() {
        let mut path = uri.path().to_owned();
        path.replace_range(place, &path_segment(model));
        request.head_mut().uri = with_target(uri, &path, parameters(uri))?;
        request.make_distinct();
    }
    if place.is_none() || request.field("model").is_some() {
        request.rewrite(|body| Some(json::set(body, "model", &json::quote(model))))?;
    }
    Some(())
}

/// Where `path` names a model, if it does.
pub fn model_in_path(path: &str) -> Option<Range<usize>> {
    let bytes = path.as_bytes();
    if let Some(end) = memchr::memrchr(b':', bytes) {
        let start = memmem::rfind(&bytes[..end], b"/models/")? + "/models/".len();
        return Some(start..end);
    }
    let start = memmem::find(bytes, b"/deployments/")? + "/deployments/".len();
    Some(start..start + memchr::memchr(b'/', &bytes[start..])?)
}

/// Whether the request asks for a stream.
pub fn is_streaming(request: &RawRequest) -> bool {
    let uri = &request.head().uri;
    uri.path().ends_with(":streamGenerateContent")
        || request.field("stream") == Some("true")
        || has_parameter(uri, "stream=true")
}

/// Whether sending `request` again can do no harm. Of a `POST` to an unknown endpoint, that is not known.
pub fn is_repeatable(request: &RawRequest, dialect: Option<Dialect>) -> bool {
    match dialect.or_else(|| Dialect::named_by(request.head())) {
        Some(dialect) => !dialect.format().features(request).side_effects,
        None => request.head().method.is_idempotent(),
    }
}

/// Whether any of `headers` is a credential.
pub fn has_credentials(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| CREDENTIAL_HEADERS.contains(name))
}

/// Takes from a request all that must not reach another origin.
pub fn strip_credentials(head: &mut Parts) -> Option<()> {
    let all = std::mem::take(&mut head.headers);
    for (name, value) in &all {
        if PORTABLE_HEADERS.contains(&name.as_str()) && !value.is_sensitive() {
            head.headers.append(name, value.clone());
        }
    }
    let portable =
        parameters(&head.uri).filter(|pair| PORTABLE_PARAMETERS.contains(&name_of(pair)));
    head.uri = with_target(&head.uri, head.uri.path(), portable)?;
    Some(())
}

/// The provider's id for the request that a response answers.
pub fn request_id(headers: &HeaderMap) -> Option<&str> {
    let mut headers = headers.iter();
    let (_, id) = headers.find(|(name, _)| REQUEST_ID_HEADERS.contains(name))?;
    id.to_str().ok()
}

/// The `name=value` pairs of a query, as they are written.
pub fn parameters(uri: &Uri) -> impl Iterator<Item = &str> + Clone {
    uri.query().into_iter().flat_map(|query| query.split('&'))
}

/// `origin` with another path and query.
pub fn with_target<'a>(
    origin: &Uri,
    path: &str,
    parameters: impl Iterator<Item = &'a str>,
) -> Option<Uri> {
    let query = parameters.collect::<Vec<_>>().join("&");
    let separator = if query.is_empty() { "" } else { "?" };
    let mut parts = origin.clone().into_parts();
    parts.path_and_query = Some(format!("{path}{separator}{query}").parse().ok()?);
    Uri::from_parts(parts).ok()
}

/// The name in a `name=value` pair.
pub fn name_of(parameter: &str) -> &str {
    parameter
        .split_once('=')
        .map_or(parameter, |(name, _)| name)
}

pub(crate) fn has_parameter(uri: &Uri, wanted: &str) -> bool {
    parameters(uri).any(|pair| pair.eq_ignore_ascii_case(wanted))
}

pub(crate) fn path_segment(text: &str) -> String {
    utf8_percent_encode(text, NOT_IN_SEGMENT).to_string()
}

/// Whether the request is a `POST` to a path that ends with `suffix`.
pub(crate) fn posts_to(head: &Parts, suffix: &str) -> bool {
    head.uri.path().trim_end_matches('/').ends_with(suffix) && head.method == Method::POST
}

#[cfg(test)]
mod tests {
    use super::model_in_path;

    #[test]
    fn a_model_is_found_in_a_path_of_any_length() {
        for (path, model) in [
            ("/deployments/d/c", Some("d")),
            ("/openai/deployments/gpt/chat/completions", Some("gpt")),
            ("/v1beta/models/gemini:generateContent", Some("gemini")),
            ("/deployments/", None),
            ("/v1/chat/completions", None),
        ] {
            assert_eq!(model_in_path(path).map(|name| &path[name]), model, "{path}");
        }
    }
}
