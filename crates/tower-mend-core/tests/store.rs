//! The store in memory.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use tower_mend_core::store::{Store, StoreKey};

const MINUTE: Duration = Duration::from_secs(60);

fn key(name: &str) -> StoreKey {
    StoreKey::new("test", [name.as_bytes()])
}

async fn put(store: &Store, name: &str, bytes: usize) {
    store
        .put(&key(name), Bytes::from(vec![0; bytes]), MINUTE)
        .await;
}

async fn has(store: &Store, name: &str) -> bool {
    store.get(&key(name)).await.unwrap().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_record_lasts_until_its_lifetime_ends_or_it_is_deleted() {
    let store = Store::new();
    put(&store, "a", 1).await;
    put(&store, "b", 1).await;
    put(&store, "c", 1).await;
    store.delete(&key("b")).await.unwrap();
    assert!(!has(&store, "b").await);

    sleep(MINUTE / 2).await;
    assert!(has(&store, "a").await);
    put(&store, "c", 1).await;
    sleep(MINUTE / 2).await;
    assert!(!has(&store, "a").await);
    assert!(has(&store, "c").await);
}

#[tokio::test]
async fn a_full_store_forgets_the_least_recently_used() {
    let store = Store::with_capacity(25_000);
    put(&store, "a", 10_000).await;
    put(&store, "b", 10_000).await;
    assert!(has(&store, "a").await);
    put(&store, "c", 10_000).await;
    put(&store, "too large", 30_000).await;
    for (name, is_kept) in [("a", true), ("b", false), ("c", true), ("too large", false)] {
        assert_eq!(has(&store, name).await, is_kept, "{name}");
    }
    store.set_capacity(15_000);
    assert!(!has(&store, "a").await && has(&store, "c").await);
}

#[tokio::test]
async fn an_owner_that_fills_the_store_loses_only_its_own_records() {
    let store = Store::with_capacity(50_000);
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|owner| store.owned_by(key(owner)));
    put(&ann, "ann's", 10_000).await;
    for number in 0..100 {
        put(&bob, &format!("bob's {number}"), 5_000).await;
        put(&eve, &format!("eve's {number}"), 5_000).await;
    }
    for name in ["ann's", "bob's 99", "eve's 99"] {
        assert!(has(&store, name).await, "{name}");
    }
    assert!(!has(&store, "bob's 0").await);
}

#[tokio::test]
async fn a_reservation_pushes_out_records_but_not_another_reservation() {
    let store = Store::with_capacity(24_000);
    put(&store, "a", 15_000).await;
    let [mut first, mut second] =
        ["ann", "bob"].map(|owner| store.owned_by(key(owner)).reservation());
    assert!(!first.grow_to(12_001));
    assert!(first.grow_to(12_000));
    assert!(!has(&store, "a").await);
    assert!(!second.grow_to(6_001));
    drop(first);
    assert!(second.grow_to(12_000));
}

#[test]
fn keys_differ_where_their_parts_are_split() {
    let of = |parts: [&str; 2]| StoreKey::new("test", parts.map(str::as_bytes));
    assert_ne!(of(["ab", "c"]), of(["a", "bc"]));
}
