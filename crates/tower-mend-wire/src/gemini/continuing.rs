use super::Gemini;
use crate::format::ContinuationFormat;
use crate::{RawRequest, json};

const TOOL_CONFIG: [&str; 2] = ["toolConfig", "tool_config"];
const CALLING_CONFIG: [&str; 2] = ["functionCallingConfig", "function_calling_config"];

impl ContinuationFormat for Gemini {
    fn conversation_field(&self) -> &'static str {
        "contents"
    }

    fn forces_call(&self, request: &RawRequest) -> bool {
        let config = TOOL_CONFIG.iter().find_map(|name| request.field(name));
        let calling = CALLING_CONFIG
            .iter()
            .find_map(|name| json::get(config?, name));
        let mode = calling.and_then(|calling| json::string(calling, "mode"));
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
