//! Finding a request's credentials.
//!
//! Request headers, the query and the authority are never written at all. These are for the
//! places that are: a server may quote a key in its error, and a client may quote the URL.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::SET_COOKIE;
use http::{HeaderMap, Request};
use memchr::memmem;
use percent_encoding::percent_decode_str;

/// Shorter values are stand-ins such as `test`, and replacing them would garble ordinary text.
pub(super) const SHORTEST: usize = 8;
const LONGEST_WORD: usize = 12;

/// Parts of a header's or parameter's name that mark a credential.
const CREDENTIAL: &[&str] = &[
    "auth",
    "cookie",
    "credential",
    "key",
    "pass",
    "secret",
    "session",
    "sig",
    "token",
];

/// Parts of a name that mark a value which a response may well repeat, and must keep.
const PUBLIC: &[&str] = &[
    "accept",
    "beta",
    "connection",
    "content-",
    "host",
    "stainless",
    "user-agent",
    "version",
];

#[derive(Clone, Default)]
pub(super) struct Secrets {
    /// These are taken out of the whole cassette.
    pub(super) credentials: BTreeSet<Vec<u8>>,
    /// Values that only may be keys. Other exchanges can have an innocent use for them.
    pub(super) suspects: BTreeSet<Vec<u8>>,
}

impl Secrets {
    pub(super) fn add(&mut self, secret: &[u8]) {
        self.credentials.extend(spellings(secret));
    }

    pub(super) fn learn_from_request(&mut self, request: &Request<Bytes>) {
        let uri = request.uri();
        let mut learn = |name: &str, value: &[u8]| {
            let name = name.to_ascii_lowercase();
            let named = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
            if named(CREDENTIAL) {
                self.add_credential(value);
            } else if !named(PUBLIC) {
                // Any other value may be a key too, unless it is a plain word or the request shows
                // it openly, as it does a model's name.
                let value = value.strip_prefix(b"Bearer ").unwrap_or(value);
                let mut open = [uri.path().as_bytes(), request.body()].into_iter();
                let word = value.len() <= LONGEST_WORD && value.iter().all(u8::is_ascii_alphabetic);
                if value.len() >= SHORTEST
                    && !word
                    && !open.any(|text| memmem::find(text, value).is_some())
                {
                    self.suspects.extend(spellings(value));
                }
            }
        };
        for (name, value) in request.headers() {
            let name = match value.is_sensitive() {
                true => "secret",
                false => name.as_str(),
            };
            learn(name, value.as_bytes());
        }
        let query = uri.query().unwrap_or_default().split('&');
        let parameters = query.map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        let userinfo = userinfo(request)
            .into_iter()
            .flat_map(|both| both.split(':'));
        for (name, value) in parameters.chain(userinfo.map(|part| ("secret", part))) {
            learn(name, value.as_bytes());
            let decoded = percent_decode_str(value).decode_utf8_lossy();
            learn(name, decoded.as_bytes());
        }
    }

    pub(super) fn learn_from_response(&mut self, headers: &HeaderMap) {
        for cookie in headers.get_all(SET_COOKIE) {
            let pair = cookie.as_bytes().split(|&byte| byte == b';').next();
            self.add_credential(pair.unwrap_or_default());
        }
    }

    /// Adds the tokens in `Bearer a`, `Basic b` or `c=d; e=f`.
    fn add_credential(&mut self, value: &[u8]) {
        let basic = value
            .strip_prefix(b"Basic ")
            .and_then(|code| BASE64_STANDARD.decode(code).ok());
        let user_and_password = basic
            .iter()
            .flat_map(|both| both.splitn(2, |&byte| byte == b':'));
        let words = value.split(|byte| b" ;,\"".contains(byte));
        let values = words
            .clone()
            .filter_map(|word| word.splitn(2, |&byte| byte == b'=').nth(1));
        for token in words
            .chain(values)
            .chain(user_and_password)
            .filter(|token| token.len() >= SHORTEST)
        {
            self.add(token);
        }
    }
}

/// A secret as it is, and as it would most likely be quoted in JSON or a URL.
fn spellings(secret: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let quoted = serde_json::Value::from(String::from_utf8_lossy(secret)).to_string();
    let in_url: String = form_urlencoded::byte_serialize(secret).collect();
    let all: [Vec<u8>; 3] = [
        secret.into(),
        quoted[1..quoted.len() - 1].into(),
        in_url.into(),
    ];
    all.into_iter().filter(|spelling| !spelling.is_empty())
}

pub(super) fn userinfo<B>(request: &Request<B>) -> Option<&str> {
    Some(request.uri().authority()?.as_str().rsplit_once('@')?.0)
}
