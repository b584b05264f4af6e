//! The records that one replica holds. It spawns nothing, so each use drops those that expired.

use std::collections::BTreeSet;

use bytes::Bytes;
use hashlink::LinkedHashMap;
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
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) value: Bytes,
    /// Whether the shared store took it too.
    pub(super) is_shared: bool,
    expires: Instant,
}

impl Memory {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            records: LinkedHashMap::new(),
            expiries: BTreeSet::new(),
            capacity,
            in_records: 0,
            reserved: 0,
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

    pub(super) fn put(&mut self, key: StoreKey, value: Bytes, expires: Instant, now: Instant) {
        self.remove(&key);
        let cost = value.len() + OVERHEAD;
        if self.make_room(cost, now) {
            self.in_records += cost;
            self.expiries.insert((expires, key));
            let record = Record {
                value,
                is_shared: false,
                expires,
            };
            self.records.insert(key, record);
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
            self.in_records -= record.value.len() + OVERHEAD;
        }
    }

    pub(super) fn reserve(&mut self, bytes: usize, now: Instant) -> bool {
        let has_room = self.make_room(bytes, now);
        if has_room {
            self.reserved += bytes;
        }
        has_room
    }

    pub(super) fn release(&mut self, bytes: usize) {
        self.reserved -= bytes;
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
