//! The tiny request that shows whether a route works.

use http::Uri;

use crate::Dialect;
use crate::endpoint::Platform;
use crate::json::{Array, Encode, object};

/// The dialects that the server at `url` may speak, the likeliest first.
pub fn likely_dialects(url: &Uri) -> Vec<Dialect> {
    use Dialect::{Anthropic, Chat, Gemini, Responses};
    match Platform::at(url) {
        Platform::Anthropic | Platform::Bedrock => vec![Anthropic],
        Platform::Vertex => vec![Gemini, Anthropic],
        _ if url.host() == Some("generativelanguage.googleapis.com") => vec![Gemini, Chat],
        _ => vec![Chat, Anthropic, Responses, Gemini],
    }
}

/// The body of a streaming request for one word, with no model. If it `is_patched` by its route, it
/// may get a reasoning budget, which the output limit must exceed.
pub fn probe_body(dialect: Dialect, is_patched: bool) -> String {
    const PROMPT: &str = "Say OK.";
    let limit = if is_patched { 32_000 } else { 16 };
    match dialect {
        Dialect::Anthropic | Dialect::Chat => {
            let messages = Array([object! { "role": "user", "content": PROMPT }]);
            object! { "stream": true, "max_tokens": limit, "messages": messages }.to_json()
        }
        Dialect::Responses => {
            object! { "stream": true, "store": false, "max_output_tokens": limit, "input": PROMPT }
                .to_json()
        }
        Dialect::Gemini => {
            let content = object! { "role": "user", "parts": Array([object! { "text": PROMPT }]) };
            let config = object! { "maxOutputTokens": limit };
            object! { "stream": true, "generationConfig": config, "contents": Array([&content]) }
                .to_json()
        }
    }
}
