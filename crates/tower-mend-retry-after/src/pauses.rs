//! The pauses of all keys.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::outage::{Outage, RouteLabel};
use tower_mend_core::replicas::{Fact, Topic};
use tower_mend_core::request::Outgoing;
use tower_mend_core::table::Table;
use tower_mend_wire::{RequestInfo, endpoint, info};

use crate::pause::{Admission, Pause};

/// The pause after a 429 that names none.
const ASSUMED_HINT: Duration = Duration::from_secs(1);

pub(crate) type KeyFn = dyn Fn(RequestInfo<'_>, &mut dyn Hasher) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Pauses {
    pub(crate) key: Option<Arc<KeyFn>>,
    pub(crate) table: Arc<Table<u64, Arc<Pause>>>,
    pub(crate) cooldown: Duration,
}

impl Default for Pauses {
    fn default() -> Self {
        Self {
            key: None,
            table: Arc::default(),
            cooldown: Duration::from_secs(30),
        }
    }
}

impl Pauses {
    /// Whether no request can be paused, so that none needs its key worked out.
    #[inline]
    pub(crate) fn is_empty(&self, request: &Outgoing) -> bool {
        self.table.is_empty() && !request.call.has_news(Topic::Pause)
    }

    /// Waits until `request` may go, if its key is paused.
    pub(crate) async fn admit(&self, request: &Outgoing) -> Result<Option<Admission>, Failure> {
        self.refresh(request);
        let Some(pause) = self.find(request) else {
            return Ok(None);
        };
        let admission = pause.pass(request, self.cooldown, || self.refresh(request));
        admission.await.map(Some)
    }

    /// Pauses the request's key, if `failure` calls for that.
    pub(crate) fn failed(&self, request: &Outgoing, sent: Option<Admission>, failure: &Failure) {
        let kind = failure.kind();
        let hint = failure.retry_after().filter(|hint| !hint.is_zero());
        let is_limit = kind == FailureKind::RateLimited && failure.details().retryable;
        // A guess does not overturn what the server has said.
        let assumes = is_limit && !matches!(sent, Some(Admission::Probe));
        let length = hint.or(assumes.then_some(ASSUMED_HINT));
        if let Some(length) = length.filter(|_| kind.is_transient()) {
            self.pause(request, kind, length, sent);
            let fact = Fact::Unavailable(kind, length);
            request.call.publish(Topic::Pause, self.key(request), fact);
        }
    }

    pub(crate) fn probe_succeeded(&self, request: &Outgoing) {
        self.end(request);
        let key = self.key(request);
        request.call.publish(Topic::Pause, key, Fact::Available);
    }

    pub(crate) fn outages(&self) -> Vec<Outage> {
        self.table.change(|pauses| {
            pauses
                .iter()
                .filter_map(|(_, pause)| pause.outage())
                .collect()
        })
    }

    fn refresh(&self, request: &Outgoing) {
        match request.call.take_news(Topic::Pause, self.key(request)) {
            Some(Fact::Unavailable(cause, left)) => self.pause(request, cause, left, None),
            Some(Fact::Available) => self.end(request),
            _ => {}
        }
    }

    fn pause(
        &self,
        request: &Outgoing,
        cause: FailureKind,
        length: Duration,
        sent: Option<Admission>,
    ) {
        let key = self.table.digest(self.key(request));
        self.table.change(|pauses| match pauses.get(&key) {
            Some(pause) => pause.extend(cause, length, sent),
            None => {
                let model = endpoint::model(request);
                let label = RouteLabel::new(request.head().uri.host(), model.as_deref());
                pauses.insert(key, Arc::new(Pause::new(label, cause, length)));
            }
        });
    }

    fn end(&self, request: &Outgoing) {
        let key = self.table.digest(self.key(request));
        self.table
            .consult(|pauses| pauses.get(&key)?.end().then(|| pauses.remove(&key)));
    }

    fn find(&self, request: &Outgoing) -> Option<Arc<Pause>> {
        let key = self.table.digest(self.key(request));
        self.table.consult(|pauses| {
            let now = Instant::now();
            // Sweeping the oldest on each look empties the table again, and with it this lock goes.
            let oldest = pauses.iter().next();
            if oldest.is_some_and(|(_, pause)| pause.is_over(now)) {
                pauses.remove_lru();
            }
            let pause = pauses.get(&key)?.clone();
            if pause.is_over(now) {
                pauses.remove(&key);
                return None;
            }
            Some(pause)
        })
    }

    fn key<'a>(&'a self, request: &'a Outgoing) -> PauseKey<'a> {
        PauseKey(request, self.key.as_deref())
    }
}

struct PauseKey<'a>(&'a Outgoing, Option<&'a KeyFn>);

impl Hash for PauseKey<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self(request, own) = *self;
        if let Some(own) = own {
            return own(info(request), hasher);
        }
        let host = request.head().uri.authority();
        host.map(|host| host.as_str()).hash(hasher);
        endpoint::model(request).hash(hasher);
        endpoint::credentials(request.head()).for_each(|credential| credential.hash(hasher));
    }
}
