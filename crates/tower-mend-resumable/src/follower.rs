//! Copies the log of a call that another replica runs, and watches for that replica's death.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower_mend_core::api::Failure;
use tower_mend_core::store::StoreError;

use crate::call::Interruption;
use crate::journal::Segment;
use crate::log::{LEASE, Log};
use crate::pump::Resend;
use crate::task::{RETRY, Task};
use crate::{failures, journal};

/// How long readers wait for a store that is down, or for someone to take their call over.
const PATIENCE: Duration = Duration::from_secs(10);

enum WriterStatus {
    /// It has written more than one read gives.
    Ahead,
    Alive,
    Gone,
    Finished,
}

/// Follows until the call ends or nobody here reads it. If this replica has become its `writer`
/// instead, gives the request to go on with.
pub(crate) async fn follow(task: &Task, log: &mut Log, writer: u64) -> Option<Resend> {
    let mut last_alive = Instant::now();
    let mut claims_from = Instant::now();
    // Before the first read, so that no change after a read is missed.
    let mut changes = log.watch();
    loop {
        if must_leave(task) {
            return None;
        }
        let trouble = match catch_up(task, log).await {
            Ok(Ok(WriterStatus::Finished)) => return None,
            Ok(Ok(WriterStatus::Ahead)) => {
                last_alive = Instant::now();
                continue;
            }
            Ok(Ok(WriterStatus::Alive)) => {
                last_alive = Instant::now();
                _ = timeout(RETRY, poll_fn(|cx| changes.as_mut().poll_next(cx))).await;
                continue;
            }
            Ok(Ok(WriterStatus::Gone)) => {
                let upstream = task.call.lock().upstream.clone();
                let may_claim = upstream.is_some() && Instant::now() >= claims_from;
                if may_claim && !must_leave(task) && log.claim(writer).await {
                    return upstream;
                }
                failures::orphaned
            }
            Ok(Err(failure)) => {
                task.interrupt(failure);
                return None;
            }
            Err(StoreError) => {
                // The writer could not renew its lease either, and needs time to come back.
                claims_from = Instant::now() + LEASE;
                failures::store_down
            }
        };
        if last_alive.elapsed() >= PATIENCE {
            task.interrupt(trouble());
            return None;
        }
        sleep(RETRY).await;
    }
}

/// Interrupts the call if nobody here reads it, or this replica is stopping.
fn must_leave(task: &Task) -> bool {
    let mut state = task.call.lock();
    if !state.has_readers() {
        state.interrupt(Interruption::Superseded);
    } else if state.hand_over.is_some() {
        state.interrupt(Interruption::Failed(failures::handed_over()));
    }
    state.is_interrupted()
}

/// Adds the log's new entries to the journal.
async fn catch_up(task: &Task, log: &mut Log) -> Result<Result<WriterStatus, Failure>, StoreError> {
    let tail = log.read_on().await?.ok_or(StoreError)?;
    let (new, writer) = if Some(tail.log) == log.id && tail.length >= log.length {
        log.length += tail.entries.len() as u64;
        let writer = match (log.length < tail.length, tail.is_held) {
            (true, _) => WriterStatus::Ahead,
            (false, true) => WriterStatus::Alive,
            (false, false) => WriterStatus::Gone,
        };
        (tail.entries, writer)
    } else {
        // A writer that finds its log lost writes it again, as a new one.
        let whole = journal::stored(&log.read_all().await?.ok_or(StoreError)?);
        let own = journal::stored(&task.call.lock().segments);
        if !whole.starts_with(&own) {
            return Ok(Err(failures::store_down()));
        }
        (vec![whole.slice(own.len()..)], WriterStatus::Alive)
    };
    let new = new.into_iter().filter(|entries| !entries.is_empty());
    let new = Vec::from_iter(new.map(Segment::Entries));
    let has_ended = journal::ending(&new).is_some();
    let mut state = task.call.lock();
    for segment in new {
        if let Err(failure) = state.charge(segment.len(), &task.calls.settings) {
            return Ok(Err(failure));
        }
        state.push(segment);
    }
    log.stored = state.segments.len();
    Ok(Ok(if has_ended {
        WriterStatus::Finished
    } else {
        writer
    }))
}
