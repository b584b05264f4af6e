//! The store's two connections: one for its operations, and one that hears of changed logs.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use redis::{Client, RedisResult};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tower_mend_core::call::lock;
use tower_mend_core::store::{Changes, StoreError};

use super::scripts::CHANNEL;
use crate::connection::{Connection, RECONNECT_DELAY};

/// How long Redis may take to answer, before a call goes on without it.
const TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct RedisLink {
    connection: Connection,
    /// When an operation last failed, unless one has succeeded since.
    failed_at: Mutex<Option<Instant>>,
    /// The task that hears of changes, once a log is watched. It ends when the set is dropped.
    listener: Mutex<Option<JoinSet<()>>>,
    watchers: Arc<Watchers>,
}

/// Who waits for a change in the log at each address. A replica has one follower for each log.
type Watchers = Mutex<HashMap<String, Arc<Notify>>>;

impl RedisLink {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            failed_at: Mutex::default(),
            listener: Mutex::default(),
            watchers: Arc::default(),
        }
    }

    pub(super) async fn run<T, F: Future<Output = RedisResult<T>>>(
        &self,
        operation: impl FnOnce(Connection) -> F,
    ) -> Result<T, StoreError> {
        // Just after a failure, operations fail at once. A call would otherwise wait for a silent
        // server once for each of its operations.
        if lock(&self.failed_at).is_some_and(|time| time.elapsed() < RECONNECT_DELAY) {
            return Err(StoreError);
        }
        let reply = timeout(TIMEOUT, operation(self.connection.clone())).await;
        let reply = reply.unwrap_or_else(|late| {
            self.connection.close();
            Err(io::Error::from(late).into())
        });
        let now = reply.is_err().then(Instant::now);
        let was_down = std::mem::replace(&mut *lock(&self.failed_at), now).is_some();
        match &reply {
            Ok(_) if was_down => {
                tracing::info!("the store in Redis is back");
                // Its connection may have died silently with the other.
                if let Some(listener) = &mut *lock(&self.listener) {
                    *listener = self.start_listener();
                }
            }
            Err(error) if !was_down => {
                tracing::warn!(%error, "the store in Redis failed, so this replica keeps its own");
            }
            _ => {}
        }
        reply.map_err(|_| StoreError)
    }

    /// Hears of changes to the log at `address`, for as long as it is held.
    pub(super) fn changes(&self, address: String) -> Changes {
        lock(&self.listener).get_or_insert_with(|| self.start_listener());
        let changed = Arc::new(Notify::new());
        lock(&self.watchers).insert(address.clone(), changed.clone());
        let watch = Watch {
            watchers: self.watchers.clone(),
            address,
            changed,
        };
        Box::pin(stream::unfold(watch, async |watch| {
            watch.changed.notified().await;
            Some(((), watch))
        }))
    }

    fn start_listener(&self) -> JoinSet<()> {
        let client = self.connection.client().clone();
        JoinSet::from_iter([listen(client, self.watchers.clone())])
    }
}

/// Wakes the watchers of each log that changes. If this connection is lost, they are only slower:
/// each reads again when its wait is over.
async fn listen(client: Client, watchers: Arc<Watchers>) {
    loop {
        if let Ok(mut subscriber) = client.get_async_pubsub().await {
            if subscriber.subscribe(CHANNEL).await.is_ok() {
                let mut messages = subscriber.into_on_message();
                while let Some(message) = messages.next().await {
                    let address = String::from_utf8_lossy(message.get_payload_bytes());
                    lock(&watchers)
                        .get(&*address)
                        .inspect(|changed| changed.notify_one());
                }
            }
        }
        tokio::time::sleep(TIMEOUT).await;
    }
}

struct Watch {
    watchers: Arc<Watchers>,
    address: String,
    changed: Arc<Notify>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        // A newer follower of the same log may have taken this one's place.
        let mut watchers = lock(&self.watchers);
        if (watchers.get(&self.address)).is_some_and(|it| Arc::ptr_eq(it, &self.changed)) {
            watchers.remove(&self.address);
        }
    }
}
