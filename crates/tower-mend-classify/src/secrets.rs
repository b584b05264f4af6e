//! Keeps the secrets that a request was sent with out of its response.
//!
//! A provider's error may quote the key that it refuses, and a link may repeat the request's query.
//! Whoever reads the response may not be the key's owner, as a gateway's callers are not.
//!
//! Only a whole secret is masked. If part of one were, a caller could have guesses echoed, and find
//! the key letter by letter.

use std::mem;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, response};
use memchr::memmem::{self, Finder};
use tower_mend_wire::errors::ErrorFields;
use tower_mend_wire::{RawRequest, endpoint};

/// Anything shorter would be found in ordinary words.
const SHORTEST_SECRET: usize = 6;

/// A request extension with what is secret whatever its name: the values of headers, and query
/// parameters as a decoded `name=value`.
#[doc(hidden)]
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it holds only secrets")]
pub struct HeldSecrets(pub Arc<[String]>);

/// The values of a request's sensitive headers, and the keys in its URL, if it has any.
#[derive(Clone)]
pub(crate) struct Secrets(Option<Arc<[Secret]>>);

struct Secret {
    bytes: Vec<u8>,
    is_real_key: bool,
    /// Finds its first few bytes, up to any that a server might escape.
    start: Finder<'static>,
    request_body: Bytes,
    is_in_request_body: OnceLock<bool>,
}

/// What a text is part of.
#[derive(Clone, Copy, PartialEq)]
enum TextIn {
    /// Every secret is masked in an error or a redirect.
    Error,
    /// Only real keys are masked in what may be an answer.
    Success,
}

impl Secrets {
    pub(crate) fn of(request: &RawRequest) -> Self {
        let head = request.head();
        let in_headers = head.headers.iter().filter(|(name, value)| {
            // A response has its own reason to name a media type.
            value.is_sensitive() && *name != "content-type" && *name != "accept"
        });
        let in_headers = in_headers.map(|(name, value)| {
            let is_key = endpoint::is_credential_name(name.as_str());
            (endpoint::without_scheme(value).to_vec(), is_key)
        });
        let in_url = endpoint::credentials_in_query(&head.uri).map(|key| (key.into_owned(), true));
        // A parameter's value may be an ordinary word of an answer, but not with its name before it.
        let held = head.extensions.get::<HeldSecrets>();
        let held = held.iter().flat_map(|held| &*held.0).flat_map(|whole| {
            let value = whole.split_once('=').map_or("", |(_, value)| value);
            [(whole.as_str().into(), true), (value.into(), false)]
        });
        let all = in_headers.chain(in_url).chain(held);
        let long_enough = all.filter(|(bytes, _)| bytes.len() >= SHORTEST_SECRET);
        let secrets = long_enough.map(|(bytes, is_key)| Secret::new(bytes, is_key, request.body()));
        let secrets = Vec::from_iter(secrets);
        Self((!secrets.is_empty()).then(|| secrets.into()))
    }

    /// Masks every secret in all that an error quotes of the provider.
    pub(crate) fn mask_error(&self, error: &mut ErrorFields) {
        self.mask_headers(&mut error.headers, TextIn::Error);
        if let Some(body) = self.masked(&error.body, TextIn::Error).0 {
            error.body = body.into();
        }
        for text in error.message.iter_mut().chain(&mut error.code) {
            if let Some(masked) = self.masked(text.as_bytes(), TextIn::Error).0 {
                *text = String::from_utf8_lossy(&masked).into_owned();
            }
        }
    }

    /// Masks a response's headers, and gives the mask for its body if that needs one.
    pub(crate) fn mask_response(&self, head: &mut response::Parts) -> Option<BodyMask> {
        self.0.as_ref()?;
        let source = match head.status.is_success() {
            true => TextIn::Success,
            false => TextIn::Error,
        };
        self.mask_headers(&mut head.headers, source);
        Some(BodyMask {
            secrets: self.clone(),
            source,
            held: Vec::new(),
        })
    }

    fn mask_headers(&self, headers: &mut HeaderMap, source: TextIn) {
        for value in headers.values_mut() {
            let masked = self.masked(value.as_bytes(), source).0;
            if let Some(Ok(masked)) = masked.map(HeaderValue::try_from) {
                *value = masked;
            }
        }
    }

