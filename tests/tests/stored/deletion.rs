use http::Method;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_mend::MendLayer;
use tower_mend_test::Api;

use crate::support::{Trouble, World, about, after, post, status, user};

#[tokio::test(start_paused = true)]
async fn get_gives_the_answer_that_the_caller_got() {
    for trouble in Trouble::all() {
        let world = World::new(trouble);
        let first = world.troubled(json!({"input": "One?"})).await;
        let seen = world.send(about(Method::GET, first.id())).await;
        let fetched: Value = serde_json::from_slice(&seen.body).unwrap();
        assert_eq!(fetched, first.response, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn get_never_calls_a_part_of_an_answer_complete() {
    for trouble in Trouble::all() {
        let mut world = World::new(trouble);
        let first = world.troubled(json!({"input": "One?"})).await;
        world.restart(MendLayer::new());
        let seen = world.send(about(Method::GET, first.id())).await;
        let is_cancelled = str::from_utf8(&seen.body)
            .unwrap()
            .contains(r#""status":"cancelled""#);
        assert!(is_cancelled || status(&seen) == 404, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn delete_leaves_no_copy_here_or_at_the_provider() {
    for trouble in Trouble::all() {
        let world = World::new(trouble);
        let first = world.troubled(json!({"input": "One?"})).await;
        let seen = world.send(about(Method::DELETE, first.id())).await;
        let confirmed: Value = serde_json::from_slice(&seen.body).unwrap();
        assert_eq!(
            [&confirmed["id"], &confirmed["deleted"]],
            [&json!(first.id()), &json!(true)]
        );

        for id in first
            .attempts
            .iter()
            .map(String::as_str)
            .chain([first.id()])
        {
            assert_eq!(
                status(&world.send(about(Method::GET, id)).await),
                404,
                "{trouble:?}"
            );
            assert_eq!(
                status(&world.send(post(after(id, "Two?"))).await),
                400,
                "{trouble:?}"
            );
        }
        let input = [first.references(), vec![user("Two?")]].concat();
        assert_eq!(
            status(&world.send(post(json!({"input": input}))).await),
            404,
            "{trouble:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_fails_at_the_provider_can_be_sent_again() {
    for &api in Api::ALL {
        let world = World::new(Trouble::CutAndMovedTo(api));
        let first = world.troubled(json!({"input": "One?"})).await;
        world.set_down(true);
        assert_eq!(
            status(&world.send(about(Method::DELETE, first.id())).await),
            500,
            "{api:?}"
        );

        world.set_down(false);
        tokio::time::sleep(std::time::Duration::from_secs(600)).await;
        assert_eq!(
            status(&world.send(about(Method::DELETE, first.id())).await),
            200,
            "{api:?}"
        );
        assert_eq!(
            status(&world.send(about(Method::GET, first.id())).await),
            404,
            "{api:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn delete_tells_the_provider_of_no_backups_id() {
    let world = World::new(Trouble::MovedTo(Api::Responses));
    let first = world.troubled(json!({"input": "One?"})).await;
    let seen = world.send(about(Method::DELETE, first.id())).await;
    assert_eq!((status(&seen), seen.report.attempts.len()), (200, 0));
}

#[tokio::test(start_paused = true)]
async fn a_backup_at_another_origin_holds_no_copy() {
    for trouble in [Trouble::MovedTo, Trouble::CutAndMovedTo] {
        let world = World::new(trouble(Api::Responses));
        let first = world.troubled(json!({"input": "One?"})).await;
        let fetch = about(Method::GET, first.attempts.last().unwrap());
        let fetched = world.backup.clone().oneshot(fetch).await.unwrap();
        assert_eq!(fetched.status(), 404);
    }
}
