//! What may not follow a request to another origin, even in the same dialect.

use http::{HeaderName, HeaderValue};
use serde_json::{Value, json};
use tests::calls::through;
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::{Provider, Step};

use crate::outage::Outage;
use crate::support::*;

fn user(part: Value) -> Value {
    json!([{"role": "user", "content": [part]}])
}

/// Requests that are tied to their provider, each with the name of what ties it.
#[rustfmt::skip]
fn tied() -> Vec<(Api, Value, &'static str)> {
    let mcp = |more: Value| {
        let mut tool = json!({"type": "mcp", "server_url": "https://mcp.test/"});
        tool.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"tools": [tool]})
    };
    let stored = json!({"type": "document", "source": {"type": "file", "file_id": "file_1"}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": [stored]});
    let uploaded = json!({"file_data": {"file_uri": "https://generativelanguage.googleapis.com/v1beta/files/a"}});
    vec![
        (Anthropic, json!({"mcp_servers": [{"url": "https://mcp.test/", "authorization_token": "secret"}]}), "authorization_token"),
        (Anthropic, json!({"mcp_servers": [{"url": "https://mcp.test/?key=secret"}]}), "mcp_servers"),
        (Anthropic, json!({"inference_geo": "us"}), "inference_geo"),
        (Anthropic, json!({"container": "container_1"}), "container"),
        (Anthropic, json!({"messages": user(stored)}), "file_id"),
        (Anthropic, json!({"messages": user(result)}), "file_id"),
        (Chat, json!({"provider": {"zdr": true}}), "provider.zdr"),
        (Chat, json!({"provider": {"data_collection": "deny"}}), "provider.data_collection"),
        (Chat, json!({"api_key": "secret"}), "api_key"),
        (Chat, json!({"aws_session_token": "secret"}), "aws_session_token"),
        (Chat, json!({"user_config": {"model_list": [{"params": {"aws_secret_access_key": "secret"}}]}}), "user_config"),
        (Chat, json!({"extra_body": {"google": {"cached_content": "cachedContents/1"}}}), "cachedContent"),
        (Chat, json!({"preset": "@preset/bot"}), "preset"),
        (Chat, json!({"prompt_id": "p1"}), "prompt_id"),
        (Anthropic, json!({"mcp_servers": [{"url": "https://mcp.test/api/s/secret/mcp"}]}), "mcp_servers"),
        (Responses, mcp(json!({"server_url": "https://mcp.test/secret/sse"})), "server_url"),
        (Chat, json!({"messages": user(json!({"type": "file", "file": {"file_id": "file-1"}}))}), "file_id"),
        (Responses, json!({"previous_response_id": "resp_1"}), "previous_response_id"),
        (Responses, json!({"conversation": "conv_1"}), "conversation"),
        (Responses, json!({"prompt": {"id": "pmpt_1"}}), "prompt"),
        (Responses, json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "item_reference"),
        (Responses, json!({"input": [{"id": "msg_1"}]}), "item_reference"),
        (Responses, json!({"input": [{"type": "compaction", "encrypted_content": "abc"}]}), "compaction"),
        (Responses, json!({"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}), "vector_store_ids"),
        (Responses, mcp(json!({"authorization": "secret"})), "authorization"),
        (Responses, mcp(json!({"headers": {"x-key": "secret"}})), "headers"),
        (Responses, json!({"input": [{"type": "additional_tools", "tools": mcp(json!({"authorization": "secret"}))["tools"]}]}), "authorization"),
        (Gemini, json!({"cached_content": "cachedContents/1"}), "cachedContent"),
        (Gemini, json!({"contents": [{"parts": [uploaded]}]}), "fileUri"),
    ]
}

#[tokio::test(start_paused = true)]
async fn state_credentials_and_conditions_stay_at_their_origin() {
    for (api, fields, name) in tied() {
        let outage = Outage::new(route(api));
        let seen = outage.ask(api, &question(api, fields)).await;
        assert_eq!(outage.backup.request_count(), 0, "{name}");
        assert_eq!(seen.failed().kind(), FailureKind::Overloaded, "{name}");
        let reason = passed_over(&seen).unwrap();
        assert!(reason.contains(&format!("`{name}`")), "{name}: {reason}");
        assert!(!reason.contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_spelled_with_escapes_is_found_too() {
    let outage = Outage::new(route(Chat));
    let body = question(Chat, json!({"provider": {"zdr": true}}));
    let mut asked = request(Chat, true, &body).map(|body| body.replace("zdr", "zd\\u0072"));
    asked.headers_mut().remove("content-length");
    outage.send(asked).await.failed();
    assert_eq!(outage.backup.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_first_route_and_other_models_at_its_origin_get_everything() {
    let body = question(Chat, json!({"provider": {"zdr": true}}));
    let provider = Provider::new("Sunny.").script(|got| match got.model() {
        MODEL => Step::overloaded(),
        _ => Step::ok(),
    });
    let layer = MendLayer::new().route(route(Chat).model("smaller"));
    let mut asked = request(Chat, true, &body);
    asked.extensions_mut().insert(route(Chat));
    let seen = through(layer, &provider, asked).await;
    assert_eq!(seen.message(Chat).text, "Sunny.");
    for got in provider.received() {
        assert_eq!(got.json()["provider"], body["provider"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_words_in_a_schema_or_in_arguments_tie_nothing() {
    let words = json!({"file_id": "a", "authorization": "b", "headers": {"c": "d"}});
    let schema = json!({"type": "object", "properties": words});
    let body = json!({"max_tokens": 9, "inference_geo": "global", "container": null,
        "mcp_servers": [{"type": "url", "url": "https://mcp.test/"}],
        "tools": [{"name": "f", "input_schema": schema, "input_examples": [words]}],
        "messages": [{"role": "user", "content": "Go"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": words}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]}]});
    let outage = Outage::new(route(Anthropic));
    let asked = request(Anthropic, true, &body);
    let sent = asked.body().clone();
    assert_eq!(outage.send(asked).await.message(Anthropic).text, "Sunny.");
    assert_eq!(outage.backup.received()[0].body(), sent.as_bytes());
}

#[tokio::test(start_paused = true)]
async fn a_condition_can_be_let_go_by_name_and_history_cannot() {
    let outage = Outage::new(route(Chat).allow_dropping("provider.zdr"));
    let body = question(Chat, json!({"provider": {"zdr": true, "sort": "price"}}));
    assert_eq!(dropped(&outage.ask(Chat, &body).await), ["provider.zdr"]);
    assert_eq!(outage.arrived()["provider"], json!({"sort": "price"}));

    let outage = Outage::new(route(Responses).allow_dropping("previous_response_id"));
    let body = question(Responses, json!({"previous_response_id": "resp_1"}));
    outage.ask(Responses, &body).await.failed();
    assert_eq!(outage.backup.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn another_origin_queues_no_response_that_the_caller_would_ask_its_own_provider_for() {
    for streams in [false, true] {
        let outage = Outage::new(route(Responses));
        let queued = question(Responses, json!({"background": true}));
        let seen = outage.send(request(Responses, streams, &queued)).await;
        assert!(passed_over(&seen).unwrap().contains("`background`"));
        assert_eq!(outage.backup.request_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_guardrail_is_not_left_behind_unless_the_user_allows_it() {
    const HEADER: HeaderName = HeaderName::from_static("x-amzn-bedrock-guardrailidentifier");
    let own = route(Chat).header(HEADER, HeaderValue::from_static("g2"));
    let allowed = route(Anthropic).allow_dropping("guardrail");
    for (route, serves) in [
        (route(Chat), false),
        (route(Anthropic), false),
        (own, true),
        (allowed, true),
    ] {
        let mut asked = request(Chat, true, &question(Chat, json!({})));
        asked
            .headers_mut()
            .insert(HEADER, HeaderValue::from_static("g1"));
        let seen = Outage::new(route).send(asked).await;
        assert_eq!(seen.failure.is_none(), serves);
        assert!(serves || passed_over(&seen).unwrap().contains("`guardrail`"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_cookies_and_account_stay_with_it() {
    for to in [Chat, Anthropic] {
        let step = Step::ok()
            .header("set-cookie", "session=1")
            .header("openai-organization", "ours");
        let outage = Outage::with(route(to), Provider::new("Sunny.").steps([step]));
        let seen = outage.ask(Chat, &question(Chat, json!({}))).await;
        assert_eq!(seen.message(Chat).text, "Sunny.");
        assert!(
            !seen.headers.contains_key("set-cookie")
                && !seen.headers.contains_key("openai-organization")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_origin_gets_codexs_tools_in_their_usual_field() {
    let (outage, mut body) = (Outage::new(route(Responses)), with_tool(Responses));
    let tools = body.as_object_mut().unwrap().remove("tools").unwrap();
    let asked = body["input"].clone();
    body["input"] =
        json!([{"type": "additional_tools", "role": "developer", "tools": tools}, asked[0]]);
    outage.ask(Responses, &body).await;
    assert_eq!(
        [&outage.arrived()["tools"], &outage.arrived()["input"]],
        [&tools, &asked]
    );
}
