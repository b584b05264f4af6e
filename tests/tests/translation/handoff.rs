//! One provider fails, and another finishes its answer.

use serde_json::{Value, json};
use tests::calls::see;
use tests::strict::Message;
use tower_mend::{Finish, MendLayer, Notice, Resume};
use tower_mend_test::{Answer, Api, At, Step};

use crate::support::*;

const TEXT: &str = "I will look up two cities. \"Zürich\" comes first, since you named it first.\n\
                    Then 東京, where it is already tomorrow 🌧. One moment, please.";
const ARGUMENTS: [&str; 2] = [r#"{"city": "Zürich"}"#, "{\n  \"city\": \"東京\"\n}"];

fn answer() -> Answer {
    let answer = Answer::new()
        .reasoning("Two cities, so two calls.")
        .text(TEXT);
    ARGUMENTS
        .iter()
        .fold(answer, |answer, it| answer.tool_call("weather", *it))
}

#[track_caller]
fn assert_exact(message: &Message, case: &str) {
    assert_eq!(message.text, TEXT, "{case}");
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let calls = message
        .tool_calls
        .iter()
        .map(|call| (&*call.name, parse(&call.arguments)));
    let expected = ARGUMENTS.map(|it| ("weather", parse(it)));
    assert_eq!(calls.collect::<Vec<_>>(), expected, "{case}");
    assert!(message.quirks.is_empty(), "{case}: {:?}", message.quirks);
    let finishes = ["tool_use", "tool_calls", "completed", "STOP"];
    assert!(finishes.contains(&&*message.finish), "{case}");
}

/// The primary meets `fault` once and is then down. Both providers must take the next turn.
async fn hands_off(fault: impl Fn(Api) -> Step) {
    for (from, to) in pairs() {
        let case = format!("{from:?} to {to:?}");
        let primary = strict(answer())
            .steps([fault(from)])
            .script(|_| Step::connection_refused());
        let backup = strict(answer());
        let stack = client(MendLayer::new().route(route(to)), &primary, &backup);
        let seen = see(&stack, request(from, true, &with_tool(from))).await;
        let message = seen.message(from);
        assert_exact(&message, &case);
        let last = seen.report.attempts.last().unwrap();
        assert_eq!(last.dialect, Some(&*dialect(to).to_string()), "{case}");
        assert_eq!(
            seen.report.dialect,
            Some(&*dialect(from).to_string()),
            "{case}"
        );
        for arrived in backup.received() {
            assert_eq!(
                (arrived.api(), arrived.rejection()),
                (Some(to), None),
                "{case}"
            );
        }

        let next = message.follow_up(&with_tool(from));
        let recovered = strict(answer()).steps([Step::answer("Sunny.")]);
        let stack = client(MendLayer::new(), &recovered, &backup);
        let direct = see(&stack, request(from, true, &next)).await;
        assert_eq!(recovered.received()[0].rejection(), None, "{case}");
        assert_eq!(direct.message(from).text, "Sunny.");
        let translated = carried(from, to, &next).await.expect(&case).to_string();
        assert!(
            translated.contains("Zürich") && translated.contains("One moment"),
            "{case}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_is_down_before_the_head() {
    hands_off(|_| Step::overloaded()).await;
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_dies_in_the_text() {
    hands_off(|_| Step::ok().reset(At::Text(60))).await;
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_dies_in_a_tool_call() {
    hands_off(|from| {
        let left = match from {
            Api::Gemini => 2,
            _ => 5,
        };
        Step::ok().reset(At::EventsLeft(left))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_translated_stream_that_is_cut_anywhere_is_mended() {
    for (from, to) in pairs() {
        for left in [1, 2, 3, 4, 6, 9, 14, 22, 30] {
            let provider = strict(answer()).steps([Step::ok().reset(At::EventsLeft(left))]);
            let seen = via(route(to), &provider, request(from, true, &with_tool(from))).await;
            assert_exact(
                &seen.message(from),
                &format!("{from:?} to {to:?}, {left} left"),
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_translated_stream_that_is_not_mended_stays_broken() {
    for (from, to) in pairs() {
        let in_call = At::EventsLeft(if to == Api::Gemini { 1 } else { 5 });
        for at in [At::Text(60), in_call] {
            let provider = strict(answer()).steps([Step::ok().cut(at)]);
            let layer = tower::ServiceBuilder::new()
                .layer(tower_mend::FallbackLayer::new().first(route(to)))
                .layer(tower_mend::ClassifyLayer::new());
            let response = layer
                .service(provider)
                .send(request(from, true, &with_tool(from)));
            let (mut body, mut bytes) = (response.await.unwrap().into_body(), Vec::new());
            let failure = loop {
                match http_body_util::BodyExt::frame(&mut body)
                    .await
                    .expect("no clean end")
                {
                    Ok(frame) => bytes.extend_from_slice(frame.data_ref().unwrap().wire()),
                    Err(failure) => break failure,
                }
            };
            assert!(
                tests::strict::read(from, &bytes).is_err(),
                "{from:?} to {to:?}"
            );
            let partial = failure.partial().unwrap();
            assert!(partial.text().len() >= 60 && TEXT.starts_with(partial.text()));
            assert_eq!((partial.finish(), partial.reasoning()), (None, ""));
            let calls = partial.tool_calls().len() + partial.unfinished_tool_calls().len();
            assert_eq!(calls > 0, at == in_call, "{from:?} to {to:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_partial_answer_is_resumed_at_another_provider() {
    for (from, to) in pairs() {
        let primary = strict(TEXT).steps([Step::ok().reset(At::Text(60))]);
        let layer = MendLayer::new().continuation(|layer| layer.continuations(0));
        let asked = || request(from, true, &question(from, json!({})));
        let cut = see(&client(layer, &primary, &primary), asked()).await;
        let partial = cut.failed().partial().unwrap().clone();
        let mut again = asked();
        again
            .extensions_mut()
            .insert(Resume::after(partial.clone()));
        let rest = via(route(to), &strict(TEXT), again)
            .await
            .message(from)
            .text;
        assert_eq!(
            partial.text().to_owned() + &rest,
            TEXT,
            "{from:?} to {to:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_is_translated_too() {
    for (from, to) in pairs() {
        let primary = strict("").script(|_| Step::server_error());
        let stack = client(
            MendLayer::new().route(route(to)),
            &primary,
            &strict(answer()),
        );
        let response = stack
            .send(request(from, false, &with_tool(from)))
            .await
            .unwrap();
        assert_eq!(response.headers()["content-type"], "application/json");
        assert!(!response.headers().contains_key("content-length"));
        let answer = response.into_body().answer().await.unwrap();
        assert_eq!(
            (answer.text(), answer.finish()),
            (TEXT, Some(Finish::ToolUse))
        );
        assert_eq!((answer.tool_calls().len(), answer.reasoning()), (2, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_may_speak_another_dialect() {
    let second = std::time::Duration::from_secs(1);
    for (from, to) in pairs() {
        let primary = strict(answer()).steps([Step::ok().latency(second * 20)]);
        let layer = MendLayer::new()
            .route(route(to))
            .fallback(|it| it.hedge(second));
        let stack = client(layer, &primary, &strict(answer()));
        let started = tokio::time::Instant::now();
        let seen = see(&stack, request(from, true, &with_tool(from))).await;
        assert_exact(&seen.message(from), &format!("{from:?} to {to:?}"));
        assert!(started.elapsed() < second * 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_call_is_known_to_be_missing_though_gemini_cannot_show_half_of_one() {
    let answer = Answer::new().text(TEXT).tool_call("weather", ARGUMENTS[0]);
    for to in [Api::Anthropic, Api::Chat, Api::Responses] {
        let provider = strict(answer.clone()).steps([Step::ok().reset(At::EventsLeft(4))]);
        let asked = request(Api::Gemini, true, &with_tool(Api::Gemini));
        let seen = via(route(to), &provider, asked).await;
        assert_eq!(seen.message(Api::Gemini).tool_calls.len(), 1);
        let mut notices = seen.report.notices.iter();
        assert!(
            notices.any(|it| matches!(it, Notice::ToolCallDropped { .. })),
            "{to:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_foreign_continuation_began_is_still_owed() {
    let call = |function| json!({"tool_calls": [{"index": 0, "id": "a", "function": function}]});
    let event = |choice: Value| format!("data: {}\n\n", json!({"id": "1", "choices": [choice]}));
    let text = event(json!({"delta": {"content": TEXT}}));
    let cut = vec![
        text.clone(),
        event(json!({"delta": call(json!({"name": "weather"}))})),
    ];
    let malformed = json!({"name": "weather", "arguments": "[1]"});
    let malformed = event(json!({"delta": call(malformed), "finish_reason": "tool_calls"}));
    for from in [Api::Anthropic, Api::Responses, Api::Gemini] {
        for reply in [cut.clone(), vec![text.clone(), malformed.clone()]] {
            let primary = strict(TEXT).steps([Step::ok().reset(At::Text(40))]);
            let primary = primary.script(|_| Step::connection_refused());
            let backup = strict(TEXT).steps([Step::raw_stream(reply)]);
            let stack = client(MendLayer::new().route(route(Api::Chat)), &primary, &backup);
            let seen = see(&stack, request(from, true, &with_tool(from))).await;
            assert_eq!(seen.failed().partial().unwrap().text(), TEXT, "{from:?}");
            assert!(!String::from_utf8_lossy(&seen.body).contains("data: \n"));
        }
    }
}
