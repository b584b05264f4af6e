//! Answers that are odd, and whole.

use serde_json::{Value, json};
use tower_mend::{FailureKind, Finish};
use tower_mend_test::{Api, At, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn padding_of_any_sort_is_a_keep_alive() {
    let paddings = [
        "data: : keepalive\n\n",
        "data: : ping - 2026-01-01\n\n",
        "data: keep-alive\n\n",
        "data: [HEARTBEAT]\n\n",
        "event: heartbeat\ndata: 12:00:01 UTC\n\n",
    ];
    for api in apis() {
        for padding in paddings {
            let step = Step::ok()
                .insert(At::Events(0), padding)
                .insert(At::Text(20), padding);
            let (seen, requests) = mended(api, step.clone()).await;
            assert_eq!((seen.failure.is_none(), requests), (true, 1), "{padding}");
            assert_eq!(read(api, step).await.unwrap().text(), TEXT);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_that_is_repeated_is_one_message() {
    let (start, end) = (message_start("m"), message_end("end_turn", json!({})));
    let (one, two) = (text_block(0, "One"), text_block(1, " two"));
    for wire in [
        [&*start, &start, &one, &two, &end],
        [&start, &one, &start, &two, &end],
    ] {
        assert_eq!(
            passes(Api::Anthropic, &wire.concat()).await.text(),
            "One two"
        );
    }
    let another = message_start("n");
    for wire in [
        [&*start, &another, &one, &end].concat(),
        [&*start, &one, &start, &one, &end].concat(),
    ] {
        let failure = read(Api::Anthropic, stream(&wire)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Malformed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_created_twice_is_one_unless_it_starts_over() {
    let (created, end) = (
        response("created", json!({})),
        response("completed", json!({})),
    );
    let (one, two) = (
        whole_item(0, &message_item("One")),
        whole_item(1, &message_item(" two")),
    );
    let wire = [&*created, &created, &one, &created, &two, &end].concat();
    assert_eq!(passes(Api::Responses, &wire).await.text(), "One two");

    let another = created.replace("resp_1", "resp_2");
    for restart in [created.clone() + &one, another + &two] {
        let wire = [&*created, &one, &restart, &end].concat();
        let failure = read(Api::Responses, stream(&wire)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Malformed);
    }
}

fn start_with(content: Value, reason: &str) -> String {
    let message = json!({"id": "m", "content": content, "stop_reason": reason, "usage": {"input_tokens": 0, "output_tokens": 0}});
    event(json!({"type": "message_start", "message": message}))
}

#[tokio::test(start_paused = true)]
async fn a_start_may_hold_the_whole_message() {
    let call = json!({"type": "tool_use", "id": "t", "name": "roll", "input": {"sides": 6}});
    let start = start_with(json!([call]), "tool_use");
    let stop = event(json!({"type": "message_stop"}));
    let answer = passes(Api::Anthropic, &(start.clone() + &stop)).await;
    assert_eq!(calls_of(&answer), [r#"t roll {"sides":6}"#]);
    assert_eq!(answer.finish(), Some(Finish::ToolUse));

    let placeholder = start_with(json!([]), "end_turn") + &text_block(0, "Half");
    for cut in [start, placeholder.clone(), placeholder + &stop] {
        let failure = read(Api::Anthropic, stream(&cut)).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Truncated, "{cut}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_tool_need_not_show_its_result() {
    for tool in [
        json!({"executableCode": {"code": "search()"}}),
        json!({"toolCall": {"id": "t"}}),
    ] {
        let tool = gemini(json!([tool]), Value::Null);
        let wire = tool.clone() + &gemini(json!([{"text": "Found."}]), "STOP".into());
        assert_eq!(
            passes(Api::Gemini, &wire).await.finish(),
            Some(Finish::Stop)
        );

        let early_stop = tool + &gemini(json!([{"text": ""}]), "STOP".into());
        assert!(read(Api::Gemini, stream(&early_stop)).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn fields_that_are_blank_or_left_out_are_not_damage() {
    let hello = |extra: Value| {
        let mut chunk = extra;
        chunk["choices"] =
            json!([{"delta": {"content": "Hello"}, "finish_reason": "null", "error": {}}, null]);
        event(chunk) + &chat_end("stop")
    };
    let blank_call = json!({"function_call": {"name": "", "arguments": ""}, "tool_calls": [{"id": "", "function": {}}]});
    let anthropic = [
        message_start("m"),
        event(json!({"type": "content_block_start", "content_block": {"type": "text"}})),
        event(json!({"type": "content_block_delta", "delta": {"type": "text_delta"}})),
        event(json!({"type": "content_block_delta", "delta": {}})),
        event(
            json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hello"}}),
        ),
        event(json!({"type": "content_block_stop"})),
        message_end("end_turn", json!({})),
    ];
    let completed = response("completed", json!({"error": {"code": "", "message": ""}}));
    let no_delta = event(json!({"type": "response.output_text.delta"}));
    let streams = [
        (
            Api::Chat,
            hello(json!({"error": {"message": "", "type": "", "code": null}})),
        ),
        (
            Api::Chat,
            hello(json!({"base_resp": {"status_code": 0, "status_msg": ""}})),
        ),
        (Api::Chat, hello(json!({"code": 0, "message": "Success"}))),
        (Api::Chat, chat(blank_call, Value::Null) + &hello(json!({}))),
        (Api::Anthropic, anthropic.concat()),
        (
            Api::Responses,
            no_delta + &output_text(0, "Hello") + &completed,
        ),
    ];
    for (api, wire) in streams {
        let answer = passes(api, &wire).await;
        assert_eq!(
            (answer.text(), answer.finish()),
            ("Hello", Some(Finish::Stop)),
            "{wire}"
        );
    }
    let unfinished = chat(json!({"content": "Half"}), "null".into());
    assert!(read(Api::Chat, stream(&unfinished)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_read_once_wherever_it_is_said() {
    let hello = message_item("Hello");
    let (done, output) = (item("done", 0, &hello), json!({"output": [hello]}));
    let completed = response("completed", output.clone());
    let choice = json!({"message": {"content": "Hello"}, "finish_reason": "stop"});
    let streams = [
        (Api::Responses, done.clone() + &completed),
        (Api::Responses, output_text(0, "Hello") + &done + &completed),
        (
            Api::Responses,
            item("added", 0, &message_item("")) + &completed,
        ),
        (
            Api::Responses,
            output_text(0, "Hello") + &response("done", output),
        ),
        (Api::Responses, completed.repeat(2)),
        (Api::Chat, event(json!({"choices": [choice]})) + DONE),
        (
            Api::Chat,
            (chat_text("Hello") + &chat_end("stop")).repeat(2),
        ),
    ];
    for (api, wire) in streams {
        assert_eq!(passes(api, &wire).await.text(), "Hello", "{wire}");
    }
}

#[tokio::test(start_paused = true)]
async fn damage_after_the_last_event_is_left_out() {
    let damages = [
        "data: {\"cut\n\n",
        "<html>502</html>\n\n",
        "data: {\"error\":\"closed\"}\n\n",
    ];
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let whole = ending_with(api, "Hello", "max_tokens");
        for damage in damages {
            let (seen, requests) = mended(api, stream(&(whole.clone() + damage))).await;
            assert!(seen.failure.is_none(), "{api:?}: {damage}");
            assert_eq!((&seen.body[..], requests), (whole.as_bytes(), 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_surrogate_pair_may_be_split_between_events() {
    let pieces = [
        "a", "b", r"c\ud83d", r"\ude00d", r"\uD83D", r"\uDE00", r"\\ud83d", "e",
    ];
    let events = pieces.map(|piece| chat_text("@").replace('@', piece));
    let answer = passes(Api::Chat, &(events.concat() + &chat_end("stop"))).await;
    assert_eq!(answer.text(), r"abc😀d😀\ud83de");
}

#[tokio::test(start_paused = true)]
async fn a_turn_has_all_its_calls_and_their_latest_signatures_beside_a_blank_older_field() {
    let piece = |call: Value| {
        let blank = json!({"name": "", "arguments": ""});
        chat(
            json!({"tool_calls": [call], "function_call": blank}),
            Value::Null,
        )
    };
    let call = |index: usize| {
        json!({"index": index, "id": format!("call_{index}"), "extra_content": "early",
            "function": {"name": "f", "arguments": "{}"}})
    };
    let signed = json!({"index": 1, "extra_content": "late"});
    let wire = [call(0), call(1), signed].map(piece).concat() + &chat_end("tool_calls");
    let answer = read(Api::Chat, stream(&wire)).await.unwrap();
    let turn: Value = answer.turn().unwrap().parse().unwrap();
    let calls = turn[0]["tool_calls"].as_array().unwrap().iter();
    let extras = Vec::from_iter(calls.map(|call| &call["extra_content"]));
    assert_eq!(extras, ["early", "late"]);
}
