//! The task of a named call. It writes the journal, or follows the replica that does, and may
//! change from one to the other.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower_mend_core::api::Failure;
use tower_mend_core::store::StoreKey;

use crate::call::{Interruption, NamedCall};
use crate::calls::Calls;
use crate::log::{Log, StoreOutcome, WriterState};
use crate::pump::{Pump, Resend};
use crate::takeover::{self, Journaled, Takeover};
use crate::{failures, follower, journal};

/// How often a writer with nothing to store renews its lease.
const RENEWAL: Duration = Duration::from_secs(1);
/// How soon a store that did not answer is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(250);
/// How long a call that has ended in an outage waits to be stored.
const LAST_STORE: Duration = Duration::from_secs(30);

pub(crate) struct Task {
    pub(crate) key: StoreKey,
    pub(crate) call: NamedCall,
    pub(crate) calls: Calls,
}

pub(crate) enum Duty {
    /// Run a new call, with its log if the store is shared.
    Start(Resend, Option<Log>),
    /// Copy the log that another replica writes.
    Follow(Log),
}

impl Task {
    pub(crate) async fn run(self, role: Duty) {
        let mut writer = rand::random();
        let fresh = (Takeover::Send, Journaled::default());
        let mut log = match role {
            Duty::Start(upstream, None) => {
                self.pump(upstream, writer, fresh).run().await;
                return self.keep();
            }
            Duty::Start(upstream, Some(mut log)) => {
                // Nothing is sent until the name is known to be this replica's.
                match log.store(&self.call, writer, WriterState::Running).await {
                    Ok(StoreOutcome::Done) => {}
                    Ok(StoreOutcome::Fenced) => {
                        return self.call.lock().interrupt(Interruption::Superseded);
                    }
                    Err(_) => self.call.lock().show_unstored(),
                }
                match self.write(upstream, writer, fresh, &mut log).await {
                    StoreOutcome::Done => return,
                    StoreOutcome::Fenced => log,
                }
            }
            Duty::Follow(log) => log,
        };
        loop {
            writer = rand::random();
            let Some(upstream) = follower::follow(&self, &mut log, writer).await else {
                return;
            };
            tracing::info!("taking over a named call from another replica");
            let segments = self.call.lock().segments.clone();
            let plan = takeover::plan(&segments, &upstream.request);
            self.call.lock().stores_first = true;
            if let StoreOutcome::Done = self.write(upstream, writer, plan, &mut log).await {
                return;
            }
        }
    }

    fn pump(&self, upstream: Resend, writer: u64, plan: (Takeover, Journaled)) -> Pump<'_> {
        Pump::new(&self.call, &self.calls.settings, upstream, writer, plan)
    }

    /// Writes the journal and its log, until this replica is done with the call or has lost it.
    async fn write(
        &self,
        upstream: Resend,
        writer: u64,
        plan: (Takeover, Journaled),
        log: &mut Log,
    ) -> StoreOutcome {
        let last_hold = OnceLock::new();
        let mut storing = pin!(self.store(log, writer, &last_hold));
        // `storing` has no waker for new segments. It relies on being polled after the pump.
        let hold = tokio::select! {
            biased;
            hold = self.pump(upstream, writer, plan).run() => hold,
            fenced = &mut storing => return fenced,
        };
        _ = last_hold.set(hold);
        if let Ok(StoreOutcome::Fenced) = timeout(LAST_STORE, storing).await {
            return StoreOutcome::Fenced;
        }
        match hold {
            WriterState::Ended => self.keep(),
            _ => self.interrupt(failures::handed_over()),
        }
        StoreOutcome::Done
    }

    /// Stores each batch of segments, and goes on until the pump's `last_hold` is stored too.
    async fn store(
        &self,
        log: &mut Log,
        writer: u64,
        last_hold: &OnceLock<WriterState>,
    ) -> StoreOutcome {
        let mut renewal = pin!(sleep(RENEWAL));
        loop {
            poll_fn(|cx| match self.call.lock().segments.len() > log.stored {
                false if last_hold.get().is_none() => renewal.as_mut().poll(cx),
                _ => Poll::Ready(()),
            })
            .await;
            let hold = last_hold.get().copied().unwrap_or(WriterState::Running);
            renewal.as_mut().reset(Instant::now() + RENEWAL);
            match log.store(&self.call, writer, hold).await {
                Ok(StoreOutcome::Done) if hold == WriterState::Running => {}
                Ok(StoreOutcome::Done) => return StoreOutcome::Done,
                Ok(StoreOutcome::Fenced) if self.call.lock().retract(log.stored) => {
                    return StoreOutcome::Fenced;
                }
                // Readers here have had events that the log may never have, so the call goes on
                // alone. A stop must still reach both writers.
                Ok(StoreOutcome::Fenced) => {
                    self.call.lock().show_unstored();
                    if last_hold.get().is_some() {
                        if self.call.lock().must_stop {
                            _ = log.stop().await;
                        }
                        return StoreOutcome::Done;
                    }
                    if matches!(log.ending().await, Ok(Some(ending)) if ending.is_stop()) {
                        self.call.tell_task(|state| state.must_stop = true);
                    }
                    sleep(RENEWAL).await;
                }
                // What is not stored is not shown, so that readers can still move.
                Err(_) if last_hold.get() == Some(&WriterState::HandedOver) => {
                    return StoreOutcome::Done;
                }
                Err(_) => {
                    self.call.lock().show_unstored();
                    if hold == WriterState::Ended && self.call.lock().hand_over.is_some() {
                        return StoreOutcome::Done;
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Moves the journal into the store's memory, as one record.
    fn keep(&self) {
        let (reservation, record) = {
            let mut state = self.call.lock();
            (state.reservation.take(), journal::stored(&state.segments))
        };
        self.calls.table.retire(&self.key, &self.call, || {
            if let Some(reservation) = reservation {
                reservation.into_record(&self.key, record, self.calls.settings.keep_for);
            }
        });
    }

    pub(crate) fn interrupt(&self, failure: Failure) {
        self.call.lock().interrupt(Interruption::Failed(failure));
    }
}

/// However the task ends, even by a panic beneath it, no reader is left waiting.
impl Drop for Task {
    fn drop(&mut self) {
        self.calls.table.retire(&self.key, &self.call, || {});
        self.interrupt(failures::lost("its task has ended"));
    }
}
