//! A call's journal in the shared store, where it is a log with one entry for each batch.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tower_mend_core::store::{
    Appended, Changes, Lease, LogTail, SharedStore, StoreError, StoreKey,
};

use crate::call::NamedCall;
use crate::calls::Settings;
use crate::ending::JournalEnd;
use crate::failures;
use crate::journal::{self, JournalWriter, Segment};

/// How long a writer holds its log without renewing.
pub(crate) const LEASE: Duration = Duration::from_secs(3);

/// This replica's place in a call's log.
pub(crate) struct Log {
    store: Arc<dyn SharedStore>,
    key: StoreKey,
    /// How long the log lasts while the call runs, and once it has ended.
    lifetimes: (Duration, Duration),
    id: Option<u64>,
    /// The writer of the entries that this replica has.
    writer: u64,
    /// How many of the log's entries this replica has. At 0, the log has yet to be created.
    pub(crate) length: u64,
    /// How many of the journal's segments those entries hold.
    pub(crate) stored: usize,
    /// Where an append ended that may or may not have been done. Its retry must end there too.
    in_doubt: Option<usize>,
}

/// What came of [`Log::store`].
pub(crate) enum StoreOutcome {
    Done,
    /// Another replica writes the log.
    Fenced,
}

impl Log {
    /// `None` if the store is not shared.
    pub(crate) fn new(key: StoreKey, settings: &Settings) -> Option<Self> {
        let running = settings.unread_for.max(settings.keep_for);
        Some(Self {
            store: settings.store.shared()?.clone(),
            key,
            lifetimes: (running.saturating_add(LEASE), settings.keep_for),
            id: None,
            writer: 0,
            length: 0,
            stored: 0,
            in_doubt: None,
        })
    }

    /// Reads the log from its start, and takes its end as this replica's place.
    pub(crate) async fn read_all(&mut self) -> Result<Option<Vec<Segment>>, StoreError> {
        Ok(self.whole().await?.map(|whole| {
            (self.id, self.writer, self.length) = (Some(whole.log), whole.writer, whole.length);
            segments(whole.entries)
        }))
    }

    /// All of the log, as one writer left it.
    async fn whole(&self) -> Result<Option<LogTail>, StoreError> {
        let (mut origin, mut entries) = (None, Vec::new());
        while let Some(mut tail) = self.store.read(&self.key, entries.len() as u64).await? {
            let found = (tail.log, tail.writer);
            let is_same = origin.replace(found).is_none_or(|earlier| earlier == found);
            if !is_same || tail.length < entries.len() as u64 {
                (origin, entries) = (None, Vec::new());
                continue;
            }
            entries.append(&mut tail.entries);
            if entries.len() as u64 >= tail.length {
                return Ok(Some(LogTail { entries, ..tail }));
            }
        }
        Ok(None)
    }

    /// Reads what follows this replica's place.
    pub(crate) async fn read_on(&self) -> Result<Option<LogTail>, StoreError> {
        self.store.read(&self.key, self.length).await
    }

    /// Whether `tail` is sure to go on from this replica's entries. A store can lose the end of a
    /// log, and the next writer then puts other entries in the same places.
    pub(crate) fn leads_to(&self, tail: &LogTail) -> bool {
        (Some(tail.log), tail.writer) == (self.id, self.writer) && tail.length >= self.length
    }

    pub(crate) fn watch(&self) -> Changes {
        self.store.watch(&self.key)
    }

    /// Becomes the writer, if no lease holds and nothing has been added.
    pub(crate) async fn claim(&self, writer: u64) -> bool {
        let lease = self.lease(writer, WriterState::Running);
        let claimed = self.store.claim(&self.key, lease, Some(self.length)).await;
        matches!(claimed, Ok(Some(_)))
    }

