//! Odd servers whose streams are cut. The caller gets all that the reply says, or a failure.

use serde_json::{Value, json};
use tests::calls::{Seen, through};
use tower_mend::MendLayer;
use tower_mend_test::Api;

use crate::support::*;

const ARGUMENTS: &str = r#"{"a":1}"#;
const SAID: &str = TEXT.split_at(44).0;

/// A call whose stream ends after `first`, and whose later requests all get `reply`.
async fn after_a_cut(api: Api, first: &str, reply: String) -> Seen {
    let provider = after(stream(first)).script(move |_| stream(&reply));
    through(MendLayer::new(), &provider, api.streaming_request("Hi")).await
}

fn call(arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments})
}

fn opening(text: &str) -> String {
    response("created", json!({})) + &item("added", 0, &message_item("")) + &output_text(0, text)
}

fn closing(step: &str) -> String {
    let output = json!({"output": [message_item(TEXT), call(ARGUMENTS)]});
    response(step, output).replace("resp_1", "resp_2")
}

#[tokio::test(start_paused = true)]
async fn a_response_need_not_announce_its_items() {
    let loose = |text| response("created", json!({})) + &output_text(0, text);
    let done = item("done", 0, &message_item(TEXT)) + &item("done", 1, &call(ARGUMENTS));
    for (first, reply) in [(opening(SAID), opening(TEXT)), (loose(SAID), loose(TEXT))] {
        for step in ["completed", "done"] {
            let seen = after_a_cut(
                Api::Responses,
                &first,
                reply.clone() + &done + &closing(step),
            );
            let body = String::from_utf8(seen.await.body).unwrap();
            let answer = read(Api::Responses, stream(&body)).await.unwrap();
            assert_eq!(answer.text(), TEXT);
            assert_eq!(calls_of(&answer), [format!("c f {ARGUMENTS}")]);

            let last: Value = body.rsplit_once("data:").unwrap().1.parse().unwrap();
            let (id, output) = (&last["response"]["id"], &last["response"]["output"]);
            assert_eq!([id, &output[0]["content"][0]["text"]], ["resp_1", TEXT]);
            assert_eq!(output[1]["arguments"], ARGUMENTS);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_need_no_index() {
    let unnumbered = |wire: String| {
        wire.replace(r#""index":0,"#, "")
            .replace(r#","index":0"#, "")
    };
    let text = |text| {
        let start = message_start("m") + &block_start(0, json!({"type": "text", "text": ""}));
        start + &block_delta(0, json!({"type": "text_delta", "text": text}))
    };
    let reply = [
        text(TEXT),
        block_stop(0),
        block_start(
            0,
            json!({"type": "tool_use", "id": "t", "name": "f", "input": {}}),
        ),
        block_delta(
            0,
            json!({"type": "input_json_delta", "partial_json": ARGUMENTS}),
        ),
        block_stop(0),
        message_end("tool_use", json!({})),
    ];
    let (first, reply) = (unnumbered(text(SAID)), unnumbered(reply.concat()));
    assert!(!reply.contains("index"));
    let body = after_a_cut(Api::Anthropic, &first, reply).await.body;
    let answer = read(Api::Anthropic, stream(str::from_utf8(&body).unwrap()));
    let answer = answer.await.unwrap();
    assert_eq!(answer.text(), TEXT);
    assert_eq!(calls_of(&answer), [format!("t f {ARGUMENTS}")]);
}

#[tokio::test(start_paused = true)]
async fn what_a_splice_would_lose_fails_the_call() {
    let text = opening(TEXT) + &item("done", 0, &message_item(TEXT));
    let bare_call = item("added", 1, &call(""));
    let content = json!([{"type": "text", "text": TEXT}]);
    let message = json!({"id": "n", "content": content, "stop_reason": "end_turn"});
    for (api, first, reply) in [
        (
            Api::Responses,
            opening(SAID),
            text.clone() + &closing("completed"),
        ),
        (
            Api::Responses,
            opening(SAID),
            text + &bare_call + &closing("completed"),
        ),
        (
            Api::Anthropic,
            message_start("m") + &text_block(0, SAID),
            event(json!({"type": "message_start", "message": message}))
                + &message_end("end_turn", json!({})),
        ),
    ] {
        let seen = after_a_cut(api, &first, reply).await;
        let partial = seen.failed().partial().unwrap();
        assert!(TEXT.starts_with(partial.text()) && partial.tool_calls().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_may_be_one_whole_completion() {
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": ARGUMENTS}});
    let choice =
        json!({"message": {"content": TEXT, "tool_calls": [call]}, "finish_reason": "tool_calls"});
    let reply = event(json!({"choices": [choice]})) + DONE;
    let body = after_a_cut(Api::Chat, &chat_text(SAID), reply).await.body;
    let answer = read(Api::Chat, stream(str::from_utf8(&body).unwrap()))
        .await
        .unwrap();
    assert_eq!(answer.text(), TEXT);
    assert_eq!(calls_of(&answer), [format!("c f {ARGUMENTS}")]);
}

/// As llama.cpp sends them: with no index, and with every item's end at the end.
#[tokio::test(start_paused = true)]
async fn items_are_told_apart_by_their_ids() {
    let about = |step: &str, item: &Value| {
        event(json!({"type": format!("response.output_item.{step}"), "item": item}))
    };
    let delta = |kind: &str, id: &str, delta: &str| {
        event(json!({"type": format!("response.{kind}.delta"), "item_id": id, "delta": delta}))
    };
    let text = |text| {
        response("created", json!({}))
            + &about("added", &message_item(""))
            + &delta("output_text", "msg_1", text)
    };
    let (mut reply, mut items) = (text(TEXT), vec![message_item(TEXT)]);
    for id in ["fc_1", "fc_2"] {
        let mut item = call("");
        item["call_id"] = id.into();
        reply += &(about("added", &item) + &delta("function_call_arguments", id, ARGUMENTS));
        item["arguments"] = ARGUMENTS.into();
        items.push(item);
    }
    reply.extend(items.iter().map(|item| about("done", item)));
    reply += &response("completed", json!({"output": items}));

    let body =
        String::from_utf8(after_a_cut(Api::Responses, &text(SAID), reply).await.body).unwrap();
    let last: Value = body.rsplit_once("data:").unwrap().1.parse().unwrap();
    let output = last["response"]["output"].as_array().unwrap();
    assert_eq!(output[0]["content"][0]["text"], TEXT);
    assert_eq!(output[1..], items[1..]);
}

#[tokio::test(start_paused = true)]
async fn text_is_restated_whole_after_an_item_that_was_neither_announced_nor_numbered() {
    let thought = item(
        "done",
        0,
        &json!({"type": "reasoning", "id": "rs_1", "summary": []}),
    );
    let reply = opening(TEXT) + &response("completed", json!({}));
    for added in [item("added", 0, &message_item("")), String::new()] {
        let first = response("created", json!({})) + &thought + &added + &output_text(0, SAID);
        let first = first.replace(r#""output_index":0,"#, "");
        assert!(!first.contains("index"));
        let body = String::from_utf8(
            after_a_cut(Api::Responses, &first, reply.clone())
                .await
                .body,
        );
        let last: Value = body
            .unwrap()
            .rsplit_once("data:")
            .unwrap()
            .1
            .parse()
            .unwrap();
        assert_eq!(last["response"]["output"][1]["content"][0]["text"], TEXT);
    }
}
