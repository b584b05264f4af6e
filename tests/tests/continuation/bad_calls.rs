//! Tool calls that do not fit the request's own tools, under `check_tools`.

use serde_json::{Value, json};
use tests::calls::{Seen, request_with, through};
use tower::ServiceExt;
use tower_mend::{FailureKind, MendLayer, Notice};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::PROSE;

const GOOD: &str = r#"{"path":"log.txt"}"#;
const BAD: &str = r#"{"path":7}"#;

fn checking() -> MendLayer {
    MendLayer::new().continuation(|layer| layer.check_tools(true))
}

fn path_schema() -> Value {
    json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]})
}

fn offering(api: Api, schema: Value) -> Value {
    let function = json!({"name": "read", "parameters": schema});
    let tool = match api {
        Api::Anthropic => json!({"name": "read", "input_schema": schema}),
        Api::Chat => json!({"type": "function", "function": function}),
        Api::Responses => json!({"type": "function", "name": "read", "parameters": schema}),
        _ => json!({"functionDeclarations": [{"name": "read", "parametersJsonSchema": schema}]}),
    };
    json!({"tools": [tool]})
}

fn calling(name: &str, arguments: &str) -> Answer {
    Answer::new().text(PROSE).tool_call(name, arguments)
}

async fn call(layer: MendLayer, api: Api, provider: &Provider, fields: Value) -> Seen {
    let seen = through(layer, provider, request_with(api, fields).await).await;
    for request in provider.received() {
        assert_eq!(request.rejection(), None, "{api:?}: {}", request.json());
    }
    seen
}

async fn checked(api: Api, provider: &Provider) -> Seen {
    call(checking(), api, provider, offering(api, path_schema())).await
}

#[track_caller]
fn assert_only_the_good_call(api: Api, seen: &Seen) {
    let message = seen.message(api);
    assert_eq!(message.text, PROSE, "{api:?}");
    let [call] = &message.tool_calls[..] else {
        panic!("{api:?}: {:?}", message.tool_calls);
    };
    assert_eq!([&*call.name, &call.arguments], ["read", GOOD], "{api:?}");
}

