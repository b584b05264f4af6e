//! One run's hold on its key, from the claim to the outcome.
//!
//! The first and the last write each go on a task of their own, so that dropping the call cannot
//! leave one half done. Safety never rests on those tasks: if they do not run, the lease lapses
//! and the run is unknown.

use std::convert::Infallible;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::key::Operation;
use crate::ledger::Change;
use crate::record::{Record, RunId, State};
use crate::{Error, Ledger, UnknownRun};

const SAVE_RETRY: Duration = Duration::from_millis(250);

pub(crate) enum ClaimResult {
    Claimed(Claim),
    Taken(Record),
}

/// How a run ended.
#[derive(Clone)]
pub(crate) enum ClaimOutcome {
    NothingHappened,
    Unknown,
    Done(Option<String>),
}

/// What became of the attempt to record an outcome.
#[derive(PartialEq)]
pub(crate) enum SaveResult {
    Saved,
    Superseded,
    StoreDown,
}

pub(crate) struct Claim {
    run: Run,
    /// No later than the last write of the lease.
    renewed: Instant,
    renewals: u64,
    /// What to record if the claim is dropped now.
    if_dropped: Option<ClaimOutcome>,
}

#[derive(Clone)]
struct Run {
    ledger: Ledger,
    operation: Operation,
    id: RunId,
}

impl Claim {
    /// Claims the key if it is free.
    pub(crate) async fn attempt(
        ledger: &Ledger,
        operation: &Operation,
    ) -> Result<ClaimResult, Error> {
        let run = Run {
            ledger: ledger.clone(),
            operation: operation.clone(),
            id: RunId::random()?,
        };
        let mut claim = Self {
            run: run.clone(),
            renewed: Instant::now(),
            renewals: 0,
            if_dropped: None,
        };
        let task = tokio::spawn(async move {
            let decide = |record: Option<Record>| {
                // Set before the write, which may land even if it reports a failure.
                claim.if_dropped = record.is_none().then_some(ClaimOutcome::NothingHappened);
                match record {
                    None => (run.running(0), None),
                    taken => (Change::Keep, taken),
                }
            };
            let taken = run.ledger.update(&run.operation.name, decide).await?;
            Ok(taken.map_or(ClaimResult::Claimed(claim), ClaimResult::Taken))
        });
        task.await.map_err(Error::store)?
    }

    /// Drives `work`, and renews the lease meanwhile.
    pub(crate) async fn renew_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            output = work => output,
            never = self.renew_forever() => match never {},
        }
    }

    /// Marks the point after which the tool may have had its effect. Returns false, and the tool
    /// must not start, if the key was lost while this call was held up.
    pub(crate) async fn start(&mut self) -> Result<bool, Error> {
        let fresh = self.renewed.elapsed() < self.run.ledger.lease / 2;
        let held = fresh || self.renew().await?;
        if held {
            self.if_dropped = Some(ClaimOutcome::Unknown);
        }
        Ok(held)
    }

    pub(crate) async fn finish(mut self, outcome: ClaimOutcome) -> SaveResult {
        self.if_dropped = None;
        tokio::spawn(self.run.clone().save(outcome))
            .await
            .unwrap_or(SaveResult::StoreDown)
    }

    pub(crate) fn as_unknown(&self) -> UnknownRun {
        let Run {
            ledger,
            operation,
            id,
        } = &self.run;
        UnknownRun::new(ledger.clone(), operation.name.clone(), id.clone())
    }

    /// A failed renewal does not stop the tool: half an effect is worse than a late result.
    async fn renew_forever(&mut self) -> Infallible {
        loop {
            sleep(self.run.ledger.lease / 4).await;
            if let Err(error) = self.renew().await {
                tracing::warn!(?error, "could not renew the lease of a running tool");
            }
        }
    }

    async fn renew(&mut self) -> Result<bool, Error> {
        self.renewals += 1;
        let (began, run) = (Instant::now(), &self.run);
        let decide = |record: Option<Record>| match record {
            Some(record) if record.run != run.id => (Change::Keep, false),
            _ => (run.running(self.renewals), true),
        };
        let held = run.ledger.update(&run.operation.name, decide).await?;
        if held {
            self.renewed = began;
        }
        Ok(held)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let (Some(outcome), Ok(runtime)) = (self.if_dropped.take(), Handle::try_current()) {
            runtime.spawn(self.run.clone().save(outcome));
        }
    }
}

impl Run {
    fn running(&self, renewals: u64) -> Change {
        let lease_ms = u64::try_from(self.ledger.lease.as_millis()).unwrap_or(u64::MAX);
        self.write(State::Running { lease_ms, renewals })
    }

    fn write(&self, state: State) -> Change {
        Change::Write(Record::new(
            self.id.clone(),
            self.operation.fingerprint.clone(),
            state,
        ))
    }

    /// Records the outcome, trying for as long as a lease if the store is down.
    async fn save(self, outcome: ClaimOutcome) -> SaveResult {
        let began = Instant::now();
        loop {
            let decide = |record| self.conclude(record, &outcome);
            match self.ledger.update(&self.operation.name, decide).await {
                Ok(saved) => return saved,
                Err(error) if began.elapsed() >= self.ledger.lease => {
                    tracing::error!(
                        ?error,
                        "could not record a tool's outcome; it will read as unknown"
                    );
                    return SaveResult::StoreDown;
                }
                Err(_) => sleep(SAVE_RETRY).await,
            }
        }
    }

    /// A run writes over its own record, or where there is none: if it was wrongly settled as
    /// "nothing happened" and nobody has run the key since, the truth still prevents a repeat.
    fn conclude(&self, record: Option<Record>, outcome: &ClaimOutcome) -> (Change, SaveResult) {
        let change = match (record, outcome) {
            (Some(record), _) if record.run != self.id => {
                return (Change::Keep, SaveResult::Superseded);
            }
            (None, ClaimOutcome::NothingHappened) => Change::Keep,
            (Some(_), ClaimOutcome::NothingHappened) => Change::Remove,
            (_, ClaimOutcome::Unknown) => self.write(State::Unknown),
            (_, ClaimOutcome::Done(result)) => self.write(State::Done {
                result: result.clone(),
            }),
        };
        (change, SaveResult::Saved)
    }
}
