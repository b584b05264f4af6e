//! A provider may hold a cut response under the ids of the mended answer, so an id whose record is
//! lost must not reach it.

use std::time::Duration;

use http::{Method, Request};
use serde_json::json;
use tower_mend::{MendLayer, Route, Store};
use tower_mend_test::{At, Step};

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

#[tokio::test(start_paused = true)]
async fn a_key_in_a_route_names_the_caller_as_one_in_a_header_does() {
    let world = World::new(Trouble::Cut);
    let with_route = |key: &str, mut request: Request<String>| {
        *request.uri_mut() = request.uri().path().parse().unwrap();
        request.headers_mut().remove("authorization");
        let route = Route::openai("primary").base_url("http://provider.test/v1");
        request.extensions_mut().insert(route.key(key));
        request
    };
    world.primary.push(Step::ok().reset(At::Text(60)));
    let question = with_route("callers-key", post(json!({"input": "One?"})));
    let first = Named::of(&world.send(question).await);
    for request in naming(&first) {
        assert_refused_unsent(&world, with_route("another-key", request)).await;
    }
    let next = || post(after(first.id(), "Two?"));
    for request in [with_route("callers-key", next()), next()] {
        Named::of(&world.send(request).await);
        assert_eq!(world.last_read(), ["One?", TEXT, "Two?"]);
    }
}
