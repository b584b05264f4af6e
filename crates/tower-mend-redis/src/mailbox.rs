//! The facts on their way out and in. Calls and the driver meet only here.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hashlink::LruCache;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower_mend_core::call::lock;
use tower_mend_core::replicas::{Exchange, Fact, Spend, Topic};
use tower_mend_core::store::Store;

use crate::crypto::{hex, hmac_sha256, sha256};
use crate::message::{Message, Payload};
use crate::spending::Spending;

/// The most facts on one topic that are kept, in each direction.
pub(crate) const CAPACITY: usize = 10_000;
/// How long the fact that a route has recovered is kept. A replica that makes no call there for
/// so long finds out by its own probe.
const RECOVERY_LIFETIME: Duration = Duration::from_secs(300);
const TOPICS: [Topic; 3] = [Topic::Pause, Topic::Circuit, Topic::KeptId];

/// A plain hash of a subject. It stays in this process, and outlives a change of secret.
pub(crate) type Subject = [u8; 32];

pub(crate) struct Mailbox {
    store: Store,
    replica: String,
    state: Mutex<State>,
    has_facts: [AtomicBool; TOPICS.len()],
    pub(crate) has_unsent: Notify,
}

struct State {
    secret: String,
    topics: [Facts; TOPICS.len()],
    spending: Spending,
}

/// The facts on one topic.
struct Facts {
    /// What this replica has found out, and not yet written.
    unsent: LruCache<Subject, Dated>,
    /// What it has written, by name, to be written again if Redis loses it.
    sent: LruCache<String, (Subject, Dated)>,
    /// What other replicas have written, by name, until a call asks for it.
    received: LruCache<String, Dated>,
}

/// A fact, and how old it was at some time.
#[derive(Clone)]
struct Dated {
    fact: Fact,
    age: Duration,
    at: Instant,
}

impl Dated {
    fn new(fact: Fact, age: Duration) -> Self {
        let at = Instant::now();
        Self { fact, age, at }
    }

    /// The fact as it stands now, unless it has run out.
    fn current(&self) -> Option<Fact> {
        let age = self.age.saturating_add(self.at.elapsed());
        match self.fact {
            Fact::Unavailable(cause, length) => {
                (age < length).then(|| Fact::Unavailable(cause, length - age))
            }
            Fact::Available if age > RECOVERY_LIFETIME => None,
            _ => Some(self.fact.clone()),
        }
    }
}

impl Mailbox {
    pub(crate) fn new(replica: String, secret: String, store: Store) -> Self {
        let topics = TOPICS.map(|_| Facts {
            unsent: LruCache::new(CAPACITY),
            sent: LruCache::new(CAPACITY),
            received: LruCache::new(CAPACITY),
        });
        Self {
            store,
            replica,
            state: Mutex::new(State {
                secret,
                topics,
                spending: Spending::new(),
            }),
            has_facts: Default::default(),
            has_unsent: Notify::new(),
        }
    }

    pub(crate) fn secret(&self) -> String {
        lock(&self.state).secret.clone()
    }

    /// Takes on the secret that the other replicas use. Facts under the old one are of no use.
    pub(crate) fn set_secret(&self, secret: String) {
        lock(&self.state).secret = secret;
        for topic in TOPICS {
            self.with_facts(topic, |facts, _| facts.received.clear());
        }
    }

    /// Takes the messages to write.
    pub(crate) fn take_unsent(&self) -> Vec<Message> {
        let message = |name, payload| Message {
            from: self.replica.clone(),
            name,
            payload,
        };
        let mut messages = Vec::new();
        for topic in TOPICS {
            self.with_facts(topic, |facts, secret| {
                for (subject, dated) in facts.unsent.drain() {
                    let (name, Some(fact)) = (name(secret, &subject), dated.current()) else {
                        continue;
                    };
                    // A recovery is not kept for resending, since it could then end a newer outage.
                    match fact {
                        Fact::Available => facts.sent.remove(&name),
                        _ => facts.sent.insert(name.clone(), (subject, dated)),
                    };
                    messages.push(message(name, Payload::of(topic, fact)));
                }
            });
        }
        let State {
            secret, spending, ..
        } = &mut *lock(&self.state);
        for (subject, amounts) in spending.take_unsent() {
            messages.push(message(name(secret, &subject), Payload::Spent { amounts }));
        }
        if spending.take_heartbeat(Instant::now()) {
            messages.push(message(String::new(), Payload::Running));
        }
        messages
    }

    /// Queues again the facts that this replica has written, and that no other has superseded.
    pub(crate) fn resend(&self) {
        for topic in TOPICS {
            self.with_facts(topic, |facts, _| {
                for (_, (subject, dated)) in facts.sent.drain() {
                    if !facts.unsent.contains_key(&subject) {
                        facts.unsent.insert(subject, dated);
                    }
                }
            });
        }
        self.has_unsent.notify_one();
    }

    /// Files a message that was written `age` ago. The last one on a subject stands.
    pub(crate) fn receive(&self, message: Message, age: Duration) {
        let Some((topic, fact)) = message.fact() else {
            return self.receive_spending(message, age);
        };
        self.with_facts(topic, |facts, _| {
            if message.from == self.replica {
                facts.received.remove(&message.name);
            } else {
                facts.sent.remove(&message.name);
                facts.received.insert(message.name, Dated::new(fact, age));
            }
        });
    }