    /// A copy of `text` with a star for each byte of a secret, if it has any, and the place from
    /// which its end could be the start of one.
    fn masked(&self, text: &[u8], source: TextIn) -> (Option<Vec<u8>>, usize) {
        let (mut masked, mut undecided) = (None, text.len());
        let secrets = self.0.as_deref().unwrap_or_default().iter();
        for secret in secrets.filter(|secret| source == TextIn::Error || secret.is_real_key) {
            let mut from = 0;
            while let Some(start) = secret.next_start(text, from) {
                match spelled_at(&text[start..], &secret.bytes) {
                    Spelling::Whole(length)
                        if source == TextIn::Error || !secret.is_in_prompt() =>
                    {
                        let copy = masked.get_or_insert_with(|| text.to_vec());
                        copy[start..start + length].fill(b'*');
                    }
                    Spelling::CutShort => undecided = undecided.min(start),
                    _ => {}
                }
                from = start + 1;
            }
        }
        (masked, undecided)
    }
}

impl Secret {
    fn new(bytes: Vec<u8>, is_key: bool, request_body: &Bytes) -> Self {
        let plain = bytes
            .iter()
            .take(8)
            .take_while(|byte| !may_be_escaped(**byte));
        Self {
            // An answer could hold a placeholder for a key by chance.
            is_real_key: is_key && bytes.len() >= endpoint::SHORTEST_REAL_KEY,
            start: Finder::new(&bytes[..plain.count()]).into_owned(),
            bytes,
            request_body: request_body.clone(),
            is_in_request_body: OnceLock::new(),
        }
    }

    /// A key in the prompt is the caller's to see, as when an agent edits its settings.
    fn is_in_prompt(&self) -> bool {
        let search = || memmem::find(&self.request_body, &self.bytes).is_some();
        *self.is_in_request_body.get_or_init(search)
    }

    /// The first place in `text`, at or after `from`, where this may begin.
    fn next_start(&self, text: &[u8], from: usize) -> Option<usize> {
        let rest = text.get(from..).filter(|rest| !rest.is_empty())?;
        let start = self.start.needle();
        // In the last few bytes, even the start may be cut short.
        let mut tail = rest.len().saturating_sub(start.len())..rest.len();
        let cut_short = || tail.find(|&place| start.first() == Some(&rest[place]));
        Some(from + self.start.find(rest).or_else(cut_short)?)
    }
}

fn may_be_escaped(byte: u8) -> bool {
    !byte.is_ascii_alphanumeric() && !b"-_.".contains(&byte)
}

enum Spelling {
    /// The secret is there, and takes this many bytes.
    Whole(usize),
    /// The text ends in what could be the secret.
    CutShort,
    No,
}

/// Whether `text` begins with `secret`, as it is or as JSON or a URL would escape it.
fn spelled_at(text: &[u8], secret: &[u8]) -> Spelling {
    let mut place = 0;
    for &byte in secret {
        let rest = &text[place..];
        let is_at_escape = matches!(rest.first(), Some(b'\\' | b'%'));
        let escapes = (is_at_escape && may_be_escaped(byte)).then(|| {
            let escaped = char::from(byte);
            [
                format!("\\u{byte:04x}"),
                format!("%{byte:02x}"),
                format!("\\{escaped}"),
            ]
        });
        let mut escapes = escapes.iter().flatten().map(String::as_bytes);
        let begins_like = |escape: &&[u8]| {
            let mut pairs = escape.iter().zip(rest);
            pairs.all(|(wanted, found)| wanted.eq_ignore_ascii_case(found))
        };
        place += match escapes.find(begins_like) {
            Some(escape) => escape.len(),
            None if rest.first().is_none_or(|found| *found == byte) => 1,
            None => return Spelling::No,
        };
        if place > text.len() {
            return Spelling::CutShort;
        }
    }
    Spelling::Whole(place)
}

/// Masks the secrets in a body, wherever its chunks end. The body's length does not change.
pub(crate) struct BodyMask {
    secrets: Secrets,
    source: TextIn,
    /// The end of the last chunk, which could be the start of a key. No whole event ends so.
    held: Vec<u8>,
}

impl BodyMask {
    /// Turns the body's next `chunk` into the bytes that may be passed on.
    pub(crate) fn apply(&mut self, chunk: &mut Bytes) {
        if !self.held.is_empty() {
            *chunk = [&self.held[..], chunk].concat().into();
        }
        let (masked, undecided) = self.secrets.masked(chunk, self.source);
        if let Some(masked) = masked {
            *chunk = masked.into();
        }
        chunk[undecided..].clone_into(&mut self.held);
        chunk.truncate(undecided);
    }

    /// What was still held when the body ended.
    pub(crate) fn release(&mut self) -> Option<Bytes> {
        (!self.is_empty()).then(|| mem::take(&mut self.held).into())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}
