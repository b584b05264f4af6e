//! What each replica has spent of a rate limit, and which replicas are running.

use std::collections::VecDeque;
use std::time::Duration;

use hashlink::LruCache;
use tokio::time::Instant;
use tower_mend_core::replicas::Spend;

use crate::mailbox::{CAPACITY, Subject};

/// How often a replica says that it is running.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A replica that has been silent for this long has stopped.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// Rate limits are by the minute, so older spending no longer counts.
const RELEVANT_FOR: Duration = Duration::from_secs(60);
/// Spending that is received within this time is kept as one sum.
const SUMMED_OVER: Duration = Duration::from_secs(1);

pub(crate) struct Spending {
    /// What this replica has spent since it last wrote to Redis.
    unsent: LruCache<Subject, Spend>,
    /// What other replicas have spent, by the subject's keyed hash, oldest first, until a call
    /// takes it.
    received: LruCache<String, VecDeque<Sum>>,
    /// When each other replica was last heard.
    peers: LruCache<String, Instant>,
    last_heartbeat: Option<Instant>,
}

struct Sum {
    first: Instant,
    last: Instant,
    spend: Spend,
}

impl Spending {
    pub(crate) fn new() -> Self {
        Self {
            unsent: LruCache::new(CAPACITY),
            received: LruCache::new(CAPACITY),
            peers: LruCache::new(CAPACITY),
            last_heartbeat: None,
        }
    }

    pub(crate) fn add_own(&mut self, subject: Subject, spend: Spend) {
        let earlier = self.unsent.remove(&subject).unwrap_or_default();
        self.unsent.insert(subject, plus(earlier, spend));
    }

    pub(crate) fn take_unsent(&mut self) -> impl Iterator<Item = (Subject, Spend)> {
        self.unsent.drain()
    }

    /// Whether it is time to say again that this replica is running. If so, that counts as done.
    pub(crate) fn take_heartbeat(&mut self, now: Instant) -> bool {
        let is_due = self
            .last_heartbeat
            .is_none_or(|last| now >= last + HEARTBEAT);
        if is_due {
            self.last_heartbeat = Some(now);
        }
        is_due
    }

    pub(crate) fn add_peer(&mut self, replica: String, at: Instant) {
        self.peers.insert(replica, at);
    }

    pub(crate) fn add_received(&mut self, name: String, at: Instant, spend: Spend) {
        let mut sums = self.received.remove(&name).unwrap_or_default();
        match sums.back_mut() {
            Some(sum) if at < sum.first + SUMMED_OVER => {
                (sum.last, sum.spend) = (sum.last.max(at), plus(sum.spend, spend));
            }
            _ => sums.push_back(Sum {
                first: at,
                last: at,
                spend,
            }),
        }
        sums.retain(|sum| at < sum.last + RELEVANT_FOR);
        self.received.insert(name, sums);
    }

    pub(crate) fn take_received(&mut self, name: &str) -> Vec<(Instant, Spend)> {
        let sums = self.received.remove(name).unwrap_or_default();
        sums.into_iter().map(|sum| (sum.last, sum.spend)).collect()
    }

    /// Forgets the replicas that have stopped, and spending that no longer counts.
    pub(crate) fn sweep(&mut self, now: Instant) {
        // Both tables have their oldest entry first.
        while (self.peers.iter().next()).is_some_and(|(_, heard)| now > *heard + PEER_TIMEOUT) {
            self.peers.remove_lru();
        }
        let is_old = |sum: &Sum| now > sum.last + RELEVANT_FOR;
        while (self.received.iter().next()).is_some_and(|(_, sums)| sums.back().is_none_or(is_old))
        {
            self.received.remove_lru();
        }
    }

    /// How many other replicas are running. While Redis is down, it is how many there last were.
    pub(crate) fn peers(&self) -> usize {
        self.peers.len()
    }
}

fn plus(a: Spend, b: Spend) -> Spend {
    std::array::from_fn(|index| a[index].saturating_add(b[index]))
}
