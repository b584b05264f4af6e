//! The token counts that a caller finds in a stream.

use serde_json::Value;
use tower_mend_test::Api;

/// The input and output tokens in the last event of `body` that has both.
pub fn last_in(api: Api, body: &[u8]) -> Option<[u64; 2]> {
    let (usage, names) = match api {
        Api::Anthropic => ("/usage", ["input_tokens", "output_tokens"]),
        Api::Chat => ("/usage", ["prompt_tokens", "completion_tokens"]),
        Api::Responses => ("/response/usage", ["input_tokens", "output_tokens"]),
        _ => (
            "/usageMetadata",
            ["promptTokenCount", "candidatesTokenCount"],
        ),
    };
    String::from_utf8_lossy(body)
        .lines()
        .rev()
        .find_map(|line| {
            let event: Value = serde_json::from_str(line.strip_prefix("data:")?).ok()?;
            let usage = event.pointer(usage)?;
            Some([usage[names[0]].as_u64()?, usage[names[1]].as_u64()?])
        })
}
