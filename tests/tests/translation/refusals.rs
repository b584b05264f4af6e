//! A backup's 400 that says what it cannot take is mended, remembered and reported. Each backup
//! here looks at the request, and refuses in the words of a real server.

use http::{HeaderValue, Request};
use serde_json::{Value, json};
use tests::calls::see;
use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::{Answer, Provider, Received, Step};

use crate::outage::Outage;
use crate::support::*;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn roles(got: &Received) -> Vec<&str> {
    let turns = list(got.json().get("messages").unwrap_or(&got.json()["input"]));
    turns.iter().filter_map(|it| it["role"].as_str()).collect()
}

/// Sends the request twice. Only the first may be refused, and both must report `name`. Gives the
/// body that was accepted.
async fn mended(
    (from, to): (Api, Api),
    asked: impl Fn() -> Request<String>,
    name: &str,
    objection: impl Fn(&Received) -> Option<String> + Send + 'static,
) -> Value {
    let outage = Outage::refusing(route(to), objection);
    let mut counts = Vec::new();
    for _ in 0..2 {
        let seen = outage.send(asked()).await;
        assert_eq!(seen.message(from).text, "Sunny.");
        let dropped = dropped(&seen);
        let times = dropped.iter().filter(|it| *it == name).count();
        assert_eq!(times, 1, "{from:?} to {to:?}: {name} in {dropped:?}");
        counts.push(outage.backup.request_count());
    }
    assert!(counts[0] > 1, "{from:?} to {to:?}: nothing was refused");
    assert_eq!(counts[1], counts[0] + 1, "{from:?} to {to:?}");
    outage.arrived()
}

pub(crate) fn limit_of(body: &Value) -> Option<u64> {
    let places = [
        "/max_tokens",
        "/max_output_tokens",
        "/generationConfig/maxOutputTokens",
    ];
    places.iter().find_map(|it| body.pointer(it)?.as_u64())
}

pub(crate) fn with_limit(api: Api, tokens: u64) -> Request<String> {
    let fields = match api {
        Responses => json!({"max_output_tokens": tokens}),
        Gemini => json!({"generationConfig": {"maxOutputTokens": tokens}}),
        _ => json!({"max_tokens": tokens}),
    };
    request(api, true, &question(api, fields))
}

