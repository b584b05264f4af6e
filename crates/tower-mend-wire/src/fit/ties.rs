//! What ties a request to the provider that it was written for: state that the provider holds, a
//! credential in the body, or a condition on where and how the prompt may be kept. Another server
//! would ignore such a part, or keep it.

use http::{HeaderMap, Method};

use super::{Drops, Ineligible, Result, edit_body};
use crate::json::{self, Array, Patch, Raw, Value, unescape};
use crate::{Dialect, RawRequest, stored};

/// The type of an item of a Responses input that declares tools.
const TOOLS_ITEM: &str = "additional_tools";

/// A part of a request that only its own provider should get.
struct Tie {
    /// As [`Value::find`] takes it. Arguments and schemas may hold any key, so no path enters them.
    path: &'static str,
    name: &'static str,
    /// Whether this value ties the request.
    holds: fn(Value<'_>) -> bool,
}

const fn tie(path: &'static str, name: &'static str) -> Tie {
    tie_if(path, name, |value| {
        !matches!(value.json(), "false" | "{}" | "\"\"")
    })
}

const fn tie_if(path: &'static str, name: &'static str, holds: fn(Value<'_>) -> bool) -> Tie {
    Tie { path, name, holds }
}

/// Without these the question is another one, so nobody may drop them.
#[rustfmt::skip]
const ESSENTIAL: &[Tie] = &[
    tie("background", "background"),
    tie("cachedContent", "cachedContent"),
    tie("container", "container"),
    tie("continuationToken", "continuationToken"),
    tie("conversation", "conversation"),
    tie("extra_body.google.cachedContent", "cachedContent"),
    tie("google.cachedContent", "cachedContent"),
    tie("preset", "preset"),
    tie("prompt_id", "prompt_id"),
    tie("previous_response_id", "previous_response_id"),
    tie_if("prompt", "prompt", |it| it.is_object()),
    tie("resumption.token", "resumption"),
    tie("thread", "thread"),
    tie_if("input", "item_reference", |items| items.elements().any(is_reference)),
    tie_if("input.type", "compaction", |kind| kind.text() == Some("compaction")),
    tie("messages.audio.id", "audio"),
    tie("input.content.file_id", "file_id"),
    tie("input.output.file_id", "file_id"),
    tie("messages.content.file_id", "file_id"),
    tie("messages.content.file.file_id", "file_id"),
    tie("messages.content.source.file_id", "file_id"),
    tie("messages.content.content.source.file_id", "file_id"),
    tie_if("contents.parts.fileData.fileUri", "fileUri", is_upload),
    tie_if("contents.parts.functionResponse.parts.fileData.fileUri", "fileUri", is_upload),
];

/// The ties within a tool's declaration that nobody may drop.
const ESSENTIAL_IN_TOOL: &[Tie] = &[
    tie_if("container", "container", |it| it.text().is_some()),
    tie("container.file_ids", "file_id"),
    tie("environment.container_id", "container"),
    tie("fileSearch", "fileSearch"),
    tie("vector_store_ids", "vector_store_ids"),
    tie_if("server_url", "server_url", may_hold_key),
];

/// The user can allow these to be dropped.
#[rustfmt::skip]
const OPTIONAL: &[Tie] = &[
    tie("data_sources", "data_sources"),
    tie("extra_headers", "extra_headers"),
    tie("fallback_credit_token", "fallback_credit_token"),
    tie("mcp_servers.authorization_token", "authorization_token"),
    tie_if("mcp_servers", "mcp_servers", |it| it.find("url").into_iter().any(may_hold_key)),
    tie_if("inference_geo", "inference_geo", |it| it.text() != Some("global")),
    tie("no-log", "no-log"),
    tie_if("provider.data_collection", "provider.data_collection", |it| it.text() != Some("allow")),
    tie_if("provider.allow_fallbacks", "provider.allow_fallbacks", |it| !it.is_true()),
    tie("provider.ignore", "provider.ignore"),
    tie("provider.only", "provider.only"),
    tie("provider.zdr", "provider.zdr"),
    tie("providerOptions.gateway.only", "providerOptions.only"),
    tie("providerOptions.gateway.byok", "providerOptions.byok"),
    tie("providerOptions.gateway.zeroDataRetention", "zeroDataRetention"),
    tie("storage_routing", "storage_routing"),
];

/// The ties within a tool's declaration that the user can allow to be dropped.
#[rustfmt::skip]
const OPTIONAL_IN_TOOL: &[Tie] = &[
    tie("authorization", "authorization"),
    tie("headers", "headers"),
    tie("container.network_policy.domain_secrets", "domain_secrets"),
    tie("environment.network_policy.domain_secrets", "domain_secrets"),
    tie("exaAiSearch.apiKey", "apiKey"),
    tie("parallelAiSearch.apiKey", "apiKey"),
    tie("googleMaps.authConfig", "authConfig"),
    tie("mcpServers.streamableHttpTransport.headers", "headers"),
    tie_if("mcpServers", "mcpServers", |it| it.find("streamableHttpTransport.url").into_iter().any(may_hold_key)),
    tie("retrieval.externalApi", "externalApi"),
];

fn is_reference(item: Value<'_>) -> bool {
    let is_bare_id =
        item.kind().is_empty() && item.get("role").is_none() && item.get("id").is_some();
    item.kind() == "item_reference" || is_bare_id
}

fn is_upload(uri: Value<'_>) -> bool {
    let uri = uri.text().unwrap_or_default();
    uri.contains("generativelanguage.googleapis.com") || uri.starts_with("files")
}

/// Whether an MCP server's URL has a query, a password, or anything in its path but the usual
/// words. Some services give each user a secret path.
fn may_hold_key(url: Value<'_>) -> bool {
    let url = unescape(url.text().unwrap_or_default());
    let is_usual = |segment: &str| {
        ["", "api", "http", "mcp", "messages", "sse", "stream"].contains(&segment)
            || matches!(segment.as_bytes(), [b'v', b'0'..=b'9'])
    };
    url.contains(['?', '@']) || !url.split('/').skip(3).all(is_usual)
}

/// The fields that are not searched for credentials by name: those that the model reads, where any
/// name may stand, and those whose credentials are listed as ties above.
#[rustfmt::skip]
const NOT_SEARCHED: [&str; 12] = [
    "contents", "functions", "generationConfig", "generation_config", "input", "mcp_servers",
    "messages", "output_config", "providerOptions", "response_format", "text", "tools",
];

/// Whether a field is, or has inside it, a string with the name of a credential. Relays take the
/// keys of many providers that way.
fn holds_key(name: &str, value: Value<'_>, depth: usize) -> bool {
    const ENDINGS: &str = "accesskey accesstoken adtoken apikey authorization authtoken \
        credentials password privatekey secret secretkey sessiontoken";
    if let Some(text) = value.text() {
        let name = unescape(name).to_ascii_lowercase().replace(['_', '-'], "");
        let mut endings = ENDINGS.split_whitespace();
        return !text.is_empty() && endings.any(|ending| name.ends_with(ending));
    }
    let mut inside = value.elements().flat_map(Value::members);
    depth < 8 && inside.any(|(name, inner)| holds_key(name, inner, depth + 1))
}

/// The fields that stand for a part of the conversation which the provider keeps.
#[rustfmt::skip]
pub(super) const STATE_FIELDS: [&str; 9] = [
    "cachedContent", "continuationToken", "conversation", "file_id", "preset",
    "previous_response_id", "prompt", "prompt_id", "thread",
];

/// Whether a request with these `headers` has Bedrock screen its prompt and its answer.
pub fn has_guardrail(headers: &HeaderMap) -> bool {
    headers.contains_key("x-amzn-bedrock-guardrailidentifier")
}

/// Readies a request for another origin in its own dialect, or says what ties it to the first.
pub fn leave_origin(
    request: &mut RawRequest,
    dialect: Option<Dialect>,
    drops: &mut Drops<'_>,
) -> Result {
    let tied = |refusal: Ineligible| refusal.explained("to another origin");
    if request.head().method != Method::POST && request.head().uri.path().contains("/responses/") {
        let reason = "a stored response cannot be carried";
        return Err(tied(Ineligible::because(reason)));
    }
    let Some(tree) = request.tree() else {
        return Ok(());
    };
    let (root, mut patch) = (tree.root(), Patch::new(tree.root()));
    let tools = [root.find("tools"), root.find("input.tools")].concat();
    let tools: Vec<_> = tools.into_iter().flat_map(Value::elements).collect();
    let all = |at_root, in_tool| [found(at_root, &[root]), found(in_tool, &tools)].concat();
    if let Some((name, _)) = all(ESSENTIAL, ESSENTIAL_IN_TOOL).first() {
        return Err(tied(Ineligible::part(name)));
    }
    let with_keys = root
        .members()
        .filter(|(name, value)| !NOT_SEARCHED.contains(name) && holds_key(name, *value, 0));
    for (name, value) in with_keys.chain(all(OPTIONAL, OPTIONAL_IN_TOOL)) {
        drops.refuse(name).map_err(tied)?;
        patch.remove(value);
    }
    if let Some(body) = patch.finish() {
        request.replace_body(body.into());
    }
    if request.mentions(TOOLS_ITEM) {
        edit_body(request, move_tools_to_their_field);
    }
    // The caller could never fetch or delete a copy there.
    if stored::is_stored(request, dialect) {
        request.rewrite(|body| Some(json::set(body, "store", "false")));
    }
    Ok(())
}

/// Codex sends its tools in an item of the input, along with a header that is not sent to another
/// origin. A server that passed over the item would answer as if there were no tools.
fn move_tools_to_their_field<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    let items = body.list("input").filter(|item| item.kind() == TOOLS_ITEM);
    if items.clone().next().is_some() {
        items.clone().for_each(|item| patch.remove(item));
        let holders = [body].into_iter().chain(items);
        let tools = holders.flat_map(|holder| holder.list("tools"));
        patch.set(body, "tools", Array(tools.map(|tool| Raw(tool.json()))));
    }
}

/// The values in `holders` that tie the request, each with the name of its tie.
fn found<'a>(ties: &[Tie], holders: &[Value<'a>]) -> Vec<(&'static str, Value<'a>)> {
    let mut found = Vec::new();
    for tie in ties {
        let values = holders.iter().flat_map(|holder| holder.find(tie.path));
        let tying = values.filter(|value| !value.is_nothing() && (tie.holds)(*value));
        found.extend(tying.map(|value| (tie.name, value)));
    }
    found
}
