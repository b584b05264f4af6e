//! Checks the scripted provider, the strict readers and the recorded models against each other.

mod continuations;
mod faults;
mod readers;
mod recorded;
mod rejections;
mod server;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tests::{conversation_field, strict};
use tower::ServiceExt;
use tower_mend_test::{Answer, Api, Provider};

const TEXT: &str = "The quick brown fox 🦊 jumps over the lazy dog, 然后跑进了森林。 The end.";

fn rich_answer() -> Answer {
    Answer::new()
        .reasoning("Let me think about foxes.")
        .text("I will search for that. ")
        .search("foxes")
        .mcp_call("lookup", r#"{"animal":"fox"}"#, "Vulpes")
        .text("As they say in 東京: ")
        .text(TEXT)
        .cite("https://example.com/fox")
        .tool_call("save", r#"{"path": "fox.txt"}"#)
        .tool_call("notify", "{}")
}

async fn send(provider: &Provider, request: Request<String>) -> Response<Bytes> {
    let (head, body) = provider
        .clone()
        .oneshot(request)
        .await
        .unwrap()
        .into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

async fn read(provider: &Provider, api: Api, json: &Value) -> Result<strict::Message, String> {
    strict::read(api, send(provider, request(api, json)).await.body())
}

fn prompt(api: Api) -> Value {
    serde_json::from_str(api.streaming_request("Tell me.").body()).unwrap()
}

fn request(api: Api, json: &Value) -> Request<String> {
    let mut request = api.streaming_request("").map(|_| json.to_string());
    request.headers_mut().remove(header::CONTENT_LENGTH);
    request
}

/// `json` with an assistant turn and, if there is an anchor, a user turn that quotes it.
fn continuation(api: Api, json: &Value, said: &str, anchor: Option<&str>) -> Value {
    let turn = |role: &str, text: &str| match api {
        Api::Gemini => {
            json!({"role": role.replace("assistant", "model"), "parts": [{"text": text}]})
        }
        _ => json!({"role": role, "content": text}),
    };
    let mut json = json.clone();
    let turns = json[conversation_field(api)].as_array_mut().unwrap();
    turns.push(turn("assistant", said));
    turns.extend(anchor.map(|anchor| turn("user", &format!("Repeat «{anchor}» and go on"))));
    json
}
