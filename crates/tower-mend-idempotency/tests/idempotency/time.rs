//! Leases, waiting, expiry and capacity, on paused time.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt};
use tower_mend_idempotency::{ErrorKind, IdempotencyLayer, Key, Ledger, MemoryStore};

use crate::support::{DAY, SECOND, Shop, Then, kind};

fn ledger() -> Ledger {
    Ledger::new(MemoryStore::new())
}

#[tokio::test(start_paused = true)]
async fn a_live_tool_outlasts_its_lease() {
    let shop = Shop::new(ledger().lease(SECOND));
    let first = tokio::spawn(shop.order(Then::Take(SECOND * 100)));
    sleep(SECOND * 50).await;
    assert!(shop.ledger.unknown_run("order").await.unwrap().is_none());
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
    assert_eq!(first.await.unwrap().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_owners_lease_counts_and_not_the_readers() {
    let store = MemoryStore::new();
    let owner = Shop::new(Ledger::new(store.clone()).lease(SECOND * 60));
    let reader = Shop::new(Ledger::new(store).lease(SECOND));
    let _frozen = owner.frozen_order().await;
    let began = Instant::now();
    reader.unknown().await;
    assert_eq!(began.elapsed().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_gives_up_waiting() {
    let mut shop = Shop::new(ledger());
    shop.layer = shop.layer.longest_wait(SECOND * 3);
    let _frozen = shop.frozen_order().await;
    let began = Instant::now();
    assert_eq!(kind(shop.order(Then::Succeed).await), ErrorKind::InProgress);
    assert_eq!(began.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_tool_is_unknown() {
    let shop = Shop::new(ledger());
    assert!(
        tokio::spawn(shop.order(Then::Panic))
            .await
            .unwrap_err()
            .is_panic()
    );
    shop.unknown().await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_run_stays_unknown_for_years() {
    let shop = Shop::new(ledger());
    let _frozen = shop.frozen_order().await;
    sleep(DAY * 700).await;
    shop.unknown().await;
}

#[tokio::test(start_paused = true)]
async fn an_unknown_run_expires_only_on_request() {
    let shop = Shop::new(ledger().unknown_ttl(DAY));
    let _frozen = shop.frozen_order().await;
    sleep(DAY).await;
    shop.unknown().await;
    sleep(SECOND * 31).await;
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn extreme_durations_are_safe() {
    for time in [Duration::ZERO, Duration::MAX] {
        let mut shop = Shop::new(ledger().lease(time).ttl(time).unknown_ttl(time));
        shop.layer = shop.layer.longest_wait(time);
        assert_eq!(shop.order(Then::Take(SECOND)).await.unwrap(), 1);
        // Past the shortest life of a result.
        sleep(SECOND * 4).await;
        assert_eq!(
            shop.order(Then::Succeed).await.unwrap(),
            if time.is_zero() { 2 } else { 1 }
        );
    }
}

/// A tool with room for one call, which takes as many seconds as its key says.
fn one_at_a_time(ledger: &Ledger) -> tower_mend_idempotency::Idempotency<u32, u32> {
    let tool = ServiceBuilder::new()
        .concurrency_limit(1)
        .service_fn(|seconds| async move {
            sleep(SECOND * seconds).await;
            Ok::<_, BoxError>(seconds)
        });
    IdempotencyLayer::new(ledger.clone(), |key: &u32| {
        Ok(Key::new(key.to_string(), &())?)
    })
    .layer(tool)
}

#[tokio::test(start_paused = true)]
async fn a_call_cancelled_in_the_tools_queue_frees_its_key() {
    let mut tool = one_at_a_time(&ledger());
    tokio::spawn(tool.call(100));
    sleep(SECOND).await;
    timeout(SECOND * 60, tool.call(1)).await.unwrap_err();
    assert_eq!(tool.oneshot(1).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_lost_its_key_in_the_tools_queue_does_not_start() {
    let ledger = ledger();
    let mut tool = one_at_a_time(&ledger);
    tokio::spawn(tool.call(10));
    sleep(SECOND).await;
    let mut frozen = tool.call(1);
    timeout(SECOND, &mut frozen).await.unwrap_err();
    sleep(SECOND * 60).await;
    ledger
        .unknown_run("1")
        .await
        .unwrap()
        .unwrap()
        .settle_happened(&77)
        .await
        .unwrap();
    assert_eq!(frozen.await.unwrap(), 77);
}

#[tokio::test(start_paused = true)]
async fn a_full_memory_store_refuses_new_keys_and_forgets_none() {
    let shop = Shop::new(Ledger::new(MemoryStore::new().capacity(100_000)));
    let running = shop.frozen_order().await;
    for key in 0..2000 {
        if let Err(error) = shop.call(&key.to_string(), "{}", Then::Succeed).await {
            assert_eq!(error.kind(), ErrorKind::Store);
        }
    }
    let admitted = shop.runs();
    assert!((100..400).contains(&admitted), "{admitted}");
    assert_eq!(running.await.unwrap(), 1);
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
    assert_eq!(shop.call("0", "{}", Then::Succeed).await.unwrap(), 2);

    sleep(DAY).await;
    assert_eq!(
        shop.call("1999", "{}", Then::Succeed).await.unwrap(),
        admitted + 1
    );
}

#[tokio::test(start_paused = true)]
async fn a_million_keys_stay_within_the_default_capacity() {
    use tower_mend_idempotency::Store;
    let (store, record) = (MemoryStore::new(), "r".repeat(200));
    let mut kept = 0;
    for key in 0..1_000_000 {
        kept += usize::from(
            store
                .swap(&key.to_string(), None, Some(&record), None)
                .await
                .is_ok(),
        );
    }
    assert!(kept > 100_000 && kept * record.len() < 64 << 20, "{kept}");
    assert!(store.read("0").await.unwrap().is_some());
}
