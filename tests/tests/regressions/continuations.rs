use serde_json::json;
use tests::calls::{request_with, through};
use tower::ServiceExt;
use tower_mend::{Dialect, MendLayer, Prefill, Route};
use tower_mend_test::{Answer, Api, At, Finish, Manner, Provider, Step};

const TEXT: &str = "The river runs north past the old stone bridge, and then it turns to the east.";

#[tokio::test(start_paused = true)]
async fn no_output_limit_lets_part_of_a_held_tool_call_out() {
    let answer = Answer::new().text(TEXT).search("rivers").text(TEXT);
    let provider = Provider::new(answer.tool_call("locate", r#"{"river":"the north one"}"#));
    let mut outcomes = [0, 0];
    for limit in (0..8000).step_by(50) {
        let layer = MendLayer::new().limits(|limits| limits.output_bytes(limit));
        let seen = through(layer, &provider, Api::Anthropic.streaming_request("Hi")).await;
        let body = String::from_utf8_lossy(&seen.body);
        let is_finished = body.contains(r#""stop_reason":"tool_use""#);
        assert_eq!(body.contains("locate"), is_finished, "within {limit} bytes");
        outcomes[usize::from(is_finished)] += 1;
    }
    assert!(!outcomes.contains(&0));
}

#[tokio::test(start_paused = true)]
async fn a_continuation_that_only_thinks_leaves_a_valid_history() {
    let provider = Provider::new(TEXT)
        .prefill(true)
        .manner(Manner::ThinksFirst);
    provider.push(Step::ok().cut(At::EventsLeft(1)));
    let layer = MendLayer::new().continuation(|layer| layer.prefill(Prefill::Plain));
    let request = || Api::Responses.streaming_request("Hi");
    let message = through(layer, &provider, request())
        .await
        .message(Api::Responses);
    assert_eq!(message.text, TEXT);

    let mut next = request().map(|body| message.follow_up(&body.parse().unwrap()).to_string());
    next.headers_mut().remove("content-length");
    assert_eq!(provider.oneshot(next).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn reasoning_whose_tool_call_was_dropped_does_not_end_a_turn() {
    let cut = Step::ok().cut(At::EventsLeft(2));
    let provider = Provider::new(Answer::new().text(TEXT).tool_call("locate", "{}"))
        .prefill(true)
        .steps([
            cut.clone(),
            cut.manner(Manner::ThinksFirst),
            Step::ok().manner(Manner::EchoesAndStops),
        ]);
    let layer = MendLayer::new().continuation(|layer| layer.prefill(Prefill::Plain));
    let request = || Api::Responses.streaming_request("Hi");
    let message = through(layer, &provider, request())
        .await
        .message(Api::Responses);

    let mut next = request().map(|body| message.follow_up(&body.parse().unwrap()).to_string());
    next.headers_mut().remove("content-length");
    assert_eq!(provider.oneshot(next).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_translated_reply_that_breaks_before_its_counts_is_estimated() {
    let steps = [At::Text(40), At::EventsLeft(2)].map(|at| Step::ok().cut(at));
    let provider = Provider::new(TEXT).steps(steps);
    let layer = MendLayer::new().fallback(|it| it.first(Route::new().dialect(Dialect::Chat)));
    let seen = through(layer, &provider, Api::Anthropic.streaming_request("Hi")).await;
    let [_, output] = tests::usage::last_in(Api::Anthropic, &seen.body).unwrap();
    assert!(output.abs_diff(TEXT.len() as u64 / 4) <= 2, "{output}");
}

#[tokio::test(start_paused = true)]
async fn a_running_count_is_not_left_standing_by_a_reply_that_has_none() {
    let chunk = json!({"choices": [{"delta": {"content": TEXT}, "finish_reason": "stop"}]});
    let uncounted = Step::raw_stream([format!("data: {chunk}\n\ndata: [DONE]\n\n")]);
    let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Text(12)), uncounted]);
    let layer = MendLayer::new().route(Route::new().model("backup").dialect(Dialect::Chat));
    let seen = through(layer, &provider, Api::Gemini.streaming_request("Hi")).await;
    assert_eq!(seen.message(Api::Gemini).text, TEXT);
    let [_, output] = tests::usage::last_in(Api::Gemini, &seen.body).unwrap();
    assert!(output.abs_diff(TEXT.len() as u64 / 4) <= 2, "{output}");
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_not_extended_past_its_only_citations() {
    let cited = Answer::new()
        .text(&TEXT[..40])
        .cite("https://example.com/0");
    let whole = cited
        .clone()
        .text(&TEXT[40..])
        .cite("https://example.com/1");
    let provider = Provider::new(whole).steps([Step::answer(cited.finish(Finish::Length))]);
    let layer = MendLayer::new().continuation(|layer| layer.max_output(10_000));
    let request = request_with(Api::Chat, json!({"web_search_options": {}})).await;
    let message = through(layer, &provider, request).await.message(Api::Chat);
    assert!(message.hit_limit() && message.citations.len() == 1);
}
