use super::Responses;
use crate::answer::TurnPart;
use crate::chat::Chat;
use crate::format::ContinuationFormat;
use crate::rewrite::edit_each;
use crate::turn::is_cut;
use crate::{RawRequest, UsageFields, json};

/// The phase of a message that comes before the answer.
pub(super) const COMMENTARY: &str = "commentary";

impl ContinuationFormat for Responses {
    fn usage_fields(&self) -> &'static UsageFields {
        &UsageFields {
            objects: &["response.usage"],
            input: "input_tokens",
            output: "output_tokens",
            total: Some("total_tokens"),
            reasoning: Some("output_tokens_details.reasoning_tokens"),
            separate_reasoning: None,
            input_details: &["input_tokens_details"],
        }
    }

    fn conversation_field(&self) -> &'static str {
        "input"
    }

    fn forces_call(&self, request: &RawRequest) -> bool {
        // A choice may also force a tool that the provider runs, which leaves no call to wait for.
        let names_own = |choice: &str| {
            let kind = json::string(choice, "type");
            matches!(
                kind.as_deref(),
                None | Some("function" | "custom" | "allowed_tools")
            )
        };
        Chat.forces_call(request) && request.field("tool_choice").is_some_and(names_own)
    }

    fn forbid_calls(&self, request: &str) -> String {
        Chat.forbid_calls(request)
    }

    fn without_cut_reasoning(&self, request: &str) -> Option<String> {
        let keep = |item: &str| (!is_cut(item, "encrypted_content")).then(|| item.to_owned());
        edit_each(request, "input", keep)
    }

    fn awaits_answer(&self, turn: &[TurnPart]) -> bool {
        matches!(turn.last(), Some(TurnPart::Text { label: Some(phase), .. }) if phase == COMMENTARY)
    }
}
