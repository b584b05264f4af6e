//! Streaming an answer, collecting it, and sending it back as history.

use http::Request;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tests::conversation_field;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_mend::{
    Answer, BackoffLayer, ClassifyLayer, Conversation, Dialect, EventBody, FailureKind, Finish,
    MendLayer, Route,
};
use tower_mend_test::{Answer as Script, Api, At, Provider, Step};

use crate::support::*;

fn with_tools() -> Script {
    let script = Script::new().reasoning("Two cities, then.").text(TEXT);
    script
        .tool_call("weather", r#"{"z":18446744073709551617,"city":"Tromsø"}"#)
        .tool_call("tides", "{}")
}

fn dialect(api: Api) -> Dialect {
    match api {
        Api::Anthropic => Dialect::Anthropic,
        Api::Responses => Dialect::Responses,
        Api::Gemini => Dialect::Gemini,
        _ => Dialect::Chat,
    }
}

fn opening(api: Api) -> Conversation {
    Conversation::new(dialect(api), api.streaming_request("Hi").body()).unwrap()
}

fn request_of(api: Api, conversation: &Conversation) -> Request<String> {
    let mut request = api.streaming_request("").map(|_| conversation.to_string());
    request.headers_mut().remove(http::header::CONTENT_LENGTH);
    if api == Api::Anthropic {
        let version = http::HeaderValue::from_static("2023-06-01");
        request.headers_mut().insert("anthropic-version", version);
    }
    request
}

fn json_of(conversation: &Conversation) -> Value {
    serde_json::from_str(&conversation.to_string()).unwrap()
}

async fn open(provider: &Provider, request: Request<String>) -> EventBody {
    let layer = MendLayer::new().continuation(|layer| layer.mend_cut_reasoning(true));
    let client = layer.seed(1).layer(provider.clone());
    client.send(request).await.unwrap().into_body()
}

async fn streamed(mut body: EventBody) -> EventBody {
    while body.next_text().await.unwrap().is_some() {}
    body
}

/// The whole answer of a stream of these events.
async fn answer_of(api: Api, events: &[Value]) -> Answer {
    let provider = after([Step::raw_stream(wire(events))]);
    let body = open(&provider, api.streaming_request("Hi")).await;
    body.whole_answer().await.unwrap()
}

fn wire(events: &[Value]) -> Vec<String> {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

fn turn(answer: &Answer) -> Value {
    serde_json::from_str(answer.turn().unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_answer_after_its_text_has_the_real_finish_and_the_calls() {
    let cut_short = Script::from(TEXT).finish(tower_mend_test::Finish::Length);
    for (script, finish, calls) in [
        (with_tools(), Finish::ToolUse, 2),
        (cut_short, Finish::Length, 0),
    ] {
        for request in apis().flat_map(both_requests) {
            let provider = Provider::new(script.clone());
            let rest = streamed(open(&provider, request.clone()).await).await;
            let rest = rest.answer().await.unwrap();
            let whole = streamed(open(&provider, request).await).await;
            let whole = whole.whole_answer().await.unwrap();

            assert_eq!((rest.text(), whole.text()), (TEXT, TEXT));
            for answer in [rest, whole] {
                assert_eq!(
                    (answer.finish(), answer.tool_calls().len()),
                    (Some(finish), calls)
                );
                assert!(answer.turn().unwrap().contains(&TEXT[..10]));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_stack_gives_the_whole_answer() {
    for api in apis() {
        let provider = || Provider::new(with_tools());
        let request = || api.streaming_request("Hi");
        let rewrapped = ServiceBuilder::new()
            .layer(BackoffLayer::new())
            .map_response(|response: http::Response<EventBody>| response.map(BodyExt::boxed))
            .layer(ClassifyLayer::new())
            .service(provider());
        let validated = MendLayer::new().validate(|layer| layer);
        for response in [
            ClassifyLayer::new().layer(provider()).send(request()).await,
            MendLayer::batch().layer(provider()).send(request()).await,
            validated.layer(provider()).send(request()).await,
            rewrapped.send(request()).await,
        ] {
            let mut body = response.unwrap().into_body();
            body.next_text().await.unwrap();
            let answer = body.whole_answer().await.unwrap();
            assert_eq!(
                (answer.text(), answer.tool_calls().len()),
                (TEXT, 2),
                "{api:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_was_read_as_bytes_invents_no_finish() {
    let read = async || {
        let mut body = open(
            &Provider::new(with_tools()),
            Api::Chat.streaming_request("Hi"),
        )
        .await;
        while body.frame().await.is_some() {}
        body
    };
    assert!(read().await.answer().await.is_err());
    let failure = read().await.whole_answer().await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::InvalidRequest);
}

#[tokio::test(start_paused = true)]
async fn the_provider_takes_the_turn_and_its_results_after_any_recovery() {
    for api in apis() {
        let in_reasoning = (1..7).map(At::Events);
        let cuts = in_reasoning.chain([At::Text(40), At::EventsLeft(1)]);
        for step in cuts.map(|at| Step::ok().reset(at)).chain([Step::ok()]) {
            let provider = Provider::new(with_tools()).steps([step]);
            let mut conversation = opening(api);
            let body = open(&provider, request_of(api, &conversation)).await;
            let answer = streamed(body).await.whole_answer().await.unwrap();
            // An agent may keep the answer on disk while its tools run.
            let answer: Answer = serde_json::from_value(json!(answer)).unwrap();

            assert!(!answer.turn().unwrap().contains("tower-mend-cut"));
            conversation.push_turn(&answer).unwrap();
            conversation.push_result(&answer.tool_calls()[0], "4 \"°C\"\n");
            conversation.push_error(&answer.tool_calls()[1], "no tide table");
            let body = open(&provider, request_of(api, &conversation)).await;
            body.whole_answer().await.unwrap();

            let sent = provider.received().pop().unwrap();
            assert_eq!(sent.rejection(), None, "{api:?}");
            let sent = String::from_utf8_lossy(sent.body()).replace("\\\"", "\"");
            assert_eq!(sent.matches(&TEXT[30..50]).count(), 1, "{sent}");
            // The scripted Gemini parses arguments before it sends them.
            let exact = sent.contains(r#"{"z":18446744073709551617,"city""#);
            assert!(exact || api == Api::Gemini, "{sent}");
            assert!(sent.contains("no tide table"), "{sent}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn both_providers_take_a_turn_that_one_began_and_the_other_finished() {
    let pairs = apis().flat_map(|api| apis().map(move |other| (api, other)));
    for (api, other) in pairs.filter(|(api, other)| api != other) {
        let strict = || Provider::new(with_tools()).strict(true);
        let first = strict().steps([Step::ok().reset(At::Text(40))]);
        let (first, second) = (first.script(|_| Step::overloaded()), strict());
        let providers = [first, second.clone()];
        let by_host = service_fn(move |request: Request<_>| {
            let is_backup = request.uri().host() == Some("backup.test");
            providers[usize::from(is_backup)].clone().oneshot(request)
        });
        let backup = Route::compatible("http://backup.test/v1", "backup").dialect(dialect(other));
        let client = MendLayer::new()
            .route(backup.output_limit(1024))
            .layer(by_host);

        let mut conversation = opening(api);
        let response = client.send(request_of(api, &conversation)).await.unwrap();
        let answer = streamed(response.into_body())
            .await
            .whole_answer()
            .await
            .unwrap();
        assert_eq!((answer.text(), answer.tool_calls().len()), (TEXT, 2));
        conversation.push_turn(&answer).unwrap();
        for call in answer.tool_calls() {
            conversation.push_result(call, "At noon.");
        }

        for client in [client, MendLayer::new().layer(strict())] {
            let taken = client.send(request_of(api, &conversation)).await;
            taken.unwrap_or_else(|failure| panic!("{api:?}, {other:?}: {}", failure.explain()));
        }
        assert_eq!(second.request_count(), 2, "{api:?}, {other:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_output_limit_cut_is_not_in_the_turn() {
    let script = Script::from(TEXT).tool_call("weather", r#"{"city":"Oslo"}"#);
    let script = script.finish(tower_mend_test::Finish::Length);
    for api in apis() {
        let body = open(&Provider::new(script.clone()), api.streaming_request("Hi")).await;
        let answer = body.whole_answer().await.unwrap();
        assert_eq!(answer.unfinished_tool_calls().len(), 1, "{api:?}");
        assert!(!answer.turn().unwrap().contains("weather"), "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_goes_on_from_the_callers_prefill() {
    for api in [Api::Anthropic, Api::Chat] {
        let body = open(&Provider::new("side."), api.streaming_request("Hi")).await;
        let prefilled = json!({"messages": [{"role": "assistant", "content": "The near "}]});
        let mut conversation = Conversation::new(dialect(api), prefilled).unwrap();
        conversation
            .push_turn(&body.whole_answer().await.unwrap())
            .unwrap();
        conversation.push_user("Why?");

        let messages = &json_of(&conversation)[conversation_field(api)];
        let said = messages[0].to_string();
        assert!(
            said.contains("The near ") && said.contains("side."),
            "{said}"
        );
        assert_eq!(messages[1], json!({"role": "user", "content": "Why?"}));
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_history_is_refused() {
    let api = Api::Chat;
    let whole = open(&Provider::new(TEXT), api.streaming_request("Hi")).await;
    let whole = whole.whole_answer().await.unwrap();
    let failure = opening(Api::Anthropic).push_turn(&whole).unwrap_err();
    assert!(failure.to_string().contains("anthropic"), "{failure}");

    let cut = run(once(), api, after([Step::ok().cut(At::Text(5))])).await;
    let partial = cut.seen.failed().partial().unwrap();
    assert!(opening(api).push_turn(partial).is_err());

    for body in ["", "[]", r#"{"messages":"Hi"}"#] {
        for api in apis() {
            assert!(
                Conversation::new(dialect(api), body).is_err(),
                "{api:?} {body}"
            );
        }
    }
}

fn anthropic_stream(message: Value, blocks: &[(Value, Value)]) -> Vec<Value> {
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, delta)) in blocks.iter().enumerate() {
        events.extend([
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]);
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn text_block() -> (Value, Value) {
    let delta = json!({"type": "text_delta", "text": &TEXT[..40]});
    (json!({"type": "text", "text": ""}), delta)
}

#[tokio::test(start_paused = true)]
async fn a_compaction_and_the_container_go_back_in_a_continuation_and_in_the_next_turn() {
    let compacted =
        json!({"type": "compaction_delta", "content": "Tides.", "encrypted_content": "Zm9v"});
    let code = json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}});
    let result =
        json!({"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {}});
    let events = anthropic_stream(
        json!({"id": "msg_1", "content": [], "container": {"id": "container_1"}}),
        &[
            (json!({"type": "compaction", "content": null}), compacted),
            (
                code,
                json!({"type": "input_json_delta", "partial_json": "{\"code\":\"1\"}"}),
            ),
            (result, json!({"type": "unheard_of_delta"})),
            text_block(),
        ],
    );
    let api = Api::Anthropic;
    let cut = after([Step::raw_stream(wire(&events[..events.len() - 3]))]);
    let _ = open(&cut, api.streaming_request("Hi")).await.answer().await;
    let mut conversation = opening(api);
    conversation
        .push_turn(&answer_of(api, &events).await)
        .unwrap();

    for request in [cut.received()[1].json(), &json_of(&conversation)] {
        let content = request["messages"][1]["content"].as_array().unwrap();
        let compaction =
            json!({"type": "compaction", "content": "Tides.", "encrypted_content": "Zm9v"});
        assert_eq!((&content[0], content.len()), (&compaction, 4));
        assert_eq!(content[1]["input"], json!({"code": "1"}));
        assert_eq!(request["container"], "container_1");
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_we_closed_after_a_cut_is_left_out() {
    let thinking = |signature| {
        let block = json!({"type": "thinking", "thinking": signature, "signature": ""});
        (
            block,
            json!({"type": "signature_delta", "signature": signature}),
        )
    };
    let blocks = [thinking("tower-mend-cut"), thinking("sealed"), text_block()];
    let anthropic = anthropic_stream(json!({"id": "msg_1"}), &blocks);

    let chunk = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    let thought = |text| {
        chunk(json!({"reasoning": text, "reasoning_details": [{"text": text, "signature": ""}]}))
    };
    let seal = |signature| chunk(json!({"reasoning_details": [{"signature": signature}]}));
    let end =
        json!({"choices": [{"index": 0, "delta": {"content": "Yes."}, "finish_reason": "stop"}]});
    let chat = vec![
        thought("tower-mend-cut"),
        seal("tower-mend-cut"),
        thought("Again."),
        seal("sealed"),
        end,
    ];

    let item =
        |seal| json!({"type": "reasoning", "id": seal, "summary": [], "encrypted_content": seal});
    let message = json!({"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Yes."}]});
    let response =
        json!({"status": "completed", "output": [item("tower-mend-cut"), item("sealed"), message]});
    let responses = vec![json!({"type": "response.completed", "response": response})];

    for (api, events) in [
        (Api::Anthropic, anthropic),
        (Api::Chat, chat),
        (Api::Responses, responses),
    ] {
        let turn = turn(&answer_of(api, &events).await).to_string();
        assert!(
            turn.contains("sealed") && !turn.contains("tower-mend-cut"),
            "{turn}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn citations_stay_with_their_text() {
    let script = Script::from(TEXT).cite("https://tides.test/moon");
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        for request in both_requests(api) {
            let body = open(&Provider::new(script.clone()), request).await;
            let turn = turn(&body.whole_answer().await.unwrap()).to_string();
            assert!(turn.contains("https://tides.test/moon"), "{turn}");
        }
    }
}
