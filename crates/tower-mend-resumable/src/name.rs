//! Which call a request means, and whether it is the same request.

use http::HeaderName;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use memchr::memmem;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tower_mend_core::api::{Failure, Tenant};
use tower_mend_core::request::Sender;
use tower_mend_core::store::StoreKey;
use tower_mend_wire::{RawRequest, endpoint};

use crate::failures;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub(crate) const LONGEST_NAME: usize = 255;

/// A request extension that names the call, as the header `Idempotency-Key` does.
///
/// A name is 1 to 255 bytes. Use a new one, such as a UUID, for each answer.
#[derive(Clone)]
pub struct CallName(String);

impl CallName {
    /// This name.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }
}

// Leaves the name out, since it is half of what it takes to read the call.
tower_mend_core::opaque_debug!(CallName);

/// Whom a call's name belongs to. The same name of another owner is another call.
///
/// By default that is the request's tenant and its credentials, which may be those of its `Route`. A
/// backend that calls with one key for all its users puts the user in the request's extensions as an
/// `Owner`, which replaces both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub(crate) StoreKey);

impl Owner {
    /// The user or session with this id. Take it from your own authentication.
    pub fn new(id: impl AsRef<[u8]>) -> Self {
        Self(StoreKey::new("owner", [id.as_ref()]))
    }

    /// The owner of the calls that a request with this head names.
    pub fn of(head: &Parts) -> Self {
        head.extensions.get().copied().unwrap_or_else(|| {
            let caller = Sender::of(head).caller;
            let tenant = Tenant::of(&head.headers, &head.extensions);
            let tenant = tenant.as_ref().map_or(&[][..], Tenant::as_bytes);
            Self(StoreKey::new("caller", [caller.as_ref(), tenant]))
        })
    }

    /// Where this owner's call of this name is stored.
    pub(crate) fn key(&self, name: &[u8]) -> Result<StoreKey, Failure> {
        match name.len() {
            1..=LONGEST_NAME => Ok(StoreKey::new("call", [self.0.as_bytes(), name])),
            _ => Err(failures::bad_name()),
        }
    }
}

pub(crate) fn is_named(head: &Parts) -> bool {
    head.extensions.get::<CallName>().is_some() || head.headers.contains_key(IDEMPOTENCY_KEY)
}

/// Takes the name out of the request. Upstream, where callers may share a key, it could be taken
/// for another caller's.
pub(crate) fn take_key(head: &mut Parts, owner: Owner) -> Result<StoreKey, Failure> {
    let header = head.headers.remove(IDEMPOTENCY_KEY);
    let extension = head.extensions.remove::<CallName>();
    let name = match (&extension, &header) {
        (Some(CallName(name)), _) => name.as_bytes(),
        // The header's specification has the name in quotes, and most clients leave them out.
        (None, Some(header)) => match header.as_bytes().trim_ascii() {
            [b'"', name @ .., b'"'] | name => name,
        },
        (None, None) => &[],
    };
    owner.key(name)
}

/// Where a reader wants to start.
#[derive(Clone, Default)]
pub(crate) struct Position {
    /// The id of the last event that it has.
    pub(crate) after: Option<Vec<u8>>,
    /// Whether it is known to understand ids.
    pub(crate) takes_ids: bool,
}

impl Position {
    /// The position that a `Last-Event-ID` gives. `0` is the start.
    pub(crate) fn after(id: &[u8]) -> Self {
        let id = id.trim_ascii();
        Self {
            after: (!matches!(id, b"" | b"0")).then(|| id.to_vec()),
            takes_ids: true,
        }
    }

    pub(crate) fn take_from(head: &mut Parts) -> Self {
        let id = head.headers.remove(LAST_EVENT_ID);
        id.map_or_else(Self::default, |id| Self::after(id.as_bytes()))
    }
}

/// A hash of what a request asks.
pub(crate) type Fingerprint = [u8; 32];

/// The spacing of the body and the order of its keys do not count, since another process may write
/// the same request differently. Nor does a form's boundary, which SDKs draw anew for each try.
pub(crate) fn fingerprint(request: &RawRequest) -> Fingerprint {
    let uri = &request.head().uri;
    let mut hash = Sha256::new();
    let host = uri.authority().map(|host| host.as_str().to_lowercase());
    hash.update(format!("{} {}", host.unwrap_or_default(), uri.path()));
    let is_credential = |pair: &&str| endpoint::is_credential_name(endpoint::name_of(pair));
    for parameter in endpoint::parameters(uri).filter(|pair| !is_credential(pair)) {
        hash.update(format!(" {parameter}"));
    }
    hash.update("\n");
    match serde_json::from_slice::<Value>(request.body()) {
        Ok(mut json) => {
            json.sort_all_objects();
            hash.update(json.to_string());
        }
        Err(_) => {
            let mut rest = &request.body()[..];
            if let Some(boundary) = boundary(request) {
                while let Some(length) = memmem::find(rest, boundary.as_bytes()) {
                    hash.update((length as u64).to_le_bytes());
                    hash.update(&rest[..length]);
                    rest = &rest[length + boundary.len()..];
                }
            }
            hash.update(rest);
        }
    }
    hash.finalize().into()
}

/// What stands between the parts of a multipart body.
fn boundary(request: &RawRequest) -> Option<String> {
    let content_type = request.head().headers.get(CONTENT_TYPE)?.to_str().ok()?;
    let mut parameters = content_type.split(';').filter_map(|it| it.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    Some(format!("--{}", value.trim().trim_matches('"')))
}
