//! What one replica of a service tells the others, and hears from them.
//!
//! The layers' own tables stay the truth. A layer publishes a fact when it changes an entry, and
//! asks for new facts before it reads one. Neither does any I/O: that is the [`Exchange`]'s business.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::call::CallState;
use crate::failure::FailureKind;
use crate::store::Store;

/// The link to the other replicas of a service, with which a stack shares its rate limits,
/// pauses, circuits and stored responses. The `tower-mend-redis` crate makes one.
#[derive(Clone)]
pub struct Replicas(Arc<dyn Exchange>);

/// Carries facts between replicas. A subject may hold a key, so it must never be kept or sent.
pub trait Exchange: Send + Sync + 'static {
    /// Tells the other replicas, some time soon.
    fn publish(&self, topic: Topic, subject: &[u8], fact: Fact);
    /// Whether any fact on `topic` is waiting. Every call asks, so this takes no lock.
    fn has_facts(&self, topic: Topic) -> bool;
    /// What another replica last said of `subject`. Each fact is given once.
    fn take_fact(&self, topic: Topic, subject: &[u8]) -> Option<Fact>;
    /// Tells the other replicas what this one has just spent of the rate limit of `subject`.
    fn publish_spend(&self, subject: &[u8], spend: Spend);
    /// What the others have spent of that limit since the last time this was asked, and when.
    fn take_spends(&self, subject: &[u8]) -> Vec<(Instant, Spend)>;
    /// How many other replicas are running.
    fn peers(&self) -> usize;
    /// The store that all replicas see.
    fn store(&self) -> &Store;
}

/// Requests, all tokens, input tokens and output tokens.
pub type Spend = [u32; 4];

/// The table that a fact belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The shared pauses.
    Pause,
    /// The routes' circuits.
    Circuit,
    /// The ids of the responses that a replica keeps in its provider's place, which are
    /// unavailable at that provider.
    KeptId,
}

/// What a replica has found out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// A pause began or a circuit opened, for this cause and this much longer.
    Unavailable(FailureKind, Duration),
    /// A probe succeeded.
    Available,
}

/// The link that `exchange` provides.
pub fn over(exchange: Arc<dyn Exchange>) -> Replicas {
    Replicas(exchange)
}

impl Replicas {
    /// The store that all replicas see, for `ResumableLayer::store`.
    pub fn store(&self) -> Store {
        self.0.store().clone()
    }
}

crate::opaque_debug!(Replicas);

impl CallState {
    /// Tells the other replicas, if there are any.
    pub fn publish(&self, topic: Topic, subject: impl Hash, fact: Fact) {
        if let Some(Replicas(exchange)) = self.replicas() {
            exchange.publish(topic, &bytes_of(subject), fact);
        }
    }

    /// Whether another replica has said anything on `topic` that no call has taken.
    #[inline]
    pub fn has_facts(&self, topic: Topic) -> bool {
        self.replicas().is_some_and(|link| link.0.has_facts(topic))
    }

    /// What another replica last said of `subject`, for the caller to put in its table.
    pub fn take_fact(&self, topic: Topic, subject: impl Hash) -> Option<Fact> {
        let Replicas(exchange) = self.replicas().filter(|_| self.has_facts(topic))?;
        exchange.take_fact(topic, &bytes_of(subject))
    }

    /// See [`Exchange::publish_spend`].
    pub fn publish_spend(&self, subject: impl Hash, spend: Spend) {
        if let Some(Replicas(exchange)) = self.replicas() {
            exchange.publish_spend(&bytes_of(subject), spend);
        }
    }

    /// See [`Exchange::take_spends`].
    pub fn take_spends(&self, subject: impl Hash) -> Vec<(Instant, Spend)> {
        let take = |link: &Replicas| link.0.take_spends(&bytes_of(subject));
        self.replicas().map(take).unwrap_or_default()
    }

    /// The store that all replicas see, if there are any.
    pub fn shared_store(&self) -> Option<&Store> {
        self.replicas().map(|link| link.0.store())
    }

    /// How many other replicas are running.
    pub fn peers(&self) -> usize {
        self.replicas().map_or(0, |link| link.0.peers())
    }
}

fn bytes_of(subject: impl Hash) -> Vec<u8> {
    struct Collector(Vec<u8>);

    impl Hasher for Collector {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }

        fn finish(&self) -> u64 {
            0
        }
    }

    let mut collector = Collector(Vec::new());
    subject.hash(&mut collector);
    collector.0
}
