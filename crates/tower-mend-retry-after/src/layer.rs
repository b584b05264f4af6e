use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tower_mend_core::outage::Outage;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};
use tower_mend_core::stream::BodyEnd;
use tower_mend_core::table::Table;
use tower_mend_wire::RequestInfo;

use crate::pause::Admission;
use crate::pauses::Pauses;

/// Holds back every call with the same key while a server's delay hint lasts, then paces them.
/// A 429 with no hint counts as a hint of one second.
///
/// A call that cannot wait that long, by its `Limits`, fails at once with the time attached.
/// The pace climbs quickly, drops at each new hint, and is forgotten after 10 s of no use.
/// Clones of the layer, and all the services that they make, share their pauses.
///
/// ```
/// use tower_mend_retry_after::RetryAfterLayer;
///
/// // Here all models draw on one limit for each tenant.
/// let layer = RetryAfterLayer::new().key(|request| request.headers().get("x-tenant").cloned());
/// ```
#[derive(Clone, Default)]
pub struct RetryAfterLayer(Arc<Pauses>);

impl RetryAfterLayer {
    /// Pauses calls that have the same host, credential and model.
    pub fn new() -> Self {
        Self::default()
    }

    /// Pauses calls for which `key` gives the same value. Only a keyed hash of it is kept.
    #[must_use]
    pub fn key<K: Hash>(
        mut self,
        key: impl Fn(RequestInfo<'_>) -> K + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).key = Some(Arc::new(move |request, mut hasher| {
            key(request).hash(&mut hasher)
        }));
        self
    }

    /// The most keys that are remembered: 10,000 by default. The least recently used goes first.
    #[must_use]
    pub fn capacity(mut self, keys: usize) -> Self {
        Arc::make_mut(&mut self.0).table = Arc::new(Table::new(keys));
        self
    }

    /// How often one call is sent into a pause that is too long to wait out: every 30 s by default.
    /// If it succeeds, the pause is over.
    #[must_use]
    pub fn cooldown(mut self, cooldown: Duration) -> Self {
        Arc::make_mut(&mut self.0).cooldown = cooldown;
        self
    }

    /// These settings, with the pauses of `other`.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_state_with(mut self, other: &Self) -> Self {
        Arc::make_mut(&mut self.0).table = other.0.table.clone();
        self
    }

    /// The keys that are paused now.
    #[doc(hidden)]
    pub fn outages(&self) -> Vec<Outage> {
        self.0.outages()
    }
}

#[doc(hidden)]
impl Handler for RetryAfterLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::RetryAfter);

    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let sent = match self.0.is_empty(&request) {
                true => None,
                false => Box::pin(self.0.admit(&request)).await?,
            };
            let reply = next.send(request.clone()).await;
            let mut response =
                reply.inspect_err(|failure| self.0.failed(&request, sent, failure))?;
            if matches!(sent, Some(Admission::Probe)) {
                self.0.probe_succeeded(&request);
            }
            if response.body().has_source() {
                let pauses = self.0.clone();
                response.body_mut().on_end(move |ending| {
                    if let BodyEnd::Failed(failure) = ending {
                        pauses.failed(&request, sent, failure);
                    }
                });
            }
            Ok(response)
        })
    }
}

impl fmt::Debug for RetryAfterLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryAfterLayer").finish_non_exhaustive()
    }
}

/// The service of [`RetryAfterLayer`].
#[derive(Clone, Debug)]
pub struct RetryAfter(Next);

tower_mend_core::shell!(RetryAfter from RetryAfterLayer);
