//! Who a request is from.

use std::borrow::Cow;
use std::fmt;

use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::{CREDENTIAL_HEADERS, PORTABLE_PARAMETERS, name_of, parameters};

/// Headers that choose one of the accounts which a key may use.
const ACCOUNT_HEADERS: [&str; 4] = [
    "chatgpt-account-id",
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
];

/// The credentials and the account of a request. Two requests are from the same caller only if
/// these are equal, and every table that is keyed by a caller uses them.
///
/// The bytes are the same in every process. They include the keys themselves, so store only a
/// keyed hash of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Caller(Vec<u8>);

/// The caller of the request with this `head`. It makes no difference where a key is put.
pub fn caller(head: &Parts) -> Caller {
    let in_headers = head.headers.iter().filter_map(|(name, value)| {
        let role = match name.as_str() {
            name if ACCOUNT_HEADERS.contains(&name) => name,
            name if is_credential_name(name) => "key",
            _ => return None,
        };
        Some((role, Cow::from(without_scheme(value))))
    });
    let in_query = credentials_in_query(&head.uri).map(|key| ("key", key));
    let mut parts: Vec<_> = in_headers.chain(in_query).collect();
    parts.retain(|(_, value)| !value.is_empty());
    parts.sort_unstable();
    parts.dedup();
    let mut bytes = Vec::new();
    for (role, value) in parts {
        bytes.extend(role.as_bytes());
        bytes.push(0);
        bytes.extend((value.len() as u64).to_be_bytes());
        bytes.extend(&*value);
    }
    Caller(bytes)
}

impl Caller {
    /// Whether the request had no credential and named no account.
    pub fn is_anonymous(&self) -> bool {
        self.0.is_empty()
    }
}

impl AsRef<[u8]> for Caller {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").finish_non_exhaustive()
    }
}

/// Whether a header or query parameter with this name holds a credential. Relays and API managers
/// each have a name of their own, such as `ocp-apim-subscription-key`, so this goes by its ending.
pub fn is_credential_name(name: &str) -> bool {
    const ENDINGS: [&str; 6] = [
        "key",
        "token",
        "auth",
        "authorization",
        "secret",
        "password",
    ];
    /// These name one request or one page, and not who sent it.
    const EXCEPTIONS: [&str; 4] = ["idempotency-key", "cache-key", "pagetoken", "page_token"];
    let ends_with = |ending: &&str| {
        let start = name.len().checked_sub(ending.len());
        start.is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    ENDINGS.iter().any(ends_with) && !EXCEPTIONS.iter().any(ends_with)
}

/// The key in a header's value, less any `Bearer` before it.
pub fn without_scheme(value: &HeaderValue) -> &[u8] {
    let value = value.as_bytes().trim_ascii();
    match value.split_at_checked(b"bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value,
    }
}

/// The credentials in a URL's query, decoded.
pub fn credentials_in_query(uri: &Uri) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let pairs = parameters(uri).filter_map(|pair| pair.split_once('='));
    let credentials = pairs.filter(|(name, _)| is_credential_name(name));
    credentials.map(|(_, value)| percent_decode_str(value).into())
}

/// Whether a URL's `query` has any parameter but those that are known to be no secret.
pub fn may_hold_credential(query: &str) -> bool {
    let mut names = query.split('&').map(name_of);
    names.any(|name| !name.is_empty() && !PORTABLE_PARAMETERS.contains(&name))
}

/// The header in which the server that `head` is meant for takes a key, if the request shows that.
pub fn key_place(head: &Parts) -> Option<HeaderName> {
    let path = head.uri.path();
    let is_for_gemini = parameters(&head.uri).any(|pair| name_of(pair) == "key")
        || path.contains("/v1beta/") && !path.contains("/openai/")
        || path.ends_with(":countTokens")
        || path.ends_with(":embedContent")
        || path.ends_with(":batchEmbedContents");
    let mut used = CREDENTIAL_HEADERS.iter();
    let used = used.find(|name| head.headers.contains_key(*name)).cloned();
    used.or(is_for_gemini.then(|| HeaderName::from_static("x-goog-api-key")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(query: &str, headers: &[(&str, &str)]) -> Caller {
        let request = http::Request::post(format!("/v1/responses?{query}"));
        let with_header = |request: http::request::Builder, &(name, value): &(&str, &str)| {
            request.header(name, value)
        };
        let request = headers.iter().fold(request, with_header);
        caller(&request.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn a_key_is_one_caller_wherever_it_is_put() {
        for same in [
            from("", &[("authorization", "bearer  a/b")]),
            from("", &[("api-key", "a/b"), ("authorization", "Bearer a/b")]),
            from("", &[("ocp-apim-subscription-key", "a/b")]),
            from("alt=sse&key=a%2Fb", &[("idempotency-key", "7")]),
        ] {
            assert_eq!(same, from("", &[("x-api-key", "a/b")]));
        }
        assert!(from("pageToken=2", &[("x-api-key", "")]).is_anonymous());
    }

    #[test]
    fn other_keys_and_accounts_are_other_callers() {
        let callers = [
            from("", &[]),
            from("", &[("api-key", "ab")]),
            from("", &[("api-key", "ba")]),
            from("key=b", &[("api-key", "a")]),
            from("", &[("api-key", "ab"), ("openai-project", "p")]),
            from("", &[("api-key", "ab"), ("openai-organization", "p")]),
        ];
        let distinct: std::collections::HashSet<_> = callers.iter().collect();
        assert_eq!(distinct.len(), callers.len());
    }
}
