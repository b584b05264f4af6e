//! What a layer remembers from one call to the next.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use hashlink::LruCache;

use crate::call::lock;

/// A map that forgets its least recently used entry when it is full.
///
/// It is empty while all goes well, and looking into it then takes no lock.
pub struct Table<K, V> {
    entries: Mutex<LruCache<K, V>>,
    in_use: AtomicBool,
    secret: RandomState,
}

impl<K: Eq + Hash, V> Table<K, V> {
    /// A table of at most `capacity` entries, and at least one.
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: Mutex::new(LruCache::new(capacity.max(1))),
            in_use: AtomicBool::new(false),
            secret: RandomState::new(),
        }
    }

    /// A keyed hash, so that a credential can be part of a key without being kept.
    pub fn digest(&self, value: impl Hash) -> u64 {
        self.secret.hash_one(value)
    }

    /// Runs `action` on the entries.
    pub fn change<T>(&self, action: impl FnOnce(&mut LruCache<K, V>) -> T) -> T {
        let mut entries = lock(&self.entries);
        let result = action(&mut entries);
        self.in_use.store(!entries.is_empty(), Ordering::Release);
        result
    }

    /// Whether the table has no entries.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.in_use.load(Ordering::Acquire)
    }

    /// Runs `action` on the entries, unless there are none.
    pub fn consult<T>(&self, action: impl FnOnce(&mut LruCache<K, V>) -> Option<T>) -> Option<T> {
        (!self.is_empty()).then(|| self.change(action))?
    }
}

impl<K: Eq + Hash, V> Default for Table<K, V> {
    fn default() -> Self {
        Self::new(10_000)
    }
}

impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}
