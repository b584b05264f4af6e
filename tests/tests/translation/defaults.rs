//! What real clients send on their default settings reaches a backup in every dialect.

use serde_json::{Value, json};
use tower_mend::{Dialect, Route};
use tower_mend_test::Answer;
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};

use crate::outage::Outage;
use crate::support::*;

fn codex() -> Value {
    let function =
        |name| json!({"type": "function", "name": name, "strict": false, "parameters": schema()});
    let tools = json!([
        {"type": "namespace", "name": "functions", "description": "", "tools": [function("wait")]},
        {"type": "namespace", "name": "clock", "description": "Time.", "tools": [function("sleep")]},
    ]);
    json!({"parallel_tool_calls": false, "tool_choice": "auto", "store": false,
    "reasoning": {"effort": "low", "context": "all_turns"}, "input": [
        {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": tools},
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go"}]},
    ]})
}

#[tokio::test(start_paused = true)]
async fn codex_has_its_tools_in_an_item() {
    for to in [Anthropic, Chat, Gemini] {
        let provider = strict(Answer::new().tool_call("wait", r#"{"city":"Oslo"}"#));
        let seen = via(route(to), &provider, request(Responses, true, &codex())).await;
        let message = seen.message(Responses);
        assert_eq!(message.history[0]["name"], "wait");
        assert_eq!(message.history[0]["namespace"], "functions");
        let tools = provider.received()[0].json()["tools"].to_string();
        assert!(tools.contains("\"wait\"") && tools.contains("\"clock__sleep\""));
        carried(Responses, to, &message.follow_up(&codex()))
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_call_is_delivered_where_the_target_cannot_be_told_to_make_one() {
    let calls = Answer::new()
        .text("Looking.")
        .tool_call("weather", r#"{"city":"Oslo"}"#)
        .tool_call("weather", r#"{"city":"Rome"}"#);
    for from in [Anthropic, Chat, Responses] {
        let mut body = with_tool(from);
        let name = match from {
            Anthropic => "disable_parallel_tool_use",
            _ => "parallel_tool_calls",
        };
        match from {
            Anthropic => body["tool_choice"] = json!({"type": "auto", name: true}),
            _ => body[name] = false.into(),
        }
        let provider = strict(calls.clone());
        let seen = via(route(Gemini), &provider, request(from, true, &body)).await;
        let message = seen.message(from);
        assert_eq!((&*message.text, message.tool_calls.len()), ("Looking.", 1));
        assert!(message.tool_calls[0].arguments.contains("Oslo"));
        assert!(dropped(&seen).contains(&name.to_owned()));
        carried(from, Gemini, &message.follow_up(&body))
            .await
            .unwrap();

        let whole = via(route(Gemini), &provider, request(from, false, &body)).await;
        let whole = String::from_utf8(whole.body).unwrap();
        assert!(whole.contains("Oslo") && !whole.contains("Rome"), "{whole}");
    }
}

#[tokio::test(start_paused = true)]
async fn claude_code_goes_on_after_a_tool_search() {
    let tool = |name| json!({"name": name, "input_schema": schema(), "defer_loading": true});
    let body = json!({"max_tokens": 99, "tools": [tool("ToolSearch"), tool("Fetch"), tool("Old")],
    "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
    "messages": [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ToolSearch", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a",
            "content": [{"type": "tool_reference", "tool_name": "Fetch"}]}]},
        {"role": "system", "content": [
            {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "Old"}},
            {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("New")}}]},
    ]});
    for to in [Chat, Responses, Gemini] {
        let mut arrived = carried(Anthropic, to, &body).await.unwrap();
        let tools = arrived["tools"].take().to_string();
        assert!(tools.contains("Fetch") && tools.contains("New") && !tools.contains("Old"));
        assert!(arrived.to_string().contains("Fetch"), "{arrived}");
    }
}

#[tokio::test(start_paused = true)]
async fn speakers_keep_their_names() {
    let turn = |role, name, text| json!({"role": role, "name": name, "content": text});
    let mut turns = vec![
        turn("user", "ann", "I vote yes."),
        turn("user", "bob", "I vote no."),
        turn("assistant", "clerk", "Noted."),
        json!({"role": "user", "content": "Who won?"}),
    ];
    for to in [Anthropic, Responses, Gemini] {
        let arrived = carried(Chat, to, &json!({"messages": turns}))
            .await
            .unwrap()
            .to_string();
        // A lone assistant is not labelled, since the model would begin its answer with the label.
        for text in [
            "ann: I vote yes.",
            "bob: I vote no.",
            "\"Noted.",
            "user: Who won?",
        ] {
            assert!(arrived.contains(text), "{text} is not in {arrived}");
        }
    }
    turns.insert(3, turn("assistant", "judge", "Overruled."));
    let arrived = carried(Chat, Anthropic, &json!({"messages": turns}))
        .await
        .unwrap()
        .to_string();
    assert!(arrived.contains("clerk: Noted.") && arrived.contains("judge: Overruled."));
}

#[tokio::test(start_paused = true)]
async fn no_effort_turns_claudes_thinking_off_or_is_reported() {
    let body = question(Chat, json!({"reasoning_effort": "none"}));
    let arrived = carried(Chat, Anthropic, &body).await.unwrap();
    assert_eq!(arrived["thinking"], json!({"type": "disabled"}));

    let always_thinks = Outage::refusing(route(Anthropic), |got| {
        let thinking = got.json().get("thinking");
        thinking.map(|_| "\"thinking.type.disabled\" is not supported for this model.".into())
    });
    assert_eq!(dropped(&always_thinks.ask(Chat, &body).await), ["thinking"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_for_claude_asks_for_caching_and_has_room_to_think() {
    for from in [Chat, Responses, Gemini] {
        let arrived = carried(from, Anthropic, &question(from, json!({})))
            .await
            .unwrap();
        assert_eq!(arrived["cache_control"], json!({"type": "ephemeral"}));
        assert_eq!(arrived["max_tokens"], 64000);
    }
}

#[tokio::test(start_paused = true)]
async fn vertex_has_its_own_hosts_and_takes_the_callers_version() {
    for (location, version, expected) in [
        ("us", "2026-10-21", "2026-10-21"),
        ("eu", "2023-06-01", "vertex-2023-10-16"),
    ] {
        let vertex = Route::vertex("p", location, "m").dialect(Dialect::Anthropic);
        let outage = Outage::with(vertex.key("k"), strict("Sunny."));
        let mut asked = request(Anthropic, true, &question(Anthropic, json!({})));
        asked
            .headers_mut()
            .insert("anthropic-version", version.parse().unwrap());
        outage.send(asked).await.message(Anthropic);
        let host = format!("aiplatform.{location}.rep.googleapis.com");
        assert_eq!(outage.backup.received()[0].uri().host(), Some(&*host));
        assert_eq!(outage.arrived()["anthropic_version"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn vertex_gets_no_call_ids_and_the_bare_placeholder() {
    for from in Api::ALL.iter().copied() {
        // The first turn is answered in another dialect, so its call has no signature of Gemini's.
        let elsewhere = if from == Chat { Anthropic } else { Chat };
        let calling = strict(Answer::new().tool_call("weather", "{}"));
        let first = via(
            route(elsewhere),
            &calling,
            request(from, true, &with_tool(from)),
        )
        .await;
        let body = first.message(from).follow_up(&with_tool(from));

        let vertex = Route::vertex("p", "global", MODEL).key("k");
        let outage = Outage::with(vertex, strict("Sunny."));
        outage.ask(from, &body).await.message(from);
        assert_eq!(outage.backup.request_count(), 1);
        let contents = outage.arrived()["contents"].to_string();
        assert!(!contents.contains("\"id\""), "{contents}");
        assert!(
            contents.contains("\"skip_thought_signature_validator\""),
            "{contents}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_at_vertex_gets_the_placeholder_that_vertex_takes_back() {
    let calling = strict(Answer::new().tool_call("weather", "{}"));
    let url = "http://provider.test/v1/projects/p/locations/l/publishers/google/models/m";
    for (streaming, verb) in [
        (true, "streamGenerateContent?alt=sse"),
        (false, "generateContent"),
    ] {
        let mut asked = request(Gemini, streaming, &with_tool(Gemini));
        *asked.uri_mut() = format!("{url}:{verb}").parse().unwrap();
        let seen = Outage::with(route(Chat), calling.clone()).send(asked).await;
        let body = String::from_utf8(seen.body).unwrap();
        assert!(
            body.contains("\"skip_thought_signature_validator\""),
            "{body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_is_given_every_deferred_tool_needs_no_search_for_them() {
    let ask = json!({"role": "user", "content": "Go"});
    let claude = json!({"max_tokens": 99, "tools": [
        {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"},
        {"name": "weather", "input_schema": schema(), "defer_loading": true}],
    "messages": [ask, {"role": "assistant", "content": [
        {"type": "server_tool_use", "id": "s", "name": "tool_search_tool_regex", "input": {}},
        {"type": "tool_search_tool_result", "tool_use_id": "s", "content": {}},
        {"type": "tool_use", "id": "c", "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]}]});
    let openai = json!({"tools": [{"type": "tool_search"},
        {"type": "function", "name": "weather", "parameters": schema(), "defer_loading": true}],
    "input": [ask, {"type": "tool_search_call", "execution": "server", "arguments": {}},
        {"type": "tool_search_output", "execution": "server", "tools": []},
        {"type": "function_call", "call_id": "c", "name": "weather", "namespace": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "ok"}]});
    for (from, body) in [(Anthropic, claude), (Responses, openai)] {
        for (_, to) in pairs().filter(|(it, _)| *it == from) {
            let (arrived, dropped) = carried_by(route(to), from, &body).await.unwrap();
            let arrived = arrived.json().to_string();
            assert!(dropped.contains(&"tool_search".to_owned()));
            assert!(arrived.matches("\"weather\"").count() >= 2, "{arrived}");
            assert!(
                !arrived.contains("search") && !arrived.contains("__"),
                "{arrived}"
            );
        }
    }
}
