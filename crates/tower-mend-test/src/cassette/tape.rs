//! The state that a layer's clones share: what was loaded, what has been played, what is new.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::exchange::{Exchange, Query};
use super::take::{self, Take};
use super::{Error, ErrorKind, Miss, Mode, file};

pub(super) struct Tape {
    pub(super) path: PathBuf,
    pub(super) mode: Mode,
    limit: usize,
    loaded: Vec<Arc<Exchange>>,
    unplayed: Mutex<HashMap<Query, VecDeque<Arc<Exchange>>>>,
    /// In the order in which their requests were sent.
    takes: Mutex<Vec<Arc<Mutex<Take>>>>,
    size: AtomicUsize,
    /// Held from the snapshot to the rename, so that an older snapshot cannot win.
    saving: Mutex<()>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tape {
    /// Blocks.
    pub(super) fn open(path: PathBuf, mode: Mode, limit: usize) -> Result<Self, Error> {
        let (loaded, size) = match mode {
            Mode::Record => Default::default(),
            Mode::Replay => file::read(&path, limit)?,
            Mode::RecordMissing => match file::read(&path, limit) {
                Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
                other => other?,
            },
        };
        let loaded: Vec<_> = loaded.into_iter().map(Arc::new).collect();
        let mut unplayed = HashMap::<_, VecDeque<_>>::new();
        for exchange in &loaded {
            unplayed
                .entry(exchange.request.clone())
                .or_default()
                .push_back(exchange.clone());
        }
        Ok(Self {
            path,
            mode,
            limit,
            loaded,
            unplayed: Mutex::new(unplayed),
            takes: Mutex::default(),
            size: size.into(),
            saving: Mutex::default(),
        })
    }

    pub(super) fn play(&self, query: &Query) -> Option<Arc<Exchange>> {
        lock(&self.unplayed).get_mut(query)?.pop_front()
    }

    pub(super) fn unplayed(&self) -> usize {
        lock(&self.unplayed).values().map(VecDeque::len).sum()
    }

    pub(super) fn miss(&self, query: &Query) -> Miss {
        Miss::new(
            &self.path,
            query,
            self.loaded.iter().map(|exchange| &exchange.request),
        )
    }

    pub(super) fn add(&self, take: Take) -> Arc<Mutex<Take>> {
        let take = Arc::new(Mutex::new(take));
        lock(&self.takes).push(take.clone());
        take
    }

    /// Counts `bytes` toward the limit. Once this has failed it always fails, and so does saving:
    /// the recording has a hole.
    pub(super) fn charge(&self, bytes: usize) -> Result<(), Error> {
        let before = self.size.fetch_add(bytes, Ordering::Relaxed);
        if before.saturating_add(bytes) > self.limit {
            return Err(Error::too_large(&self.path, self.limit));
        }
        Ok(())
    }

    /// Blocks.
    pub(super) fn save(&self) -> Result<(), Error> {
        let _saving = lock(&self.saving);
        self.charge(0)?;
        let takes = lock(&self.takes).clone();
        if takes.is_empty() && self.mode != Mode::Record && self.size.load(Ordering::Relaxed) > 0 {
            return Ok(());
        }
        let mut exchanges: Vec<_> = self.loaded.iter().map(|old| Exchange::clone(old)).collect();
        let takes = takes.iter().map(|take| lock(take).clone()).collect();
        exchanges.extend(take::redacted(takes, &self.path)?);
        file::write(&self.path, exchanges, self.limit)
    }
}
