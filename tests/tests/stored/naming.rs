use serde_json::json;
use tests::calls::see;
use tower::Layer;
use tower_mend::{Check, FailureKind, MendLayer, Notice, Store};
use tower_mend_test::{Answer, Api, At, Step};

use crate::support::{TEXT, Trouble, World, after, post, status, user};

const CONVERSATION: [&str; 3] = ["One?", TEXT, "Two?"];

#[tokio::test(start_paused = true)]
async fn the_id_of_an_answer_stands_for_its_conversation() {
    for trouble in Trouble::all() {
        let world = World::new(trouble);
        let first = world.troubled(json!({"input": "One?"})).await;
        world.ask(after(first.id(), "Two?")).await;
        assert_eq!(world.last_read(), CONVERSATION, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn its_items_can_be_named_or_sent_back() {
    for trouble in Trouble::all() {
        let world = World::new(trouble);
        let first = world.troubled(json!({"input": "One?"})).await;
        let untyped = first
            .output()
            .iter()
            .map(|item| json!({"id": item["id"]}))
            .collect();
        for items in [first.references(), untyped, first.output()] {
            let input = [vec![user("One?")], items, vec![user("Two?")]].concat();
            world.ask(json!({"input": input})).await;
            assert_eq!(world.last_read(), CONVERSATION, "{trouble:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_that_the_caller_edited_stays_edited() {
    let world = World::new(Trouble::Cut);
    let mut input = world.troubled(json!({"input": "One?"})).await.output();
    input[1]["content"][0]["text"] = "Shortened.".into();
    input.push(user("Two?"));
    let seen = world.send(post(json!({"input": input}))).await;

    assert_eq!(world.last_read(), ["Shortened.", "Two?"]);
    let reports_reasoning = |notice: &Notice| matches!(notice, Notice::Dropped { fields, .. } if fields == &["reasoning"]);
    assert!(seen.report.notices.iter().any(reports_reasoning));
}

#[tokio::test(start_paused = true)]
async fn a_conversation_goes_on_through_an_outage_and_then_needs_no_memory() {
    for &api in Api::ALL {
        for stream in [true, false] {
            let mut world = World::new(Trouble::MovedTo(api));
            let first = world
                .troubled(json!({"input": "One?", "stream": stream}))
                .await;
            let second = world.troubled(after(first.id(), "Two?")).await;
            let at_backup = world.backup.received().pop().unwrap().json().to_string();
            assert!(
                CONVERSATION.iter().all(|text| at_backup.contains(text)),
                "{api:?}"
            );

            let third = world.ask(after(second.id(), "Three?")).await;
            world.restart(MendLayer::new());
            world.ask(after(third.id(), "Four?")).await;
            let expected = [
                "One?",
                TEXT,
                "Two?",
                TEXT,
                "Three?",
                "reasoning",
                TEXT,
                "Four?",
            ];
            assert_eq!(world.last_read(), expected, "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_provider_holds_is_left_to_it() {
    let world = World::new(Trouble::Cut);
    let healthy = world.ask(json!({"input": "One?"})).await;
    let input = [healthy.references(), vec![user("Two?")]].concat();
    for body in [after(healthy.id(), "Two?"), json!({"input": input})] {
        let request = post(body);
        world.send(request.clone()).await.message(Api::Responses);
        assert_eq!(
            world.primary.received().pop().unwrap().body(),
            request.body()
        );
    }

    let mended = world.troubled(after(healthy.id(), "Two?")).await;
    world.ask(after(mended.id(), "Three?")).await;
    assert_eq!(
        world.last_read(),
        ["One?", "reasoning", TEXT, "Two?", TEXT, "Three?"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_gets_its_result() {
    for trouble in Trouble::all() {
        let world = World::answering(Answer::new().text(TEXT).tool_call("tide", "{}"), trouble);
        let tools = json!([{"type": "function", "name": "tide", "strict": false, "parameters": {"type": "object"}}]);
        let first = world
            .troubled(json!({"input": "One?", "tools": tools}))
            .await;
        let call = first.output().pop().unwrap();
        let result =
            json!({"type": "function_call_output", "call_id": call["call_id"], "output": "high"});
        world
            .ask(json!({"previous_response_id": first.id(), "input": [result], "tools": tools}))
            .await;
        let expected = ["One?", TEXT, "function_call", "function_call_output"];
        assert_eq!(world.last_read(), expected, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_corrected_answer_stands_for_a_conversation_without_the_feedback() {
    let mut world = World::new(Trouble::Cut);
    let check = Check::new(|text| if text == TEXT { Ok(()) } else { Err("no") });
    world.restart(MendLayer::new().validate(|it| it.text(check)));
    world.primary.push(Step::answer("A first try."));
    let first = world.ask(json!({"input": "One?"})).await;
    let input = [vec![user("One?")], first.references(), vec![user("Two?")]].concat();
    for body in [after(first.id(), "Two?"), json!({"input": input})] {
        world.ask(body).await;
        assert_eq!(world.last_read(), CONVERSATION);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replayed_answer_can_be_named() {
    let world = World::answering(Answer::new().text(TEXT), Trouble::Cut);
    // Too little text for an anchor, so the same request is sent again.
    world.primary.push(Step::ok().reset(At::Text(3)));
    let first = world.ask(json!({"input": "One?"})).await;
    world.ask(after(first.id(), "Two?")).await;
    assert_eq!(world.last_read(), CONVERSATION);
}

#[tokio::test(start_paused = true)]
async fn a_background_response_that_its_provider_resumed_is_left_to_it() {
    let world = World::new(Trouble::Cut);
    let first = world
        .troubled(json!({"input": "One?", "background": true}))
        .await;
    world.ask(after(first.id(), "Two?")).await;
    assert_eq!(world.last_read(), ["One?", "reasoning", TEXT, "Two?"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_gone_is_an_error_and_never_a_gap() {
    for trouble in Trouble::all() {
        let mut world = World::new(trouble);
        let first = world.troubled(json!({"input": "One?"})).await;
        world.restart(MendLayer::new());

        let seen = world.send(post(after(first.id(), "Two?"))).await;
        assert_eq!(
            seen.failed().code(),
            Some("previous_response_not_found"),
            "{trouble:?}"
        );
        let input = [first.references(), vec![user("Two?")]].concat();
        assert_eq!(
            status(&world.send(post(json!({"input": input}))).await),
            404,
            "{trouble:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stacks_with_one_store_share_their_answers_until_they_expire() {
    let (store, hour) = (Store::new(), std::time::Duration::from_secs(3600));
    let layer = || MendLayer::new().continuation(|it| it.store(store.clone()).keep_responses(hour));
    let mut world = World::new(Trouble::MovedTo(Api::Chat));
    world.restart(layer());
    let first = world.troubled(json!({"input": "One?"})).await;
    world.restart(layer());
    world.ask(after(first.id(), "Two?")).await;
    assert_eq!(world.last_read(), CONVERSATION);

    tokio::time::sleep(hour).await;
    assert_eq!(
        status(&world.send(post(after(first.id(), "Two?"))).await),
        400
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_kept_only_for_its_credential_and_provider_and_only_if_asked() {
    let world = World::new(Trouble::MovedTo(Api::Chat));
    let first = world.troubled(json!({"input": "One?"})).await;
    let input = [first.references(), vec![user("Two?")]].concat();
    for body in [after(first.id(), "Two?"), json!({"input": input})] {
        let mut strangers = [(); 3].map(|()| post(body.clone()));
        strangers[0]
            .headers_mut()
            .insert("authorization", "Bearer other".parse().unwrap());
        strangers[1].headers_mut().remove("authorization");
        *strangers[2].uri_mut() = "http://other.test/v1/responses".parse().unwrap();
        for request in strangers {
            assert_eq!(
                world.send(request).await.failed().kind(),
                FailureKind::InvalidRequest
            );
        }
    }
    let unstored = world
        .troubled(json!({"input": "One?", "store": false}))
        .await;
    assert_eq!(
        status(&world.send(post(after(unstored.id(), "Two?"))).await),
        400
    );
}

#[tokio::test(start_paused = true)]
async fn references_cannot_grow_a_request_past_its_limit() {
    let mut world = World::new(Trouble::Cut);
    world.restart(MendLayer::new().limits(|limits| limits.request_bytes(20_000)));
    let message = world
        .troubled(json!({"input": "One?"}))
        .await
        .references()
        .pop()
        .unwrap();
    let seen = world.send(post(json!({"input": vec![message; 200]}))).await;
    assert_eq!(seen.failed().kind(), FailureKind::LimitExceeded);
    assert!(seen.failed().to_string().contains("written out"));
}

#[tokio::test(start_paused = true)]
async fn a_kept_answer_can_still_be_read_whole() {
    let world = World::new(Trouble::Cut);
    world.primary.push(Step::ok().reset(At::Text(60)));
    let client = MendLayer::new().layer(world.primary.clone());
    let mut body = client
        .send(post(json!({"input": "One?"})))
        .await
        .unwrap()
        .into_body();
    while body.next_text().await.unwrap().is_some() {}
    let answer = body.whole_answer().await.unwrap();
    assert_eq!(answer.text(), TEXT);

    let mut input: Vec<_> = serde_json::from_str(answer.turn().unwrap()).unwrap();
    input.push(user("Two?"));
    see(&client, post(json!({"input": input})))
        .await
        .message(Api::Responses);
    assert_eq!(world.last_read(), [TEXT, "Two?"]);
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_gives_an_id_again_does_not_mix_two_conversations() {
    for streams in [false, true] {
        let world = World::new(Trouble::MovedTo(Api::Responses));
        let mut firsts = Vec::new();
        for word in ["Ebb.", "Flood."] {
            let message = json!({"type": "message", "id": "msg_7", "role": "assistant",
                "status": "completed", "content": [{"type": "output_text", "text": word}]});
            let response = json!({"id": "resp_7", "object": "response", "status": "completed",
                "output": [message]});
            let answer = Step::raw(200, response.to_string());
            world
                .backup
                .push(answer.header("content-type", "application/json"));
            firsts.push(
                world
                    .troubled(json!({"input": "Hi", "stream": streams}))
                    .await,
            );
        }
        world.ask(after(firsts[0].id(), "And?")).await;
        assert_eq!(world.last_read(), ["Hi", "Ebb.", "And?"]);
        let input = [firsts[0].references(), vec![user("And?")]].concat();
        world.ask(json!({"input": input})).await;
        assert_eq!(world.last_read(), ["Ebb.", "And?"]);
    }
}
