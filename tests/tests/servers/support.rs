use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use serde_json::{Value, json};
use tests::calls::{Seen, request_with, through};
use tower::Layer;
use tower_mend::{Answer, ClassifyLayer, Failure, MendLayer};
use tower_mend_test::{Api, Provider, Step};

pub(crate) const TEXT: &str = "The harbour froze early that winter, so the ferry stayed in port.";
pub(crate) const DONE: &str = "data: [DONE]\n\n";

pub(crate) fn apis() -> impl Iterator<Item = Api> {
    Api::ALL.iter().copied()
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// One event, named after its type if it has one.
pub(crate) fn event(json: Value) -> String {
    match json["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {json}\n\n"),
        None => format!("data: {json}\n\n"),
    }
}

pub(crate) fn chat(delta: Value, finish: Value) -> String {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
    event(json!({"id": "c1", "object": "chat.completion.chunk", "choices": [choice]}))
}

pub(crate) fn chat_text(text: &str) -> String {
    chat(json!({"role": "assistant", "content": text}), Value::Null)
}

pub(crate) fn chat_call(call: Value) -> String {
    chat(json!({"tool_calls": [call]}), Value::Null)
}

pub(crate) fn chat_end(reason: &str) -> String {
    chat(json!({}), reason.into()) + DONE
}

pub(crate) fn message_start(id: &str) -> String {
    let usage = json!({"input_tokens": 9, "output_tokens": 1});
    let message = json!({"id": id, "role": "assistant", "content": [], "usage": usage});
    event(json!({"type": "message_start", "message": message}))
}

pub(crate) fn block_start(index: usize, block: Value) -> String {
    event(json!({"type": "content_block_start", "index": index, "content_block": block}))
}

pub(crate) fn block_delta(index: usize, delta: Value) -> String {
    event(json!({"type": "content_block_delta", "index": index, "delta": delta}))
}

pub(crate) fn block_stop(index: usize) -> String {
    event(json!({"type": "content_block_stop", "index": index}))
}

pub(crate) fn text_block(index: usize, text: &str) -> String {
    block_start(index, json!({"type": "text", "text": ""}))
        + &block_delta(index, json!({"type": "text_delta", "text": text}))
        + &block_stop(index)
}

pub(crate) fn message_end(reason: &str, usage: Value) -> String {
    event(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}))
        + &event(json!({"type": "message_stop"}))
}

/// A Responses event about the whole response.
pub(crate) fn response(step: &str, mut response: Value) -> String {
    response["id"] = "resp_1".into();
    event(json!({"type": format!("response.{step}"), "response": response}))
}

pub(crate) fn item(step: &str, index: usize, item: &Value) -> String {
    let kind = format!("response.output_item.{step}");
    event(json!({"type": kind, "output_index": index, "item": item}))
}

pub(crate) fn whole_item(index: usize, whole: &Value) -> String {
    item("added", index, whole) + &item("done", index, whole)
}

pub(crate) fn message_item(text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    json!({"id": "msg_1", "type": "message", "role": "assistant", "content": content})
}

pub(crate) fn output_text(index: usize, text: &str) -> String {
    event(json!({"type": "response.output_text.delta", "output_index": index, "delta": text}))
}

pub(crate) fn gemini(parts: Value, finish: Value) -> String {
    let candidate = json!({"content": {"role": "model", "parts": parts}, "finishReason": finish});
    event(json!({"candidates": [candidate]}))
}

/// A stream in `api` that says `text` and ends for `reason`, in that dialect's word for it.
pub(crate) fn ending_with(api: Api, text: &str, reason: &str) -> String {
    match api {
        Api::Anthropic => {
            message_start("m") + &text_block(0, text) + &message_end(reason, json!({}))
        }
        Api::Chat => chat_text(text) + &chat_end(reason),
        Api::Gemini => gemini(json!([{"text": text}]), reason.into()),
        _ => {
            let ending = json!({"status": "incomplete", "incomplete_details": {"reason": reason}});
            output_text(0, text) + &response("incomplete", ending)
        }
    }
}

/// A provider of [`TEXT`] that first takes `step`.
pub(crate) fn after(step: Step) -> Provider {
    Provider::new(TEXT).steps([step])
}

pub(crate) fn stream(wire: &str) -> Step {
    Step::raw_stream([wire.to_owned()])
}

/// A streaming call through the default layers, and how many requests it took.
pub(crate) async fn mended(api: Api, step: Step) -> (Seen, usize) {
    let provider = after(step);
    let seen = through(MendLayer::new(), &provider, api.streaming_request("Hi")).await;
    (seen, provider.request_count())
}

/// A Chat request that does not ask for usage, so that `[DONE]` alone can complete its answer.
pub(crate) async fn without_usage(mut fields: Value) -> Request<Full<Bytes>> {
    fields["stream_options"] = Value::Null;
    request_with(Api::Chat, fields).await
}

/// What Classify alone makes of `wire`, as the answer to such a request.
pub(crate) async fn read_without_usage(wire: &str) -> Result<Answer, Failure> {
    let client = ClassifyLayer::new().layer(after(stream(wire)));
    let response = client.send(without_usage(json!({})).await).await?;
    response.into_body().answer().await
}

/// The default layers, with one request for each call.
pub(crate) fn once() -> MendLayer {
    MendLayer::new().limits(|limits| limits.requests(1))
}

/// What Classify alone makes of `step`.
pub(crate) async fn read(api: Api, step: Step) -> Result<Answer, Failure> {
    let response = ClassifyLayer::new()
        .layer(after(step))
        .send(api.streaming_request("Hi"));
    response.await?.into_body().answer().await
}

/// Checks that `wire` passes the default layers unchanged, in one request, however it is chunked.
pub(crate) async fn passes(api: Api, wire: &str) -> Answer {
    for step in [stream(wire), stream(wire).chunk_size(7)] {
        let (seen, requests) = mended(api, step).await;
        assert!(seen.failure.is_none(), "{:?}\n{wire}", seen.failure);
        assert_eq!((&*String::from_utf8_lossy(&seen.body), requests), (wire, 1));
    }
    read(api, stream(wire)).await.unwrap()
}

/// Checks that the caller sees nothing of `wire`, and gets the next request's answer.
pub(crate) async fn is_retried_unseen(api: Api, wire: &str) {
    let (seen, requests) = mended(api, stream(wire)).await;
    assert_eq!(requests, 2, "{wire}");
    assert_eq!(seen.message(api).text, TEXT);
}

/// Each call as its id, name and arguments.
pub(crate) fn calls_of(answer: &Answer) -> Vec<String> {
    let calls = answer.tool_calls().iter();
    calls
        .map(|call| format!("{} {} {}", call.id, call.name, call.arguments))
        .collect()
}
