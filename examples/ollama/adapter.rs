//! Makes Ollama's `/api/chat` look like Chat Completions, for streamed text.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tower::{BoxError, ServiceExt};
use tower_mend::{Failure, FailureKind, HttpClient};

const LONGEST_LINE: usize = 1024 * 1024;

/// What this adapter can carry. Any other field is refused, and not silently lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChatRequest {
    model: String,
    messages: Vec<Message>,
    stream: bool,
    max_tokens: Option<u64>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Message {
    role: String,
    content: String,
}

/// Sends one Chat request to Ollama. The layers above call this again for each retry.
pub(crate) async fn send(
    client: HttpClient,
    request: Request<Full<Bytes>>,
) -> Result<Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError> {
    let (mut head, body) = client
        .oneshot(to_ollama(request).await?)
        .await?
        .into_parts();
    if !head.status.is_success() {
        // Classify knows Ollama's `{"error": "…"}` as it is.
        return Ok(Response::from_parts(
            head,
            body.map_err(Into::into).boxed_unsync(),
        ));
    }
    head.headers
        .insert(CONTENT_TYPE, "text/event-stream".parse()?);
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(LONGEST_LINE));
    let events = lines.map(|line| Ok(Frame::data(to_events(&line?)?.into())));
    Ok(Response::from_parts(
        head,
        StreamBody::new(events).boxed_unsync(),
    ))
}

async fn to_ollama(request: Request<Full<Bytes>>) -> Result<Request<Full<Bytes>>, BoxError> {
    let (mut head, body) = request.into_parts();
    let chat = serde_json::from_slice::<ChatRequest>(&body.collect().await?.to_bytes());
    let chat = chat.ok().filter(|chat| chat.stream).ok_or_else(|| {
        Failure::new(
            FailureKind::InvalidRequest,
            "the adapter carries only streamed text",
        )
    })?;
    let mut body = json!({"model": chat.model, "messages": chat.messages});
    if let Some(limit) = chat.max_tokens {
        body["options"] = json!({"num_predict": limit});
    }
    head.uri = head
        .uri
        .to_string()
        .replace("/chat/completions", "/chat")
        .parse()?;
    head.headers.remove(CONTENT_LENGTH);
    Ok(Request::from_parts(head, body.to_string().into()))
}

/// Only a line that says `done` becomes a finish, so a stream that is cut stays cut.
fn to_events(line: &str) -> serde_json::Result<String> {
    let line: Value = serde_json::from_str(line)?;
    if line.get("error").is_some() {
        return Ok(format!("data: {line}\n\n"));
    }
    let choice = json!({
        "index": 0,
        "delta": {"content": line["message"]["content"]},
        "finish_reason": line["done_reason"],
    });
    let mut chunk =
        json!({"object": "chat.completion.chunk", "model": line["model"], "choices": [choice]});
    if line["done"] != true {
        return Ok(format!("data: {chunk}\n\n"));
    }
    chunk["usage"] = json!({
        "prompt_tokens": line["prompt_eval_count"],
        "completion_tokens": line["eval_count"],
    });
    Ok(format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}
