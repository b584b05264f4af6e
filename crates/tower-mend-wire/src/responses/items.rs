//! Who acts on an output item.

use super::is_hosted;
use crate::json::Object;

/// Calls that the caller must act on, unless the item says otherwise.
const CLIENT_TOOLS: [&str; 7] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "function_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
];

/// Calls whose result, when the provider runs them, is an item of its own.
const SEPARATE_RESULTS: [&str; 5] = [
    "clock_call",
    "shell_call",
    "tool_search_call",
    "video_metadata_call",
    "video_read_call",
];

/// xAI reports its own searches as calls to custom tools with these names.
const XAI_SEARCHES: [&str; 4] = [
    "x_keyword_search",
    "x_semantic_search",
    "x_thread_fetch",
    "x_user_search",
];

pub(super) fn is_run_by_caller(item: &Object<'_>) -> bool {
    let string = |name| item.escaped(name).unwrap_or_default();
    let is_xai_search = || {
        item.kind() == "custom_tool_call"
            && (string("call_id").starts_with("xs_call") || XAI_SEARCHES.contains(&string("name")))
    };
    match string("execution") {
        "client" => item.kind().ends_with("_call"),
        "server" => false,
        _ => CLIENT_TOOLS.contains(&item.kind()) && !is_hosted(item) && !is_xai_search(),
    }
}

/// Of an item that the provider runs: whether running it again could change something.
pub(super) fn has_side_effects(item: &Object<'_>) -> bool {
    matches!(
        item.kind(),
        "mcp_call" | "shell_call" | "shell_call_output" | "apply_patch_call"
    )
}

pub(super) fn has_separate_result(item: &Object<'_>) -> bool {
    SEPARATE_RESULTS.contains(&item.kind())
}
