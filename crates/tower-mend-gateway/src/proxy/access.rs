//! Who may use the gateway, and so spend its keys.

use std::env;
use std::net::{IpAddr, SocketAddr};

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;
use tower_mend_wire::endpoint::{self, CREDENTIAL_HEADERS};

use super::refusal::Refusal;
use crate::settings::Settings;

/// For a caller whose API key is its own, and must go on to the upstream.
const TOKEN_HEADER: &str = "tower-mend-token";

pub(crate) enum Access {
    /// Every caller, since the gateway holds no keys.
    Anyone,
    /// Every caller but a browser's cross-site requests.
    NoOtherSites,
    /// Programs on this machine, but not the pages in its browser.
    Local,
    /// Callers that have the token, unless the request is a browser's cross-site one.
    Token(String),
}

impl Access {
    pub(crate) fn of(settings: &Settings, address: SocketAddr) -> Result<Self, String> {
        match &settings.token_env {
            Some(variable) => read_token(variable).map(Self::Token),
            None if !settings.holds_keys() => Ok(Self::Anyone),
            None if settings.open => Ok(Self::NoOtherSites),
            None if address.ip().to_canonical().is_loopback() => Ok(Self::Local),
            None => Err(format!(
                "anyone who reaches {address} could spend the gateway's keys; \
                 give callers a token with --token-env, or pass --open if that is meant"
            )),
        }
    }

    /// Takes the token out of a request that is let in, so that no upstream sees it. If the token
    /// stood in for an API key, this gives the header that takes such a key.
    pub(super) fn admit(&self, head: &mut Parts) -> Result<Option<HeaderName>, Refusal> {
        let forbid = |reason| Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        match self {
            Self::Anyone => Ok(None),
            _ if is_cross_site(head) => forbid("the gateway takes no cross-site requests"),
            Self::Local if names_a_domain(head) => forbid(
                "without a token, the gateway must be called as localhost or by its IP address",
            ),
            Self::Token(token) => {
                let place = endpoint::key_place(head);
                let reason =
                    "give the gateway's token as the API key, or in a `tower-mend-token` header";
                match take_token(head, token) {
                    true => Ok(place),
                    false => Err(Refusal::new(StatusCode::UNAUTHORIZED, reason)),
                }
            }
            _ => Ok(None),
        }
    }
}

fn read_token(variable: &str) -> Result<String, String> {
    let token = env::var(variable).unwrap_or_default().trim().to_owned();
    // A token that was given in place of its variable's name must not be shown.
    let is_name = |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
    let name = match variable.bytes().all(is_name) {
        true => variable,
        false => "the variable that it names",
    };
    match token.as_bytes() {
        [] => Err(format!("--token-env: {name} is not set, or is empty")),
        bytes if bytes.iter().all(u8::is_ascii_graphic) => Ok(token),
        _ => Err(format!(
            "--token-env: {name} must hold printable ASCII, with no spaces"
        )),
    }
}

/// Browsers set these headers, and no page can. SDKs send neither.
fn is_cross_site(head: &Parts) -> bool {
    match head.headers.get("sec-fetch-site") {
        Some(site) => site != "same-origin" && site != "none",
        None => head.headers.contains_key(ORIGIN),
    }
}

/// A site can point its own domain at 127.0.0.1, and its pages are then of the same origin.
fn names_a_domain(head: &Parts) -> bool {
    let named = head.headers.get(HOST).map(HeaderValue::as_bytes);
    let named = named.and_then(|host| Authority::try_from(host).ok());
    named.iter().chain(head.uri.authority()).any(|authority| {
        let host = authority.host().to_ascii_lowercase();
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        host.contains('.') && !host.ends_with(".localhost") && host.parse::<IpAddr>().is_err()
    })
}

/// Removes the token from wherever an SDK puts its key, and tells whether it was there.
fn take_token(head: &mut Parts, token: &str) -> bool {
    let is_token = |given: &[u8]| bool::from(given.ct_eq(token.as_bytes()));
    let holds_token = |value: &HeaderValue| is_token(endpoint::without_scheme(value));
    let own_header = head.headers.remove(TOKEN_HEADER);
    let mut found = own_header.as_ref().is_some_and(holds_token);
    for name in &CREDENTIAL_HEADERS {
        if head.headers.get_all(name).iter().any(holds_token) {
            head.headers.remove(name);
            found = true;
        }
    }
    let is_token_pair = |pair: &str| {
        let key = pair.strip_prefix("key=");
        key.is_some_and(|key| is_token(&percent_decode_str(key).collect::<Vec<_>>()))
    };
    if endpoint::parameters(&head.uri).any(is_token_pair) {
        let others = endpoint::parameters(&head.uri).filter(|pair| !is_token_pair(pair));
        let Some(uri) = endpoint::with_target(&head.uri, head.uri.path(), others) else {
            return false;
        };
        (head.uri, found) = (uri, true);
    }
    found
}
