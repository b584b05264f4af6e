//! A store that is slow, down or loses its replies, and calls that are cancelled anywhere.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tower_mend_idempotency::{Entry, ErrorKind, Ledger, MemoryStore, Store};

use crate::support::{DAY, SECOND, Shop, Then, kind};

const MS: Duration = Duration::from_millis(1);

#[derive(Clone)]
enum Health {
    Slow(Duration),
    Down,
    LosesOneWriteReply,
    Erratic(SmallRng),
}

#[derive(Clone)]
struct Unreliable {
    store: MemoryStore,
    health: Arc<Mutex<Health>>,
}

impl Unreliable {
    fn shop(health: Health) -> (Self, Shop) {
        let store = Self {
            store: MemoryStore::new(),
            health: Arc::new(Mutex::new(health)),
        };
        (store.clone(), Shop::new(Ledger::new(store)))
    }

    fn set(&self, health: Health) {
        *self.health.lock().unwrap() = health;
    }

    /// One way of the trip to the store.
    async fn travel(&self, is_write_reply: bool) -> Result<(), BoxError> {
        let (delay, lost) = match &mut *self.health.lock().unwrap() {
            Health::Slow(delay) => (*delay, false),
            Health::Down => (MS, true),
            health @ Health::LosesOneWriteReply if is_write_reply => {
                *health = Health::Slow(MS);
                (MS, true)
            }
            Health::LosesOneWriteReply => (MS, false),
            Health::Erratic(rng) => (
                MS * rng.random_range(0u32..300),
                rng.random_range(0u8..10) == 0,
            ),
        };
        sleep(delay).await;
        if lost {
            Err("connection reset".into())
        } else {
            Ok(())
        }
    }
}

impl Store for Unreliable {
    async fn read(&self, key: &str) -> Result<Option<Entry>, BoxError> {
        self.travel(false).await?;
        let entry = self.store.read(key).await;
        self.travel(false).await.and(entry)
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&str>,
        new: Option<&str>,
        ttl: Option<Duration>,
    ) -> Result<bool, BoxError> {
        self.travel(false).await?;
        let swapped = self.store.swap(key, old, new, ttl).await;
        self.travel(true).await.and(swapped)
    }
}

#[tokio::test(start_paused = true)]
async fn the_tool_does_not_run_when_the_store_is_down_or_hangs() {
    for health in [Health::Down, Health::Slow(DAY)] {
        let (_, shop) = Unreliable::shop(health);
        assert_eq!(kind(shop.order(Then::Succeed).await), ErrorKind::Store);
        assert_eq!(shop.runs(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_reply_was_lost_is_taken_back() {
    let (_, shop) = Unreliable::shop(Health::LosesOneWriteReply);
    assert_eq!(kind(shop.order(Then::Succeed).await), ErrorKind::Store);
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_result_whose_reply_was_lost_is_no_conflict() {
    let (store, shop) = Unreliable::shop(Health::Slow(MS));
    let order = shop.frozen_order().await;
    store.set(Health::LosesOneWriteReply);
    assert_eq!(order.await.unwrap(), 1);
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_result_is_saved_after_a_short_outage_even_if_the_caller_has_left() {
    let (store, shop) = Unreliable::shop(Health::Slow(MS));
    let order = shop.frozen_order().await;
    store.set(Health::Down);
    timeout(SECOND * 5, order).await.unwrap_err();
    store.set(Health::Slow(MS));
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn in_a_long_outage_the_caller_gets_the_result_and_duplicates_get_unknown() {
    let (store, shop) = Unreliable::shop(Health::Slow(MS));
    let order = tokio::spawn(shop.order(Then::Take(SECOND * 100)));
    sleep(SECOND).await;
    store.set(Health::Down);
    assert_eq!(order.await.unwrap().unwrap(), 1);
    store.set(Health::Slow(MS));
    shop.unknown().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_cancelled_at_any_moment_is_unknown_only_if_its_tool_was_running() {
    let mut seen = Vec::new();
    for moment in 0..160 {
        let (_, shop) = Unreliable::shop(Health::Slow(MS * 10));
        let _ = timeout(MS * moment, shop.order(Then::Take(MS * 50))).await;
        let started = shop.runs() == 1;
        let repeat = shop
            .order(Then::Succeed)
            .await
            .map_err(|error| error.kind());
        assert_eq!(shop.runs(), 1, "cancelled after {moment} ms");
        seen.push((started, repeat));
    }
    seen.dedup();
    assert_eq!(
        seen,
        [
            (false, Ok(1)),
            (true, Err(ErrorKind::Unknown)),
            (true, Ok(1))
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_twice_under_random_faults_and_cancellations() {
    let mut answers = 0;
    for seed in 0..300 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (store, _) = Unreliable::shop(Health::Erratic(rng.fork()));
        let shop = Shop::new(Ledger::new(store).lease(MS * rng.random_range(100..5000)));
        let calls = (0..12).map(|_| {
            let [start, patience, work] = [(); 3].map(|()| MS * rng.random_range(0u32..5000));
            let order = shop.order(Then::Take(work));
            async move {
                sleep(start).await;
                timeout(patience, order).await
            }
        });
        for run in join_all(calls).await.into_iter().flatten().flatten() {
            assert_eq!(run, 1, "seed {seed}");
            answers += 1;
        }
        assert!(shop.runs() <= 1, "seed {seed}");
    }
    assert!(
        answers > 100,
        "too few calls succeeded to show anything: {answers}"
    );
}
