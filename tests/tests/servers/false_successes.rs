//! Failures that look like answers.

use serde_json::{Value, json};
use tests::calls::{request_with, through};
use tower_mend::{FailureKind, Finish, MendLayer};
use tower_mend_test::{Api, Provider, Step};

use crate::support::*;

/// A normal stop with no content, as a stream and as one JSON answer.
fn nothing(api: Api, tokens: u64) -> (String, Value) {
    let usage = json!({"input_tokens": 9, "output_tokens": tokens});
    match api {
        Api::Anthropic => (
            message_start("m") + &text_block(0, "") + &message_end("end_turn", usage.clone()),
            json!({"content": [], "stop_reason": "end_turn", "usage": usage}),
        ),
        Api::Chat => {
            let usage = json!({"prompt_tokens": 9, "completion_tokens": tokens});
            let counts = event(json!({"choices": [], "usage": usage}));
            let choice = json!({"message": {"content": ""}, "finish_reason": "stop"});
            (
                chat(json!({"content": ""}), "stop".into()) + &counts + DONE,
                json!({"choices": [choice], "usage": usage}),
            )
        }
        Api::Gemini => {
            let mut whole = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 9}});
            if tokens > 0 {
                whole["usageMetadata"]["thoughtsTokenCount"] = tokens.into();
            }
            (event(whole.clone()), whole)
        }
        _ => {
            let whole =
                json!({"status": "completed", "output": [message_item("")], "usage": usage});
            (
                whole_item(0, &message_item("")) + &response("completed", whole.clone()),
                whole,
            )
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_is_retried_unless_it_counts_output_tokens() {
    for api in apis() {
        is_retried_unseen(api, &nothing(api, 0).0).await;
        assert_eq!(
            passes(api, &nothing(api, 2).0).await.finish(),
            Some(Finish::Stop)
        );

        for (tokens, requests) in [(0, 2), (2, 1)] {
            let provider = after(Step::raw(200, nothing(api, tokens).1.to_string()));
            let seen = through(MendLayer::new(), &provider, api.request("Hi")).await;
            assert_eq!(
                (seen.failure.is_none(), provider.request_count()),
                (true, requests)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminator_is_not_an_answer() {
    is_retried_unseen(Api::Chat, DONE).await;
    is_retried_unseen(Api::Chat, &(chat_text("") + DONE)).await;
    // Tokens that are unknown are not zero.
    passes(Api::Chat, &(chat_text("") + &chat_end("stop"))).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_may_call_for_an_empty_answer() {
    let turns =
        json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]);
    let requests = [
        (Api::Chat, json!({"messages": turns})),
        (
            Api::Responses,
            json!({"prompt_cache_options": {"prewarm": true}}),
        ),
    ];
    for (api, fields) in requests {
        let provider = after(stream(&nothing(api, 0).0)).prefill(true);
        let seen = through(MendLayer::new(), &provider, request_with(api, fields).await).await;
        assert_eq!(
            (seen.failure.is_none(), provider.request_count()),
            (true, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_finish_that_means_a_bad_sample_is_retried() {
    let reasons = [
        "function_call_filter: MALFORMED_FUNCTION_CALL",
        "malformed_function_call",
        "UNEXPECTED_TOOL_CALL",
        "schema_enforcement_failed",
    ];
    for reason in reasons {
        for api in apis() {
            is_retried_unseen(api, &ending_with(api, "", reason)).await;
        }
        let relayed = json!({"delta": {}, "finish_reason": "stop", "native_finish_reason": reason});
        is_retried_unseen(Api::Chat, &(event(json!({"choices": [relayed]})) + DONE)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_stop_is_never_continued_past() {
    let failed = |code| {
        output_text(0, TEXT)
            + &response("failed", json!({"error": {"code": code, "message": "No."}}))
    };
    let filtered = chat_text(TEXT) + &chat(json!({}), "content_filter: RECITATION".into());
    let streams = [
        (Api::Responses, failed("misalignment_policy_violation")),
        (Api::Responses, failed("bio_policy")),
        (Api::Responses, failed("cyber_policy")),
        (
            Api::Chat,
            chat_text(TEXT) + &event(json!({"error": {"code": "1301", "message": "敏感内容"}})),
        ),
        (
            Api::Chat,
            filtered + &event(json!({"error": {"code": 502}})),
        ),
        (
            Api::Gemini,
            ending_with(Api::Gemini, TEXT, "SAFETY") + "data: {\"usa",
        ),
    ];
    for (api, wire) in streams {
        let (seen, requests) = mended(api, stream(&wire)).await;
        assert_eq!(
            (seen.failed().kind(), requests),
            (FailureKind::Refused, 1),
            "{wire}"
        );
    }
    let relayed = json!({"delta": {}, "finish_reason": "stop", "native_finish_reason": "SAFETY"});
    let flagged =
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "output_sensitive": true});
    for ending in [
        chat_end("sensitive"),
        event(json!({"choices": [relayed]})),
        event(flagged),
    ] {
        let answer = passes(Api::Chat, &(chat_text(TEXT) + &ending)).await;
        assert_eq!(answer.finish(), Some(Finish::Refused));
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminator_does_not_vouch_for_a_call() {
    let call = |arguments| {
        chat_call(
            json!({"index": 0, "id": "a", "function": {"name": "wipe", "arguments": arguments}}),
        )
    };
    for cut in ["", " ", "{", r#"{"path":"}"#, r#"{"path":"\"}"#] {
        let wire = call(cut) + DONE;
        let failure = read_without_usage(&wire).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Truncated, "{cut}");
        assert!(
            mended(Api::Chat, stream(&wire))
                .await
                .0
                .message(Api::Chat)
                .text
                == TEXT
        );
    }
    let counts = event(json!({"choices": [], "usage": {"completion_tokens": 5}}));
    for wire in [
        call("{}") + &counts + DONE,
        call("") + &chat_end("tool_calls"),
    ] {
        assert_eq!(calls_of(&passes(Api::Chat, &wire).await), ["a wipe {}"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_event_that_begins_like_the_terminator_is_none() {
    for (end, kind) in [
        ("\n\n", FailureKind::Malformed),
        ("", FailureKind::Truncated),
    ] {
        let wire = chat_text(&TEXT[..30]) + r#"data: [DONE]"choices":[{"# + end;
        let failure = read(Api::Chat, stream(&wire)).await.unwrap_err();
        assert_eq!(failure.kind(), kind);
        let (seen, _) = mended(Api::Chat, stream(&wire)).await;
        assert_eq!(seen.message(Api::Chat).text, TEXT);
    }
    for end in [
        "data:[DONE]\n\n",
        "data:  [DONE] \r\n\r\n",
        "data:  [DONE] ",
    ] {
        let answer = read_without_usage(&(chat_text(TEXT) + end)).await;
        assert_eq!(answer.unwrap().text(), TEXT, "{end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn text_inside_a_search_that_is_run_again_is_not_left_out_with_it() {
    let search = |index, id| {
        let call = json!({"type": "server_tool_use", "id": id, "name": "web_search", "input": {}});
        block_start(index, call) + &block_stop(index)
    };
    let result = |index, id| {
        let result = json!({"type": "web_search_tool_result", "tool_use_id": id, "content": []});
        block_start(index, result) + &block_stop(index)
    };
    // The comma after the cut proves nothing, so a reply may be judged only after its result.
    let cut = message_start("m1")
        + &search(0, "srvtoolu_1")
        + &text_block(1, &TEXT[..12])
        + &result(2, "srvtoolu_1")
        + &block_start(3, json!({"type": "text", "text": ""}))
        + &block_delta(3, json!({"type": "text_delta", "text": &TEXT[12..35]}));
    for at in 1..TEXT.len() {
        let again = message_start("m2")
            + &search(0, "srvtoolu_2")
            + &text_block(1, &TEXT[..at])
            + &result(2, "srvtoolu_2")
            + &text_block(3, &TEXT[at..])
            + &message_end("end_turn", json!({"output_tokens": 20}));
        let provider = Provider::new(TEXT).steps([stream(&cut), stream(&again)]);
        let request = Api::Anthropic.streaming_request("Hi");
        let seen = through(MendLayer::new(), &provider, request).await;
        assert_eq!(seen.message(Api::Anthropic).text, TEXT, "{at}");
    }
}