#[tokio::test(start_paused = true)]
async fn an_output_limit_is_lowered_to_the_one_that_the_refusal_names() {
    for message in [
        "integer above maximum value, expected a value <= 12288, but got 32000 instead",
        "max_tokens: 32000 > 12288, which is the maximum allowed number of output tokens for claude-x-20250",
        "max_tokens is too large: 32000. This model supports at most 12,288 completion tokens, whereas you provided 32000.",
        "Unable to submit request because it has a maxOutputTokens value of 32000 but the supported range is from 1 (inclusive) to 12289 (exclusive).",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 12288]",
        "`max_tokens` must be less than or equal to `12288`, the maximum value for `max_tokens` is less than the `context_window` for this model",
    ] {
        for (from, to) in pairs().chain(Api::ALL.iter().map(|api| (*api, *api))) {
            let objection =
                move |got: &Received| (limit_of(got.json())? > 12288).then(|| message.to_owned());
            let asked = || with_limit(from, 32000);
            let arrived = mended((from, to), asked, "output_limit", objection).await;
            assert_eq!(limit_of(&arrived), Some(12288), "{message}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_depends_on_the_prompt_is_lowered_for_that_request_only() {
    let outage = Outage::refusing(route(Chat), |got| {
        let limit = limit_of(got.json())?;
        let input = if got.json()["stop"].is_null() {
            20
        } else {
            5000
        };
        (input + limit > 16384).then(|| {
            format!(
                "This model's maximum context length is 16384 tokens. However, you requested {} \
                 tokens ({input} in the messages, {limit} in the completion).",
                input + limit
            )
        })
    });
    let long = question(Chat, json!({"max_tokens": 32000, "stop": "END"}));
    outage.ask(Chat, &long).await.message(Chat);
    assert_eq!(limit_of(&outage.arrived()), Some(11384));
    outage.send(with_limit(Chat, 16000)).await.message(Chat);
    assert_eq!(limit_of(&outage.arrived()), Some(16000));
}

/// A call, its result, and then a word from the user.
fn tool_loop(api: Api) -> Request<String> {
    let id = "call_Zx81kQ0pLmN4vB7cR2tY5wUe";
    let (ask, more) = (
        json!({"role": "user", "content": "Go"}),
        json!({"role": "user", "content": "More"}),
    );
    let fields = match api {
        Chat => json!({"messages": [ask,
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": id, "content": "ok"}, more]}),
        _ => json!({"input": [ask,
            {"type": "function_call", "call_id": id, "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": id, "output": "ok"}, more]}),
    };
    let mut body = question(api, fields);
    body["tools"] = with_tool(api)["tools"].take();
    request(api, true, &body)
}

#[tokio::test(start_paused = true)]
async fn call_ids_and_the_order_of_roles_are_fitted_to_a_mistral_model_at_any_host() {
    let mistral = |got: &Received| {
        let messages = list(&got.json()["messages"]);
        let mut ids = messages.iter().flat_map(|it| list(&it["tool_calls"]));
        let fits = |id: &str| id.len() == 9 && id.chars().all(|it| it.is_ascii_alphanumeric());
        if let Some(call) = ids.find(|call| !fits(call["id"].as_str().unwrap())) {
            let id = &call["id"];
            return Some(format!(
                "Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
            ));
        }
        let follows_tool = roles(got).windows(2).any(|it| it == ["tool", "user"]);
        follows_tool.then(|| "Unexpected role 'user' after role 'tool'".to_owned())
    };
    for from in [Chat, Responses] {
        for name in ["call_ids", "turn_order"] {
            let arrived = mended((from, Chat), || tool_loop(from), name, mistral).await;
            let messages = &arrived["messages"];
            assert_eq!(
                messages[1]["tool_calls"][0]["id"],
                messages[2]["tool_call_id"]
            );
            assert_eq!(messages[4]["content"], "More");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tools_go_without_reasoning_where_the_two_exclude_each_other() {
    for from in [Chat, Responses] {
        mended(
            (from, Chat),
            || tool_loop(from),
            "effort",
            |got| {
                (got.json()["reasoning_effort"] != "none").then(|| {
                    "Function tools with reasoning_effort are not supported for gpt-5.4 in \
                 /v1/chat/completions. Please use /v1/responses instead."
                        .to_owned()
                })
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_instruction_after_the_assistants_words_stays_last_so_that_they_are_no_prefill() {
    let turn = |role, text| json!({"role": role, "content": text});
    for (from, to) in [(Chat, Chat), (Responses, Chat), (Responses, Responses)] {
        let mut body = question(from, json!({}));
        let turns = [
            turn("user", "Hi"),
            turn("assistant", "Done."),
            turn("system", "Who is next?"),
        ];
        body[tests::conversation_field(from)] = json!(turns);
        let objection = |got: &Received| {
            let is_late = roles(got)[1..].contains(&"system");
            is_late.then(|| "System message must be at the beginning.".to_owned())
        };
        let asked = || request(from, true, &body);
        let arrived = mended((from, to), asked, "system.position", objection).await;
        let last = list(&arrived[tests::conversation_field(to)])
            .last()
            .unwrap();
        assert_eq!(last["role"], "user");
        assert!(last.to_string().contains("Who is next?"), "{arrived}");
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_in_the_history_is_left_out_for_a_server_that_forbids_it() {
    let turns = json!([{"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello.", "reasoning": "A greeting."},
        {"role": "user", "content": "Weather?"}]);
    let body = question(Chat, json!({"messages": turns}));
    let objection = |got: &Received| {
        let said = "extra_forbidden: body.messages.1.assistant.reasoning";
        got.json()["messages"][1]
            .get("reasoning")
            .map(|_| said.to_owned())
    };
    mended(
        (Chat, Chat),
        || request(Chat, true, &body),
        "reasoning",
        objection,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_instruction_moves_to_the_front_where_a_template_wants_it_there() {
    let turn = |role, text| json!({"role": role, "content": text});
    for (from, to, role) in [
        (Responses, Chat, "developer"),
        (Responses, Responses, "developer"),
        (Chat, Chat, "developer"),
        (Anthropic, Anthropic, "system"),
    ] {
        let mut turns = vec![
            turn("user", "Hi"),
            turn(role, "Rhyme \"well\"."),
            turn("user", "More"),
        ];
        let mut body = question(from, json!({}));
        match from {
            Anthropic => body["system"] = "Be brief.".into(),
            _ => turns.insert(0, turn(role, "Be brief.")),
        }
        body[tests::conversation_field(from)] = turns.into();
        let objection = move |got: &Received| {
            let roles = roles(got);
            if roles[1..]
                .iter()
                .any(|it| ["system", "developer"].contains(it))
            {
                return Some("System message must be at the beginning.".to_owned());
            }
            let repeats = to == Chat && roles.windows(2).any(|it| it[0] == it[1]);
            repeats.then(|| "Conversation roles must alternate user/assistant/user/...".to_owned())
        };
        let asked = || request(from, true, &body);
        let arrived = mended((from, to), asked, "system.position", objection).await;
        let front = match to {
            Anthropic => arrived["system"].to_string(),
            Responses => arrived["instructions"].to_string(),
            _ => arrived["messages"][0].to_string(),
        };
        assert!(front.find("Be brief.").unwrap() < front.find(r#"Rhyme \"well\"."#).unwrap());
        assert!(
            ["Hi", "More"]
                .iter()
                .all(|it| arrived.to_string().contains(it))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn betas_that_another_cloud_refuses_are_left_out_with_the_fields_that_need_them() {
    for (message, left) in [
        (
            "Unexpected value(s) `new-2026` for the `anthropic-beta` header.",
            Some("old-2025"),
        ),
        ("invalid beta flag", None),
    ] {
        let asked = || {
            let body = question(Anthropic, json!({"context_management": {"edits": []}}));
            let mut asked = request(Anthropic, true, &body);
            let betas = HeaderValue::from_static("old-2025, new-2026");
            asked.headers_mut().insert("anthropic-beta", betas);
            asked
        };
        mended(
            (Anthropic, Anthropic),
            asked,
            "anthropic-beta",
            move |got| {
                let betas = got.headers().get("anthropic-beta");
                if betas.map(|it| it.to_str().unwrap()) != left {
                    return Some(message.to_owned());
                }
                let extra = got.json().get("context_management");
                extra.map(|_| "context_management: Extra inputs are not permitted".to_owned())
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn fields_that_a_compatible_server_does_not_know_are_renamed_or_left_out() {
    let body = question(Chat, json!({"max_completion_tokens": 50, "store": false}));
    let arrived = mended(
        (Chat, Chat),
        || request(Chat, true, &body),
        "store",
        |got| {
            let mut names = ["max_completion_tokens", "store"].into_iter();
            let name = names.find(|name| got.json().get(name).is_some())?;
            Some(format!("body.{name}: Extra inputs are not permitted"))
        },
    )
    .await;
    assert_eq!(arrived["max_tokens"], 50);

    // Responses would then keep the prompt.
    let outage = Outage::refusing(route(Responses), |_| {
        Some("Unknown parameter: 'store'".into())
    });
    outage.ask(Chat, &body).await.failed();
    assert!(
        outage
            .backup
            .received()
            .iter()
            .all(|it| it.json()["store"] == false)
    );
}

/// A conversation with one turn of reasoning for each of the `signatures`.
fn reasoned(api: Api, signatures: &[&str]) -> Request<String> {
    let mut body = question(api, json!({}));
    let turns = body[tests::conversation_field(api)].as_array_mut().unwrap();
    let ask = turns[0].clone();
    for signature in signatures {
        turns.extend(match api {
            Anthropic => vec![json!({"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm", "signature": signature},
                {"type": "text", "text": "So."}]})],
            Responses => vec![
                json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signature}),
                json!({"type": "message", "id": format!("msg_{signature}"), "role": "assistant", "content": "So."}),
            ],
            Chat => vec![json!({"role": "assistant", "content": "So.",
                "reasoning_details": [{"type": "reasoning.encrypted", "data": signature}]})],
            _ => vec![json!({"role": "model", "parts": [{"text": "So.", "thoughtSignature": signature}]})],
        });
        turns.push(ask.clone());
    }
    request(api, true, &body)
}

fn cannot_verify(got: &Received) -> Option<String> {
    let body = got.json().to_string();
    let message = match got.api()? {
        _ if !body.contains("foreign") => return None,
        Responses if body.contains("\"foreign") => "The encrypted content could not be verified.",
        Responses => "Item 'msg_foreign' was provided without its required 'reasoning' item.",
        Gemini => "Corrupted thought signature.",
        _ => "Invalid `signature` in `thinking` block",
    };
    Some(message.to_owned())
}

#[tokio::test(start_paused = true)]
async fn reasoning_from_another_origin_is_left_out_with_the_ids_that_depend_on_it() {
    for api in Api::ALL.iter().copied() {
        let asked = || reasoned(api, &["foreign"]);
        let arrived = mended((api, api), asked, "reasoning", cannot_verify).await;
        assert!(arrived.to_string().contains("So."));
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_turn_at_the_callers_own_provider_keeps_its_new_reasoning_and_is_not_refused() {
    for api in Api::ALL.iter().copied() {
        let native = json!({"type": "thinking", "thinking": "Hm", "signature": "native"});
        // The scripted Claude takes back only the signatures that it gives.
        let answer = match api {
            Anthropic => Answer::new().native(native).text("Sunny."),
            _ => "Sunny.".into(),
        };
        let provider = Provider::new(answer)
            .script(|got| cannot_verify(got).map_or_else(Step::ok, |it| Step::error(400, it)));
        let stack = MendLayer::new().route(route(api)).layer(provider.clone());
        see(&stack, reasoned(api, &["foreign"])).await.message(api);
        see(&stack, reasoned(api, &["foreign", "native"]))
            .await
            .message(api);
        let sent = Vec::from_iter(provider.received().iter().map(|it| it.json().to_string()));
        assert_eq!(sent.len(), 3, "{sent:#?}");
        assert!(
            provider.received()[2]
                .json()
                .to_string()
                .contains("\"native\"")
        );

        let other = reasoned(api, &["native"]);
        let sent = other.body().clone();
        see(&stack, other).await.message(api);
        assert_eq!(provider.received()[3].body(), sent.as_bytes());
    }
}
