//! How a caller marks a call: how urgent it is, and whom it is for.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName};

use crate::failure::Failure;

static PRIORITY: HeaderName = HeaderName::from_static("tower-mend-priority");
static TENANT: HeaderName = HeaderName::from_static("tower-mend-tenant");

/// Which calls go first when they share a rate limit.
///
/// Put it in a request's extensions, or send its name in the header `tower-mend-priority`.
///
/// ```
/// # use tower_mend_core::api::Priority;
/// let mut request = http::Request::new(String::new());
/// request.extensions_mut().insert(Priority::Low);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Goes after the others, and may wait for as long as
    /// [`Limits::low_priority_waiting`](crate::api::Limits::low_priority_waiting).
    Low,
    /// A call with no mark.
    #[default]
    Normal,
    /// Goes before the others, and may use all the room that is left.
    High,
}

/// Reads `high`, `normal` or `low`, in any case.
impl FromStr for Priority {
    type Err = ParsePriorityError;

    fn from_str(name: &str) -> Result<Self, ParsePriorityError> {
        match name.trim().to_ascii_lowercase().as_str() {
            "high" => Ok(Self::High),
            "normal" => Ok(Self::Normal),
            "low" => Ok(Self::Low),
            _ => Err(ParsePriorityError(())),
        }
    }
}

/// The text is not the name of a [`Priority`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsePriorityError(());

impl fmt::Display for ParsePriorityError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a priority; expected high, normal or low")
    }
}

impl std::error::Error for ParsePriorityError {}

/// Whom a call is made for. Tenants that share a rate limit take turns.
///
/// Put it in a request's extensions, or send its name in the header `tower-mend-tenant`. The name
/// never goes upstream, and `Debug` does not show it.
///
/// ```
/// # use tower_mend_core::api::Tenant;
/// let mut request = http::Request::new(String::new());
/// request.extensions_mut().insert(Tenant::new("acme"));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tenant(Arc<[u8]>);

impl Tenant {
    /// The tenant called `name`.
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        Self(name.as_ref().into())
    }

    /// The tenant in a request's extensions, or else in its header.
    #[doc(hidden)]
    pub fn of(headers: &HeaderMap, extensions: &Extensions) -> Option<Self> {
        let named = || header(headers, &TENANT).map(Self::new);
        extensions.get().cloned().or_else(named)
    }

    /// The tenant's name.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

crate::opaque_debug!(Tenant);

/// The marks are read once, when the call opens, since a fallback route drops the caller's headers.
#[derive(Clone, Default)]
pub(crate) struct CallMarks {
    pub(super) priority: Priority,
    pub(super) tenant: Option<Tenant>,
}

impl CallMarks {
    pub(crate) fn of(head: &Parts) -> Result<Self, Failure> {
        let priority = match (head.extensions.get(), header(&head.headers, &PRIORITY)) {
            (Some(priority), _) => *priority,
            (None, None) => Priority::Normal,
            (None, Some(name)) => String::from_utf8_lossy(name).parse().map_err(|_| {
                let summary = "the header `tower-mend-priority` must be high, normal or low";
                Failure::invalid(summary)
            })?,
        };
        let tenant = Tenant::of(&head.headers, &head.extensions);
        Ok(Self { priority, tenant })
    }
}

/// Removes the headers that are addressed to tower-mend, so that they do not go upstream.
pub(crate) fn remove_own_headers(headers: &mut HeaderMap) {
    let names = headers.keys();
    let own = names.filter(|name| name.as_str().starts_with("tower-mend-"));
    for name in Vec::from_iter(own.cloned()) {
        headers.remove(name);
    }
}

/// A header's value. One that is blank counts as missing.
fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let value = headers.get(name)?.as_bytes().trim_ascii();
    (!value.is_empty()).then_some(value)
}
