//! The records that one replica holds. It spawns nothing, so each use drops those that expired.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use hashlink::{LinkedHashMap, LinkedHashSet};
use tokio::time::Instant;

use super::StoreKey;

/// What a record costs beyond its value, in the two indexes.
const OVERHEAD: usize = 256;

pub(super) struct Memory {
    /// The least recently used comes first.
    records: LinkedHashMap<StoreKey, Record>,
    expiries: BTreeSet<(Instant, StoreKey)>,
    capacity: usize,
    in_records: usize,
    reserved: usize,
    /// Has an entry only for an owner that holds something.
    holdings: HashMap<StoreKey, Holding>,
}

/// One owner's reservations, and the records that were made of earlier ones.
#[derive(Default)]
struct Holding {
    reserved: usize,
    in_records: usize,
    /// The oldest comes first.
    records: LinkedHashSet<StoreKey>,
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) value: Bytes,
    /// Whether the shared store took it too.
    pub(super) is_shared: bool,
    expires: Instant,
    owner: Option<StoreKey>,
}

impl Memory {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            records: LinkedHashMap::new(),
            expiries: BTreeSet::new(),
            capacity,
            in_records: 0,
            reserved: 0,
            holdings: HashMap::new(),
        }
    }

    pub(super) fn set_capacity(&mut self, capacity: usize, now: Instant) {
        self.capacity = capacity;
        self.make_room(0, now);
    }

    pub(super) fn get(&mut self, key: &StoreKey, now: Instant) -> Option<Record> {
        self.expire(now);
        self.records.to_back(key).cloned()
    }

    pub(super) fn put(
        &mut self,
        key: StoreKey,
        value: Bytes,
        owner: Option<StoreKey>,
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

    /// An owner's share is half of what the others have not reserved, so it always leaves as much
    /// as it takes. To stay within that, it gives up its own records before anyone else's.
    pub(super) fn reserve(&mut self, owner: StoreKey, bytes: usize, now: Instant) -> bool {
        let own = self.holdings.get(&owner).map_or(0, |it| it.reserved);
        let share = self.capacity.saturating_sub(self.reserved - own) / 2;
        let Some(for_records) = share.checked_sub(own.saturating_add(bytes)) else {
            return false;
        };
        while let Some(&oldest) = (self.holdings.get(&owner))
            .filter(|holding| holding.in_records > for_records)
            .and_then(|holding| holding.records.front())
        {
            self.remove(&oldest);
        }
        self.reserved += bytes;
        self.change_holding(Some(owner), |holding| holding.reserved += bytes);
        self.make_room(0, now);
        true
    }

    pub(super) fn release(&mut self, owner: StoreKey, bytes: usize) {
        self.reserved -= bytes;
        self.change_holding(Some(owner), |holding| holding.reserved -= bytes);
    }

    fn change_holding(&mut self, owner: Option<StoreKey>, change: impl FnOnce(&mut Holding)) {
        let Some(owner) = owner else { return };
        let holding = self.holdings.entry(owner).or_default();
        change(holding);
        if holding.reserved + holding.in_records == 0 {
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
        while let Some((&oldest, _)) = self.records.front() {
            if self.in_records <= for_records {
                break;
            }
            self.remove(&oldest);
        }
        true
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(_, key)) = self.expiries.first().filter(|(time, _)| *time <= now) {
            self.remove(&key);
        }
    }
}
