//! A shared store on Tokio's clock, and the network between it and each replica.

use std::collections::HashMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tower_mend_core::store::{
    Appended, Changes, Lease, LeaseState, LogTail, SharedStore, StoreError, StoreFuture, StoreKey,
};

/// Each way.
const LATENCY: Duration = Duration::from_millis(2);

#[derive(Clone, Default)]
pub(crate) struct Server(Arc<Mutex<Logs>>);

type Logs = HashMap<StoreKey, Log>;

struct Log {
    id: u64,
    writer: u64,
    entries: Vec<Bytes>,
    held: Instant,
    is_released: bool,
    followed: Instant,
    expires: Instant,
}

impl Log {
    fn hold(&mut self, lease: Lease) {
        let now = Instant::now();
        self.is_released = lease.time.is_zero();
        (self.writer, self.held, self.expires) =
            (lease.writer, now + lease.time, now + lease.lifetime);
    }
}

impl Server {
    pub(crate) fn link(&self) -> Arc<Link> {
        Arc::new(Link {
            server: self.clone(),
            network: Mutex::new(Network::Up),
        })
    }

    /// Loses everything, as in a restart.
    pub(crate) fn forget(&self) {
        self.0.lock().unwrap().clear();
    }

    /// The entries of the only log.
    pub(crate) fn entries(&self) -> Vec<Bytes> {
        let logs = self.0.lock().unwrap();
        assert_eq!(logs.len(), 1);
        logs.values().next().unwrap().entries.clone()
    }

    pub(crate) fn set_entries(&self, entries: Vec<Bytes>) {
        self.0.lock().unwrap().values_mut().next().unwrap().entries = entries;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Network {
    Up,
    /// Operations fail, and are not done.
    Down,
    /// Operations are done, and fail.
    LosesReplies,
    /// The replica has died: it does and hears nothing more.
    Dead,
}

pub(crate) struct Link {
    server: Server,
    network: Mutex<Network>,
}

impl Link {
    pub(crate) fn set(&self, network: Network) {
        *self.network.lock().unwrap() = network;
    }

    async fn cross(&self) -> Network {
        sleep(LATENCY).await;
        let network = *self.network.lock().unwrap();
        if network == Network::Dead {
            pending::<()>().await;
        }
        network
    }

    fn run<'a, T: Send>(
        &'a self,
        operation: impl FnOnce(&mut Logs) -> T + Send + 'a,
    ) -> StoreFuture<'a, T> {
        Box::pin(async move {
            if self.cross().await == Network::Down {
                return Err(StoreError);
            }
            let result = {
                let mut logs = self.server.0.lock().unwrap();
                logs.retain(|_, log| log.expires > Instant::now());
                operation(&mut logs)
            };
            (self.cross().await == Network::Up)
                .then_some(result)
                .ok_or(StoreError)
        })
    }
}

impl SharedStore for Link {
    fn get<'a>(&'a self, _: &'a StoreKey) -> StoreFuture<'a, Option<Bytes>> {
        unreachable!("named calls use only logs")
    }

    fn put<'a>(&'a self, _: &'a StoreKey, _: Bytes, _: Duration) -> StoreFuture<'a, ()> {
        unreachable!("named calls use only logs")
    }

    fn delete<'a>(&'a self, _: &'a StoreKey) -> StoreFuture<'a, ()> {
        unreachable!("named calls use only logs")
    }

    fn create<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        replacing: Option<u64>,
        first: Bytes,
    ) -> StoreFuture<'a, bool> {
        self.run(move |logs| {
            let is_another = |log: &Log| Some(log.id) != replacing && log.writer != lease.writer;
            if logs.get(key).is_some_and(is_another) {
                return false;
            }
            let now = Instant::now();
            let mut log = Log {
                id: lease.log,
                writer: 0,
                entries: vec![first],
                held: now,
                is_released: false,
                followed: now,
                expires: now,
            };
            log.hold(lease);
            logs.insert(*key, log);
            true
        })
    }

    fn claim<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        length: Option<u64>,
    ) -> StoreFuture<'a, Option<u64>> {
        self.run(move |logs| {
            let log = logs.get_mut(key).filter(|log| log.id == lease.log)?;
            let own = log.entries.len() as u64;
            if length.is_some_and(|length| length != own || log.held > Instant::now()) {
                return None;
            }
            log.hold(lease);
            Some(own)
        })
    }

    fn append<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        index: u64,
        entry: Bytes,
    ) -> StoreFuture<'a, Appended> {
        self.run(move |logs| {
            let Some(log) = logs.get_mut(key).filter(|log| log.id == lease.log) else {
                return Appended::Lost;
            };
            if log.writer != lease.writer {
                return Appended::Fenced;
            }
            if index > log.entries.len() as u64 {
                return Appended::Lost;
            }
            if !entry.is_empty() && log.entries.len() as u64 == index {
                log.entries.push(entry);
            }
            log.hold(lease);
            let is_followed = log.followed > Instant::now();
            Appended::Done { is_followed }
        })
    }

    fn read<'a>(&'a self, key: &'a StoreKey, from: u64) -> StoreFuture<'a, Option<LogTail>> {
        self.run(move |logs| {
            let log = logs.get_mut(key)?;
            log.followed = Instant::now() + Duration::from_secs(3);
            let entries = log.entries.iter().skip(from as usize).take(7);
            Some(LogTail {
                log: log.id,
                writer: log.writer,
                entries: entries.cloned().collect(),
                length: log.entries.len() as u64,
                lease: match log.held > Instant::now() {
                    true => LeaseState::Held,
                    false if log.is_released => LeaseState::Released,
                    false => LeaseState::Lapsed,
                },
            })
        })
    }

    fn watch(&self, _: &StoreKey) -> Changes {
        Box::pin(stream::repeat(Duration::from_millis(50)).then(sleep))
    }
}
