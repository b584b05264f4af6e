//! Requests and streams as the providers write them, with their padding and changing fields.

use bytes::Bytes;
use http::{HeaderValue, Request};
use http_body_util::Full;
use rand::distr::Alphanumeric;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::text;

/// A provider's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Anthropic Messages: events padded with spaces.
    Anthropic,
    /// Chat Completions: events padded with an `obfuscation` string.
    Chat,
    /// Responses: `obfuscation`, a sequence number, and the whole text again at the end.
    Responses,
    /// Gemini: CRLF, and token counts that grow.
    Gemini,
}

/// A whole stream, one string an event.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Every event.
    pub events: Vec<String>,
    /// How many events come before the first piece of text.
    pub opening: usize,
}

impl Stream {
    /// The events up to the end of the first `pieces` of text.
    pub fn through(&self, pieces: usize) -> &[String] {
        &self.events[..self.opening + pieces]
    }
}

impl Shape {
    /// Every shape.
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::Chat, Self::Responses, Self::Gemini];

    /// The name in a benchmark's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Gemini => "gemini",
        }
    }

    /// A streaming request of about `bytes`, with the headers that an official SDK sends.
    pub fn request(self, bytes: usize) -> Request<Full<Bytes>> {
        // The JSON around the text takes room too; a few corrections settle the text's share.
        let correct = |text, _| text * bytes / self.request_body(text).1.len();
        let (uri, body) = self.request_body((0..3).fold(bytes, correct));
        let (key_name, key_prefix) = match self {
            Self::Anthropic => ("x-api-key", ""),
            Self::Chat | Self::Responses => ("authorization", "Bearer "),
            Self::Gemini => ("x-goog-api-key", ""),
        };
        let mut request = Request::post(uri)
            .header(key_name, format!("{key_prefix}{}", "not-a-key-".repeat(10)))
            .header("content-length", body.len());
        for (name, value) in [
            ("accept", "application/json"),
            ("accept-encoding", "gzip, deflate"),
            ("content-type", "application/json"),
            ("user-agent", "Client/Python 1.99.0"),
            ("x-stainless-lang", "python"),
            ("x-stainless-retry-count", "0"),
        ] {
            request = request.header(name, HeaderValue::from_static(value));
        }
        request
            .body(Full::from(body))
            .expect("the headers are valid")
    }

    /// The conversation comes before `model` and `stream`, so no scan can stop early.
    fn request_body(self, text_bytes: usize) -> (&'static str, String) {
        let words = text::first_bytes(text::prose(), text_bytes);
        // Turns alternate, and both the first and the last are the user's.
        let count = (words.len() / 400 + 2) | 1;
        let turns = (0..count).map(|turn| {
            let text = words[turn * words.len() / count..(turn + 1) * words.len() / count].concat();
            match self {
                Self::Gemini => {
                    json!({"role": (["user", "model"][turn % 2]), "parts": [{"text": text}]})
                }
                _ => json!({"role": (["user", "assistant"][turn % 2]), "content": text}),
            }
        });
        let turns = serde_json::Value::from_iter(turns);
        let last = r#""model":"primary","stream":true"#;
        match self {
            Self::Anthropic => (
                "http://provider.test/v1/messages",
                format!(r#"{{"max_tokens":4096,"messages":{turns},{last}}}"#),
            ),
            Self::Chat => (
                "http://provider.test/v1/chat/completions",
                format!(r#"{{"messages":{turns},"temperature":0.7,{last}}}"#),
            ),
            Self::Responses => (
                "http://provider.test/v1/responses",
                format!(r#"{{"input":{turns},"store":false,{last}}}"#),
            ),
            Self::Gemini => (
                "http://provider.test/v1beta/models/primary:streamGenerateContent?alt=sse",
                format!(r#"{{"contents":{turns},"generationConfig":{{"temperature":0.7}}}}"#),
            ),
        }
    }

    /// A healthy stream with one text event for each of `pieces`.
    pub fn stream(self, pieces: &[&str]) -> Stream {
        let (events, opening) = match self {
            Self::Anthropic => (anthropic(pieces), 3),
            Self::Chat => (chat(pieces), 1),
            Self::Responses => (responses(pieces), 3),
            Self::Gemini => (gemini(pieces), 0),
        };
        Stream { events, opening }
    }
}

/// A whole Chat answer in one event: its text and its finish reason.
pub fn one_chat_event(text: &str) -> String {
    chat_chunk(
        &json!({"role": "assistant", "content": text}),
        r#""stop""#,
        "uYGzrM6",
    )
}

fn noise(random: &mut SmallRng) -> String {
    (0..random.random_range(0..16))
        .map(|_| char::from(random.sample(Alphanumeric)))
        .collect()
}

fn anthropic(pieces: &[&str]) -> Vec<String> {
    let mut random = SmallRng::seed_from_u64(2);
    let mut event = |name: &str, fields: &str| {
        let padding = " ".repeat(random.random_range(0..16));
        format!("event: {name}\ndata: {{\"type\":\"{name}\"{fields}{padding}}}\n\n")
    };
    let mut events = vec![
        event(
            "message_start",
            r#","message":{"id":"msg_01XFDUDYJgAACzvnptvVoYEL","type":"message","role":"assistant","model":"primary","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":250,"output_tokens":1}}"#,
        ),
        event(
            "content_block_start",
            r#","index":0,"content_block":{"type":"text","text":""}"#,
        ),
        event("ping", ""),
    ];
    for piece in pieces {
        let delta = format!(
            r#","index":0,"delta":{{"type":"text_delta","text":{}}}"#,
            json!(piece)
        );
        events.push(event("content_block_delta", &delta));
    }
    let finish = format!(
        r#","delta":{{"stop_reason":"end_turn","stop_sequence":null}},"usage":{{"output_tokens":{}}}"#,
        pieces.len()
    );
    events.push(event("content_block_stop", r#","index":0"#));
    events.push(event("message_delta", &finish));
    events.push(event("message_stop", ""));
    events
}

fn chat_chunk(delta: &serde_json::Value, finish: &str, noise: &str) -> String {
    let head = r#""id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"primary","service_tier":"default","system_fingerprint":"fp_fc9f1d7035""#;
    let choice =
        format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish}}}"#);
    format!("data: {{{head},\"choices\":[{choice}],\"obfuscation\":\"{noise}\"}}\n\n")
}

fn chat(pieces: &[&str]) -> Vec<String> {
    let mut random = SmallRng::seed_from_u64(2);
    let mut event = |delta, finish| chat_chunk(&delta, finish, &noise(&mut random));
    let mut events = vec![event(
        json!({"role": "assistant", "content": "", "refusal": null}),
        "null",
    )];
    events.extend(
        pieces
            .iter()
            .map(|piece| event(json!({"content": piece}), "null")),
    );
    events.push(event(json!({}), r#""stop""#));
    events.push("data: [DONE]\n\n".to_owned());
    events
}

fn responses(pieces: &[&str]) -> Vec<String> {
    const ITEM: &str = "msg_68c42d26866c819da8d5c606621c911608fbf9b1584184ff";
    let mut random = SmallRng::seed_from_u64(2);
    let mut events = Vec::new();
    let mut event = |name: &str, fields: String| {
        let (name, number) = (format!("response.{name}"), events.len());
        events.push(format!(
            "event: {name}\ndata: {{\"type\":\"{name}\",{fields},\"sequence_number\":{number}}}\n\n"
        ));
    };
    let part = |text: &str| json!({"type": "output_text", "annotations": [], "text": text});
    let item = |status: &str, content| json!({"id": ITEM, "type": "message", "status": status, "role": "assistant", "content": content});
    let response = |status: &str, output, usage| {
        let response = json!({
            "id": "resp_68c42d1fb6a4819d", "object": "response", "created_at": 1741570283,
            "status": status, "model": "primary", "output": output, "usage": usage,
        });
        format!(r#""response":{response}"#)
    };
    let place = format!(r#""content_index":0,"item_id":"{ITEM}","output_index":0"#);
    let (text, empty) = (pieces.concat(), item("in_progress", json!([])));
    event("created", response("in_progress", json!([]), json!(null)));
    event(
        "output_item.added",
        format!(r#""item":{empty},"output_index":0"#),
    );
    event(
        "content_part.added",
        format!(r#"{place},"part":{}"#, part("")),
    );
    for piece in pieces {
        let (piece, noise) = (json!(piece), noise(&mut random));
        let fields = format!(r#"{place},"delta":{piece},"logprobs":[],"obfuscation":"{noise}""#);
        event("output_text.delta", fields);
    }
    let whole = item("completed", json!([part(&text)]));
    let usage = json!({"input_tokens": 250, "output_tokens": pieces.len()});
    event(
        "output_text.done",
        format!(r#"{place},"text":{}"#, json!(text)),
    );
    event(
        "content_part.done",
        format!(r#"{place},"part":{}"#, part(&text)),
    );
    event(
        "output_item.done",
        format!(r#""item":{whole},"output_index":0"#),
    );
    event("completed", response("completed", json!([whole]), usage));
    events
}

fn gemini(pieces: &[&str]) -> Vec<String> {
    let event = |(piece, count): (&&str, usize)| {
        let finish = if count == pieces.len() {
            r#""finishReason": "STOP","#
        } else {
            ""
        };
        let content = format!(
            r#"{{"parts": [{{"text": {}}}],"role": "model"}}"#,
            json!(piece)
        );
        let usage = format!(
            r#"{{"promptTokenCount": 250,"candidatesTokenCount": {count},"totalTokenCount": {},"promptTokensDetails": [{{"modality": "TEXT","tokenCount": 250}}]}}"#,
            250 + count
        );
        let data = format!(
            r#"{{"candidates": [{{"content": {content},{finish}"index": 0}}],"usageMetadata": {usage},"modelVersion": "primary","responseId": "w1peaMz6INOvnvgPgYfPiQY"}}"#
        );
        format!("data: {data}\r\n\r\n")
    };
    pieces.iter().zip(1..).map(event).collect()
}
