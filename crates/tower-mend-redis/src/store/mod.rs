//! The shared part of a [`Store`]: named calls and stored responses.

mod link;
mod scripts;
mod seal;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, FromRedisValue, Script, ScriptInvocation};
use tower_mend_core::store::{
    Appended, Changes, Lease, LeaseState, LogTail, SharedStore, Store, StoreError, StoreFuture,
    StoreKey,
};

use self::link::RedisLink;
use self::seal::{LOG, RECORD, Sealer, address};
use crate::connection::Connection;

/// A store in memory, with Redis behind it. It connects when it is first used.
pub(crate) fn over(connection: Connection) -> Store {
    Store::new().backed_by(Arc::new(RedisLink::new(connection)))
}

impl RedisLink {
    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let operation = |mut connection| async move { command.query_async(&mut connection).await };
        self.run(operation).await
    }

    async fn invoke<T: FromRedisValue>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        let operation = |mut connection| async move { call.invoke_async(&mut connection).await };
        self.run(operation).await
    }
}

impl SharedStore for RedisLink {
    fn get<'a>(&'a self, key: &'a StoreKey) -> StoreFuture<'a, Option<Bytes>> {
        Box::pin(async move {
            let sealer = Sealer::new(RECORD, key)?;
            let sealed: Option<Vec<u8>> = self.query(&Cmd::get(&sealer.address)).await?;
            sealed.map(|sealed| sealer.open(sealed, (0, 0))).transpose()
        })
    }

    fn put<'a>(
        &'a self,
        key: &'a StoreKey,
        value: Bytes,
        lifetime: Duration,
    ) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let sealer = Sealer::new(RECORD, key)?;
            let sealed = sealer.seal(&value, (0, 0))?;
            let command = Cmd::pset_ex(&sealer.address, sealed, milliseconds(lifetime).max(1));
            self.query(&command).await
        })
    }

    fn delete<'a>(&'a self, key: &'a StoreKey) -> StoreFuture<'a, ()> {
        Box::pin(async move { self.query(&Cmd::del(address(RECORD, key))).await })
    }

    fn create<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        replacing: Option<u64>,
        first: Bytes,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let sealer = Sealer::new(LOG, key)?;
            let mut call = writing(&scripts::CREATE, &sealer, lease);
            call.arg(replacing.unwrap_or(lease.log));
            self.invoke(call.arg(sealer.seal(&first, (lease.log, 0))?))
                .await
        })
    }

    fn claim<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        length: Option<u64>,
    ) -> StoreFuture<'a, Option<u64>> {
        Box::pin(async move {
            let mut call = writing(&scripts::CLAIM, &Sealer::new(LOG, key)?, lease);
            self.invoke(call.arg(length)).await
        })
    }

    fn append<'a>(
        &'a self,
        key: &'a StoreKey,
        lease: Lease,
        index: u64,
        entry: Bytes,
    ) -> StoreFuture<'a, Appended> {
        Box::pin(async move {
            let sealer = Sealer::new(LOG, key)?;
            let mut call = writing(&scripts::APPEND, &sealer, lease);
            call.arg(index);
            if !entry.is_empty() {
                call.arg(sealer.seal(&entry, (lease.log, index))?);
            }
            Ok(match &*self.invoke::<String>(&call).await? {
                "lost" => Appended::Lost,
                "fenced" => Appended::Fenced,
                done => Appended::Done {
                    is_followed: done == "followed",
                },
            })
        })
    }

    fn read<'a>(&'a self, key: &'a StoreKey, from: u64) -> StoreFuture<'a, Option<LogTail>> {
        Box::pin(async move {
            let sealer = Sealer::new(LOG, key)?;
            let mut call = scripts::READ.key(&sealer.address);
            let found: Option<scripts::Tail> = self.invoke(call.arg(from)).await?;
            let Some((log, writer, length, lease, sealed)) = found else {
                return Ok(None);
            };
            let open = |(sealed, index)| sealer.open(sealed, (log, index));
            let entries = sealed.into_iter().zip(from..).map(open);
            Ok(Some(LogTail {
                log,
                writer,
                entries: entries.collect::<Result<_, _>>()?,
                length,
                lease: match &*lease {
                    "held" => LeaseState::Held,
                    "released" => LeaseState::Released,
                    _ => LeaseState::Lapsed,
                },
            }))
        })
    }

    fn watch(&self, key: &StoreKey) -> Changes {
        self.changes(address(LOG, key))
    }
}

fn writing<'a>(script: &'a Script, sealer: &Sealer, lease: Lease) -> ScriptInvocation<'a> {
    let mut call = script.key(&sealer.address);
    call.arg(lease.log).arg(lease.writer);
    call.arg(milliseconds(lease.time))
        .arg(milliseconds(lease.lifetime));
    call
}

/// At most about thirty years, since Redis refuses a time that overflows its clock.
fn milliseconds(time: Duration) -> u64 {
    time.as_millis().min(1 << 40) as u64
}
