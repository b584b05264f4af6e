//! What the workspace's tests share: strict readers of whole streams, and recorded traffic.

pub mod calls;
pub mod recordings;
pub mod strict;
pub mod usage;

use tower_mend_test::{Api, Manner};

/// The field of a request body that holds the conversation.
pub fn conversation_field(api: Api) -> &'static str {
    match api {
        Api::Responses => "input",
        Api::Gemini => "contents",
        _ => "messages",
    }
}

/// Every way in which the scripted model goes on but plain obedience and refusal.
pub const ODD_MANNERS: &[Manner] = &[
    Manner::LeadIn,
    Manner::ThinksFirst,
    Manner::Echoes,
    Manner::EchoesAndStops,
    Manner::Restarts,
    Manner::Diverges,
    Manner::OffTopic,
    Manner::Quotes,
    Manner::Apologizes,
    Manner::ThinksInText,
    Manner::Ellipses,
    Manner::EchoesTwice,
    Manner::FencesAndStops,
    Manner::ParrotsAndStops,
    Manner::SearchesAgain,
    Manner::CallsAtOnce,
    Manner::ClosesAndStops,
    Manner::EchoesAndTalks,
    Manner::EchoesAndDeclines,
];
