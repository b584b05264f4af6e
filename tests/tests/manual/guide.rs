//! The code of `docs/guide.md`, and that it does what the guide says.

use std::time::Duration;

use serde_json::{Value, json};
use tower::{BoxError, Layer};
use tower_mend::{
    Answer, Call, CallName, Conversation, Dialect, Failure, FailureKind, Finish, Mend, MendLayer,
    Notice, Owner, ResumableLayer, Resume, Route, ToolCall,
};
use tower_mend_test::{At, Provider, Step};

use crate::TEXT;

async fn stream(client: &Mend, route: &Route) -> Result<Answer, Failure> {
    let messages = json!([{"role": "user", "content": "Why are there tides?"}]);
    let request = route.request(json!({"messages": messages, "max_tokens": 1024, "stream": true}));

    let mut body = client.send(request).await?.into_body();
    while let Some(text) = body.next_text().await? {
        print!("{text}");
    }
    let answer = body.whole_answer().await?;
    Ok(answer)
}

async fn agent(client: &Mend, route: &Route, first_request: Value) -> Result<(), Failure> {
    let mut conversation = Conversation::new(Dialect::Anthropic, first_request)?;
    loop {
        let body = client.send(route.request(&conversation)).await?.into_body();
        let answer = body.whole_answer().await?;
        conversation.push_turn(&answer)?;
        if answer.finish() != Some(Finish::ToolUse) {
            break;
        }
        for call in answer.tool_calls() {
            conversation.push_result(call, &run_tool(call).await);
        }
    }
    Ok(())
}

async fn run_tool(call: &ToolCall) -> String {
    format!("{} says noon", call.name)
}

#[expect(dead_code, reason = "it needs real keys, so it is only compiled")]
fn backup() -> Result<MendLayer, BoxError> {
    let layer = MendLayer::new().route(Route::openai("gpt-5.2"));
    layer.check()?;
    Ok(layer)
}

fn show_progress(request: &mut http::Request<String>) {
    let call = Call::new().observe(|notice| match notice {
        Notice::Provisional { .. } => {}
        _ => eprintln!("[{notice}]"),
    });
    request.extensions_mut().insert(call.clone());
}

fn handle(failure: &Failure, request: &mut http::Request<String>) {
    match (failure.kind(), failure.partial()) {
        (FailureKind::ContextOverflow, _) => eprintln!("Shorten the conversation."),
        (_, Some(partial)) if failure.is_retryable() => {
            let rest = Resume::after(partial.clone());
            request.extensions_mut().insert(rest);
        }
        _ => eprintln!("{}", failure.explain()),
    }
}

fn route() -> Route {
    Route::anthropic("m")
        .base_url("http://provider.test/v1")
        .key("test")
}

#[tokio::test(start_paused = true)]
async fn the_answer_is_streamed_and_collected() -> Result<(), Failure> {
    let provider = Provider::new(TEXT).steps([Step::overloaded(), Step::ok().reset(At::Text(40))]);
    let client = MendLayer::new().layer(provider.clone());
    assert_eq!(stream(&client, &route()).await?.text(), TEXT);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_agent_sends_back_its_turn_and_the_result() -> Result<(), Failure> {
    let call = tower_mend_test::Answer::new()
        .reasoning("Hm.")
        .tool_call("tides", "{}");
    let provider = Provider::new(TEXT).steps([Step::answer(call)]);
    let messages = json!([{"role": "user", "content": "When?"}]);
    let first = json!({"messages": messages, "max_tokens": 1024, "stream": true});
    agent(&MendLayer::new().layer(provider.clone()), &route(), first).await?;

    let [_, second] = &provider.received()[..] else {
        panic!("two requests")
    };
    assert_eq!(
        second.json()["messages"][2]["content"][0]["content"],
        "tides says noon"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failed_answer_is_resumed_later() -> Result<(), Failure> {
    let provider = Provider::new(TEXT).steps([Step::ok().reset(At::Text(40))]);
    let client = MendLayer::new().layer(provider);
    let mut request = tower_mend_test::Api::Chat.streaming_request("Hi");
    let mut hasty = request.clone();
    hasty
        .extensions_mut()
        .insert(Call::new().limits(|limits| limits.requests(1)));
    let failure = client
        .send(hasty)
        .await?
        .into_body()
        .answer()
        .await
        .unwrap_err();

    tokio::time::sleep(Duration::from_secs(60)).await;
    handle(&failure, &mut request);
    show_progress(&mut request);
    let rest = client
        .send(request)
        .await?
        .into_body()
        .whole_answer()
        .await?;
    assert_eq!(
        [failure.partial().unwrap().text(), rest.text()].concat(),
        TEXT
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_named_answer_is_followed_after_its_response_is_dropped() -> Result<(), Failure> {
    let provider = Provider::new(TEXT);
    let mend = MendLayer::new().layer(provider.clone());
    let mut request = tower_mend_test::Api::Chat.streaming_request("Hi");
    let (user_id, name, last_event_id) = ("ann", "answer-1", None);

    let calls = ResumableLayer::new();
    let client = calls.layer(mend);

    request.extensions_mut().insert(Owner::new(user_id));
    request.extensions_mut().insert(CallName::new(name));
    client.send(request).await?;

    let owner = Owner::new(user_id);
    let response = calls.follow(&owner, name, last_event_id).await?;
    assert_eq!(response.into_body().whole_answer().await?.text(), TEXT);
    assert_eq!(provider.request_count(), 1);
    Ok(())
}