#[tokio::test(start_paused = true)]
async fn a_faulty_call_is_dropped_unseen_and_the_model_is_told_why() {
    for &api in Api::ALL {
        for (name, arguments, why) in [
            ("read", BAD, "at #/path"),
            ("read", "{}", "required"),
            ("erase", GOOD, "no such tool"),
        ] {
            let thinking = || Answer::new().reasoning("They want the log.");
            let faulty = thinking().text(PROSE).tool_call(name, arguments);
            let corrected = thinking().text("Sorry!").tool_call("read", GOOD);
            let provider = Provider::new(corrected).steps([Step::answer(faulty)]);
            let seen = checked(api, &provider).await;
            assert_only_the_good_call(api, &seen);
            assert!(!String::from_utf8_lossy(&seen.body).contains("erase"));
            assert!(seen.report.notices.contains(&Notice::OutputRejected));
            let requests = provider.received();
            assert!(requests[1].json().to_string().contains(why), "{api:?}");

            let history = seen.message(api).follow_up(requests[0].json());
            let next = provider.oneshot(request_with(api, history).await);
            assert_eq!(next.await.unwrap().status(), 200, "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_held_whole_is_checked_too() {
    let layer = MendLayer::batch().continuation(|layer| layer.check_tools(true));
    for &api in Api::ALL {
        let provider =
            Provider::new(calling("read", GOOD)).steps([Step::answer(calling("read", BAD))]);
        let seen = call(layer.clone(), api, &provider, offering(api, path_schema())).await;
        assert_only_the_good_call(api, &seen);
    }
}

#[tokio::test(start_paused = true)]
async fn a_valid_call_passes_byte_for_byte_and_so_does_any_by_default() {
    for &api in Api::ALL {
        let mut bodies = Vec::new();
        for layer in [checking(), MendLayer::new()] {
            let provider = Provider::new(calling("read", GOOD));
            let fields = offering(api, path_schema());
            bodies.push(call(layer, api, &provider, fields).await.body);
        }
        assert_eq!(bodies[0], bodies[1]);

        let provider = Provider::new(calling("read", BAD));
        let seen = call(
            MendLayer::new(),
            api,
            &provider,
            offering(api, path_schema()),
        )
        .await;
        assert_eq!(seen.message(api).tool_calls[0].arguments, BAD);
    }
}

#[tokio::test(start_paused = true)]
async fn after_two_corrections_the_call_fails_with_no_call_delivered() {
    for &api in Api::ALL {
        let provider = Provider::new(calling("read", GOOD).tool_call("read", BAD));
        let layer = checking().continuation(|layer| layer.hold_tool_calls(false));
        let seen = call(layer, api, &provider, offering(api, path_schema())).await;
        let failure = seen.failed();
        assert_eq!(failure.kind(), FailureKind::InvalidOutput, "{api:?}");
        assert!(failure.message().unwrap().contains("read: at #/path"));
        assert_eq!(failure.partial().unwrap().text(), PROSE);
        assert!(!String::from_utf8_lossy(&seen.body).contains("log.txt"));
        let partial = failure.partial().unwrap();
        assert!(partial.tool_calls().is_empty() && partial.unfinished_tool_calls().is_empty());
        assert_eq!(provider.request_count(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_answers_the_feedback_with_talk_has_not_made_its_call() {
    for &api in Api::ALL {
        let provider = Provider::new("I cannot.").steps([Step::answer(calling("read", BAD))]);
        let seen = checked(api, &provider).await;
        assert_eq!(seen.failed().kind(), FailureKind::InvalidOutput, "{api:?}");
        assert_eq!(seen.failed().partial().unwrap().text(), PROSE);
    }
}

#[tokio::test(start_paused = true)]
async fn then_it_moves_to_the_backup_which_never_sees_the_feedback() {
    for &api in Api::ALL {
        let provider = Provider::new(calling("read", GOOD)).script(|it| match it.model() {
            "backup" => Step::ok(),
            _ => Step::answer(calling("read", BAD)),
        });
        let layer = checking().route("backup");
        let seen = call(layer, api, &provider, offering(api, path_schema())).await;
        assert_only_the_good_call(api, &seen);
        let requests = provider.received();
        assert_eq!((requests.len(), requests[3].model()), (4, "backup"));
        assert!(!requests[3].json().to_string().contains("validation"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_and_a_correction_can_follow_each_other() {
    for &api in Api::ALL {
        let faulty = || Step::answer(calling("read", BAD));
        for steps in [
            [Step::ok().cut(At::Text(50)), faulty()],
            [
                faulty(),
                Step::ok().cut(At::EventsLeft(1)).cut(At::Text(50)),
            ],
        ] {
            let provider = Provider::new(calling("read", GOOD)).steps(steps);
            assert_only_the_good_call(api, &checked(api, &provider).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_in_the_same_event_as_the_faulty_call_is_kept() {
    let (start, end) = PROSE.split_at(50);
    let gemini = |parts: Value, finish: Value| {
        let content = json!({"role": "model", "parts": parts});
        json!({"responseId": "1", "candidates": [{"content": content, "finishReason": finish}]})
    };
    let chat = |delta: Value, finish: Value| json!({"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
    let function = json!({"name": "read", "arguments": BAD});
    let calls = json!([{"index": 0, "id": "call_1", "type": "function", "function": function}]);
    let part = json!({"functionCall": {"name": "read", "args": {"path": 7}}, "thoughtSignature": "skip_thought_signature_validator"});
    for (api, events) in [
        (
            Api::Gemini,
            [
                gemini(json!([{"text": start}]), Value::Null),
                gemini(json!([{"text": end}, part]), json!("STOP")),
            ],
        ),
        (
            Api::Chat,
            [
                chat(json!({"role": "assistant", "content": start}), Value::Null),
                chat(
                    json!({"content": end, "tool_calls": calls}),
                    json!("tool_calls"),
                ),
            ],
        ),
    ] {
        let faulty = Step::raw_stream(events.map(|event| format!("data: {event}\n\n")));
        let provider = Provider::new(Answer::new().tool_call("read", GOOD)).steps([faulty]);
        assert_only_the_good_call(api, &checked(api, &provider).await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_does_not_stream_is_corrected_too() {
    for &api in Api::ALL {
        for (faults, succeeds) in [(2, true), (3, false)] {
            let steps = (0..faults).map(|_| Step::answer(calling("read", BAD)));
            let provider = Provider::new(calling("read", GOOD)).steps(steps);
            let request = crate::unstreamed_with(api, offering(api, path_schema()));
            let seen = through(checking(), &provider, request).await;
            assert_eq!(
                String::from_utf8_lossy(&seen.body).contains("log.txt"),
                succeeds
            );
            let kind = seen.failure.map(|failure| failure.kind());
            assert_eq!(kind, (!succeeds).then_some(FailureKind::InvalidOutput));
            assert_eq!(provider.request_count(), 3, "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_cannot_be_compiled_is_reported_and_not_enforced() {
    for &api in Api::ALL {
        for path in [json!({"$ref": "other.json"}), json!({"type": "text"})] {
            let schema = json!({"type": "object", "properties": {"path": path}});
            let provider = Provider::new(calling("read", BAD));
            let seen = call(checking(), api, &provider, offering(api, schema)).await;
            assert_eq!(seen.message(api).tool_calls[0].arguments, BAD);
            let is_about_it =
                |it: &Notice| matches!(it, Notice::ToolUnchecked { name, .. } if name == "read");
            assert!(seen.report.notices.iter().any(is_about_it), "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_own_form_of_schema_is_enforced() {
    let path = json!({"type": "STRING", "nullable": true});
    let schema = json!({"type": "OBJECT", "properties": {"path": path}});
    let tools =
        json!({"tools": [{"functionDeclarations": [{"name": "read", "parameters": schema}]}]});
    for (arguments, requests) in [(BAD, 2), (r#"{"path":null}"#, 1)] {
        let first = Step::answer(calling("read", arguments));
        let provider = Provider::new(calling("read", GOOD)).steps([first]);
        let seen = call(checking(), Api::Gemini, &provider, tools.clone()).await;
        assert_eq!(seen.message(Api::Gemini).tool_calls.len(), 1);
        assert_eq!(provider.request_count(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_nullable_argument_may_be_null() {
    let path = json!({"type": "string", "enum": ["log.txt"], "nullable": true});
    let schema = json!({"type": "object", "properties": {"path": path}});
    for &api in Api::ALL {
        for (arguments, passes) in [(r#"{"path":null}"#, true), (BAD, false)] {
            let provider = Provider::new(calling("read", arguments));
            let seen = call(checking(), api, &provider, offering(api, schema.clone())).await;
            assert_eq!(seen.failure.is_none(), passes, "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_corrections_citations_are_dropped_with_its_text() {
    for api in [Api::Anthropic, Api::Responses] {
        let cited = Answer::new().text("Sorry!").cite("https://example.com/");
        let provider = Provider::new(cited.tool_call("read", GOOD));
        let provider = provider.steps([Step::answer(calling("read", BAD))]);
        // With `max_output`, the delivered text is still open when the correction comes.
        let layer = checking().continuation(|layer| layer.max_output(10_000));
        let seen = call(layer, api, &provider, offering(api, path_schema())).await;
        assert_only_the_good_call(api, &seen);
        assert_eq!(seen.message(api).citations, [], "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn several_choices_are_refused_since_only_the_first_would_be_checked() {
    let (provider, mut fields) = (Provider::new(PROSE), offering(Api::Chat, path_schema()));
    fields["n"] = 2.into();
    let seen = call(checking(), Api::Chat, &provider, fields).await;
    assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
    assert_eq!(provider.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_bad_call_is_dropped_from_an_answer_that_comes_in_one_event() {
    let text = json!({"type": "output_text", "text": PROSE, "annotations": []});
    let message = json!({"type": "message", "id": "msg_1", "role": "assistant", "content": [text]});
    let item =
        json!({"type": "function_call", "call_id": "c", "name": "unoffered", "arguments": "{}"});
    let response = json!({"id": "resp_1", "status": "completed", "output": [message, item]});
    let call = json!({"id": "c", "type": "function", "function": {"name": "unoffered", "arguments": "{}"}});
    let choice =
        json!({"message": {"content": PROSE, "tool_calls": [call]}, "finish_reason": "tool_calls"});
    let created = json!({"type": "response.created", "response": {"id": "resp_1"}});
    let completed = json!({"type": "response.completed", "response": response});
    for (api, events) in [
        (Api::Responses, [created.to_string(), completed.to_string()]),
        (
            Api::Chat,
            [
                json!({"choices": [choice]}).to_string(),
                "[DONE]".to_owned(),
            ],
        ),
    ] {
        let first = Step::raw_stream(events.map(|data| format!("data: {data}\n\n")));
        let provider = Provider::new(calling("read", GOOD)).steps([first]);
        let seen = checked(api, &provider).await;
        let body = String::from_utf8_lossy(&seen.body);
        assert!(
            seen.failure.is_none() && body.contains("\"read\""),
            "{api:?}: {:?}",
            seen.failure
        );
        assert!(!body.contains("unoffered"), "{body}");
    }
}
