//! The conversation goes on at its own provider after a backup has answered one turn.

use serde_json::{Value, json};
use tests::calls::see;
use tower::Layer;
use tower_mend::{MendLayer, Route};
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::{Answer, At, Provider, Step};

use crate::outage::Outage;
use crate::support::*;

fn calling() -> Provider {
    strict(Answer::new().tool_call("weather", "{}"))
}

#[tokio::test(start_paused = true)]
async fn a_translated_call_has_an_id_that_every_provider_takes() {
    for (from, to) in pairs() {
        let seen = Outage::with(route(to), calling())
            .ask(from, &with_tool(from))
            .await;
        let id = seen.message(from).tool_calls.remove(0).id;
        assert!(
            id.len() == 9 && id.chars().all(|it| it.is_ascii_alphanumeric()),
            "{id}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_translated_call_has_what_the_callers_platform_wants_back() {
    let vertex = "http://v.test/v1/projects/p/locations/l/publishers/google/models/m:";
    for streaming in [true, false] {
        let answer = async |api, url: String| {
            let mut asked = request(api, streaming, &with_tool(api));
            *asked.uri_mut() = url.parse().unwrap();
            String::from_utf8(via(route(Anthropic), &calling(), asked).await.body).unwrap()
        };
        let verb = ["generateContent", "streamGenerateContent?alt=sse"][usize::from(streaming)];
        let body = answer(Gemini, format!("{vertex}{verb}")).await;
        assert!(
            body.contains("functionCall") && !body.contains("\"id\""),
            "{body}"
        );
        for (host, is_wanted) in [("api.deepseek.com", true), ("api.mistral.ai", false)] {
            let body = answer(Chat, format!("http://{host}/v1/chat/completions")).await;
            assert_eq!(
                body.contains(r#""reasoning_content":" ""#),
                is_wanted,
                "{body}"
            );
        }
    }
}

/// A history whose call another provider made.
fn after_a_call(api: Api) -> Value {
    let (id, mut body) = (
        "chatcmpl-tool-0123456789abcdef0123456789abcdef",
        with_tool(api),
    );
    let turns = match api {
        Anthropic => json!([
            {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "weather", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]}]),
        Chat => json!([
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": id, "content": "ok"}]),
        Responses => json!([{"type": "function_call_output", "call_id": id, "output": "ok"}]),
        _ => json!([
            {"role": "model", "parts": [{"functionCall": {"id": id, "name": "weather", "args": {}}, "thoughtSignature": "s"}]},
            {"role": "user", "parts": [{"functionResponse": {"id": id, "name": "weather", "response": {}}}]}]),
    };
    let history = body[tests::conversation_field(api)].as_array_mut().unwrap();
    history.extend(turns.as_array().unwrap().clone());
    body
}

#[tokio::test(start_paused = true)]
async fn what_the_first_provider_refuses_of_a_backups_turn_is_mended() {
    // Each is refused while its body has the text, or while it lacks it.
    #[rustfmt::skip]
    let cases = [
        (Chat, "chatcmpl-tool", true, "Invalid 'messages[1].tool_calls[0].id': string too long."),
        (Chat, "chatcmpl-tool", true, "Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9."),
        (Chat, "reasoning_content", false, "The `reasoning_content` in the thinking mode must be passed back."),
        (Chat, "reasoning_content", true, "'messages.1': property 'reasoning_content' is unsupported"),
        (Chat, "thought_signature", false, "Function call is missing a thought_signature in functionCall parts."),
        (Anthropic, "chatcmpl-tool", true, "messages.1.content.0.tool_use.id: String should match pattern"),
        (Anthropic, "budget_tokens", true, "When `thinking` is enabled, a final `assistant` message must start with a thinking block"),
        (Gemini, "chatcmpl-tool", true, "Unknown name \"id\" at 'contents[1].parts[0].function_call'"),
    ];
    for (api, text, is_refused, message) in cases {
        let provider = Provider::new("Sunny.").script(move |got| {
            match got.json().to_string().contains(text) == is_refused {
                true => Step::error(400, message),
                false => Step::ok(),
            }
        });
        let mut body = after_a_call(api);
        if text == "reasoning_content" && is_refused {
            body["messages"][1][text] = "Hm.".into();
        }
        if text == "budget_tokens" {
            body["thinking"] = json!({"type": "enabled", "budget_tokens": 1024});
        }
        let stack = MendLayer::new().route(route(api)).layer(provider.clone());
        let seen = see(&stack, request(api, true, &body)).await;
        assert_eq!(seen.message(api).text, "Sunny.", "{message}");
        assert_eq!(provider.request_count(), 2, "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_call_that_the_provider_holds_is_never_changed() {
    let provider = Provider::new("").script(|_| Step::error(400, "'input[1].call_id': too long"));
    let stack = MendLayer::new()
        .route(route(Responses))
        .layer(provider.clone());
    let asked = request(Responses, true, &after_a_call(Responses));
    see(&stack, asked).await.failed();
    assert_eq!(provider.request_count(), 1);
}

fn thinking() -> Answer {
    let answer = Answer::new()
        .reasoning("Let me think.")
        .text("I will look at the sky over the harbour first.");
    answer.tool_call("weather", "{}")
}

#[tokio::test(start_paused = true)]
async fn another_origins_signatures_are_not_delivered_in_the_callers_own_dialect() {
    for (api, signed) in [
        (Anthropic, "signature"),
        (Responses, "\"rs_"),
        (Gemini, "thoughtSignature"),
    ] {
        for streaming in [true, false] {
            let asked = || request(api, streaming, &with_tool(api));
            let direct = see(&MendLayer::new().layer(strict(thinking())), asked()).await;
            assert!(String::from_utf8_lossy(&direct.body).contains(signed));

            let outage = Outage::with(route(api), strict(thinking()));
            let seen = outage.send(asked()).await;
            let placeholder =
                r#""thoughtSignature":"c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=""#;
            let body = String::from_utf8_lossy(&seen.body).replace(placeholder, "");
            assert!(!body.contains(signed) && body.contains("weather"), "{body}");
            if streaming {
                let message = seen.message(api);
                message.same_answer_as(&direct.message(api)).unwrap();
                // The next turn is taken at once by either provider.
                let next = message.follow_up(&with_tool(api));
                outage.ask(api, &next).await.message(api);
                assert_eq!(outage.backup.request_count(), 2);
                let own = strict("Sunny.");
                via(Route::new(), &own, request(api, true, &next))
                    .await
                    .message(api);
                assert_eq!(own.request_count(), 1);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn such_an_answer_is_continued_after_a_cut() {
    for api in Api::ALL.iter().copied() {
        let backup = strict(thinking()).steps([Step::ok().cut(At::Text(34))]);
        let seen = Outage::with(route(api), backup)
            .ask(api, &with_tool(api))
            .await;
        let message = seen.message(api);
        assert_eq!(
            message.text,
            "I will look at the sky over the harbour first."
        );
        assert_eq!(message.tool_calls.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn claude_keeps_its_thinking_from_cloud_to_cloud() {
    let mut asked = request(Anthropic, true, &with_tool(Anthropic));
    *asked.uri_mut() = "http://provider.test/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict".parse().unwrap();
    let bedrock = Route::bedrock("us-east-1", "m").key("k");
    let seen = Outage::with(bedrock, Provider::new(thinking()))
        .send(asked)
        .await;
    assert!(String::from_utf8_lossy(&seen.body).contains("signature_delta"));
}

#[tokio::test(start_paused = true)]
async fn a_compatible_backups_call_gets_an_id_that_the_first_provider_takes() {
    let long = format!("chatcmpl-tool-{}", "a".repeat(32));
    for id in [&*long, "functions.weather:0"] {
        let function = json!({"name": "weather", "arguments": "{}"});
        let call = json!({"index": 0, "id": id, "type": "function", "function": function});
        let choice = json!({"index": 0, "delta": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"});
        let chunk = json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]});
        let stream = Step::raw(200, format!("data: {chunk}\n\ndata: [DONE]\n\n"));
        let backup = Provider::new("").steps([stream.header("content-type", "text/event-stream")]);
        let seen = Outage::with(route(Chat), backup)
            .ask(Chat, &with_tool(Chat))
            .await;
        assert_eq!(seen.message(Chat).tool_calls[0].id.len(), 9);
    }
}

#[tokio::test(start_paused = true)]
async fn a_compatible_backups_call_has_what_the_callers_platform_wants_back() {
    for (host, wants_reasoning, id_length) in
        [("api.deepseek.com", true, 29), ("api.mistral.ai", false, 9)]
    {
        let down = Provider::new("").script(|_| Step::overloaded());
        let client = client(MendLayer::new().route(route(Chat)), &down, &calling());
        let mut asked = request(Chat, true, &with_tool(Chat));
        *asked.uri_mut() = format!("http://{host}/v1/chat/completions")
            .parse()
            .unwrap();
        let seen = see(&client, asked).await;
        let body = String::from_utf8_lossy(&seen.body);
        let has_reasoning = body.contains(r#""reasoning_content":" ""#);
        assert_eq!(has_reasoning, wants_reasoning, "{body}");
        assert_eq!(seen.message(Chat).tool_calls[0].id.len(), id_length);
    }
}

/// What the caller gets when a backup in its own dialect sends these `events`.
async fn delivered(api: Api, body: &Value, events: &[Value]) -> String {
    let wire = String::from_iter(events.iter().map(|event| format!("data: {event}\n\n")));
    let backup = Provider::new("").steps([Step::raw_stream([wire])]);
    let seen = Outage::with(route(api), backup).ask(api, body).await;
    assert!(seen.failure.is_none(), "{:?}", seen.failure);
    String::from_utf8(seen.body).unwrap()
}

#[tokio::test(start_paused = true)]
async fn null_for_arguments_means_none_in_an_answer_and_in_the_history() {
    let call = json!({"index": 0, "id": "c", "type": "function",
        "function": {"name": "weather", "arguments": "null"}});
    let chunk =
        json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]});
    let wire = format!("data: {chunk}\n\ndata: [DONE]\n\n");
    let backup = Provider::new("").steps([Step::raw_stream([wire])]);
    let outage = Outage::with(route(Chat), backup);
    let seen = outage.ask(Anthropic, &with_tool(Anthropic)).await;
    assert_eq!(seen.message(Anthropic).tool_calls[0].arguments, "{}");

    let mut body = after_a_call(Chat);
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = "null".into();
    let arrived = carried(Chat, Anthropic, &body).await.unwrap();
    assert_eq!(arrived["messages"][1]["content"][0]["input"], json!({}));
}

#[tokio::test(start_paused = true)]
async fn reasoning_is_taken_out_of_a_stream_that_numbers_nothing() {
    let thinking = json!({"type": "thinking", "thinking": ""});
    let blocks = [
        json!({"type": "message_start", "message": {"id": "m", "content": []}}),
        json!({"type": "content_block_start", "content_block": thinking}),
        json!({"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm."}}),
        json!({"type": "content_block_stop"}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": "Sunny."}}),
        json!({"type": "content_block_stop"}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}]});
    let message = json!({"type": "message", "id": "msg_1", "content": [{"text": "Sunny."}]});
    let items = [
        json!({"type": "response.output_item.added", "item": reasoning}),
        json!({"type": "response.output_item.added", "item": message}),
        json!({"type": "response.output_item.done", "item": reasoning}),
        json!({"type": "response.output_item.done", "item": message}),
        json!({"type": "response.completed", "response": {"output": [reasoning, message]}}),
    ];
    // Some may have a number while others have none.
    let mut mixed = blocks.clone();
    mixed[4] =
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text"}});
    mixed[5] =
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Sunny."}});
    for (api, events) in [
        (Anthropic, &blocks[..]),
        (Anthropic, &mixed),
        (Responses, &items),
    ] {
        let body = delivered(api, &question(api, json!({})), events).await;
        assert!(
            body.contains("Sunny.") && !body.contains("Hm.") && !body.contains("msg_1"),
            "{body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_call_gets_an_unused_id_and_a_signature() {
    let history = after_a_call(Chat).to_string();
    let history = history.replace("chatcmpl-tool-0123456789abcdef0123456789abcdef", "call_0");
    let call =
        json!({"index": 0, "id": "call_0", "function": {"name": "weather", "arguments": "{}"}});
    let chunk =
        json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]});
    let body = delivered(Chat, &history.parse().unwrap(), &[chunk]).await;
    assert!(
        body.contains("weather") && !body.contains("call_0"),
        "{body}"
    );

    let content = json!({"parts": [{"functionCall": {"name": "weather", "args": {}}}]});
    let chunk = json!({"candidates": [{"content": content, "finishReason": "STOP"}]});
    assert!(
        delivered(Gemini, &with_tool(Gemini), &[chunk])
            .await
            .contains("thoughtSignature")
    );
}
