//! Records outlive a release in Redis. The fixtures and their keys are never written again.

use std::time::Duration;

use serde_json::json;
use tower_mend::{MendLayer, Store};
use tower_mend_core::store::StoreKey;

use crate::support::{Trouble, World, after, post, user};

const RESPONSE: &str = include_str!("response-v1.json");
const ITEM: &str = include_str!("item-v1.json");

async fn world_with(response: &str, item: &str) -> World {
    let store = Store::new();
    let caller = b"key\0\0\0\0\0\0\0\0\x0bcallers-key";
    for (kind, id, record) in [
        ("response", "resp_first", response),
        ("response item", "msg_first", item),
    ] {
        let key = StoreKey::new(kind, [b"provider.test".as_slice(), caller, id.as_bytes()]);
        store
            .put(&key, record.to_owned().into(), Duration::from_secs(60))
            .await;
    }
    let mut world = World::new(Trouble::Cut);
    world.restart(MendLayer::new().continuation(|it| it.store(store)));
    world
}

fn naming_requests() -> [serde_json::Value; 2] {
    let reference = json!({"type": "item_reference", "id": "msg_first"});
    [
        after("resp_first", "Two?"),
        json!({"input": [user("One?"), reference, user("Two?")]}),
    ]
}

#[tokio::test(start_paused = true)]
async fn version_1_records_open() {
    let world = world_with(RESPONSE, ITEM).await;
    for body in naming_requests() {
        world.ask(body).await;
        assert_eq!(world.last_read(), ["One?", "The tide is in.", "Two?"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_version_is_named_as_such() {
    let later = |record: &str| record.replace(r#""version":1"#, r#""version":2"#);
    let world = world_with(&later(RESPONSE), &later(ITEM)).await;
    for body in naming_requests() {
        let seen = world.send(post(body)).await;
        assert!(seen.failed().to_string().contains("later version"));
    }
}
