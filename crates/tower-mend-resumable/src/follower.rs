//! Copies the log of a call that another replica runs, and watches for that replica's death.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower_mend_core::api::Failure;
use tower_mend_core::store::{LeaseState, StoreError};

use crate::call::Interruption;
use crate::journal::Segment;
use crate::log::{LEASE, Log};
use crate::pump::Resend;
use crate::task::{RETRY, Task};
use crate::{failures, journal};

/// How long readers wait for a store that is down, or for someone to take their call over.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a read of the log has shown.
enum Progress {
    /// There is more to read.
    Behind,
    CaughtUp(LeaseState),
    Finished,
}

/// Follows until the call ends or nobody here reads it. If this replica has become its `writer`
/// instead, gives the request to go on with.
pub(crate) async fn follow(task: &Task, log: &mut Log, writer: u64) -> Option<Resend> {
    let mut last_alive = Instant::now();
    // A lease also lapses while the store is down, so a writer is taken for dead only once this
    // replica has seen the store up for as long as a lease.
    let mut store_up_since = Instant::now();
    // Before the first read, so that no change after a read is missed.
    let mut changes = log.watch();
    loop {
        if must_leave(task) {
            return None;
        }
        let trouble = match catch_up(task, log).await {
            Ok(Ok(Progress::Finished)) => return None,
            Ok(Ok(Progress::Behind)) => {
                last_alive = Instant::now();
                continue;
            }
            Ok(Ok(Progress::CaughtUp(LeaseState::Held))) => {
                last_alive = Instant::now();
                _ = timeout(RETRY, poll_fn(|cx| changes.as_mut().poll_next(cx))).await;
                continue;
            }
            Ok(Ok(Progress::CaughtUp(lease))) => {
                let upstream = task.call.lock().upstream.clone();
                let is_gone = lease == LeaseState::Released || store_up_since.elapsed() >= LEASE;
                if is_gone && upstream.is_some() && !must_leave(task) && log.claim(writer).await {
                    return upstream;
                }
                failures::orphaned
            }
            Ok(Err(failure)) => {
                task.interrupt(failure);
                return None;
            }
            Err(StoreError) => {
                store_up_since = Instant::now();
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
async fn catch_up(task: &Task, log: &mut Log) -> Result<Result<Progress, Failure>, StoreError> {
    let tail = log.read_on().await?.ok_or(StoreError)?;
    let (new, progress) = if log.leads_to(&tail) {
        log.length += tail.entries.len() as u64;
        match log.length < tail.length {
            true => (tail.entries, Progress::Behind),
            false => (tail.entries, Progress::CaughtUp(tail.lease)),
        }
    } else {
        // The log has a new writer, or its writer found it lost and wrote it again.
        let whole = journal::stored(&log.read_all().await?.ok_or(StoreError)?);
        let own = journal::stored(&task.call.lock().segments);
        if !whole.starts_with(&own) {
            return Ok(Err(failures::store_down()));
        }
        (vec![whole.slice(own.len()..)], Progress::Behind)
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
        Progress::Finished
    } else {
        progress
    }))
}
