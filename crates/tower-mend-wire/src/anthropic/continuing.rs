use super::{Anthropic, is_thinking};
use crate::answer::TurnPart;
use crate::event::Marks;
use crate::format::ContinuationFormat;
use crate::format::tools::{OfferedTools, objects};
use crate::rewrite::{edit_each, without};
use crate::turn::is_cut;
use crate::{RawRequest, Transcript, json};

impl ContinuationFormat for Anthropic {
    /// A block's signature comes just before the event that closes it.
    fn lacks_signature(&self, delivered: &Transcript) -> bool {
        let last = delivered.entries().last();
        delivered.marks().contains(Marks::AWAITS_SIGNATURE)
            && last.is_none_or(|last| json::string(&last.data, "delta.signature").is_none())
    }

    fn without_bound_reasoning(&self, answer: &str) -> Option<String> {
        without(answer, "content", |block| is_thinking(json::kind(block)))
    }

    fn offered_tools(&self, request: &RawRequest) -> OfferedTools {
        let mut offered = OfferedTools::default();
        for tool in objects(request.field("tools")).filter(|tool| tool.kind() != "mcp_toolset") {
            offered.add(&tool, "input_schema");
        }
        offered
    }

    fn is_resumption(&self, request: &RawRequest) -> bool {
        let resumption = request.field("resumption");
        resumption.is_some_and(|it| json::get(it, "token").is_some())
    }

    fn forces_call(&self, request: &RawRequest) -> bool {
        request.field("tool_choice").is_some_and(is_forcing)
    }

    fn forbid_calls(&self, request: &str) -> String {
        json::set(request, "tool_choice", r#"{"type":"none"}"#)
    }

    fn without_met_choice(&self, request: &str, turn: &[TurnPart]) -> Option<String> {
        let is_call = |block: &str| json::kind(block).ends_with("_tool_use");
        turn.iter()
            .find(|part| matches!(part, TurnPart::Native(block) if is_call(block)))?;
        let choice = json::get(request, "tool_choice").filter(|it| is_forcing(it))?;
        let choice = json::set(&json::remove(choice, "name"), "type", "\"auto\"");
        Some(json::set(request, "tool_choice", &choice))
    }

    fn least_output_limit(&self, request: &str) -> u64 {
        let budget = json::number(request, "thinking.budget_tokens");
        budget.unwrap_or(0).saturating_add(1)
    }

    fn loses_sandbox(&self, request: &str, turn: &[TurnPart]) -> bool {
        let ran_code =
            |part: &TurnPart| matches!(part, TurnPart::Native(block) if runs_code(block));
        let id = json::string(request, "container").or(json::string(request, "container.id"));
        id.is_none() && turn.iter().any(ran_code)
    }

    fn uses_sandbox(&self, data: &str) -> bool {
        json::get(data, "content_block").is_some_and(runs_code)
    }

    fn without_cut_reasoning(&self, request: &str) -> Option<String> {
        edit_each(request, "messages", |message| {
            match without(message, "content", |block| is_cut(block, "signature")) {
                Some(edited) => json::get(&edited, "content.0").is_some().then_some(edited),
                None => Some(message.to_owned()),
            }
        })
    }
}

fn is_forcing(choice: &str) -> bool {
    matches!(json::get(choice, "type"), Some("\"any\"" | "\"tool\""))
}

fn runs_code(block: &str) -> bool {
    json::kind(block) == "server_tool_use"
        && json::string(block, "name").is_some_and(|name| name.contains("code_execution"))
}
