//! Where the layers keep what must outlast a call.
//!
//! The store knows nothing of what a record means. Each kind of record begins with its own version.

mod memory;
mod shared;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use self::memory::Memory;
pub use self::shared::{Appended, Changes, Lease, LeaseState, LogTail, SharedStore, StoreFuture};
use crate::call::{later, lock};

const DEFAULT_CAPACITY: usize = 256 << 20;

/// Keeps named calls and stored responses: in bounded memory, and in Redis if `tower-mend-redis`
/// made it. Clones are the same store.
#[derive(Clone)]
pub struct Store {
    memory: Arc<Mutex<Memory>>,
    shared: Option<Arc<dyn SharedStore>>,
    /// Whose memory this handle's records and reservations count as.
    owner: StoreKey,
}

impl Store {
    /// A store in 256 MiB of memory.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// A store in this many bytes of memory. When it is full, the caller that holds most loses the
    /// record that it has used least recently.
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            memory: Arc::new(Mutex::new(Memory::new(bytes))),
            shared: None,
            owner: StoreKey([0; 32]),
        }
    }

    /// Changes how many bytes of memory this store and its clones may use. Redis has its own limit.
    pub fn set_capacity(&self, bytes: usize) {
        lock(&self.memory).set_capacity(bytes, Instant::now());
    }
}

/// What the layers use.
#[doc(hidden)]
impl Store {
    /// This store, with `shared` behind it.
    #[must_use]
    pub fn backed_by(mut self, shared: Arc<dyn SharedStore>) -> Self {
        self.shared = Some(shared);
        self
    }

    /// The same store, for what belongs to `owner`.
    #[must_use]
    pub fn owned_by(&self, owner: StoreKey) -> Self {
        Self {
            owner,
            ..self.clone()
        }
    }

    /// Whether other replicas see the same records.
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// The part that other replicas see.
    pub fn shared(&self) -> Option<&Arc<dyn SharedStore>> {
        self.shared.as_ref()
    }

    /// The record under `key`. Fails if the shared store is down and this replica has no copy.
    pub async fn get(&self, key: &StoreKey) -> Result<Option<Bytes>, StoreError> {
        let copy = lock(&self.memory).get(key, Instant::now());
        let is_only_here = copy.as_ref().is_some_and(|record| !record.is_shared);
        let Some(shared) = self.shared.as_ref().filter(|_| !is_only_here) else {
            return Ok(copy.map(|record| record.value));
        };
        // Another replica may have deleted the record, so the copy serves only in an outage.
        let found = shared.get(key).await;
        found.or_else(|error| copy.map(|record| Some(record.value)).ok_or(error))
    }

    /// Keeps `value` for `lifetime`. While the shared store is down, only this replica has it.
    pub async fn put(&self, key: &StoreKey, value: Bytes, lifetime: Duration) {
        // First, so that the record is here even if this future is dropped.
        let now = Instant::now();
        lock(&self.memory).put(*key, value.clone(), self.owner, later(now, lifetime), now);
        if let Some(shared) = &self.shared {
            if shared.put(key, value, lifetime).await.is_ok() {
                lock(&self.memory).mark_shared(key);
            }
        }
    }

    /// Forgets the record under `key`. Fails if the shared store may still have it.
    pub async fn delete(&self, key: &StoreKey) -> Result<(), StoreError> {
        self.delete_local(key);
        match &self.shared {
            Some(shared) => shared.delete(key).await,
            None => Ok(()),
        }
    }

    /// Like [`get`](Self::get), in this replica's memory alone.
    pub fn get_local(&self, key: &StoreKey) -> Option<Bytes> {
        let record = lock(&self.memory).get(key, Instant::now());
        record.map(|record| record.value)
    }

    /// Like [`delete`](Self::delete), in this replica's memory alone.
    pub fn delete_local(&self, key: &StoreKey) {
        lock(&self.memory).remove(key);
    }

    /// An empty reservation, for something that is still being written.
    pub fn reservation(&self) -> Reservation {
        Reservation {
            memory: self.memory.clone(),
            owner: self.owner,
            bytes: 0,
        }
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("is_shared", &self.is_shared())
            .finish_non_exhaustive()
    }
}

/// A share of the store's capacity, which is given back when this is dropped.
pub struct Reservation {
    memory: Arc<Mutex<Memory>>,
    owner: StoreKey,
    bytes: usize,
}

impl Reservation {
    /// Grows to at least `bytes`, at the cost of old records. Says whether its owner's share had room.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let has_room = more == 0 || lock(&self.memory).reserve(self.owner, more, Instant::now());
        if has_room {
            self.bytes += more;
        }
        has_room
    }

    /// Puts a record of the same owner in its place, in this replica's memory alone.
    pub fn into_record(mut self, key: &StoreKey, value: Bytes, lifetime: Duration) {
        let (mut memory, now) = (lock(&self.memory), Instant::now());
        memory.release(self.owner, std::mem::take(&mut self.bytes));
        memory.put(*key, value, self.owner, later(now, lifetime), now);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.memory).release(self.owner, self.bytes);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.bytes).finish()
    }
}

/// A hash of what a record is and whose it is. It is a secret: it decrypts the record in Redis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StoreKey([u8; 32]);

impl StoreKey {
    /// The key for the record of this `kind` that `parts` name, such as a credential and an id.
    pub fn new<'a>(kind: &'a str, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hash = Sha256::new();
        for part in [kind.as_bytes()].into_iter().chain(parts) {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        Self(hash.finalize().into())
    }

    /// The hash.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StoreKey")
    }
}

/// The shared store did not answer in time, or gave something unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreError;

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the store that the replicas share is out of reach")
    }
}

impl std::error::Error for StoreError {}
