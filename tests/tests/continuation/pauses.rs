//! Gemini's `CONTINUATION` stop, from which the same generation goes on by a token.

use std::time::Duration;

use serde_json::{Value, json};
use tests::calls::{request_with, through};
use tower::Layer;
use tower_mend::{BackoffLayer, ClassifyLayer, FailureKind, MendLayer, Outcome, ResumeMethod};
use tower_mend_test::{Api, At, Provider, Step};

use crate::{PROSE, call, call_with, methods};

const API: Api = Api::Gemini;

/// A response that costs 10 tokens of input and 100 of output, and pauses if it has a `token`.
fn response(parts: Value, token: Option<&str>) -> Value {
    let mut candidate =
        json!({"content": {"role": "model", "parts": parts}, "finishReason": "STOP"});
    if let Some(token) = token {
        candidate["finishReason"] = json!("CONTINUATION");
        candidate["continuationToken"] = json!(token);
    }
    let usage =
        json!({"promptTokenCount": 10, "candidatesTokenCount": 100, "totalTokenCount": 110});
    json!({"candidates": [candidate], "usageMetadata": usage, "responseId": token.unwrap_or("last")})
}

fn hop(parts: Value, token: Option<&str>) -> Step {
    Step::raw_stream([format!("data: {}\n\n", response(parts, token))])
}

fn text(text: &str) -> Value {
    json!([{"text": text}])
}

/// The token of each request, which must otherwise be the first one unchanged.
fn tokens_sent(provider: &Provider) -> Value {
    let requests = provider.received();
    let tokens = requests.iter().map(|request| {
        let mut body = request.json().clone();
        let token = body.as_object_mut().unwrap().remove("continuationToken");
        assert_eq!(body, *requests[0].json());
        token.unwrap_or_default()
    });
    tokens.collect()
}

#[tokio::test(start_paused = true)]
async fn a_paused_stream_goes_on_by_its_token_with_no_failure_and_no_wait() {
    for layer in [MendLayer::new(), MendLayer::batch()] {
        let provider = Provider::new("").steps([
            hop(text(""), Some("QQ==")),
            hop(text(&PROSE[..50]), Some("Qg==")),
            hop(text(&PROSE[50..]), None),
        ]);
        let seen = call_with(layer, API, &provider).await;
        assert_eq!(seen.message(API).text, PROSE);
        assert!(
            !String::from_utf8_lossy(&seen.body)
                .to_lowercase()
                .contains("continuation")
        );
        assert_eq!(tokens_sent(&provider), json!([null, "QQ==", "Qg=="]));
        assert_eq!(tests::usage::last_in(API, &seen.body), Some([10, 300]));
        assert_eq!(methods(&seen), [ResumeMethod::Native; 2]);
        let mut attempts = seen.report.attempts.iter();
        assert!(attempts.all(|attempt| attempt.outcome == Outcome::Completed));
        assert!(provider.received()[2].time().is_zero());
    }
}

