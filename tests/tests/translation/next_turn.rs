//! The conversation goes on at its own provider after a backup has answered one turn.

use serde_json::{Value, json};
use tests::calls::see;
use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::{Answer, Provider, Step};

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
