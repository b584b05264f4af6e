//! Each part of a request is carried, dropped and reported, or makes the route ineligible.

use serde_json::{Value, json};
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::Step;

use crate::support::*;

fn others(from: Api) -> impl Iterator<Item = Api> {
    Api::ALL.iter().copied().filter(move |to| *to != from)
}

fn closed() -> Value {
    let mut schema = schema();
    schema["additionalProperties"] = false.into();
    schema
}

/// The same settings in each dialect.
fn settings(api: Api) -> Value {
    let named = json!({"name": "output", "strict": true, "schema": closed()});
    match api {
        Anthropic => json!({"max_tokens": 900, "system": "Be brief.",
            "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": closed()}}}),
        Chat => json!({"max_tokens": 900, "reasoning_effort": "high",
            "response_format": {"type": "json_schema", "json_schema": named},
            "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]}),
        Responses => {
            json!({"max_output_tokens": 900, "instructions": "Be brief.", "reasoning": {"effort": "high"},
            "text": {"format": {"type": "json_schema", "name": "output", "strict": true, "schema": closed()}}})
        }
        _ => json!({"systemInstruction": {"parts": [{"text": "Be brief."}]},
            "generationConfig": {"maxOutputTokens": 900, "thinkingConfig": {"thinkingLevel": "HIGH"},
                "responseMimeType": "application/json", "responseJsonSchema": closed()}}),
    }
}

#[tokio::test(start_paused = true)]
async fn system_text_limit_effort_and_schema_are_carried() {
    for (from, to) in pairs() {
        let arrived = carried(from, to, &question(from, settings(from)))
            .await
            .unwrap();
        for (field, expected) in settings(to).as_object().unwrap() {
            assert_eq!(&arrived[field], expected, "{from:?} to {to:?}: {field}");
        }
        assert_eq!(arrived["store"] == false, to == Responses);
    }
}

