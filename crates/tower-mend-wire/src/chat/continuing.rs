use super::Chat;
use crate::format::tools::{OfferedTools, objects};
use crate::format::{ContinuationFormat, LEAST_OUTPUT_LIMIT};
use crate::json::{self, Object};
use crate::rewrite::{edit_each, without};
use crate::turn::is_cut;
use crate::{Citations, Prefill, RawRequest, Transcript};

pub(super) const DETAILS: &str = "reasoning_details";

impl ContinuationFormat for Chat {
    fn cites_last(&self, request: &RawRequest) -> bool {
        let model = request.string("model").unwrap_or_default();
        let plugins = json::elements(request.field("plugins").unwrap_or_default());
        let is_search = |plugin: &&str| json::get(plugin, "id") == Some("\"web\"");
        let mode = request
            .field("search_parameters")
            .map(|it| json::get(it, "mode"));
        request.field("web_search_options").is_some()
            || mode.is_some_and(|mode| mode != Some("\"off\""))
            || request.field("enable_search") == Some("true")
            || model.contains("-search")
            || model.contains(":online")
            || plugins.iter().any(is_search)
    }

    /// Perplexity has the first two lists, and Azure the third.
    fn citations(&self, data: &str) -> Option<Citations> {
        let lists = [
            "citations",
            "search_results",
            "choices.0.delta.context.citations",
        ];
        let numbered = lists
            .iter()
            .find_map(|path| Citations::numbered(data, path));
        numbered.or(json::get(data, "choices.0.delta.annotations.0").map(|_| Citations::Spans))
    }

    fn without_bound_reasoning(&self, answer: &str) -> Option<String> {
        without(answer, "choices.0.message.reasoning_details", |it| {
            !signs_call(it)
        })
    }

    fn offered_tools(&self, request: &RawRequest) -> OfferedTools {
        let mut offered = OfferedTools::default();
        for tool in objects(request.field("tools")) {
            let kind = tool.get("custom").map_or("function", |_| "custom");
            offered.add(&tool.object(kind), "parameters");
        }
        for function in objects(request.field("functions")) {
            offered.add(&function, "parameters");
        }
        offered
    }

    fn forces_call(&self, request: &RawRequest) -> bool {
        request.field("tool_choice").is_some_and(|choice| {
            let mode = json::get(choice, "allowed_tools.mode").or(json::get(choice, "mode"));
            !matches!(mode.unwrap_or(choice), "\"auto\"" | "\"none\"")
        })
    }

    fn forbid_calls(&self, request: &str) -> String {
        json::set(request, "tool_choice", "\"none\"")
    }

    /// Routers want room for an answer beyond the budget for reasoning.
    fn least_output_limit(&self, request: &str) -> u64 {
        let budgets = ["reasoning.max_tokens", "thinking.budget_tokens"].into_iter();
        let budget = budgets.filter_map(|path| json::number(request, path)).max();
        budget.unwrap_or(0).saturating_add(LEAST_OUTPUT_LIMIT)
    }

    /// vLLM's fingerprint comes last, so a cut stream may show it only by a field of its own.
    fn prefill_by_events(&self, delivered: &Transcript) -> Option<Prefill> {
        let first = delivered.entries().next()?.data;
        let first = Object::parse(&first)?;
        let fingerprint = first.escaped("system_fingerprint").unwrap_or_default();
        let mut keys = first.members().iter().map(|(key, _)| *key);
        let is_vllm =
            fingerprint.starts_with("vllm") || keys.any(|key| key == "\"prompt_token_ids\"");
        is_vllm.then_some(Prefill::Vllm)
    }

    fn without_cut_reasoning(&self, request: &str) -> Option<String> {
        edit_each(request, "messages", |message| {
            Some(without_cut_details(message))
        })
    }
}

/// Whether a detail names a tool call. It is then that call's signature, which history must have.
pub(super) fn signs_call(detail: &str) -> bool {
    json::get(detail, "id").is_some() && json::get(detail, "data").is_some()
}

/// Clients keep a block's details merged or piece by piece, so all with its index go.
fn without_cut_details(message: &str) -> String {
    let details = json::list(message, DETAILS);
    let index = |detail: &str| json::number(detail, "index");
    let was_cut = |detail: &&str| is_cut(detail, "signature");
    let Some(last_cut) = details.iter().rposition(was_cut) else {
        return message.to_owned();
    };
    let cut = details.iter().copied().filter(was_cut);
    let mut cut: Vec<_> = cut.filter_map(index).collect();
    cut.sort_unstable();
    let kept = details.iter().enumerate().filter_map(|(place, detail)| {
        let Some(index) = index(detail) else {
            return (place > last_cut).then(|| (*detail).to_owned());
        };
        let gone_before = cut.binary_search(&index).err()?;
        let index = index.saturating_sub(gone_before as u64);
        Some(json::set(detail, "index", &index.to_string()))
    });
    match json::array(kept).as_str() {
        "[]" => json::remove(message, DETAILS),
        kept => json::set(message, DETAILS, kept),
    }
}
