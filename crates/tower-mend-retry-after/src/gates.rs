//! The gates of all keys.

use std::hash::Hash;
use std::sync::Arc;

use tower_mend_core::outage::Outage;
use tower_mend_core::table::Table;

use crate::gate::Gate;

/// A table holds at least this many keys, so that an uneven spread forgets few of them early.
const LEAST_KEYS: usize = 500;
const MOST_TABLES: usize = 64;

/// Every call looks up its gate, so the keys are spread over several tables, each with its own lock.
pub(crate) struct Gates(Vec<Table<u64, Arc<Gate>>>);

impl Gates {
    pub(crate) fn new(capacity: usize) -> Self {
        let tables = (capacity / LEAST_KEYS).clamp(1, MOST_TABLES);
        Self((0..tables).map(|_| Table::new(capacity / tables)).collect())
    }

    /// A keyed hash, which no caller can make collide with another's.
    pub(crate) fn digest(&self, value: impl Hash) -> u64 {
        self.0[0].digest(value)
    }

    pub(crate) fn get_or_insert(&self, key: impl Hash, new: impl FnOnce() -> Gate) -> Arc<Gate> {
        let key = self.digest(key);
        self.0[key as usize % self.0.len()].change(|gates| {
            gates.get(&key).cloned().unwrap_or_else(|| {
                // Keys that are rotated never come back, so each new one clears out old ones.
                let is_unused = |gate: &Arc<Gate>| Arc::strong_count(gate) == 1 && gate.is_stale();
                while gates
                    .iter()
                    .next()
                    .is_some_and(|(_, oldest)| is_unused(oldest))
                {
                    gates.remove_lru();
                }
                let gate = Arc::new(new());
                gates.insert(key, gate.clone());
                gate
            })
        })
    }

    pub(crate) fn outages(&self) -> Vec<Outage> {
        let gates = self.0.iter().flat_map(|table| {
            table.change(|gates| Vec::from_iter(gates.iter().map(|(_, gate)| gate.clone())))
        });
        gates.filter_map(|gate| gate.outage()).collect()
    }
}