#[tokio::test(start_paused = true)]
async fn hints_are_dropped_and_reported() {
    let cached = json!([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]);
    let body = json!({"max_tokens": 99, "temperature": 0.7, "top_k": 4, "metadata": {"user_id": "u"},
    "system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=1;"}],
    "messages": [
        {"role": "user", "content": cached},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Hm", "signature": "c2lnbmVk"},
            {"type": "text", "text": "Hello"}]},
        {"role": "user", "content": "Go on"},
    ]});
    for to in others(Anthropic) {
        let (arrived, mut dropped) = carried_by(route(to), Anthropic, &body).await.unwrap();
        dropped.sort();
        let names = "cache_control metadata system.attribution temperature thinking top_k";
        assert_eq!(dropped.join(" "), names);
        let arrived = arrived.json().to_string();
        for leaked in [
            "cache_control",
            "user_id",
            "0.7",
            "Hm",
            "c2lnbmVk",
            "billing",
        ] {
            assert!(!arrived.contains(leaked), "{leaked} in {arrived}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_changes_the_question_or_the_contract_is_named() {
    let said = |part: Value| json!([{"role": "user", "parts": [part]}]);
    let prefill =
        json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "He"}]);
    let own_file =
        json!({"fileData": {"fileUri": "gs://bucket/a.pdf", "mimeType": "application/pdf"}});
    let video = json!({"inlineData": {"mimeType": "video/mp4", "data": "AAAA"}});
    let file = json!([{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]);
    for (from, fields, name) in [
        (
            Anthropic,
            json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}),
            "bash_20250124",
        ),
        (Anthropic, json!({"mcp_servers": [{}]}), "mcp_servers"),
        (Anthropic, json!({"inference_geo": "us"}), "inference_geo"),
        (Anthropic, json!({"max_tokens": 0}), "max_tokens"),
        (Anthropic, json!({"messages": prefill}), "prefill"),
        (
            Anthropic,
            json!({"next_years_field": false}),
            "next_years_field",
        ),
        (Anthropic, json!({"not a name\n": 1}), "?"),
        (Chat, json!({"n": 2}), "n"),
        (Chat, json!({"logprobs": true}), "logprobs"),
        (
            Chat,
            json!({"web_search_options": {}}),
            "web_search_options",
        ),
        (Chat, json!({"grammar": "root ::= \"a\""}), "grammar"),
        (
            Responses,
            json!({"previous_response_id": "resp_1"}),
            "previous_response_id",
        ),
        (Responses, json!({"background": true}), "background"),
        (
            Responses,
            json!({"tools": [{"type": "web_search"}]}),
            "web_search",
        ),
        (
            Responses,
            json!({"input": [{"id": "msg_1"}]}),
            "item_reference",
        ),
        (Responses, json!({"input": file}), "file_id"),
        (
            Gemini,
            json!({"cached_content": "cachedContents/1"}),
            "cached_content",
        ),
        (Gemini, json!({"safetySettings": [{}]}), "safetySettings"),
        (
            Gemini,
            json!({"tools": [{"googleSearch": {}}]}),
            "googleSearch",
        ),
        (Gemini, json!({"contents": said(own_file)}), "fileUri"),
        (Gemini, json!({"contents": said(video)}), "video/mp4"),
    ] {
        for to in others(from) {
            let reason = carried(from, to, &question(from, fields.clone()))
                .await
                .unwrap_err();
            assert!(reason.contains(&format!("`{name}`")), "{reason}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guarantee_that_only_the_target_lacks_can_be_let_go_by_name() {
    let mut optional = schema();
    optional["required"] = json!([]);
    let format = json!({"format": {"type": "json_schema", "schema": optional}});
    for (from, to, fields, name) in [
        (Chat, Responses, json!({"stop": "E".repeat(2000)}), "stop"),
        (
            Chat,
            Anthropic,
            json!({"response_format": {"type": "json_object"}}),
            "response_format",
        ),
        (Anthropic, Chat, json!({"output_config": format}), "strict"),
        (
            Anthropic,
            Chat,
            json!({"tools": [{"type": "web_search_20250305"}]}),
            "web_search",
        ),
    ] {
        let body = question(from, fields);
        assert!(carried(from, to, &body).await.unwrap_err().contains(name));
        let (_, dropped) = carried_by(route(to).allow_dropping(name), from, &body)
            .await
            .unwrap();
        assert_eq!(dropped, [name]);
    }
    let chained = question(Responses, json!({"previous_response_id": "resp_1"}));
    let allowing = route(Chat).allow_dropping("previous_response_id");
    assert!(carried_by(allowing, Responses, &chained).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn stops_and_limits_fit_the_target() {
    let body = question(Chat, json!({"stop": ["\n\n", "END"], "max_tokens": 1}));
    let arrived = carried(Chat, Anthropic, &body).await.unwrap();
    // Anthropic refuses a blank one, so the stack stops there itself.
    assert_eq!(arrived["stop_sequences"], json!(["END"]));
    let arrived = carried(Chat, Gemini, &body).await.unwrap();
    assert_eq!(arrived["generationConfig"]["stopSequences"], body["stop"]);

    for (to, asked, ceiling, field, expected) in [
        (Responses, Some(1), None, "max_output_tokens", Some(16)),
        (
            Responses,
            Some(9000),
            Some(2000),
            "max_output_tokens",
            Some(2000),
        ),
        (Responses, None, Some(2000), "max_output_tokens", None),
        (Anthropic, None, None, "max_tokens", Some(64000)),
        (Anthropic, None, Some(8192), "max_tokens", Some(8192)),
        (Chat, Some(9000), Some(2000), "max_tokens", Some(2000)),
    ] {
        let route = ceiling
            .into_iter()
            .fold(route(to), |route, most| route.output_limit(most));
        let body = question(Chat, json!({"max_tokens": asked}));
        let (arrived, _) = carried_by(route, Chat, &body).await.unwrap();
        assert_eq!(
            arrived.json()[field].as_u64(),
            expected,
            "{to:?} {asked:?} {ceiling:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_routes_effort_and_patch_are_in_its_own_dialect() {
    let body = question(Chat, json!({"reasoning_effort": "high"}));
    let tuned = route(Responses)
        .effort("low")
        .patch(json!({"service_tier": "flex"}));
    let (arrived, _) = carried_by(tuned, Chat, &body).await.unwrap();
    assert_eq!(arrived.json()["reasoning"], json!({"effort": "low"}));
    assert_eq!(arrived.json()["service_tier"], "flex");
}

#[tokio::test(start_paused = true)]
async fn a_system_turn_stays_in_place_or_is_hoisted_and_reported() {
    let turns = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},
        {"role": "system", "content": "Rhyme."}, {"role": "user", "content": "More"}]);
    let body = json!({"messages": turns});
    let arrived = carried(Chat, Responses, &body).await.unwrap();
    assert_eq!(arrived["input"][2]["role"], "system");
    let (arrived, dropped) = carried_by(route(Anthropic), Chat, &body).await.unwrap();
    assert_eq!(arrived.json()["system"], "Rhyme.");
    assert_eq!(dropped, ["system.position"]);
}

#[tokio::test(start_paused = true)]
async fn gemini_as_its_sdks_write_it() {
    let openapi = json!({"type": "OBJECT", "property_ordering": ["type"], "properties": {
        "type": {"type": "ARRAY", "min_items": "1", "items": {"type": "STRING", "nullable": true}}}});
    let body = json!({
        "system_instruction": {"parts": {"text": "Be brief."}},
        "tools": [{"function_declarations": [{"name": "f", "parameters": openapi}]}],
        "contents": [
            {"parts": [{"inline_data": {"mime_type": "image/PNG", "data": "a-b_cd"}}]},
            {"role": "model", "parts": [{"text": "It is a sh"}]},
            {"role": "model", "parts": [{"text": "ip."}]},
            {"role": "user", "parts": [{"text": "Sure?"}]},
        ],
    });
    let arrived = carried(Gemini, Chat, &body).await.unwrap();
    let image = &arrived["messages"][1]["content"][0]["image_url"]["url"];
    assert_eq!(image, "data:image/png;base64,a+b/cd==");
    assert_eq!(arrived["messages"][2]["content"], "It is a ship.");
    let items = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    let expected = json!({"type": "object", "properties": {
        "type": {"type": "array", "minItems": 1, "items": items}}});
    assert_eq!(arrived["tools"][0]["function"]["parameters"], expected);
}

#[tokio::test(start_paused = true)]
async fn a_model_that_refuses_one_of_our_choices_is_asked_the_other_way() {
    let turns = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": "More"}]);
    let body = json!({"max_tokens": 50, "temperature": 0, "output_config": {"effort": "low"}, "messages": turns});
    let provider = strict("Sunny.").steps(
        [
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "Unrecognized request argument supplied: reasoning_effort",
            "Unsupported value: 'temperature' does not support 0",
            "The `reasoning_content` in the thinking mode must be passed back",
        ]
        .map(|message| Step::error(400, message)),
    );
    let seen = via(route(Chat), &provider, request(Anthropic, true, &body)).await;
    assert_eq!(seen.message(Anthropic).text, "Sunny.");
    let received = provider.received();
    let (first, last) = (received[0].json(), received[4].json());
    assert_eq!(
        (&first["temperature"], &first["reasoning_effort"]),
        (&json!(0), &json!("low"))
    );
    assert!(last["temperature"].is_null() && last["reasoning_effort"].is_null());
    assert_eq!(last["max_completion_tokens"], 50);
    assert_eq!(last["messages"][1]["reasoning_content"], " ");
    assert!(dropped(&seen).contains(&"effort".to_owned()));

    let provider = strict("").script(|_| Step::error(400, "Bad reasoning and temperature"));
    let plain = request(Anthropic, true, &question(Anthropic, json!({})));
    via(route(Chat), &provider, plain).await.failed();
    assert_eq!(provider.request_count(), 1);
}
