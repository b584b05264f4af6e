//! Reading a response as text, as deltas and as one answer.

use futures_util::StreamExt;
use tower::Layer;
use tower_mend::{Delta, EventBody, FailureKind, Finish};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

const ARGUMENTS: [&str; 2] = [r#"{"city":"Tromsø \"N\""}"#, r#"{"city":"Bergen"}"#];

fn rich() -> Provider {
    let answer = Answer::new().reasoning("Two cities, then.").text(TEXT);
    Provider::new(
        answer
            .tool_call("weather", ARGUMENTS[0])
            .tool_call("tides", ARGUMENTS[1]),
    )
}

async fn body(provider: Provider, request: http::Request<String>) -> EventBody {
    once()
        .layer(provider)
        .send(request)
        .await
        .unwrap()
        .into_body()
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_the_same_in_every_dialect_streamed_or_not() {
    for (api, request) in apis().flat_map(|api| both_requests(api).map(|request| (api, request))) {
        let answer = body(rich(), request).await.answer().await.unwrap();
        assert_eq!(
            (answer.text(), answer.reasoning()),
            (TEXT, "Two cities, then."),
            "{api:?}"
        );
        let calls = answer.tool_calls().iter();
        let calls: Vec<_> = calls.map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(
            calls,
            [("weather", ARGUMENTS[0]), ("tides", ARGUMENTS[1])],
            "{api:?}"
        );
        assert_eq!(answer.finish(), Some(Finish::ToolUse), "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn deltas_come_in_order_and_end_with_one_finish() {
    for api in apis() {
        let deltas = body(rich(), api.streaming_request("Hi"))
            .await
            .into_deltas();
        let steps = deltas.map(|delta| match delta.unwrap() {
            Delta::Reasoning(_) => "reasoning".to_owned(),
            Delta::Text(_) => "text".to_owned(),
            Delta::ToolCall { index, name, .. } => format!("{name} {index}"),
            Delta::ToolArguments { index, .. } => format!("arguments {index}"),
            other => format!("{other:?}"),
        });
        let mut steps: Vec<_> = steps.collect().await;
        assert_eq!(steps.pop().unwrap(), "Finished(ToolUse)");
        steps.dedup();
        let expected = [
            "reasoning",
            "text",
            "weather 0",
            "arguments 0",
            "tides 1",
            "arguments 1",
        ];
        assert_eq!(steps, expected, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn text_leaves_out_reasoning_and_arguments() {
    for api in apis() {
        let (mut body, mut text) = (
            body(rich(), api.streaming_request("Hi")).await,
            String::new(),
        );
        while let Some(more) = body.next_text().await.unwrap() {
            text += &more;
        }
        assert_eq!(text, TEXT);
        assert_eq!(body.next_text().await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn reading_on_after_a_failure_never_looks_like_an_end() {
    let cut = after([Step::ok().cut(At::Text(5))]);
    let mut body = body(cut, Api::Chat.streaming_request("Hi")).await;
    assert_eq!(body.next_text().await.unwrap().unwrap(), TEXT[..5]);
    assert!(body.next_text().await.is_err() && body.next_delta().await.is_err());
    assert_eq!(
        body.answer().await.unwrap_err().kind(),
        FailureKind::Truncated
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_and_the_output_limit_are_finishes() {
    let short = Answer::from(TEXT).finish(tower_mend_test::Finish::Length);
    let ends = [
        (Answer::new().refusal("No."), Finish::Refused),
        (short, Finish::Length),
    ];
    for (script, finish) in ends {
        for request in apis().flat_map(both_requests) {
            let answer = body(Provider::new(script.clone()), request)
                .await
                .answer()
                .await;
            assert_eq!(answer.unwrap().finish(), Some(finish));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_block_passes_as_bytes_but_is_never_read_as_the_answer() {
    let api = Api::Anthropic;
    let stop = r#""type":"content_block_stop""#;
    let stream = healthy(api, TEXT).await;
    let stream = stream.replace(stop, &format!(r#"{stop},"incomplete":true"#));
    let provider = || after([Step::raw_stream([stream.clone()])]);
    assert_eq!(run(steady(), api, provider()).await.body(), stream);

    let body = body(provider(), api.streaming_request("Hi")).await;
    let failure = body.answer().await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Refused);
}
