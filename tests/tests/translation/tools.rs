//! Tools, their calls and their results.

use serde_json::{Value, json};
use tower_mend_test::Answer;
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};

use crate::support::*;

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn chat_loop(calls: Value, results: &[(&str, &str)]) -> Value {
    let mut messages = vec![
        json!({"role": "user", "content": "Go"}),
        json!({"role": "assistant", "content": "", "tool_calls": calls}),
    ];
    let result = |(id, text): &(_, _)| json!({"role": "tool", "tool_call_id": id, "content": text});
    messages.extend(results.iter().map(result));
    json!({"messages": messages})
}

#[tokio::test(start_paused = true)]
async fn every_choice_is_carried() {
    let choices = |api| match api {
        Anthropic => ["auto", "none", "any", "tool"].map(|kind| {
            let mut choice = json!({"type": kind});
            if kind == "tool" {
                choice["name"] = "weather".into();
            }
            ("tool_choice", choice)
        }),
        Gemini => [
            ("AUTO", false),
            ("NONE", false),
            ("ANY", false),
            ("ANY", true),
        ]
        .map(|(mode, named)| {
            let mut config = json!({"mode": mode});
            if named {
                config["allowedFunctionNames"] = json!(["weather"]);
            }
            ("toolConfig", json!({"functionCallingConfig": config}))
        }),
        _ => {
            let named = match api {
                Chat => json!({"type": "function", "function": {"name": "weather"}}),
                _ => json!({"type": "function", "name": "weather"}),
            };
            [json!("auto"), json!("none"), json!("required"), named].map(|it| ("tool_choice", it))
        }
    };
    for (from, to) in pairs() {
        for ((field, choice), (their_field, expected)) in choices(from).into_iter().zip(choices(to))
        {
            let mut body = with_tool(from);
            body[field] = choice;
            let arrived = carried(from, to, &body).await.unwrap();
            assert_eq!(arrived[their_field], expected, "{from:?} to {to:?}");
            let tools = with_tool(to)["tools"].clone();
            assert_eq!(arrived["tools"], tools, "{from:?} to {to:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn results_follow_their_calls_in_order_under_ids_that_the_target_takes() {
    let long = "x".repeat(70);
    let calls = json!([
        call("a.b:c", "f", ""),
        call(&long, "g", "{\"n\":1}"),
        call("a.b:c", "h", "{}")
    ]);
    let results = [
        (&*long, "{\"$ref\":\"second\"}"),
        ("a.b:c", "first"),
        ("a.b:c", " "),
    ];
    let body = chat_loop(calls, &results);
    for to in [Anthropic, Responses, Gemini] {
        let arrived = carried(Chat, to, &body).await.unwrap().to_string();
        let places = ["first", "second", "(empty)"].map(|text| arrived.find(text).unwrap());
        assert!(places.is_sorted(), "{arrived}");
        assert_eq!(arrived, carried(Chat, to, &body).await.unwrap().to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn no_result_or_argument_is_invented() {
    for (body, reason) in [
        (
            chat_loop(json!([call("a", "f", "{}")]), &[]),
            "has no result",
        ),
        (chat_loop(json!([]), &[("a", "ok")]), "has no call"),
        (
            chat_loop(json!([call("a", "f", "{\"n\":")]), &[("a", "ok")]),
            "`arguments`",
        ),
    ] {
        assert!(
            carried(Chat, Anthropic, &body)
                .await
                .unwrap_err()
                .contains(reason)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn media_and_failure_in_a_result_are_carried() {
    let source =
        |media_type, data| json!({"type": "base64", "media_type": media_type, "data": data});
    let content = json!([
        {"type": "text", "text": "Disk full"},
        {"type": "image", "source": source("image/png", "UE5H")},
        {"type": "document", "source": source("application/pdf", "JVBERi0x")},
    ]);
    let tool_use = |id| json!({"type": "tool_use", "id": id, "name": "f", "input": {}});
    let body = json!({"max_tokens": 99, "messages": [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": [tool_use("a"), tool_use("b")]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "a", "content": content, "is_error": true},
            {"type": "tool_result", "tool_use_id": "b", "content": "Fine"},
            {"type": "text", "text": "Well?"},
        ]},
    ]});
    for (to, failed) in [
        (Chat, "Error: Disk"),
        (Responses, "Error: "),
        (Gemini, r#""error":"Disk"#),
    ] {
        let arrived = carried(Anthropic, to, &body).await.unwrap().to_string();
        for part in [
            failed,
            "UE5H",
            "JVBERi0x",
            "image/png",
            "application/pdf",
            "Fine",
            "Well?",
        ] {
            assert!(arrived.contains(part), "{part} is not in {arrived}");
        }
    }
}

/// The names of the tools that arrive at `to`, by their places.
async fn names_at(from: Api, to: Api, body: &Value) -> Vec<String> {
    let arrived = carried(from, to, body).await.unwrap();
    let tools = arrived["tools"][0]["functionDeclarations"].as_array();
    let name = |tool: &Value| {
        tool["name"]
            .as_str()
            .or(tool["function"]["name"].as_str())
            .map(String::from)
    };
    tools
        .or(arrived["tools"].as_array())
        .unwrap()
        .iter()
        .filter_map(name)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_name_that_the_target_refuses_comes_back_as_it_was() {
    let name = format!("files.read:{}", "x".repeat(90));
    let body = question(
        Gemini,
        json!({"tools": [{"functionDeclarations": [{"name": name}]}]}),
    );
    for to in [Anthropic, Chat, Responses] {
        let theirs = names_at(Gemini, to, &body).await.remove(0);
        let provider = strict(Answer::new().tool_call(theirs, "{}"));
        let message = via(route(to), &provider, request(Gemini, true, &body))
            .await
            .message(Gemini);
        assert_eq!(message.tool_calls[0].name, name);
        carried(Gemini, to, &message.follow_up(&body))
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn custom_namespace_and_search_tools_go_as_functions_and_come_back_as_they_were() {
    let patch = "*** Begin Patch\n+\"é\"\n";
    let grammar = json!({"type": "grammar", "syntax": "lark", "definition": "start: patch"});
    let function = |name| json!({"type": "function", "name": name, "parameters": schema()});
    let body = question(
        Responses,
        json!({"tools": [
            {"type": "custom", "name": "apply_patch", "format": grammar},
            {"type": "namespace", "name": "maps", "description": "Maps.", "tools": [function("find")]},
            {"type": "tool_search", "execution": "client", "parameters": schema()},
        ]}),
    );
    for to in [Anthropic, Chat, Gemini] {
        assert_eq!(
            names_at(Responses, to, &body).await,
            ["apply_patch", "maps__find", "tool_search"]
        );
        let answer = Answer::new()
            .tool_call("apply_patch", json!({"input": patch}).to_string())
            .tool_call("maps__find", r#"{"city":"Oslo"}"#)
            .tool_call("tool_search", "{\n\"city\":\"Rome\"}");
        let seen = via(route(to), &strict(answer), request(Responses, true, &body)).await;
        let items = seen.message(Responses).history;
        let has = |index: usize, fields: Value| {
            for (field, value) in fields.as_object().unwrap() {
                assert_eq!(&items[index][field], value, "{to:?}");
            }
        };
        has(
            0,
            json!({"type": "custom_tool_call", "name": "apply_patch", "input": patch}),
        );
        has(
            1,
            json!({"type": "function_call", "name": "find", "namespace": "maps"}),
        );
        has(
            2,
            json!({"type": "tool_search_call", "arguments": {"city": "Rome"}}),
        );

        let mut next = body.clone();
        let input = next["input"].as_array_mut().unwrap();
        input.extend(items.clone());
        input.extend([
            json!({"type": "custom_tool_call_output", "call_id": items[0]["call_id"], "output": "Done"}),
            json!({"type": "function_call_output", "call_id": items[1]["call_id"], "output": "Here"}),
            json!({"type": "tool_search_output", "call_id": items[2]["call_id"],
                "execution": "client", "tools": [function("found")]}),
        ]);
        assert_eq!(names_at(Responses, to, &next).await[3], "found");
        assert!(
            carried(Responses, to, &next)
                .await
                .unwrap()
                .to_string()
                .contains("Begin Patch")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_never_gets_an_id_that_the_conversation_has_used() {
    let delta = json!({"choices": [{"finish_reason": "tool_calls", "delta": {"tool_calls": [
        {"index": 0, "id": "call_0", "function": {"name": "weather", "arguments": "{}"}},
        {"index": 1, "id": "functions.weather:1", "function": {"name": "weather", "arguments": "{}"}},
        {"index": 2, "function": {"name": "weather", "arguments": "{}"}},
    ]}}], "id": "same"});
    let provider = strict("")
        .script(move |_| tower_mend_test::Step::raw_stream([format!("data: {delta}\n\n")]));
    let mut body = with_tool(Anthropic);
    for _ in 0..3 {
        let seen = via(route(Chat), &provider, request(Anthropic, true, &body)).await;
        body = seen.message(Anthropic).follow_up(&body);
    }
    // The strict provider refuses an id that is repeated or has other characters.
    carried(Anthropic, Anthropic, &body).await.unwrap();
}
