//! The one task that talks to Redis.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::RedisResult;
use redis::streams::{StreamRangeReply, StreamReadReply};
use tokio::time::{sleep, timeout};

use crate::connection::{Connection, RECONNECT_DELAY};
use crate::mailbox::{CAPACITY, Mailbox};
use crate::message::STREAMS;
use crate::spending::HEARTBEAT;

/// The braces put all the keys in one slot of a cluster, so that one command can read them all.
const SECRET: &str = "{tower-mend}:secret";
const FIELD: &str = "json";

const CATCH_UP_TIME: Duration = Duration::from_secs(1);
/// How long a read waits for a message.
const BLOCK_MS: u64 = 1000;
/// Writes are at least this far apart, so that a busy replica sends sums and not every call.
const WRITE_INTERVAL: Duration = Duration::from_millis(50);

/// Carries facts between this replica and Redis, for as long as it runs.
#[must_use = "nothing is shared unless `run` is spawned"]
pub struct Driver {
    connection: Connection,
    mailbox: Arc<Mailbox>,
    cursors: Cursors,
}

/// The last entry read from each stream.
type Cursors = [EntryId; 3];

/// The millisecond in which an entry was written, and its place among the entries of that one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct EntryId(u64, u64);

impl Driver {
    pub(crate) fn new(connection: Connection, mailbox: Arc<Mailbox>) -> Self {
        Self {
            connection,
            mailbox,
            cursors: Cursors::default(),
        }
    }

    /// Reads what the other replicas know, so that even the first call heeds it. It gives up
    /// quietly if Redis is down or takes over a second.
    pub async fn catch_up(&mut self) {
        let joined = async {
            self.read(&mut self.connection.clone(), 1).await?;
            write(&mut self.connection, &self.mailbox).await
        };
        _ = timeout(CATCH_UP_TIME, joined).await;
    }

    /// Runs until it is dropped. When Redis goes away it logs a warning, and keeps reconnecting.
    pub async fn run(mut self) {
        let mut was_reported = false;
        loop {
            let Err(error) = self.exchange(&mut was_reported).await;
            if !std::mem::replace(&mut was_reported, true) {
                tracing::warn!(%error, "Redis cannot be used, so this replica works alone");
            }
            self.connection.close();
            sleep(RECONNECT_DELAY).await;
        }
    }

    async fn exchange(&mut self, was_reported: &mut bool) -> RedisResult<Infallible> {
        let (writer, mailbox) = (&mut self.connection.clone(), &*self.mailbox.clone());
        // A read blocks its connection, so it has one of its own.
        let mut reader = Connection::new(writer.client().clone());
        self.read(&mut reader, 1).await?;
        mailbox.resend();
        write(writer, mailbox).await?;
        if std::mem::take(was_reported) {
            tracing::info!("Redis is back");
        }
        let reading = async {
            loop {
                self.read(&mut reader, BLOCK_MS).await?;
            }
        };
        let writing = async {
            loop {
                _ = timeout(HEARTBEAT, mailbox.has_unsent.notified()).await;
                write(writer, mailbox).await?;
                sleep(WRITE_INTERVAL).await;
            }
        };
        tokio::select! {
            ended = reading => ended,
            ended = writing => ended,
        }
    }

    /// Offers this replica's secret, and takes on another if Redis already has one. If Redis has
    /// lost what was read from it, the replica reads from the start again and repeats its own facts.
    async fn synchronize(&mut self, connection: &mut Connection) -> RedisResult<()> {
        let (mailbox, cursors) = (&self.mailbox, &mut self.cursors);
        let own = mailbox.secret();
        let mut commands = redis::pipe();
        commands.set_nx(SECRET, &own).ignore().get(SECRET);
        for stream in STREAMS {
            commands.xrevrange_count(stream, "+", "-", 1);
        }
        let (agreed, health, ids, spending): (String, StreamRangeReply, _, _) =
            commands.query_async(connection).await?;
        if agreed != own {
            *cursors = Cursors::default();
            mailbox.set_secret(agreed);
            mailbox.resend();
        }
        for (cursor, newest) in cursors.iter_mut().zip([health, ids, spending]) {
            // A stream that was deleted and made again can have lower ids, which a read would miss.
            let newest = newest.ids.first().and_then(|entry| EntryId::of(&entry.id));
            if newest.unwrap_or_default() < *cursor {
                *cursor = EntryId::default();
                mailbox.resend();
            }
        }
        Ok(())
    }

    async fn read(&mut self, connection: &mut Connection, block_ms: u64) -> RedisResult<()> {
        self.synchronize(connection).await?;
        let (mailbox, cursors) = (&self.mailbox, &mut self.cursors);
        let after = cursors.map(|EntryId(millisecond, place)| format!("{millisecond}-{place}"));
        let mut commands = redis::pipe();
        commands.cmd("XREAD").arg("BLOCK").arg(block_ms);
        commands.arg("STREAMS").arg(&STREAMS).arg(&after);
        commands.cmd("TIME");
        let (reply, (seconds, micros)): (Option<StreamReadReply>, (u64, u64)) =
            commands.query_async(connection).await?;
        let now = Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros));
        for stream in reply.unwrap_or_default().keys {
            let index = STREAMS.iter().position(|name| *name == stream.key);
            for entry in stream.ids {
                let (Some(index), Some(id)) = (index, EntryId::of(&entry.id)) else {
                    continue;
                };
                cursors[index] = id;
                let json = entry.get::<String>(FIELD).unwrap_or_default();
                if let Ok(message) = serde_json::from_str(&json) {
                    mailbox.receive(message, now.saturating_sub(id.written_by()));
                }
            }
        }
        mailbox.sweep();
        Ok(())
    }
}

async fn write(connection: &mut Connection, mailbox: &Mailbox) -> RedisResult<()> {
    let messages = mailbox.take_unsent();
    if messages.is_empty() {
        return Ok(());
    }
    let mut commands = redis::pipe();
    for message in messages {
        let json = serde_json::to_string(&message).unwrap_or_default();
        commands.cmd("XADD").arg(message.stream());
        commands.arg("MAXLEN").arg("~").arg(CAPACITY).arg("*");
        commands.arg(FIELD).arg(json);
    }
    commands.exec_async(connection).await
}

impl EntryId {
    fn of(text: &str) -> Option<Self> {
        let (millisecond, place) = text.split_once('-')?;
        Some(Self(millisecond.parse().ok()?, place.parse().ok()?))
    }

    /// The end of the entry's millisecond, since the Unix epoch.
    fn written_by(self) -> Duration {
        Duration::from_millis(self.0.saturating_add(1))
    }
}

tower_mend_core::opaque_debug!(Driver);