    fn receive_spending(&self, message: Message, age: Duration) {
        let written = Instant::now().checked_sub(age);
        let Some(written) = written.filter(|_| message.from != self.replica) else {
            return;
        };
        let spending = &mut lock(&self.state).spending;
        match message.payload {
            Payload::Spent { amounts } => spending.add_received(message.name, written, amounts),
            Payload::Running => spending.add_peer(message.from, written),
            _ => {}
        }
    }

    /// Drops the facts that have expired, so that calls stop looking for them.
    pub(crate) fn sweep(&self) {
        lock(&self.state).spending.sweep(Instant::now());
        for topic in [Topic::Pause, Topic::Circuit] {
            self.with_facts(topic, |facts, _| {
                facts.received.retain(|_, dated| dated.current().is_some());
            });
        }
    }

    fn with_facts<T>(&self, topic: Topic, action: impl FnOnce(&mut Facts, &str) -> T) -> T {
        let State { secret, topics, .. } = &mut *lock(&self.state);
        let facts = &mut topics[topic as usize];
        let result = action(facts, secret);
        self.has_facts[topic as usize].store(!facts.received.is_empty(), Ordering::Release);
        result
    }
}

impl Exchange for Mailbox {
    fn store(&self) -> &Store {
        &self.store
    }

    fn publish(&self, topic: Topic, subject: &[u8], fact: Fact) {
        let (subject, dated) = (sha256(subject), Dated::new(fact, Duration::ZERO));
        self.with_facts(topic, |facts, _| facts.unsent.insert(subject, dated));
        self.has_unsent.notify_one();
    }

    fn has_facts(&self, topic: Topic) -> bool {
        self.has_facts[topic as usize].load(Ordering::Acquire)
    }

    fn take_fact(&self, topic: Topic, subject: &[u8]) -> Option<Fact> {
        let subject = sha256(subject);
        self.with_facts(topic, |facts, secret| {
            let received = facts.received.remove(&name(secret, &subject))?;
            // A fact of this replica's that is still unsent is newer than the one received.
            received
                .current()
                .filter(|_| !facts.unsent.contains_key(&subject))
        })
    }

    fn publish_spend(&self, subject: &[u8], spend: Spend) {
        let subject = sha256(subject);
        lock(&self.state).spending.add_own(subject, spend);
        self.has_unsent.notify_one();
    }

    fn take_spends(&self, subject: &[u8]) -> Vec<(Instant, Spend)> {
        let name = name(&self.secret(), &sha256(subject));
        lock(&self.state).spending.take_received(&name)
    }

    fn peers(&self) -> usize {
        lock(&self.state).spending.peers()
    }
}

/// What a subject is called in Redis.
fn name(secret: &str, subject: &Subject) -> String {
    hex(hmac_sha256(secret.as_bytes(), subject).as_ref())
}

#[cfg(test)]
mod tests {
    use tower_mend_core::api::FailureKind;

    use super::*;

    fn pause(seconds: u64) -> Fact {
        Fact::Unavailable(FailureKind::RateLimited, Duration::from_secs(seconds))
    }

    fn pair() -> [Mailbox; 2] {
        ["a", "b"].map(|replica| Mailbox::new(replica.into(), "secret".into(), Store::new()))
    }

    fn carry(from: &Mailbox, to: &Mailbox, age: u64) {
        for message in from.take_unsent() {
            let written = serde_json::to_string(&message).unwrap();
            to.receive(
                serde_json::from_str(&written).unwrap(),
                Duration::from_secs(age),
            );
        }
    }

    /// Replicas of different releases must agree on it.
    #[test]
    fn a_name_is_the_hmac_of_the_subjects_hash() {
        let expected = "d4bc7646bb98f55c9efaabacd962c926e36f4acbe2603b31e38b8ac008cfbba7";
        assert_eq!(name("secret", &sha256(b"key")), expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fact_ages_on_its_way_and_is_given_once() {
        let [a, b] = pair();
        a.publish(Topic::Pause, b"key", pause(60));
        tokio::time::advance(Duration::from_secs(10)).await;
        carry(&a, &b, 20);
        assert!(b.has_facts(Topic::Pause) && !b.has_facts(Topic::Circuit));
        assert_eq!(b.take_fact(Topic::Pause, b"another"), None);
        assert_eq!(b.take_fact(Topic::Pause, b"key"), Some(pause(30)));
        assert!(!b.has_facts(Topic::Pause));
    }

    #[tokio::test(start_paused = true)]
    async fn a_fact_that_has_expired_is_swept() {
        let [a, b] = pair();
        a.publish(Topic::Circuit, b"route", pause(5));
        carry(&a, &b, 5);
        b.sweep();
        assert!(!b.has_facts(Topic::Circuit));
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_still_stands_is_sent_again() {
        let [a, b] = pair();
        a.publish(Topic::Pause, b"ended", pause(60));
        a.publish(Topic::Pause, b"standing", pause(60));
        carry(&a, &b, 0);
        b.publish(Topic::Pause, b"ended", Fact::Available);
        carry(&b, &a, 0);
        let [_, late] = pair();
        for mailbox in [&a, &late] {
            mailbox.set_secret("another".into());
        }
        a.resend();
        carry(&a, &late, 0);
        assert_eq!(late.take_fact(Topic::Pause, b"ended"), None);
        assert_eq!(late.take_fact(Topic::Pause, b"standing"), Some(pause(60)));
    }
}
