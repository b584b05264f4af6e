//! Which call a request means, and where its reader starts.

use http::HeaderName;
use http::request::Parts;
use tower_mend_core::api::{Failure, Tenant};
use tower_mend_core::request::Sender;
use tower_mend_core::store::StoreKey;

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
pub(crate) struct ReadFrom {
    /// The id of the last event that it has.
    pub(crate) after: Option<Vec<u8>>,
    /// Whether it is known to understand ids.
    pub(crate) takes_ids: bool,
}

impl ReadFrom {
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
