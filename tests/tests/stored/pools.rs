//! Only one member of a pool holds a stored response.

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, Request, Uri};
use http_body_util::Full;
use serde_json::json;
use tests::calls::through;
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Step};

use crate::support::{Named, TEXT, Trouble, World, about, after, post, status, user};

/// A stack on a pool of two servers, which do not share their stores.
async fn pooled() -> (World, [Provider; 2]) {
    let slow = |_: &_| Step::ok().latency(std::time::Duration::from_secs(1));
    let members = [(); 2].map(|()| Provider::new(TEXT).strict(true).script(slow));
    // Ids come from a request's number, and must differ between the two.
    for _ in 0..100 {
        members[1]
            .clone()
            .oneshot(post(json!({"input": "Hi"})))
            .await
            .unwrap();
    }
    let servers = members.clone();
    let replica = Uri::from_static("http://b.test");
    let mut world = World::new(Trouble::Cut);
    world.client = MendLayer::new()
        .fallback(|it| it.replica(replica))
        .layer(service_fn(move |request: Request<Full<Bytes>>| {
            servers[usize::from(request.uri().host() == Some("b.test"))]
                .clone()
                .oneshot(request)
        }));
    (world, members)
}

#[tokio::test(start_paused = true)]
async fn conversations_that_open_alike_each_find_their_own_member() {
    let (world, _) = pooled().await;
    let firsts = join_all([(); 2].map(|()| world.ask(json!({"input": [user("Hi")]})))).await;
    let after =
        |items| post(json!({"input": ([vec![user("Hi")], items, vec![user("And?")]].concat())}));
    for first in firsts.iter().chain(&firsts) {
        let seen = world.send(after(first.references())).await;
        assert_eq!(seen.message(Api::Responses).text, TEXT);
    }
    let unknown = world
        .send(after(vec![
            json!({"type": "item_reference", "id": "msg_0"}),
        ]))
        .await;
    assert_eq!((status(&unknown), unknown.report.attempts.len()), (404, 2));
}

#[tokio::test(start_paused = true)]
async fn whatever_names_a_response_goes_to_the_member_that_gave_it() {
    let (world, members) = pooled().await;
    let question = |number| user(&format!("Question {number}"));
    let firsts = join_all((0..12).map(|it| world.ask(json!({"input": [question(it)]})))).await;
    assert_eq!(members.map(|member| member.request_count()), [6, 106]);

    // Every other conversation goes on, which makes one member much the busier.
    let seconds = (0..12).zip(&firsts).step_by(2).map(|(number, first)| {
        let input = [
            vec![question(number)],
            first.references(),
            vec![user("And?")],
        ]
        .concat();
        world.send(post(json!({"input": input})))
    });
    for seen in join_all(seconds).await {
        assert_eq!(seen.message(Api::Responses).text, TEXT);
    }
    for first in &firsts {
        for method in [Method::GET, Method::DELETE] {
            assert_eq!(status(&world.send(about(method, first.id())).await), 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_lacks_a_response_does_not_hide_the_holders_passing_fault() {
    let (world, members) = pooled().await;
    // The stack has not seen this answer, as after a restart.
    let first = through(MendLayer::new(), &members[0], post(json!({"input": "Hi"}))).await;
    members[0].push(Step::overloaded());
    let seen = world
        .send(post(after(Named::of(&first).id(), "And?")))
        .await;
    assert_eq!(seen.message(Api::Responses).text, TEXT);
}

#[tokio::test(start_paused = true)]
async fn a_turn_waits_for_the_key_whose_account_holds_its_response() {
    let (mut world, accounts) = pooled().await;
    let servers = accounts.clone();
    world.client = MendLayer::new()
        .fallback(|it| it.key("one").key("two"))
        .layer(service_fn(move |request: Request<Full<Bytes>>| {
            let is_second = request.headers()["authorization"] == "Bearer two";
            servers[usize::from(is_second)].clone().oneshot(request)
        }));
    let first = world.ask(json!({"input": [user("Hi")]})).await;
    accounts[0].push(Step::rate_limited().retry_after(std::time::Duration::from_secs(5)));
    let by_items = [vec![user("Hi")], first.references(), vec![user("And?")]].concat();
    for next in [after(first.id(), "And?"), json!({"input": by_items})] {
        let seen = world.send(post(next)).await;
        assert_eq!(seen.message(Api::Responses).text, TEXT);
    }
    let unknown = world.send(post(after("resp_0", "And?"))).await;
    assert_eq!((status(&unknown), unknown.report.attempts.len()), (400, 2));
    let second = world.ask(json!({"input": "Hi"})).await;
    for (method, id) in [
        (Method::GET, first.id()),
        (Method::GET, second.id()),
        (Method::DELETE, second.id()),
    ] {
        assert_eq!(status(&world.send(about(method, id)).await), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_key_does_not_hide_that_a_response_is_gone() {
    for keys in [["good", "revoked"], ["revoked", "good"]] {
        let good = Provider::new(TEXT).strict(true);
        let revoked = Provider::new("").script(|_| Step::error(401, "Revoked."));
        let mut world = World::new(Trouble::Cut);
        world.client = MendLayer::new()
            .fallback(|it| it.key(keys[0]).key(keys[1]))
            .layer(service_fn(move |request: Request<Full<Bytes>>| {
                match request.headers()["authorization"] == "Bearer good" {
                    true => good.clone().oneshot(request),
                    // A provider checks the key before it looks for the response.
                    false => revoked
                        .clone()
                        .oneshot(post(json!({"input": "Hi"})).map(Full::from)),
                }
            }));
        for _ in 0..2 {
            let seen = world.send(post(after("resp_0", "And?"))).await;
            assert_eq!(seen.failed().code(), Some("previous_response_not_found"));
        }
    }
}
