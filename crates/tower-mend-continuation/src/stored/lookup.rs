//! Finds what is kept under an id, and tells a record that is lost from one that never was.
//!
//! A mended answer has the ids of its cut response, which the provider may hold too. Sent on, such
//! an id would get an answer to the wrong history. So each id leaves a mark, which is too small to
//! be crowded out, belongs to no credential, and is told to every replica.

use std::time::Duration;

use tokio::time::timeout;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::replicas::{Fact, Topic};
use tower_mend_core::store::{StoreError, StoreKey};

use super::{CallersResponses, LIFETIME};

/// How long a call waits for the shared store about an id that has no mark, and so is very likely
/// the provider's own.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long no call waits for that again.
const RESPITE: Duration = Duration::from_secs(10);

pub(super) enum Found<T> {
    Kept(T),
    /// It was kept, but not for this credential or not any more.
    Gone,
    /// It was kept, and the shared store is down.
    OutOfReach(StoreError),
    /// The id is the provider's own, as far as we know.
    NotOurs,
}

impl<T> Found<T> {
    /// The record, if the id is ours. `gone` is the error for one that is lost.
    pub(super) fn required(self, gone: impl Into<Failure>) -> Result<Option<T>, Failure> {
        match self {
            Self::Kept(record) => Ok(Some(record)),
            Self::Gone => Err(gone.into()),
            Self::OutOfReach(error) => Err(unreachable_store(error)),
            Self::NotOurs => Ok(None),
        }
    }
}

impl CallersResponses {
    fn mark_key(&self, id: &str) -> StoreKey {
        StoreKey::new("kept id", [self.origin.as_bytes(), id.as_bytes()])
    }

    pub(super) async fn mark(&self, id: &str) {
        let key = self.mark_key(id);
        self.remember(&key).await;
        let fact = Fact::Unavailable(FailureKind::InvalidRequest, LIFETIME);
        self.call.publish(Topic::KeptId, key, fact);
    }

    async fn remember(&self, mark: &StoreKey) {
        self.marks
            .put(mark, Default::default(), self.lifetime.max(LIFETIME))
            .await;
    }

    async fn is_marked(&self, id: &str) -> bool {
        let key = self.mark_key(id);
        if self.call.take_fact(Topic::KeptId, key).is_some() {
            self.remember(&key).await;
        }
        self.marks.get_local(&key).is_some()
    }

    /// The record of `id`, which would be under `key`.
    pub(super) async fn find<T, E: Into<Failure>>(
        &self,
        id: &str,
        key: StoreKey,
        decode: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<Found<T>, Failure> {
        let outage = StoreKey::new("outage", []);
        let record = if self.is_marked(id).await {
            self.store
                .get(&key)
                .await
                .map_err(Found::OutOfReach)
                .and_then(|it| it.ok_or(Found::Gone))
        } else if self.marks.get_local(&outage).is_some() {
            self.store.get_local(&key).ok_or(Found::NotOurs)
        } else {
            // The mark may still be on its way from another replica.
            let answer = timeout(PATIENCE, self.store.get(&key)).await;
            if answer.is_err() {
                self.marks.put(&outage, Default::default(), RESPITE).await;
            }
            answer
                .ok()
                .and_then(Result::ok)
                .flatten()
                .ok_or(Found::NotOurs)
        };
        match record {
            Ok(record) => decode(&record).map(Found::Kept).map_err(Into::into),
            Err(missing) => Ok(missing),
        }
    }
}

pub(super) fn unreachable_store(error: StoreError) -> Failure {
    let summary =
        "the request names a response that tower-mend keeps, and the store is out of reach";
    Failure::new(FailureKind::Overloaded, summary).with_source(error)
}
