//! A buffered request, and the one place where it is rewritten.

#[cfg(feature = "decompress")]
mod encoding;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method};
use smallvec::SmallVec;

use crate::json;

/// Headers that vouch for one exact body.
const BOUND_TO_BODY: [&str; 7] = [
    "content-digest",
    "content-md5",
    "digest",
    "idempotency-key",
    "repr-digest",
    "x-amz-content-sha256",
    "x-idempotency-key",
];

/// A request's head and whole body. Clones share both.
#[derive(Clone)]
pub struct RawRequest {
    head: Arc<Parts>,
    body: Arc<ScannedBody>,
}

impl RawRequest {
    /// A request from its parts.
    pub fn new(head: Parts, body: Arc<ScannedBody>) -> Self {
        let head = Arc::new(head);
        Self { head, body }
    }

    /// The head and the body.
    pub fn into_parts(self) -> (Parts, Arc<ScannedBody>) {
        (Arc::unwrap_or_clone(self.head), self.body)
    }

    /// Without the feature, a compressed body passes unread.
    #[cfg(not(feature = "decompress"))]
    pub fn decompress(&mut self, _limit: usize) -> Result<(), crate::errors::WireError> {
        Ok(())
    }

    /// The body's bytes, decompressed.
    pub fn body(&self) -> &Bytes {
        &self.body.bytes
    }

    /// Whether `text` is anywhere in the body. This is many times faster than a parse.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.body.bytes, text.as_bytes()).is_some()
    }

    /// The method, URI, headers and extensions.
    pub fn head(&self) -> &Parts {
        &self.head
    }

    /// The head, to keep without copying it.
    pub fn shared_head(&self) -> Arc<Parts> {
        self.head.clone()
    }

    /// The head, to change.
    pub fn head_mut(&mut self) -> &mut Parts {
        Arc::make_mut(&mut self.head)
    }

    /// The body, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        simdutf8::basic::from_utf8(&self.body.bytes).ok()
    }

    /// The body, if it is a JSON object. Each use checks all of it.
    pub fn json(&self) -> Option<&str> {
        let text = self.text()?;
        json::Object::parse(text).map(|_| text)
    }

    /// Every value in the body, if it is a JSON object.
    pub(crate) fn tree(&self) -> Option<json::Tree<'_>> {
        json::Tree::parse(self.text()?).filter(|tree| tree.root().is_object())
    }

    /// A top-level field of the body, as JSON text. The first use scans the body. The inside of an
    /// object or an array has not been checked.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.body.field(name)
    }

    /// A top-level string of the body.
    pub fn string(&self, name: &str) -> Option<Cow<'_, str>> {
        let escaped = json::unquote(self.field(name)?)?;
        Some(if escaped.contains('\\') {
            json::unescape(escaped).into()
        } else {
            escaped.into()
        })
    }

    /// Replaces a JSON body with what `edit` makes of it. Gives `None` if either is missing.
    pub fn rewrite(&mut self, edit: impl FnOnce(&str) -> Option<String>) -> Option<()> {
        let old = self.json()?;
        let new = edit(old)?;
        if new != old {
            self.replace_body(new.into());
        }
        Some(())
    }

    /// Turns the request into a `GET` with no body.
    pub(crate) fn make_get(&mut self) {
        self.replace_body(Bytes::new());
        let head = self.head_mut();
        head.method = Method::GET;
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(CONTENT_TYPE);
    }

    /// Drops the headers that would make a server take this for a request that it has seen.
    pub(crate) fn make_distinct(&mut self) {
        let headers = &mut self.head_mut().headers;
        for name in BOUND_TO_BODY {
            headers.remove(name);
        }
    }

    /// Replaces the body, and keeps the headers that describe it true.
    pub fn replace_body(&mut self, body: Bytes) {
        self.make_distinct();
        self.head_mut().headers.remove(CONTENT_ENCODING);
        if let Some(length) = self.head_mut().headers.get_mut(CONTENT_LENGTH) {
            *length = HeaderValue::from(body.len());
        }
        self.body = ScannedBody::new(body);
    }
}

/// Leaves everything out: the head has keys, and the body has prompts.
impl fmt::Debug for RawRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRequest").finish_non_exhaustive()
    }
}

/// A request's body, and the places of its top-level fields once someone has asked for one.
#[expect(missing_debug_implementations, reason = "holds the prompt")]
pub struct ScannedBody {
    bytes: Bytes,
    /// The same as the caller sent it, if that was compressed.
    compressed: Option<Box<Bytes>>,
    fields: OnceLock<Option<Fields>>,
}

/// The places of each key and its value.
type Fields = SmallVec<[(Range<usize>, Range<usize>); 6]>;

impl ScannedBody {
    /// A body that has not been scanned yet.
    pub fn new(bytes: Bytes) -> Arc<Self> {
        Arc::new(Self {
            bytes,
            compressed: None,
            fields: OnceLock::new(),
        })
    }

    /// Its bytes as they are sent.
    pub fn bytes(&self) -> &Bytes {
        self.compressed.as_deref().unwrap_or(&self.bytes)
    }

    /// Of duplicate keys the last counts, as in the providers' parsers.
    fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.fields()?.iter();
        let (_, place) = fields.rfind(|(key, _)| json::is_key(&self.bytes[key.clone()], name))?;
        let value = simdutf8::basic::from_utf8(&self.bytes[place.clone()]).ok()?;
        (value != "null").then_some(value)
    }

    /// Only the fields that are read need be UTF-8, so the body is gone over just once.
    fn fields(&self) -> Option<&Fields> {
        let scan = || {
            let mut fields = Fields::new();
            json::unchecked_member_places(&self.bytes, |key, value| {
                fields.push((key, value));
                Some(())
            })?;
            Some(fields)
        };
        self.fields.get_or_init(scan).as_ref()
    }
}
