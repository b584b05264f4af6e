use super::Responses;
use super::output::Output;
use super::turn::was_cut;
use crate::answer::TurnPart;
use crate::chat::Chat;
use crate::format::ContinuationFormat;
use crate::format::tools::{OfferedTool, OfferedTools, objects};
use crate::json::Object;
use crate::rewrite::without;
use crate::{RawRequest, Transcript, json};

/// The phase of a message that comes before the answer.
pub(super) const COMMENTARY: &str = "commentary";

impl ContinuationFormat for Responses {
    /// After a web search, each source is written as `([name](url))`, and then annotated.
    fn awaits_citation(&self, delivered: &Transcript) -> bool {
        let items = Output::of(delivered).items;
        let has_searched = items.iter().any(|item| item.is("web_search_call"));
        let part = items.last().and_then(|item| item.content.open.as_ref());
        part.filter(|_| has_searched).is_some_and(|part| {
            let end = |note: &String| json::number(note, "end_index");
            let cited = part.annotations.iter().filter_map(end).max().unwrap_or(0);
            let rest: String = part.text.chars().skip(cited as usize).collect();
            rest.contains("([") || rest.contains("](http")
        })
    }

    fn offered_tools(&self, request: &RawRequest) -> OfferedTools {
        let mut offered = OfferedTools::default();
        // Items such as `additional_tools` and a tool search's result offer tools too.
        let items = objects(request.field("input")).filter_map(|item| item.get("tools"));
        for list in items.chain(request.field("tools")) {
            objects(Some(list)).for_each(|tool| add_tool(&mut offered, &tool));
        }
        let searches = offered
            .tools
            .iter()
            .any(|tool| tool.name == "tool_search_call");
        let is_stored = |name| request.field(name).is_some();
        let has_stored_items = is_stored("previous_response_id") || is_stored("conversation");
        offered.has_others |=
            is_stored("prompt") || (has_stored_items && (searches || !is_stored("tools")));
        offered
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

    fn without_met_choice(&self, request: &str, turn: &[TurnPart]) -> Option<String> {
        // Listing an MCP server's tools, or searching for a tool, only prepares a call.
        let is_call = |kind: &str| kind.ends_with("_call") && kind != "tool_search_call";
        turn.iter()
            .find(|part| matches!(part, TurnPart::Native(item) if is_call(json::kind(item))))?;
        let is_required = |path: &&str| json::get(request, path) == Some("\"required\"");
        let path = ["tool_choice", "tool_choice.mode"]
            .into_iter()
            .find(is_required)?;
        Some(json::set(request, path, "\"auto\""))
    }

    fn forbid_calls(&self, request: &str) -> String {
        Chat.forbid_calls(request)
    }

    fn without_cut_reasoning(&self, request: &str) -> Option<String> {
        without(request, "input", was_cut)
    }

    fn awaits_answer(&self, turn: &[TurnPart]) -> bool {
        matches!(turn.last(), Some(TurnPart::Text { label: Some(phase), .. }) if phase == COMMENTARY)
    }
}

/// A call to a built-in tool has no name, and goes by the type of its item.
fn add_tool(offered: &mut OfferedTools, tool: &Object<'_>) {
    let name = match tool.kind() {
        "function" | "custom" => return offered.add(tool, "parameters"),
        "namespace" => {
            return { tool.objects("tools") }.for_each(|tool| offered.add(&tool, "parameters"));
        }
        "mcp" => "mcp_approval_request".to_owned(),
        kind if kind.starts_with("computer") => "computer_call".to_owned(),
        kind => format!("{kind}_call"),
    };
    offered.tools.push(OfferedTool { name, schema: None });
}