#[tokio::test(start_paused = true)]
async fn calls_on_both_sides_of_a_pause_are_delivered() {
    let calling = |name| json!([{"functionCall": {"name": name, "args": {}}}]);
    let steps = [
        hop(calling("look"), Some("QQ==")),
        hop(calling("write"), None),
    ];
    let message = call(API, &Provider::new("").steps(steps))
        .await
        .message(API);
    let names: Vec<_> = message.tool_calls.iter().map(|call| &call.name).collect();
    assert_eq!(names, ["look", "write"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_with_the_token_is_retried_and_then_the_seam_takes_over() {
    let paused = || hop(text(&PROSE[..50]), Some("QQ=="));
    let steps = [paused(), Step::overloaded(), hop(text(&PROSE[50..]), None)];
    let provider = Provider::new("").steps(steps);
    assert_eq!(call(API, &provider).await.message(API).text, PROSE);
    assert_eq!(tokens_sent(&provider), json!([null, "QQ==", "QQ=="]));

    for second in [
        Step::error(400, "The token has expired."),
        Step::answer(&PROSE[50..]).cut(At::Text(30)),
        // A token that has been used would give the same text again.
        hop(text(&PROSE[50..80]), Some("QQ==")),
    ] {
        let provider = Provider::new(PROSE).steps([paused(), second]);
        assert_eq!(call(API, &provider).await.message(API).text, PROSE);
        assert!(provider.received()[2].json()["continuationToken"].is_null());
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_request_with_a_token_is_never_rewritten() {
    let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(50))]);
    let request = request_with(API, json!({"continuationToken": "QQ=="})).await;
    let seen = through(MendLayer::new(), &provider, request).await;
    assert_eq!(seen.message(API).text, PROSE);
    let requests = provider.received();
    assert_eq!(requests[1].body(), requests[0].body());
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_does_not_stream_is_put_together_with_its_citations() {
    let cited = |words: &str, token| {
        let mut hop = response(text(words), token);
        let (end, candidate) = (words.trim().len(), &mut hop["candidates"][0]);
        let support = json!({"segment": {"endIndex": end}, "groundingChunkIndices": [0]});
        candidate["citationMetadata"] = json!({"citations": [{"endIndex": end, "uri": words}]});
        candidate["groundingMetadata"] =
            json!({"groundingChunks": [{"web": {"uri": words}}], "groundingSupports": [support]});
        Step::raw(200, hop.to_string())
    };
    let said = ["One, ", "two, ", "three."];
    let hops = said.into_iter().zip([Some("QQ=="), Some("Qg=="), None]);
    let provider = Provider::new("").steps(hops.map(|(words, token)| cited(words, token)));
    let seen = through(MendLayer::new(), &provider, API.request("Hi")).await;

    let answer: Value = serde_json::from_slice(&seen.body).unwrap();
    let (candidate, usage) = (&answer["candidates"][0], &answer["usageMetadata"]);
    let grounding = &candidate["groundingMetadata"];
    for (index, (words, end)) in said.into_iter().zip([4, 9, 16]).enumerate() {
        let support = &grounding["groundingSupports"][index];
        let citation = &candidate["citationMetadata"]["citations"][index];
        assert_eq!(candidate["content"]["parts"][index]["text"], words);
        assert_eq!(grounding["groundingChunks"][index]["web"]["uri"], words);
        assert_eq!(support["groundingChunkIndices"], json!([index]));
        assert_eq!(
            [&support["segment"]["endIndex"], &citation["endIndex"]],
            [end, end]
        );
        assert_eq!(citation["uri"], words);
    }
    assert!(candidate["continuationToken"].is_null());
    assert_eq!(
        [&usage["candidatesTokenCount"], &usage["totalTokenCount"]],
        [300, 310]
    );
    assert_eq!(tokens_sent(&provider), json!([null, "QQ==", "Qg=="]));
}

#[tokio::test(start_paused = true)]
async fn half_an_answer_that_does_not_stream_gives_way_to_the_backup_or_fails() {
    for has_backup in [false, true] {
        let half = Step::raw(200, response(text("Half an "), Some("QQ==")).to_string());
        let provider = Provider::new(PROSE)
            .steps([half])
            .script(|request| match request.model() {
                "backup" => Step::ok(),
                _ => Step::overloaded(),
            });
        let layer = match has_backup {
            true => MendLayer::new().route("backup"),
            false => MendLayer::new(),
        };
        let seen = through(layer, &provider, API.request("Hi")).await;
        assert_eq!(seen.failure.is_none(), has_backup);
        assert_eq!(
            String::from_utf8_lossy(&seen.body).contains(&PROSE[..20]),
            has_backup
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_not_sent_to_another_model() {
    for (api, fields) in [
        (API, json!({"continuationToken": "QQ=="})),
        (Api::Anthropic, json!({"resumption": {"token": "QQ=="}})),
    ] {
        let provider = Provider::new(PROSE).script(|_| Step::overloaded());
        let request = request_with(api, fields).await;
        let seen = through(MendLayer::new().route("backup"), &provider, request).await;
        assert_eq!(seen.failed().kind(), FailureKind::Overloaded);
        assert!(provider.received().iter().all(|it| it.model() != "backup"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_pause_is_followed_for_a_caller_in_any_dialect() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let provider = Provider::new("").steps([
            Step::error(402, "No credit."),
            hop(text(&PROSE[..50]), Some("QQ==")),
            hop(text(&PROSE[50..]), None),
        ]);
        let backup = tower_mend::Route::gemini("backup").key("key-of-the-backup");
        let seen = call_with(MendLayer::new().route(backup), api, &provider).await;
        assert_eq!(seen.message(api).text, PROSE);
        assert_eq!(provider.received()[2].json()["continuationToken"], "QQ==");
        assert_eq!(methods(&seen), [ResumeMethod::Native]);
    }
}

#[tokio::test(start_paused = true)]
async fn validation_sees_the_answer_on_both_sides_of_a_pause() {
    let steps = [hop(text("[1, "), Some("QQ==")), hop(text("2]"), None)];
    let provider = Provider::new("").steps(steps);
    let layer = MendLayer::new().validate(|it| it.text(tower_mend::Check::parses::<Vec<u8>>()));
    assert_eq!(
        call_with(layer, API, &provider).await.message(API).text,
        "[1, 2]"
    );
    assert_eq!(tokens_sent(&provider), json!([null, "QQ=="]));
}

#[tokio::test(start_paused = true)]
async fn with_no_continuation_layer_a_failure_has_the_text_of_every_hop() {
    let provider = Provider::new("").steps([
        hop(text("One, "), Some("QQ==")),
        hop(text("two, "), Some("Qg==")),
        Step::error(400, "The token has expired."),
    ]);
    let client = BackoffLayer::new().layer(ClassifyLayer::new().layer(provider));
    let response = client.send(API.streaming_request("Hi")).await.unwrap();
    let failure = response.into_body().whole_answer().await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Truncated);
    assert_eq!(failure.partial().unwrap().text(), "One, two, ");
}

#[tokio::test(start_paused = true)]
async fn a_translated_answer_that_does_not_stream_is_whole_or_a_failure() {
    let whole = |part, token| Step::raw(200, response(text(part), token).to_string());
    let backup = tower_mend::Route::gemini("backup").key("key-of-the-backup");
    for (last, is_whole) in [
        (whole("two.", None), true),
        (Step::error(400, "No."), false),
    ] {
        let steps = [
            Step::error(402, "No credit."),
            whole("One, ", Some("QQ==")),
            last,
        ];
        let provider = Provider::new("")
            .steps(steps)
            .script(|_| Step::error(402, "No credit."));
        let layer = MendLayer::new().route(backup.clone());
        let seen = through(layer, &provider, Api::Chat.request("Hi")).await;
        assert_eq!(seen.failure.is_none(), is_whole);
        assert_eq!(
            String::from_utf8_lossy(&seen.body).contains("One, two."),
            is_whole
        );
        assert_eq!(provider.received()[2].json()["continuationToken"], "QQ==");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_hop_is_retried_although_there_is_a_backup_elsewhere() {
    let slow = hop(text(&PROSE[..50]), Some("QQ==")).latency(Duration::from_secs(20));
    let steps = [slow, Step::overloaded(), hop(text(&PROSE[50..]), None)];
    let provider = Provider::new("").steps(steps);
    let backup = tower_mend::Route::openai("backup").key("key-of-the-backup");
    let seen = call_with(MendLayer::new().route(backup), API, &provider).await;
    assert_eq!(seen.message(API).text, PROSE);
    assert_eq!(tokens_sent(&provider), json!([null, "QQ==", "QQ=="]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_pause_left_open_is_never_delivered() {
    let half = json!([{"functionCall": {"name": "look", "willContinue": true}}]);
    let provider = Provider::new("")
        .steps([hop(half, Some("QQ==")), hop(text(""), None)])
        .script(|_| Step::error(400, "No."));
    let seen = call(API, &provider).await;
    assert!(seen.failed().partial().unwrap().tool_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_stream_numbers_its_sources_across_its_hops() {
    let cited = |words: &str, token| {
        let mut hop = response(text(words), token);
        let support = json!({"segment": {"endIndex": 3}, "groundingChunkIndices": [0]});
        hop["candidates"][0]["groundingMetadata"] =
            json!({"groundingChunks": [{"web": {"uri": words}}], "groundingSupports": [support]});
        Step::raw_stream([format!("data: {hop}\n\n")])
    };
    let provider = Provider::new("").steps([cited("One, ", Some("QQ==")), cited("two.", None)]);
    let body = String::from_utf8(call(API, &provider).await.body).unwrap();
    let numbers = body.split("\"groundingChunkIndices\":").skip(1);
    assert_eq!(Vec::from_iter(numbers.map(|it| &it[..3])), ["[0]", "[1]"]);
}

#[tokio::test(start_paused = true)]
async fn with_no_request_left_the_callers_sdk_gets_the_token() {
    let whole = |part, token| Step::raw(200, response(text(part), Some(token)).to_string());
    let provider = Provider::new("").steps([whole("One, ", "QQ=="), whole("two, ", "Qg==")]);
    let layer = MendLayer::new().limits(|limits| limits.requests(2));
    let seen = through(layer, &provider, API.request("Hi")).await;
    let candidate = &serde_json::from_slice::<Value>(&seen.body).unwrap()["candidates"][0];
    assert_eq!(
        [&candidate["finishReason"], &candidate["continuationToken"]],
        ["CONTINUATION", "Qg=="]
    );
    assert_eq!(
        candidate["content"]["parts"],
        json!([{"text": "One, "}, {"text": "two, "}])
    );
}
