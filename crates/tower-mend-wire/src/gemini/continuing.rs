use super::{Gemini, field};
use crate::format::tools::{OfferedTool, OfferedTools, objects};
use crate::format::{ContinuationFormat, offers_tool};
use crate::json::{Object, Tree};
use crate::translate::request::schema::from_openapi;
use crate::{Citations, RawRequest, json};

/// Parts of the names of the tools that ground an answer, such as `googleSearch` and `url_context`.
const GROUNDING_TOOLS: [&str; 4] = ["search", "retrieval", "maps", "url"];
const TOOL_CONFIG: [&str; 2] = ["toolConfig", "tool_config"];
const CALLING_CONFIG: [&str; 2] = ["functionCallingConfig", "function_calling_config"];

impl ContinuationFormat for Gemini {
    fn is_resumption(&self, request: &RawRequest) -> bool {
        field(request, ["continuationToken", "continuation_token"]).is_some()
    }

    fn cites_last(&self, request: &RawRequest) -> bool {
        offers_tool(request, |tool| {
            let mut names = tool.members().iter().filter(|(_, value)| *value != "null");
            names.any(|(name, _)| {
                let name = name.to_ascii_lowercase();
                GROUNDING_TOOLS.iter().any(|part| name.contains(part))
            })
        })
    }

    fn citations(&self, data: &str) -> Option<Citations> {
        json::get(data, "candidates.0.groundingMetadata.groundingSupports.0")
            .map(|_| Citations::Spans)
    }

    fn offered_tools(&self, request: &RawRequest) -> OfferedTools {
        let mut offered = OfferedTools::default();
        offered.has_others |= field(request, ["cachedContent", "cached_content"]).is_some();
        for tool in objects(request.field("tools")) {
            offered.has_others |= tool.any_of(["computerUse", "computer_use"]).is_some();
            for function in objects(tool.any_of(["functionDeclarations", "function_declarations"]))
            {
                let name = function.string("name").unwrap_or_default();
                let schema = json_schema(&function);
                offered.tools.push(OfferedTool { name, schema });
            }
        }
        offered
    }

    fn forces_call(&self, request: &RawRequest) -> bool {
        let config = field(request, TOOL_CONFIG).and_then(Object::parse);
        let mode = config.and_then(|config| json::string(config.any_of(CALLING_CONFIG)?, "mode"));
        mode.is_some_and(|mode| mode.eq_ignore_ascii_case("any"))
    }

    fn forbid_calls(&self, request: &str) -> String {
        let paths =
            TOOL_CONFIG.map(|config| CALLING_CONFIG.map(|calling| [config, calling].join(".")));
        let mut paths = paths.iter().flatten();
        match paths.find(|path| json::get(request, path).is_some()) {
            Some(path) => json::set(request, path, r#"{"mode":"NONE"}"#),
            None => request.to_owned(),
        }
    }
}

fn json_schema(function: &Object<'_>) -> Option<String> {
    let own = function.any_of(["parametersJsonSchema", "parameters_json_schema"]);
    let converted = || from_openapi(Tree::parse(function.get("parameters")?)?.root()).ok();
    own.map(str::to_owned).or_else(converted)
}
