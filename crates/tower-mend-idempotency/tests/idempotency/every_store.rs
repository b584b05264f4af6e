//! One suite, run against each store. Real stores keep real time, so these tests wait for things
//! to lapse, and never depend on being quick.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_mend_idempotency::{ErrorKind, Ledger, MemoryStore, Store};

use crate::support::{DAY, Declined, SECOND, Shop, Then, kind};

const SHORTEST_TTL: Duration = Duration::from_secs(3);
const BRIEF: Duration = Duration::from_millis(100);

async fn concurrent_duplicates_share_one_run(store: impl Store) {
    let shop = Shop::new(Ledger::new(store));
    let calls = (0..100).map(|_| tokio::spawn(shop.order(Then::Take(BRIEF))));
    for result in join_all(calls).await {
        assert_eq!(result.unwrap().unwrap(), 1);
    }
    assert_eq!(shop.runs(), 1);
}

async fn waiting_duplicates_find_the_result_however_short_its_life(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).ttl(Duration::ZERO));
    let calls = (0..10).map(|_| shop.order(Then::Take(BRIEF)));
    for result in join_all(calls).await {
        assert_eq!(result.unwrap(), 1);
    }
}

async fn other_arguments_under_one_key_are_an_error(store: impl Store) {
    let shop = Shop::new(Ledger::new(store));
    shop.call("k", r#"{"a":1,"b":2}"#, Then::Succeed)
        .await
        .unwrap();
    assert_eq!(
        shop.call("k", r#"{ "b": 2, "a": 1 }"#, Then::Succeed)
            .await
            .unwrap(),
        1
    );
    assert_eq!(
        kind(shop.call("k", r#"{"a":2,"b":1}"#, Then::Succeed).await),
        ErrorKind::Mismatch
    );
    assert_eq!(shop.runs(), 1);
}

async fn names_are_only_text(store: impl Store) {
    let shop = Shop::new(Ledger::new(store));
    let names = [
        "a", "A", "a ", "a\0", "a\0b", "1", "1.0", "%", "*", "'; --", "\r\nPING", "注文",
    ];
    for _ in 0..2 {
        for (name, run) in names.into_iter().zip(1..) {
            assert_eq!(
                shop.call(name, "{}", Then::Succeed).await.unwrap(),
                run,
                "{name:?}"
            );
        }
    }
}

async fn an_error_that_means_nothing_happened_frees_the_key(store: impl Store) {
    let shop = Shop::new(Ledger::new(store));
    let error = shop.order(Then::Decline).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Tool);
    assert!(error.into_source().unwrap().is::<Declined>());
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 2);
}

async fn any_other_error_is_unknown_until_settled(store: impl Store) {
    let shop = Shop::new(Ledger::new(store));
    let error = shop.order(Then::TimeOut).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unknown);
    assert_eq!(error.into_source().unwrap().to_string(), "timed out");

    shop.unknown().await.settle_happened(&77).await.unwrap();
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 77);
    assert!(shop.ledger.unknown_run("order").await.unwrap().is_none());
    assert_eq!(shop.runs(), 1);
}

async fn a_cancelled_run_is_unknown_without_waiting_for_its_lease(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).lease(DAY));
    drop(shop.frozen_order().await);
    assert_eq!(shop.unknown().await.name(), "order");

    let run = shop.ledger.unknown_run("order").await.unwrap().unwrap();
    run.settle_nothing_happened().await.unwrap();
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 2);
}

async fn a_late_result_resolves_a_lapsed_run(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).lease(BRIEF));
    let frozen = shop.frozen_order().await;
    let run = shop.unknown().await;
    assert_eq!(frozen.await.unwrap(), 1);
    assert_eq!(
        kind(run.settle_nothing_happened().await),
        ErrorKind::AlreadySettled
    );
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
}

async fn a_stale_owner_cannot_overwrite_a_settled_record(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).lease(BRIEF));
    let frozen = shop.frozen_order().await;
    shop.unknown().await.settle_happened(&77).await.unwrap();
    assert_eq!(kind(frozen.await), ErrorKind::Superseded);
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 77);
}

async fn a_stale_owner_cannot_overwrite_a_new_claim(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).lease(BRIEF));
    let first = shop.frozen_order().await;
    shop.unknown()
        .await
        .settle_nothing_happened()
        .await
        .unwrap();
    let second = shop.frozen_order().await;
    assert_eq!(kind(first.await), ErrorKind::Superseded);
    assert_eq!(second.await.unwrap(), 2);
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 2);
}

