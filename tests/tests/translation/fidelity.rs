//! Translation says what the provider said: no more, no less, and no other.

use serde_json::{Value, json};
use tests::calls::Seen;
use tower_mend::FailureKind;
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::Step;

use crate::support::*;

/// What a caller in `from` gets for `body`, from a provider in `to` that always sends `events`.
async fn translated(from: Api, to: Api, body: &Value, events: &[Value]) -> Seen {
    let events = events.iter().map(|data| {
        format!(
            "data: {}\n\n",
            data.as_str().map_or(data.to_string(), str::to_owned)
        )
    });
    let events: Vec<_> = events.collect();
    let provider = strict("").script(move |_| Step::raw_stream(events.clone()));
    via(route(to), &provider, request(from, true, body)).await
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_without_a_reason_gets_no_normal_stop() {
    let text = json!({"choices": [{"delta": {"content": r#"{"keep": ["a", "b""#}}]});
    let counts = json!({"choices": [], "usage": {"completion_tokens": 9}});
    for from in [Anthropic, Responses, Gemini] {
        let events = [text.clone(), counts.clone(), "[DONE]".into()];
        let seen = translated(from, Chat, &question(from, json!({})), &events).await;
        assert_eq!(seen.failed().kind(), FailureKind::Truncated);
    }
}

#[tokio::test(start_paused = true)]
async fn usage_is_carried_in_every_spelling_and_place() {
    let usage =
        json!({"prompt_tokens": 100, "completion_tokens": 7, "cache_read_input_tokens": 60});
    let choice = json!({"delta": {"content": "Hi"}, "finish_reason": "stop", "usage": usage});
    let events = [json!({"choices": [choice]}), "[DONE]".into()];
    let seen = translated(Anthropic, Chat, &question(Anthropic, json!({})), &events).await;
    let body = String::from_utf8_lossy(&seen.body);
    for count in [
        r#""input_tokens":40,"#,
        r#""cache_read_input_tokens":60,"#,
        r#""output_tokens":7,"#,
    ] {
        assert!(body.contains(count), "{count}: {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn commentary_is_not_glued_to_output_that_follows_a_schema() {
    let message = |phase, text| {
        let content = json!([{"type": "output_text", "text": text}]);
        json!({"type": "message", "role": "assistant", "phase": phase, "content": content})
    };
    let output = [
        message("commentary", "Let me see."),
        message("final_answer", r#"{"city":"Oslo"}"#),
    ];
    let mut events = Vec::new();
    for (index, item) in output.iter().enumerate() {
        events.extend([
            json!({"type": "response.output_item.added", "output_index": index, "item": item}),
            json!({"type": "response.output_text.delta", "output_index": index, "delta": item["content"][0]["text"]}),
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        ]);
    }
    let whole = json!({"status": "completed", "output": output});
    events.push(json!({"type": "response.completed", "response": whole}));
    let format =
        json!({"type": "json_schema", "json_schema": {"name": "place", "schema": schema()}});
    let asked = question(Chat, json!({"response_format": format}));

    let streamed = translated(Chat, Responses, &asked, &events).await;
    assert_eq!(streamed.message(Chat).text, r#"{"city":"Oslo"}"#);
    let provider = strict("").steps([Step::raw(200, whole.to_string())]);
    let seen = via(route(Responses), &provider, request(Chat, false, &asked)).await;
    let completion: Value = serde_json::from_slice(&seen.body).unwrap();
    assert_eq!(
        completion["choices"][0]["message"]["content"],
        r#"{"city":"Oslo"}"#
    );

    let plain = translated(Chat, Responses, &question(Chat, json!({})), &events).await;
    assert!(plain.message(Chat).text.starts_with("Let me see."));
}

#[tokio::test(start_paused = true)]
async fn a_backslash_in_geminis_partial_arguments_stays_one() {
    let call = |call| json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]});
    let mut events = vec![call(json!({"name": "weather", "willContinue": true}))];
    events.extend(["C:", r"\new\table", r#"\"x""#].map(|text| {
        let value = json!({"jsonPath": "$.city", "stringValue": text, "willContinue": true});
        call(json!({"partialArgs": [value], "willContinue": true}))
    }));
    events.extend([
        call(json!({})),
        json!({"candidates": [{"finishReason": "STOP"}]}),
    ]);
    for from in [Anthropic, Chat, Responses] {
        let message = translated(from, Gemini, &with_tool(from), &events)
            .await
            .message(from);
        let arguments: Value = message.tool_calls[0].arguments.to_string().parse().unwrap();
        assert_eq!(
            arguments,
            json!({"city": r#"C:\new\table\"x""#}),
            "{from:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_instruction_may_follow_the_assistants_words() {
    let turn = |role, text| json!({"role": role, "content": text});
    let opening = [
        turn("user", "Hi"),
        turn("assistant", "Done."),
        turn("system", "Who is next?"),
    ];
    for to in [Anthropic, Responses, Gemini] {
        let arrived = carried(Chat, to, &json!({"messages": opening}))
            .await
            .unwrap();
        assert!(
            arrived[tests::conversation_field(to)][2]
                .to_string()
                .contains("Who is next?")
        );
    }

    let call = json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let calling = [
        json!({"role": "assistant", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "a", "content": "ok"}),
    ];
    let body = json!({"messages": ([&opening[..], &calling].concat())});
    let arrived = carried(Chat, Gemini, &body).await.unwrap();
    let roles = arrived["contents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["role"]);
    assert_eq!(Vec::from_iter(roles), ["user", "model", "user"]);
}

#[tokio::test(start_paused = true)]
async fn an_image_has_the_type_of_its_bytes() {
    let image =
        json!({"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,iVBORw0KGgo="}});
    let body = json!({"messages": [{"role": "user", "content": [image]}]});
    let arrived = carried(Chat, Anthropic, &body).await.unwrap();
    assert_eq!(
        arrived["messages"][0]["content"][0]["source"]["media_type"],
        "image/png"
    );
}
