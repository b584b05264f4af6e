//! The records that one replica holds. It spawns nothing, so each use drops those that expired.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use hashlink::LinkedHashSet;
use tokio::time::Instant;

use super::StoreKey;

/// What a record costs beyond its value, in the indexes.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub(super) struct Memory {
    records: HashMap<StoreKey, Record>,
    expiries: BTreeSet<(Instant, StoreKey)>,
    capacity: usize,
    in_records: usize,
    reserved: usize,
    /// Has an entry only for an owner that holds something.
    holdings: HashMap<StoreKey, Holding>,
    /// The owners that have records, by the bytes that they hold.
    by_size: BTreeSet<(usize, StoreKey)>,
}

/// One owner's reservations and records.
#[derive(Default)]
struct Holding {
    reserved: usize,
    in_records: usize,
    /// The least recently used comes first.
    records: LinkedHashSet<StoreKey>,
}

impl Holding {
    fn size(&self) -> usize {
        self.reserved + self.in_records
    }
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) value: Bytes,
    /// Whether the shared store took it too.
    pub(super) is_shared: bool,
    expires: Instant,
    owner: StoreKey,
}

impl Memory {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            ..Self::default()
        }
    }

    pub(super) fn set_capacity(&mut self, capacity: usize, now: Instant) {
        self.capacity = capacity;
        self.make_room(0, now);
    }

    pub(super) fn get(&mut self, key: &StoreKey, now: Instant) -> Option<Record> {
        self.expire(now);
        let record = self.records.get(key)?;
        self.holdings.get_mut(&record.owner)?.records.to_back(key);
        Some(record.clone())
    }

    pub(super) fn put(
        &mut self,
        key: StoreKey,
        value: Bytes,
        owner: StoreKey,
        expires: Instant,
        now: Instant,
    ) {
        self.remove(&key);
        let cost = value.len() + OVERHEAD;
        if self.make_room(cost, now) {
            self.in_records += cost;
            self.expiries.insert((expires, key));
            let record = Record {
                value,
                is_shared: false,
                expires,
                owner,
            };
            self.records.insert(key, record);
            self.change_holding(owner, |holding| {
                holding.in_records += cost;
                holding.records.insert(key);
            });
        }
    }

    pub(super) fn mark_shared(&mut self, key: &StoreKey) {
        if let Some(record) = self.records.get_mut(key) {
            record.is_shared = true;
        }
    }

    pub(super) fn remove(&mut self, key: &StoreKey) {
        if let Some(record) = self.records.remove(key) {
            self.expiries.remove(&(record.expires, *key));
            let cost = record.value.len() + OVERHEAD;
            self.in_records -= cost;
            self.change_holding(record.owner, |holding| {
                holding.in_records -= cost;
                holding.records.remove(key);
            });
        }
    }

    /// An owner may reserve half of what the others have not, so it always leaves as much as it takes.
    pub(super) fn reserve(&mut self, owner: StoreKey, bytes: usize, now: Instant) -> bool {
        let own = self.holdings.get(&owner).map_or(0, |it| it.reserved);
        if own.saturating_add(bytes) > self.capacity.saturating_sub(self.reserved - own) / 2 {
            return false;
        }
        self.reserved += bytes;
        self.change_holding(owner, |holding| holding.reserved += bytes);
        self.make_room(0, now);
        true
    }

    pub(super) fn release(&mut self, owner: StoreKey, bytes: usize) {
        self.reserved -= bytes;
        self.change_holding(owner, |holding| holding.reserved -= bytes);
    }

    fn change_holding(&mut self, owner: StoreKey, change: impl FnOnce(&mut Holding)) {
        let holding = self.holdings.entry(owner).or_default();
        self.by_size.remove(&(holding.size(), owner));
        change(holding);
        if !holding.records.is_empty() {
            self.by_size.insert((holding.size(), owner));
        } else if holding.reserved == 0 {
            self.holdings.remove(&owner);
        }
    }

    /// Forgets records until `bytes` more fit. If they never could, it forgets none.
    fn make_room(&mut self, bytes: usize, now: Instant) -> bool {
        self.expire(now);
        let unreserved = self.capacity.saturating_sub(self.reserved);
        let Some(for_records) = unreserved.checked_sub(bytes) else {
            return false;
        };
        while self.in_records > for_records {
            let Some(key) = self.next_to_forget() else {
                break;
            };
            self.remove(&key);
        }
        true
    }

    /// The owner that holds most gives way, so that no caller crowds out one that holds less.
    fn next_to_forget(&self) -> Option<StoreKey> {
        let (_, owner) = self.by_size.last()?;
        self.holdings.get(owner)?.records.front().copied()
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(_, key)) = self.expiries.first().filter(|(time, _)| *time <= now) {
            self.remove(&key);
        }
    }
}
