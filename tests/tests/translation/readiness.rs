//! Healthy calls show what a backup could not carry, and nothing is sent to find that out.

use std::time::Duration;

use serde_json::{Value, json};
use tests::calls::see;
use tokio::time::sleep;
use tower_mend::{Mend, MendLayer};
use tower_mend_test::Api::{Anthropic, Chat, Responses};
use tower_mend_test::Step;

use crate::support::*;

async fn ask(client: &Mend, fields: Value) {
    see(
        client,
        request(Responses, true, &question(Responses, fields)),
    )
    .await;
    sleep(Duration::from_secs(1)).await;
}

/// Each backup's model, share and obstacles.
fn summary(layer: &MendLayer) -> Vec<String> {
    let backups = layer.readiness().into_iter().map(|backup| {
        let obstacles = backup.obstacles.iter();
        let obstacles =
            obstacles.map(|it| format!(" {}:{}:{}", it.name, it.requests, it.droppable));
        let (model, share) = (backup.model.unwrap(), backup.share);
        format!("{model} {share}{}", obstacles.collect::<String>())
    });
    backups.collect()
}

#[tokio::test(start_paused = true)]
async fn each_backup_has_its_share_and_every_part_that_stood_in_the_way() {
    let layer = MendLayer::new()
        .route(route(Anthropic).model("a"))
        .route(route(Chat).model("b").allow_dropping("web_search"))
        .route(route(Responses).model("c"))
        .route("d");
    let (primary, backup) = (strict("Sunny."), strict(""));
    let client = client(layer.clone(), &primary.clone().strict(false), &backup);
    assert_eq!(layer.readiness(), []);

    let search = json!({"type": "web_search"});
    ask(&client, json!({})).await;
    ask(&client, json!({"tools": [search]})).await;
    ask(
        &client,
        json!({"tools": [search, {"type": "code_interpreter"}]}),
    )
    .await;
    ask(&client, json!({"conversation": "conv_1"})).await;
    assert_eq!(
        summary(&layer),
        [
            "a 0.25 web_search:2:true code_interpreter:1:true conversation:1:false",
            "b 0.5 code_interpreter:1:true conversation:1:false",
            "c 0.75 conversation:1:false",
            "d 1",
        ]
    );
    let first = layer.readiness().remove(0);
    assert_eq!(
        (first.host.unwrap(), first.sampled),
        ("backup.test".into(), 4)
    );
    assert_eq!(first.backup_for.unwrap(), "provider.test");
    assert_eq!((primary.request_count(), backup.request_count()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_its_own_provider_refuses_counts_against_no_backup() {
    let layer = MendLayer::new().route(route(Chat));
    let primary = strict("").steps([Step::error(400, "No.")]);
    ask(
        &client(layer.clone(), &primary, &strict("")),
        json!({"typo": 1}),
    )
    .await;
    assert_eq!(layer.readiness(), []);
}

#[tokio::test(start_paused = true)]
async fn more_traffic_and_larger_requests_bring_no_more_work() {
    for (bytes, expected) in [(10, 10..=10), (400_000, 1..=2)] {
        let layer = MendLayer::new().route(route(Chat));
        let client = client(layer.clone(), &strict("Sunny."), &strict(""));
        let body = question(Responses, json!({"instructions": "a".repeat(bytes)}));
        for _ in 0..19 {
            see(&client, request(Responses, false, &body)).await;
            sleep(Duration::from_millis(52)).await;
        }
        let sampled = layer.readiness()[0].sampled;
        assert!(expected.contains(&sampled), "{sampled}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_cannot_make_the_list_grow_and_old_samples_stop_counting() {
    let layer = MendLayer::new().route(route(Chat));
    let client = client(layer.clone(), &strict("Sunny.").strict(false), &strict(""));
    for number in 0..100 {
        ask(&client, json!({format!("field_{number}"): 1})).await;
    }
    let backup = layer.readiness().remove(0);
    assert_eq!((backup.share, backup.obstacles.len()), (0.0, 63));
    for _ in 0..1000 {
        ask(&client, json!({})).await;
    }
    assert_eq!(summary(&layer), [format!("{MODEL} 1")]);
}
