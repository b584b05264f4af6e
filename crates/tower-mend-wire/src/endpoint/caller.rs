//! Who a request is from.

use std::borrow::Cow;
use std::fmt;

use http::header::COOKIE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::{CREDENTIAL_HEADERS, GOOGLE_KEY, PORTABLE_PARAMETERS, name_of, parameters};

/// Headers that choose one of the accounts which a key may use.
const ACCOUNT_HEADERS: [&str; 5] = [
    "chatgpt-account-id",
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
    "x-portkey-config",
];

/// A shorter key may be a placeholder, which an SDK demands though the server ignores it.
pub const SHORTEST_REAL_KEY: usize = 20;

/// The endings of the headers that prove a login.
const LOGIN_PROOFS: [&str; 5] = ["assertion", "cookie", "credential", "credentials", "jwt"];

/// The endings of the headers in which a proxy names whoever has logged in.
const LOGIN_NAMES: [&str; 9] = [
    "client-id",
    "email",
    "identity",
    "login",
    "principal",
    "principal-id",
    "user",
    "user-id",
    "username",
];

/// The starts of the cookies that balancers and analytics keep changing.
const PASSING_COOKIES: [&str; 5] = ["AWSALB", "__cf", "_cfuvid", "_ga", "_gid"];

/// The credentials and the account of a request. Two requests are from the same caller only if
/// these are equal, and every table that is keyed by a caller uses them.
///
/// The bytes are the same in every process. They include the keys themselves, so store only a
/// keyed hash of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Caller(Vec<u8>);

/// The caller of the request with this `head`. It makes no difference where a key is put.
///
/// A real key names its caller alone, since all who use it share its limits and what it has stored.
/// Without one, a server can tell callers apart only by their logins, so those count too.
pub fn caller(head: &Parts) -> Caller {
    let mut parts = Vec::new();
    for (name, value) in &head.headers {
        let role = match name.as_str() {
            name if ACCOUNT_HEADERS.contains(&name) => name,
            name if is_key_name(name) => "key",
            _ => continue,
        };
        parts.push((role, Cow::from(without_scheme(value))));
    }
    parts.extend(credentials_in_query(&head.uri).map(|key| ("key", key)));
    let is_real_key =
        |(role, value): &Credential<'_>| *role == "key" && value.len() >= SHORTEST_REAL_KEY;
    if !parts.iter().any(is_real_key) {
        parts.extend(logins(&head.headers));
    }
    parts.retain(|(_, value)| !value.is_empty());
    parts.sort_unstable();
    parts.dedup();
    let lengths = (parts.iter()).map(|(role, value)| role.len() + 9 + value.len());
    let mut bytes = Vec::with_capacity(lengths.sum());
    for (role, value) in parts {
        bytes.extend(role.as_bytes());
        bytes.push(0);
        bytes.extend((value.len() as u64).to_be_bytes());
        bytes.extend(&*value);
    }
    Caller(bytes)
}

/// What a value says of a caller, and the value.
type Credential<'a> = (&'a str, Cow<'a, [u8]>);

fn logins(headers: &HeaderMap) -> impl Iterator<Item = Credential<'_>> {
    let is_login = |name| has_ending(name, &LOGIN_PROOFS) || has_ending(name, &LOGIN_NAMES);
    let named = headers
        .iter()
        .filter(move |(name, _)| *name != COOKIE && is_login(name.as_str()));
    let named = named.map(|(name, value)| (name.as_str(), value.as_bytes()));
    let lists = headers.get_all(COOKIE).into_iter();
    let cookies = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b';'));
    let lasts = |cookie: &&[u8]| {
        !PASSING_COOKIES
            .iter()
            .any(|it| cookie.starts_with(it.as_bytes()))
    };
    let cookies = cookies.map(<[u8]>::trim_ascii).filter(lasts);
    let all = named.chain(cookies.map(|cookie| ("cookie", cookie)));
    all.map(|(role, value)| (role, value.into()))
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

/// Whether a header or query parameter with this name holds a key, or the proof of a login.
pub fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    is_key_name(&name) || has_ending(&name, &LOGIN_PROOFS)
}

/// Relays and API managers each have a name of their own for a key, such as
/// `ocp-apim-subscription-key`, so this goes by its ending. Azure has `code` and `sig` in a query.
/// The `name` is in lower case.
fn is_key_name(name: &str) -> bool {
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
    matches!(name, "code" | "sig") || has_ending(name, &ENDINGS) && !has_ending(name, &EXCEPTIONS)
}

#[inline]
fn has_ending<const N: usize>(name: &str, endings: &[&str; N]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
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
    used.or(is_for_gemini.then_some(GOOGLE_KEY))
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
        assert_eq!(from("pageToken=2", &[("x-api-key", "")]), from("", &[]));
    }

    #[test]
    fn a_login_names_a_caller_that_has_no_real_key() {
        for login in ["cookie", "cf-access-jwt-assertion", "x-forwarded-user"] {
            let with = |key, user| from("", &[("api-key", key), (login, user)]);
            assert_ne!(with("", "a=ann"), with("", "a=bob"));
            assert_ne!(with("unused", "a=ann"), with("unused", "a=bob"));
            let real = "sk-0123456789abcdefghij";
            assert_eq!(with(real, "a=ann"), with(real, "a=bob"));
        }
        assert_eq!(
            from(
                "",
                &[("cookie", "a=ann; b=1; _ga_X=1"), ("user-agent", "a")]
            ),
            from("", &[("cookie", "__cf_bm=2;b=1"), ("cookie", "a=ann")]),
        );
    }

    #[test]
    fn other_keys_and_accounts_are_other_callers() {
        let callers = [
            from("", &[]),
            from("", &[("api-key", "ab")]),
            from("", &[("api-key", "ba")]),
            from("code=a", &[]),
            from("sig=b", &[]),
            from("key=b", &[("api-key", "a")]),
            from("", &[("api-key", "ab"), ("openai-project", "p")]),
            from("", &[("api-key", "ab"), ("openai-organization", "p")]),
        ];
        let distinct: std::collections::HashSet<_> = callers.iter().collect();
        assert_eq!(distinct.len(), callers.len());
    }
}
