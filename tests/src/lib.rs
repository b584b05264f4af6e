//! What the workspace's tests share: strict readers of whole streams, and recorded traffic.

pub mod calls;
pub mod recordings;
pub mod strict;

use tower_mend_test::Api;

/// The field of a request body that holds the conversation.
pub fn conversation_field(api: Api) -> &'static str {
    match api {
        Api::Responses => "input",
        Api::Gemini => "contents",
        _ => "messages",
    }
}
