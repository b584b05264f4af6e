//! Arguments that do not parse, under a finish that says that all is well.

use serde_json::{Value, json};
use tests::calls::{request_with, through};
use tower_mend::{FailureKind, Finish, MendLayer};
use tower_mend_test::{Answer, Api, Provider, Step};

use crate::support::*;

const BAD: [&str; 5] = [
    r#"{"path":"a","content": "line"#,
    r#"{"path":"a"}{"path":"a"}"#,
    r#"{"path":"a",}"#,
    "{'path': 'a'}",
    "{\"content\": \"two\nlines\"}",
];

/// A stream with one call that has these `arguments`, and a finish that says so.
fn calling(api: Api, arguments: &str) -> String {
    match api {
        Api::Anthropic => {
            let call = json!({"type": "tool_use", "id": "half", "name": "write", "input": {}});
            message_start("m")
                + &block_start(0, call)
                + &block_delta(
                    0,
                    json!({"type": "input_json_delta", "partial_json": arguments}),
                )
                + &block_stop(0)
                + &message_end("tool_use", json!({"output_tokens": 40}))
        }
        Api::Chat => chat_call(chat_function(arguments)) + &chat_end("tool_calls"),
        _ => whole_item(0, &function_call(arguments)) + &response("completed", json!({})),
    }
}

fn chat_function(arguments: &str) -> Value {
    json!({"index": 0, "id": "half", "function": {"name": "write", "arguments": arguments}})
}

fn function_call(arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": "half", "name": "write", "arguments": arguments})
}

fn then_calls_well(first: Step) -> Provider {
    Provider::new(Answer::new().tool_call("write", r#"{"path":"a"}"#)).steps([first])
}

#[tokio::test(start_paused = true)]
async fn the_call_is_dropped_unseen_and_asked_for_again() {
    let out_of_order = ["$.a", "$.b", "$.a"].map(|at| json!({"jsonPath": at, "numberValue": 1}));
    let call = json!({"id": "half", "name": "write", "partialArgs": out_of_order});
    let mut streams = vec![(
        Api::Gemini,
        gemini(json!([{"functionCall": call}]), "STOP".into()),
    )];
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        streams.extend(BAD.map(|arguments| (api, calling(api, arguments))));
    }
    for (api, wire) in streams {
        assert!(read(api, stream(&wire)).await.unwrap_err().is_retryable());
        let provider = then_calls_well(stream(&wire));
        let seen = through(MendLayer::new(), &provider, api.streaming_request("Hi")).await;
        assert!(
            !String::from_utf8_lossy(&seen.body).contains("half"),
            "{wire}"
        );
        let calls = seen.message(api).tool_calls;
        let arguments: Vec<_> = calls
            .iter()
            .map(|call| call.arguments.to_string())
            .collect();
        assert_eq!(arguments, [r#"{"path":"a"}"#], "{wire}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_or_another_choice_is_checked_too() {
    for arguments in BAD {
        let good = json!({"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"});
        let message = json!({"tool_calls": [chat_function(arguments)]});
        let bad =
            |index| json!({"index": index, "message": message, "finish_reason": "tool_calls"});
        for (api, body) in [
            (Api::Chat, json!({"choices": [bad(0)]})),
            (Api::Chat, json!({"choices": [good, bad(1)]})),
            (
                Api::Responses,
                json!({"status": "completed", "output": [function_call(arguments)]}),
            ),
        ] {
            let provider = after(Step::raw(200, body.to_string()));
            let seen = through(once(), &provider, api.request("Hi")).await;
            assert_eq!(seen.failed().kind(), FailureKind::Server, "{body}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_freeform_tool_takes_any_text() {
    let input = r#"{"not JSON"#;
    let custom = json!({"id": "a", "type": "custom", "custom": {"name": "sql", "input": input}});
    let item = json!({"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": input});
    for (api, wire) in [
        (Api::Chat, chat_call(custom) + &chat_end("tool_calls")),
        (
            Api::Responses,
            whole_item(0, &item) + &response("completed", json!({})),
        ),
    ] {
        assert_eq!(
            calls_of(&passes(api, &wire).await),
            [format!("a sql {input}")]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn arguments_may_go_on_after_an_early_finish_or_end_at_the_limit() {
    let piece = |call| chat(json!({"tool_calls": [call]}), "tool_calls".into());
    let rest = json!({"index": 0, "function": {"arguments": "1}"}});
    let wire = piece(chat_function(r#"{"a":"#)) + &piece(rest) + DONE;
    assert_eq!(
        calls_of(&passes(Api::Chat, &wire).await),
        [r#"half write {"a":1}"#]
    );

    let answer = passes(
        Api::Chat,
        &(chat_call(chat_function(BAD[0])) + &chat_end("length")),
    )
    .await;
    assert_eq!(
        (answer.finish(), answer.tool_calls()),
        (Some(Finish::Length), &[][..])
    );
}

#[tokio::test(start_paused = true)]
async fn deltas_replace_the_input_that_a_block_starts_with() {
    let wire = calling(Api::Anthropic, r#"{"a":1}"#).replace(r#""input":{}"#, r#""input":{"a":1}"#);
    assert_eq!(
        calls_of(&passes(Api::Anthropic, &wire).await),
        [r#"half write {"a":1}"#]
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_limit_or_a_refusal_excuses_half_a_call() {
    let anthropic =
        calling(Api::Anthropic, BAD[0]).replace(r#"_reason":"tool_use""#, r#"_reason":"""#);
    let mut streams = vec![(Api::Anthropic, anthropic)];
    for reason in ["function_calls", "unknown", "other"] {
        streams.push((
            Api::Chat,
            chat_call(chat_function(BAD[0])) + &chat_end(reason),
        ));
    }
    for (api, wire) in streams {
        let failure = read(api, stream(&wire)).await.unwrap_err();
        assert!(failure.is_retryable(), "{wire}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_arguments_is_half_a_call_if_the_output_limit_was_reached() {
    for (tokens, requests) in [(39, 1), (40, 2)] {
        let usage = json!({"choices": [], "usage": {"completion_tokens": tokens}});
        let finish = chat(json!({}), "tool_calls".into());
        let wire = chat_call(chat_function("")) + &finish + &event(usage) + DONE;
        let provider = then_calls_well(stream(&wire));
        let request = request_with(Api::Chat, json!({"max_tokens": 40})).await;
        let seen = through(MendLayer::new(), &provider, request).await;
        let has_bare_call = String::from_utf8_lossy(&seen.body).contains("half");
        assert_eq!(
            (provider.request_count(), has_bare_call),
            (requests, requests == 1)
        );
    }
}
