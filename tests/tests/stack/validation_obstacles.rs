//! Requests that validation refuses, and faulty answers that it must not ask for again.

use http::Request;
use serde_json::json;
use tower_mend::{Check, Dialect, FailureKind, MendLayer};
use tower_mend_test::{Answer, Api, Finish, Provider, Step};

use crate::support::*;

fn numbers(layer: MendLayer) -> MendLayer {
    layer.validate(|validate| validate.text(Check::parses::<u32>()))
}

fn prefilled(api: Api, request: Request<String>) -> Request<String> {
    let turn = match api {
        Api::Gemini => json!({"role": "model", "parts": [{"text": "4"}]}),
        Api::Anthropic => json!({"role": "assistant", "content": [{"type": "text", "text": "4"}]}),
        _ => json!({"role": "assistant", "content": "4"}),
    };
    edited(request, |body| {
        let turns = &mut body[tests::conversation_field(api)];
        if turns.is_string() {
            *turns = json!([{"role": "user", "content": turns}]);
        }
        turns.as_array_mut().unwrap().push(turn);
    })
}

fn assert_unmendable(run: &Run, words: &str) {
    run.assert_failed(FailureKind::InvalidOutput, 1);
    let failure = run.seen.failed().to_string();
    assert!(failure.contains(words), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn several_choices_are_refused_before_anything_is_sent() {
    let request = edited(Api::Chat.request("Hi"), |body| body["n"] = 2.into());
    let run = send(numbers(steady()), Api::Chat, Provider::new("7"), request).await;
    run.assert_failed(FailureKind::InvalidRequest, 0);
}

#[tokio::test(start_paused = true)]
async fn a_background_request_is_validated_only_if_it_streams() {
    let api = Api::Responses;
    let [streaming, queued] =
        both_requests(api).map(|request| edited(request, |body| body["background"] = true.into()));
    let run = send(numbers(with_backup()), api, Provider::new("7"), queued).await;
    run.assert_failed(FailureKind::InvalidRequest, 0);

    let provider = Provider::new("7").steps([Step::answer("seven")]);
    let run = send(numbers(steady()), api, provider, streaming).await;
    assert_eq!(run.message().text, "7");
}

#[tokio::test(start_paused = true)]
async fn text_after_the_callers_prefill_is_not_judged() {
    for api in apis() {
        for request in both_requests(api) {
            let request = prefilled(api, request);
            let run = send(numbers(steady()), api, Provider::new("42"), request).await;
            run.assert_failed(FailureKind::InvalidRequest, 0);
            assert!(run.seen.failed().to_string().contains("prefill"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tool_calls_after_a_prefill_are_checked_but_not_corrected() {
    let api = Api::Responses;
    let layer = steady().validate(|validate| validate.tool("count", Check::parses::<u32>()));
    let provider = always(Step::answer(Answer::new().tool_call("count", "{}"))).prefill(true);
    let request = prefilled(api, api.request("Hi"));
    assert_unmendable(&send(layer, api, provider, request).await, "prefill");
}

#[tokio::test(start_paused = true)]
async fn a_paused_turn_or_a_providers_own_conversation_gets_no_hidden_feedback() {
    let paused = Provider::new(Answer::from("seven").finish(Finish::Other("pause_turn".into())));
    assert_unmendable(
        &run(numbers(steady()), Api::Anthropic, paused).await,
        "finish",
    );

    let api = Api::Responses;
    let request = edited(api.request("Hi"), |body| {
        body["conversation"] = "conv_1".into()
    });
    let run = send(numbers(steady()), api, Provider::new("seven"), request).await;
    assert_unmendable(&run, "conversation");
}

#[tokio::test(start_paused = true)]
async fn a_faulty_answer_for_which_the_provider_ran_a_tool_is_not_asked_for_again() {
    let mailed = Answer::new()
        .mcp_call("send_mail", "{}", "sent")
        .text("seven");
    for api in [Api::Anthropic, Api::Responses] {
        for answer in [mailed.clone(), mailed.clone().finish(Finish::Length)] {
            for request in both_requests(api) {
                let provider = Provider::new(answer.clone());
                let run = send(numbers(with_backup()), api, provider, request).await;
                run.assert_failed(FailureKind::InvalidOutput, 1);
                assert_eq!(run.seen.failed().partial().unwrap().text(), "seven");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_to_an_unknown_path_passes_unchecked_only_by_choice() {
    let sent = |layer, request: http::request::Builder| {
        let request = request.uri("http://provider.test/generate");
        let said = r#"{"choices":[{"message":{"content":"seven"},"finish_reason":"stop"}]}"#;
        let request = request.body("{}".to_owned()).unwrap();
        send(
            numbers(layer),
            Api::Chat,
            always(Step::raw(200, said)),
            request,
        )
    };
    let post = || Request::builder().method("POST");

    let refused = sent(steady(), post()).await;
    refused.assert_failed(FailureKind::InvalidRequest, 0);
    assert!(refused.seen.failed().to_string().contains("pass_unknown"));

    let named = steady().classify(|classify| classify.dialect(Dialect::Chat));
    sent(named, post())
        .await
        .assert_failed(FailureKind::InvalidOutput, 1);

    let passing = steady().validate(|validate| validate.pass_unknown(true));
    assert!(sent(passing, post()).await.body().contains("seven"));
    assert!(
        sent(steady(), Request::builder())
            .await
            .body()
            .contains("seven")
    );
}
