//! Each provider holds its model to its own subset of JSON Schema.

use serde_json::{Value, json};
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};

use crate::outage::Outage;
use crate::support::*;

/// A question whose answer must be an object with this one property.
fn wanting(from: Api, property: Value, strict: bool) -> Value {
    let schema = json!({"type": "object", "required": ["a"], "properties": {"a": property}});
    let fields = match from {
        Chat => json!({"response_format": {"type": "json_schema",
            "json_schema": {"name": "n", "strict": strict, "schema": schema}}}),
        _ => json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}),
    };
    question(from, fields)
}

#[tokio::test(start_paused = true)]
async fn the_bounds_of_a_zod_integer_constrain_nothing() {
    let most = (1_i64 << 53) - 1;
    let body = wanting(
        Chat,
        json!({"type": "integer", "minimum": -most, "maximum": most}),
        true,
    );
    for to in [Responses, Gemini] {
        carried(Chat, to, &body).await.unwrap();
    }
    let arrived = carried(Chat, Anthropic, &body).await.unwrap();
    let schema = &arrived["output_config"]["format"]["schema"];
    assert_eq!(schema["properties"]["a"], json!({"type": "integer"}));
}

#[tokio::test(start_paused = true)]
async fn a_keyword_that_the_target_refuses_is_named_and_can_be_let_go() {
    for (from, to, kind, keyword, value) in [
        (Chat, Anthropic, "integer", "minimum", json!(1)),
        (Chat, Anthropic, "string", "pattern", json!("^(?!\\.)a+$")),
        (Chat, Anthropic, "string", "pattern", json!("\\ba")),
        (Chat, Anthropic, "string", "pattern", json!("(a)\\1")),
        (Chat, Anthropic, "string", "format", json!("cuid")),
        (Anthropic, Chat, "string", "format", json!("uri")),
        (Anthropic, Responses, "string", "format", json!("uri")),
        (Chat, Gemini, "string", "maxLength", json!(3)),
        (Chat, Gemini, "integer", "exclusiveMinimum", json!(0)),
        (Chat, Gemini, "integer", "multipleOf", json!(5)),
    ] {
        let body = wanting(from, json!({"type": kind, keyword: value}), true);
        let reason = carried(from, to, &body).await.unwrap_err();
        assert!(reason.contains(&format!("`{keyword}`")), "{reason}");
        let allowing = route(to).allow_dropping(keyword);
        let (arrived, dropped) = carried_by(allowing, from, &body).await.unwrap();
        assert_eq!(dropped, [keyword]);
        let arrived = arrived.json().to_string();
        assert!(
            arrived.contains(&format!(r#""a":{{"type":"{kind}"}}"#)),
            "{arrived}"
        );
        assert!(!arrived.contains(r#""strict":false"#));
    }
    let plain = json!({"type": "string", "format": "uri", "pattern": "^\\\\b[(]?=$"});
    carried(Chat, Anthropic, &wanting(Chat, plain, true))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_promises_nothing_loses_such_a_keyword_with_a_report() {
    let body = wanting(Chat, json!({"type": "integer", "minimum": 1}), false);
    let (_, dropped) = carried_by(route(Anthropic), Chat, &body).await.unwrap();
    assert_eq!(dropped, ["minimum"]);
}

#[tokio::test(start_paused = true)]
async fn a_responses_function_is_strict_unless_it_says_otherwise() {
    let mut body = with_tool(Responses);
    body["tools"][0].as_object_mut().unwrap().remove("strict");
    for (to, place, expected) in [
        (Anthropic, "/tools/0/strict", json!(true)),
        (Chat, "/tools/0/function/strict", json!(true)),
        (
            Gemini,
            "/toolConfig/functionCallingConfig/mode",
            json!("VALIDATED"),
        ),
    ] {
        let arrived = carried(Responses, to, &body).await.unwrap();
        assert_eq!(arrived.pointer(place), Some(&expected), "{to:?}");
    }

    // Responses itself does without where it must, so the route stays eligible.
    let lax = Outage::refusing(route(Anthropic), |got| {
        let strict = got.json()["tools"][0].get("strict");
        strict.map(|_| "tools.0.custom.strict: Extra inputs are not permitted".into())
    });
    assert_eq!(dropped(&lax.ask(Responses, &body).await), ["strict"]);
    body["tools"][0]["parameters"]["properties"]["city"]["maxLength"] = 9.into();
    let (arrived, dropped) = carried_by(route(Anthropic), Responses, &body)
        .await
        .unwrap();
    assert_eq!(dropped, ["strict"]);
    assert_eq!(
        arrived.json()["tools"][0]["input_schema"],
        body["tools"][0]["parameters"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_union_at_the_root_of_a_tool_becomes_one_object_with_every_property() {
    let text = json!({"type": "string"});
    let union = json!({"type": "object", "properties": {"path": text}, "required": ["path"],
        "anyOf": [{"properties": {"mode": {"const": "a"}}, "required": ["mode"]}, {"$ref": "#/$defs/B"}],
        "$defs": {"B": {"properties": {"mode": {"const": "b"}, "content": text}}}});
    let properties = json!({"path": text, "content": text,
        "mode": {"anyOf": [{"const": "a"}, {"const": "b"}]}});
    let gemini = json!({"functionDeclarations": [{"name": "f", "parametersJsonSchema": union}]});
    let chat = json!({"type": "function", "function": {"name": "f", "parameters": union}});
    for (from, tool, to, place) in [
        (Gemini, &gemini, Anthropic, "/tools/0/input_schema"),
        (Gemini, &gemini, Responses, "/tools/0/parameters"),
        (Chat, &chat, Chat, "/tools/0/function/parameters"),
    ] {
        let outage = Outage::with(route(to), strict("Sunny."));
        let seen = outage
            .ask(from, &question(from, json!({"tools": [tool]})))
            .await;
        assert_eq!(seen.message(from).text, "Sunny.");
        assert_eq!(dropped(&seen), ["tools.root_union"]);
        let arrived = outage.arrived();
        let schema = arrived.pointer(place).unwrap();
        assert_eq!(
            (&schema["properties"], &schema["required"]),
            (&properties, &json!(["path"]))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_formats_description_goes_into_its_schema_where_it_has_no_other_place() {
    let mut body = wanting(Chat, json!({"type": "integer"}), true);
    body["response_format"]["json_schema"]["description"] = "In \"cents\".".into();
    body["response_format"]["json_schema"]["schema"]["description"] = "A price.".into();
    for (to, schema) in [
        (Anthropic, "/output_config/format/schema"),
        (Gemini, "/generationConfig/responseJsonSchema"),
    ] {
        let arrived = carried(Chat, to, &body).await.unwrap();
        assert_eq!(
            arrived.pointer(schema).unwrap()["description"],
            "In \"cents\".\n\nA price."
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_may_hold_anything_is_not_forced_to_be_empty() {
    let body = wanting(Chat, json!({"type": "object", "properties": {}}), false);
    let reason = carried(Chat, Anthropic, &body).await.unwrap_err();
    assert!(reason.contains("additionalProperties"), "{reason}");
}

#[tokio::test(start_paused = true)]
async fn properties_come_in_the_order_that_gemini_was_given() {
    let (text, names) = (json!({"type": "STRING"}), json!(["reasoning", "answer"]));
    let schema = json!({"type": "OBJECT", "properties": {"answer": text, "reasoning": text}, "required": names, "propertyOrdering": names});
    let config = json!({"responseMimeType": "application/json", "responseSchema": schema});
    let body = question(Gemini, json!({"generationConfig": config}));
    let (arrived, _) = carried_by(route(Chat), Gemini, &body).await.unwrap();
    assert!(String::from_utf8_lossy(arrived.body()).contains(r#""properties":{"reasoning""#));
}

#[tokio::test(start_paused = true)]
async fn openai_is_given_the_properties_and_the_word_that_it_insists_on() {
    let tools = json!({"tools": [{"name": "now", "input_schema": {"type": "object"}}]});
    let arrived = carried(Anthropic, Responses, &question(Anthropic, tools))
        .await
        .unwrap();
    assert_eq!(
        arrived["tools"][0]["parameters"],
        json!({"type": "object", "properties": {}})
    );

    let messages =
        json!([{"role": "system", "content": "Use JSON."}, {"role": "user", "content": "Hi"}]);
    let told = json!({"messages": messages, "response_format": {"type": "json_object"}});
    let untold = question(
        Gemini,
        json!({"generationConfig": {"responseMimeType": "application/json"}}),
    );
    for (from, body, to) in [
        (Chat, &told, Responses),
        (Gemini, &untold, Responses),
        (Gemini, &untold, Chat),
    ] {
        let arrived = carried(from, to, body).await.unwrap();
        assert_eq!(
            arrived[tests::conversation_field(to)]
                .to_string()
                .matches("JSON")
                .count(),
            1
        );
    }
}