async fn a_run_wrongly_written_off_still_prevents_a_repeat(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).lease(BRIEF));
    let frozen = shop.frozen_order().await;
    shop.unknown()
        .await
        .settle_nothing_happened()
        .await
        .unwrap();
    assert_eq!(frozen.await.unwrap(), 1);
    assert_eq!(shop.order(Then::Succeed).await.unwrap(), 1);
}

async fn a_finding_about_one_run_cannot_settle_the_next(store: impl Store) {
    let shop = Shop::new(Ledger::new(store));
    shop.order(Then::TimeOut).await.unwrap_err();
    let first = shop.unknown().await;
    first.settle_nothing_happened().await.unwrap();
    shop.order(Then::TimeOut).await.unwrap_err();
    assert_eq!(
        kind(first.settle_nothing_happened().await),
        ErrorKind::AlreadySettled
    );
    shop.unknown().await;
}

async fn results_expire_and_unknown_runs_do_not(store: impl Store) {
    let shop = Shop::new(Ledger::new(store).ttl(SHORTEST_TTL));
    shop.order(Then::TimeOut).await.unwrap_err();
    assert_eq!(shop.call("done", "1", Then::Succeed).await.unwrap(), 2);
    sleep(SHORTEST_TTL + BRIEF).await;
    assert_eq!(shop.call("done", "2", Then::Succeed).await.unwrap(), 3);
    shop.unknown().await;
}

async fn a_swap_needs_the_exact_record_and_restarts_its_life(store: impl Store) {
    assert!(!store.swap("k", Some(""), Some("a"), None).await.unwrap());
    assert!(
        store
            .swap("k", None, Some("a"), Some(Duration::MAX))
            .await
            .unwrap()
    );
    assert!(!store.swap("k", None, Some("b"), None).await.unwrap());
    assert!(!store.swap("k", Some("A"), None, None).await.unwrap());
    sleep(BRIEF).await;
    assert!(store.read("k").await.unwrap().unwrap().age() >= BRIEF / 2);

    let before = std::time::Instant::now();
    assert!(store.swap("k", Some("a"), Some("b"), None).await.unwrap());
    let entry = store.read("k").await.unwrap().unwrap();
    assert_eq!(entry.record(), "b");
    assert!(entry.age() <= before.elapsed() + BRIEF / 10);
    assert!(store.swap("k", Some("b"), None, None).await.unwrap());
    assert!(store.read("k").await.unwrap().is_none());
}

async fn a_caller_that_is_no_longer_polled_holds_up_nobody(store: impl Store) {
    let mut frozen = [(); 3].map(|()| Box::pin(store.read("k")));
    for read in &mut frozen {
        let _ = read.now_or_never();
    }
    let swap = timeout(SECOND * 60, store.swap("k", None, Some("a"), None));
    assert!(swap.await.unwrap().unwrap());
}

macro_rules! on_every_store {
    ($($test:ident)*) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn memory() {
                super::$test(super::MemoryStore::new()).await;
            }

            #[cfg(feature = "sqlite")]
            #[tokio::test]
            async fn sqlite() {
                let directory = tempfile::tempdir().unwrap();
                let store = tower_mend_idempotency::SqliteStore::open(directory.path().join("db"));
                super::$test(store.await.unwrap()).await;
            }

            #[cfg(feature = "redis")]
            #[tokio::test]
            #[ignore = "needs Redis"]
            async fn redis() {
                use crate::support::redis;
                super::$test(redis::store(&redis::fresh_prefix()).await).await;
            }
        }
    )*};
}

on_every_store! {
    concurrent_duplicates_share_one_run
    waiting_duplicates_find_the_result_however_short_its_life
    other_arguments_under_one_key_are_an_error
    names_are_only_text
    an_error_that_means_nothing_happened_frees_the_key
    any_other_error_is_unknown_until_settled
    a_cancelled_run_is_unknown_without_waiting_for_its_lease
    a_late_result_resolves_a_lapsed_run
    a_stale_owner_cannot_overwrite_a_settled_record
    a_stale_owner_cannot_overwrite_a_new_claim
    a_run_wrongly_written_off_still_prevents_a_repeat
    a_finding_about_one_run_cannot_settle_the_next
    results_expire_and_unknown_runs_do_not
    a_swap_needs_the_exact_record_and_restarts_its_life
    a_caller_that_is_no_longer_polled_holds_up_nobody
}
