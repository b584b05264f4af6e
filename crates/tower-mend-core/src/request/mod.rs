//! A request on its way down the stack.

mod buffer;
mod directives;
mod next_route;
mod sender;
mod stated;
mod terms;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http::header::TRANSFER_ENCODING;
use http::request::Parts;
use http_body_util::Full;
use tower_mend_wire::{Dialect, RawRequest, ScannedBody};

pub use self::buffer::buffer;
pub use self::directives::{Affinity, Directives, LayerOrder, Liveness};
pub use self::next_route::{NextRoute, PrefillPolicy};
pub use self::sender::Sender;
pub use self::stated::StatedLimits;
pub use self::terms::{FAILOVER_TIME, KindSet, Patience, Progress, RouteTerms};
use crate::call::{CallState, remove_own_headers};

/// A buffered request on its way down the stack. Clones share the head and the body.
#[derive(Clone)]
pub struct Outgoing {
    raw: RawRequest,
    /// The call that the request belongs to.
    pub call: CallState,
    /// What the layers above ask.
    pub directives: Directives,
}

/// A request extension with the URI that a proxy's caller gave, which stays the same when the proxy
/// is pointed at another server.
#[derive(Clone)]
pub struct CallersUri(pub http::Uri);

// Leaves the URI out, whose query may hold a key.
crate::opaque_debug!(CallersUri);

/// The extension that takes a call through foreign layers.
#[derive(Clone)]
pub(crate) struct CallExtension {
    body: Arc<ScannedBody>,
    pub(crate) call: CallState,
    directives: Directives,
}

impl Outgoing {
    pub(crate) fn new(head: Parts, body: Bytes, call: CallState) -> Self {
        Self {
            raw: RawRequest::new(head, ScannedBody::new(body)),
            call,
            directives: Directives::default(),
        }
    }

    pub(crate) fn carried_on(head: Parts, body: Bytes, carried: CallExtension) -> Self {
        // The scan still holds if no foreign layer has replaced the bytes.
        let body = match std::ptr::eq::<[u8]>(&**carried.body.bytes(), &*body) {
            true => carried.body,
            false => ScannedBody::new(body),
        };
        Self {
            raw: RawRequest::new(head, body),
            call: carried.call,
            directives: carried.directives,
        }
    }

    /// The request for a service that is, or leads to, another of our layers.
    pub(crate) fn into_carrying_request(self) -> Request<Full<Bytes>> {
        let (mut head, scanned) = self.raw.into_parts();
        let body = Full::new(scanned.bytes().clone());
        head.extensions.insert(self.call.live_handle());
        head.extensions.insert(CallExtension {
            body: scanned,
            call: self.call,
            directives: self.directives,
        });
        Request::from_parts(head, body)
    }

    /// The request for the HTTP client.
    pub fn into_request(self) -> Request<Full<Bytes>> {
        let (mut head, body) = self.raw.into_parts();
        // The body has a known length now, however it arrived.
        head.headers.remove(TRANSFER_ENCODING);
        remove_own_headers(&mut head.headers);
        Request::from_parts(head, Full::new(body.bytes().clone()))
    }

    /// The request's dialect. The first layer to ask settles the caller's for the whole call.
    #[inline]
    pub fn dialect(&self) -> Option<Dialect> {
        let known = self.directives.translated_to.or(self.call.dialect());
        known.or_else(|| Some(self.call.set_dialect(Dialect::named_by(self.head())?)))
    }
}

impl Deref for Outgoing {
    type Target = RawRequest;

    fn deref(&self) -> &RawRequest {
        &self.raw
    }
}

impl DerefMut for Outgoing {
    fn deref_mut(&mut self) -> &mut RawRequest {
        &mut self.raw
    }
}

crate::opaque_debug!(Outgoing);
