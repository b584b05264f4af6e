//! The part of the store that all replicas see.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;

use super::{StoreError, StoreKey};
use crate::service::BoxFuture;

/// The outcome of one operation. After an error, the operation may or may not have been done.
pub type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Has an item when a log has changed since the last item. It never ends.
pub type Changes = Pin<Box<dyn Stream<Item = ()> + Send>>;

/// Records, which are written whole, and logs, which one writer at a time appends to.
///
/// Each operation is atomic, and ends within about a second even if the server is silent.
pub trait SharedStore: Send + Sync + 'static {
    /// The record under `key`.
    fn get<'a>(&'a self, key: &'a StoreKey) -> StoreFuture<'a, Option<Bytes>>;

    /// Keeps a record for `lifetime`.
    fn put<'a>(
        &'a self,
        key: &'a StoreKey,
        value: Bytes,
        lifetime: Duration,
    ) -> StoreFuture<'a, ()>;

    /// Forgets a record.
    fn delete<'a>(&'a self, key: &'a StoreKey) -> StoreFuture<'a, ()>;

    /// Starts the lease's log with one entry, and says whether it did. A log that is already there
    /// is replaced only if its id is `replacing`, or it has the same writer.
    fn create<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        replacing: Option<u64>,
        first: Bytes,
    ) -> StoreFuture<'a, bool>;

    /// Becomes the writer of the lease's log, and gives its length. With a `length`, it does so
    /// only if the log is that long and no lease holds. With none, it does so in any case.
    fn claim<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        length: Option<u64>,
    ) -> StoreFuture<'a, Option<u64>>;

    /// Renews the lease, and adds `entry` at `index` unless it is empty. An entry that is already
    /// there is left as it is, so the same append can be tried again after an error.
    fn append<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        index: u64,
        entry: Bytes,
    ) -> StoreFuture<'a, Appended>;

    /// The log's entries from the index `from`, or the first of them if there are many.
    fn read<'a>(&'a self, key: &'a StoreKey, from: u64) -> StoreFuture<'a, Option<LogTail>>;

    /// Tells of appends to a log that has been read in the last few seconds. It may miss some, so a
    /// reader also reads again from time to time.
    fn watch(&self, key: &StoreKey) -> Changes;
}

/// A writer's hold on a log.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    /// A random number that tells the log from an earlier one under the same key.
    pub log: u64,
    /// A random number that stands for the writer.
    pub writer: u64,
    /// How long no other writer can claim the log.
    pub time: Duration,
    /// How long the log is kept if nothing more is written.
    pub lifetime: Duration,
}

/// What came of an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    /// The entry is in the log.
    Done {
        /// Whether anyone has read the log in the last few seconds.
        is_followed: bool,
    },
    /// The log has another writer now.
    Fenced,
    /// The log or its end is gone, as after the server's restart, or another log has its key.
    Lost,
}

/// A part of a log.
#[derive(Clone, Debug)]
pub struct LogTail {
    /// The log's id.
    pub log: u64,
    /// Its latest writer.
    pub writer: u64,
    /// The entries that were asked for.
    pub entries: Vec<Bytes>,
    /// How many entries the whole log has.
    pub length: u64,
    /// What has become of the writer's lease.
    pub lease: LeaseState,
}

/// Whether a log's writer still holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    /// It has renewed its lease in time.
    Held,
    /// It has not. It is dead, or could not reach the store.
    Lapsed,
    /// It has let go, with a lease of no time.
    Released,
}
