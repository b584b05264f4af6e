//! The state that a layer's clones share: what was loaded, what has been played, what is new.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::exchange::{Exchange, RecordedRequest};
use super::recording::{self, Recording};
use super::{Error, ErrorKind, Miss, Mode, file};
use crate::lock;

pub(super) struct Store {
    pub(super) path: PathBuf,
    pub(super) mode: Mode,
    limit: usize,
    loaded: Vec<Arc<Exchange>>,
    unplayed: Mutex<HashMap<RecordedRequest, VecDeque<Arc<Exchange>>>>,
    /// In the order in which their requests were sent.
    recordings: Mutex<Vec<Arc<Mutex<Recording>>>>,
    size: AtomicUsize,
    /// Held from the snapshot to the rename, so that an older snapshot cannot win.
    saving: Mutex<()>,
}

impl Store {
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
            let queue = unplayed.entry(exchange.request.clone()).or_default();
            queue.push_back(exchange.clone());
        }
        Ok(Self {
            path,
            mode,
            limit,
            loaded,
            unplayed: Mutex::new(unplayed),
            recordings: Mutex::default(),
            size: size.into(),
            saving: Mutex::default(),
        })
    }

    pub(super) fn play(&self, wanted: &RecordedRequest) -> Option<Arc<Exchange>> {
        lock(&self.unplayed).get_mut(wanted)?.pop_front()
    }

    pub(super) fn unplayed(&self) -> usize {
        lock(&self.unplayed).values().map(VecDeque::len).sum()
    }

    pub(super) fn miss(&self, wanted: &RecordedRequest) -> Miss {
        let recorded = self.loaded.iter().map(|exchange| &exchange.request);
        Miss::new(&self.path, wanted, recorded)
    }

    pub(super) fn add(&self, recording: Recording) -> Arc<Mutex<Recording>> {
        let recording = Arc::new(Mutex::new(recording));
        lock(&self.recordings).push(recording.clone());
        recording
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
        let recordings = lock(&self.recordings).clone();
        let has_file = self.mode != Mode::Record && self.size.load(Ordering::Relaxed) > 0;
        if recordings.is_empty() && has_file {
            return Ok(());
        }
        let mut exchanges: Vec<_> = self.loaded.iter().map(|old| Exchange::clone(old)).collect();
        let recordings = recordings
            .iter()
            .map(|recording| lock(recording).clone())
            .collect();
        exchanges.extend(recording::redacted(recordings, &self.path)?);
        file::write(&self.path, exchanges, self.limit)
    }
}