    /// Stores the segments that are not stored yet and shows them to readers, or with none just
    /// renews the lease. Once the last of them is stored, the lease is as `hold` says.
    pub(crate) async fn store(
        &mut self,
        call: &NamedCall,
        writer: u64,
        hold: WriterState,
    ) -> Result<StoreOutcome, StoreError> {
        loop {
            let (batch, end, is_all) = {
                let segments = &call.lock().segments;
                let end = *self.in_doubt.get_or_insert(segments.len());
                let batch = journal::stored(&segments[self.stored..end]);
                (batch, end, end == segments.len())
            };
            let lease = self.lease(writer, if is_all { hold } else { WriterState::Running });
            let added = u64::from(!batch.is_empty());
            let appended = match self.length {
                0 => self.create(lease, batch).await?,
                index => self.store.append(&self.key, lease, index, batch).await?,
            };
            self.in_doubt = None;
            match appended {
                Appended::Done { is_followed } => {
                    (self.length, self.stored) = (self.length + added, end);
                    self.writer = writer;
                    let mut state = call.lock();
                    state.was_read |= is_followed;
                    state.stores_first = true;
                    state.show(end);
                    if is_all {
                        return Ok(StoreOutcome::Done);
                    }
                }
                Appended::Fenced => return Ok(StoreOutcome::Fenced),
                Appended::Lost => (self.length, self.stored) = (0, 0),
            }
        }
    }

    async fn create(&mut self, lease: Lease, first: Bytes) -> Result<Appended, StoreError> {
        let log = rand::random();
        let lease = Lease { log, ..lease };
        let create = |replacing| {
            self.store
                .create(&self.key, lease, replacing, first.clone())
        };
        let is_created = create(None).await?
            || match self.failed_try(&first).await {
                Some(failed) => create(Some(failed)).await?,
                None => false,
            };
        if !is_created {
            return Ok(Appended::Fenced);
        }
        self.id = Some(log);
        Ok(Appended::Done { is_followed: false })
    }

    /// The id of the log under this name, if the journal that starts with `first` may replace it.
    async fn failed_try(&self, first: &Bytes) -> Option<u64> {
        let own = journal::fingerprint(&[Segment::Entries(first.clone())])?;
        let found = self.whole().await.ok()??;
        journal::may_retry(&segments(found.entries), own).then_some(found.log)
    }

    /// How the log ends, if it has ended.
    pub(crate) async fn ending(&self) -> Result<Option<JournalEnd>, StoreError> {
        // A read from past the end gives just the length.
        let Some(end) = self.store.read(&self.key, u32::MAX.into()).await? else {
            return Ok(None);
        };
        let last = self
            .store
            .read(&self.key, end.length.saturating_sub(1))
            .await?;
        Ok(last.and_then(|last| journal::ending(&segments(last.entries))))
    }

    /// Ends the call, whichever replica writes it. That one learns of it when it next writes. Says
    /// whether there is such a call.
    pub(crate) async fn stop(&mut self) -> Result<bool, StoreError> {
        match self.read_all().await? {
            Some(entries) if journal::ending(&entries).is_none() => {}
            found => return Ok(found.is_some()),
        }
        let writer = rand::random();
        let seizing = Lease {
            time: LEASE,
            ..self.lease(writer, WriterState::Ended)
        };
        let Some(length) = self.store.claim(&self.key, seizing, None).await? else {
            return Ok(false);
        };
        // The call may have ended by itself just before the claim.
        if self.ending().await?.is_some() {
            return Ok(true);
        }
        let (mut journal, mut end) = (JournalWriter::new(writer, 0), Vec::new());
        journal.end(&JournalEnd::new(Some(&failures::stopped()), false));
        journal.move_to(&mut end);
        let (lease, end) = (
            self.lease(writer, WriterState::Ended),
            journal::stored(&end),
        );
        // Only another stop can fence this one while its lease holds.
        self.store.append(&self.key, lease, length, end).await?;
        Ok(true)
    }

    fn lease(&self, writer: u64, hold: WriterState) -> Lease {
        let (running, ended) = self.lifetimes;
        let (time, lifetime) = match hold {
            WriterState::Running => (LEASE, running),
            WriterState::HandedOver => (Duration::ZERO, running),
            WriterState::Ended => (Duration::ZERO, ended),
        };
        Lease {
            log: self.id.unwrap_or_default(),
            writer,
            time,
            lifetime,
        }
    }
}

fn segments(entries: Vec<Bytes>) -> Vec<Segment> {
    entries.into_iter().map(Segment::Entries).collect()
}

/// Whether the writer means to write more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriterState {
    Running,
    HandedOver,
    Ended,
}
