//! A provider may hold a cut response under the ids of the mended answer, so an id whose record is
//! lost must not reach it.

use std::time::Duration;

use http::{Method, Request};
use serde_json::json;
use tower_mend::{MendLayer, Store};

use crate::support::{Named, TEXT, Trouble, World, about, after, post, user};

fn naming(answer: &Named) -> [Request<String>; 3] {
    let input = [answer.references(), vec![user("Two?")]].concat();
    [
        post(after(answer.id(), "Two?")),
        post(json!({"input": input})),
        about(Method::GET, answer.id()),
    ]
}

async fn assert_refused_unsent(world: &World, request: Request<String>) {
    let seen = world.send(request).await;
    assert!(seen.failed().to_string().contains("no longer keeps it"));
    assert!(seen.report.attempts.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_was_crowded_out_or_has_expired_is_refused_here() {
    for layer in [
        MendLayer::new().continuation(|it| it.store(Store::with_capacity(0))),
        MendLayer::new().continuation(|it| it.keep_responses(Duration::from_secs(1))),
    ] {
        let mut world = World::new(Trouble::Cut);
        world.restart(layer);
        let first = world.troubled(json!({"input": "One?"})).await;
        for request in naming(&first) {
            assert_refused_unsent(&world, request).await;
        }

        let input = [first.output(), vec![user("Two?")]].concat();
        world.ask(json!({"input": input})).await;
        assert_eq!(world.last_read(), [TEXT, "Two?"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_a_new_key_is_refused_here() {
    let world = World::new(Trouble::Cut);
    for mut request in naming(&world.troubled(json!({"input": "One?"})).await) {
        request
            .headers_mut()
            .insert("authorization", "Bearer rotated-key".parse().unwrap());
        assert_refused_unsent(&world, request).await;
    }
}
