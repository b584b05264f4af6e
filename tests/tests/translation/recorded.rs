//! Real requests and streams.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::Value;
use tests::calls::through;
use tests::recordings;
use tower::Layer;
use tower_mend::{Answer, MendLayer};
use tower_mend_test::{Api, Provider, Step};

use crate::outage::Outage;
use crate::support::*;

/// Keys whose strings the model must see, wherever they are.
const CONTENT: [&str; 12] = [
    "content",
    "data",
    "description",
    "file_data",
    "image_url",
    "input",
    "instructions",
    "name",
    "output",
    "system",
    "text",
    "url",
];
/// Keys whose whole value the model must see.
const VALUES: [&str; 4] = ["args", "arguments", "input", "response"];

/// How the names begin of what ties a request to its provider: state that the provider holds, and
/// tools or further models that it runs itself.
const TIES: [&str; 11] = [
    "advisor_",
    "background",
    "code_execution",
    "codeExecution",
    "executableCode",
    "fileUri",
    "googleSearch",
    "mcp_servers",
    "moderation",
    "previous_response_id",
    "web_search",
];

/// The request bodies in a folder of the recordings. Their paths name their dialects.
fn requests_in(folder: &str, suffix: &str) -> Vec<(String, Api, Value)> {
    let root = PathBuf::from(env::var_os("TOWER_MEND_RECORDINGS").expect("the recordings"));
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
        if name.ends_with(suffix) {
            let api = Api::ALL
                .iter()
                .find(|api| name.contains(&dialect(**api).to_string()));
            let body = serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
            found.push((name, *api.unwrap(), body));
        }
    }
    found
}

/// Adds each word of a request's content, as letters and digits, since escaping differs.
fn words(value: &Value, key: &str, is_value: bool, found: &mut Vec<String>) {
    let is_reasoning = value["thought"] == true
        || ["thinking", "redacted_thinking", "reasoning"]
            .iter()
            .any(|it| value["type"] == *it);
    match value {
        Value::String(text) if is_value || CONTENT.contains(&key) => {
            let text = text
                .split_once(";base64,")
                .map_or(&**text, |(_, data)| data);
            let text = text.replace("\\n", " ");
            found.extend(
                text.split(|it: char| !it.is_alphanumeric())
                    .map(String::from),
            );
        }
        Value::Array(list) => list.iter().for_each(|it| words(it, key, is_value, found)),
        Value::Object(object) if !is_reasoning => {
            // An output schema's name is not for the model, and only OpenAI has one.
            let is_seen = |key: &str| key != "name" || value["schema"].is_null();
            for (key, inner) in object.iter().filter(|(key, _)| is_seen(key)) {
                let holds_value = VALUES.contains(&&**key) && !inner.is_array();
                words(inner, key, is_value || holds_value, found);
            }
        }
        _ => {}
    }
}

/// Why each translation of `requests` is not carried, if it is not.
async fn refusals(requests: Vec<(String, Api, Value)>) -> Vec<Option<String>> {
    let mut refusals = Vec::new();
    for (name, from, body) in requests {
        for (_, to) in pairs().filter(|(it, _)| *it == from) {
            let (arrived, dropped) = match carried_by(route(to), from, &body).await {
                Ok(carried) => carried,
                Err(reason) => {
                    println!("{name}: {reason}");
                    assert!(
                        reason.contains('`') && !reason.contains("`?`"),
                        "{name}: {reason}"
                    );
                    refusals.push(Some(reason));
                    continue;
                }
            };
            refusals.push(None);
            let (mut body, mut expected) = (body.clone(), Vec::new());
            if dropped.iter().any(|it| it == "tools.not_allowed") {
                body["tools"].take();
            }
            words(&body, "", false, &mut expected);
            let arrived = arrived.json().to_string();
            for word in expected {
                assert!(arrived.contains(&word), "{name} to {to:?} lost {word:.40}");
            }
        }
    }
    refusals
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn each_request_loses_nothing_or_is_ineligible_for_a_named_reason() {
    let chosen = requests_in("requests", ".json");
    let folders = ["anthropic", "gemini", "openai-chat", "openai-responses"];
    let beside = folders.map(|it| requests_in(&format!("streams/{it}"), ".request.json"));
    let refusals = refusals([chosen, beside.concat()].concat()).await;
    let is_tie = |reason: &&String| {
        TIES.iter()
            .any(|tie| reason.starts_with(&format!("`{tie}")))
    };
    let tied = refusals.iter().flatten().filter(is_tie).count();
    let carried = refusals.iter().filter(|it| it.is_none()).count();
    println!(
        "of {}, {carried} are carried and {tied} are tied",
        refusals.len()
    );
    assert_eq!((refusals.len(), tied), (309, 57));
    assert!(carried * 100 >= (refusals.len() - tied) * 95);
}

/// An Anthropic message's tokens as its SDK has them. A report has the bill, which adds those of an
/// advisor or a compaction.
fn message_totals(stream: &[u8]) -> [u64; 2] {
    let mut usage = serde_json::Map::new();
    for line in String::from_utf8_lossy(stream).lines() {
        let event: Value =
            serde_json::from_str(line.trim_start_matches("data:")).unwrap_or_default();
        let counts = event.get("message").unwrap_or(&event)["usage"].as_object();
        usage.extend(
            counts
                .cloned()
                .into_iter()
                .flatten()
                .filter(|(_, it)| it.is_u64()),
        );
    }
    let sum = |suffix| {
        let named = usage.iter().filter(|(name, _)| name.ends_with(suffix));
        named.filter_map(|(_, count)| count.as_u64()).sum()
    };
    [sum("input_tokens"), sum("output_tokens")]
}

/// What the stack reads in a stream: its answer, and its input and output tokens.
async fn read(api: Api, stream: Step) -> (Answer, [u64; 2]) {
    let provider = Provider::new("").script(move |_| stream.clone());
    let usage = through(MendLayer::new(), &provider, api.streaming_request("Hi"))
        .await
        .report
        .usage;
    let response = MendLayer::new()
        .layer(provider)
        .send(api.streaming_request("Hi"))
        .await;
    let answer = response.unwrap().into_body().answer().await.unwrap();
    (
        answer,
        [usage.input_tokens, usage.output_tokens].map(|it| it.unwrap_or(0)),
    )
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn each_stream_keeps_its_text_calls_finish_and_token_totals() {
    let calls = |message: &tests::strict::Message| -> Vec<_> {
        let parsed = |it: &tests::strict::ToolCall| {
            Some((
                it.name.clone(),
                serde_json::from_str::<Value>(&it.arguments).ok()?,
            ))
        };
        message.tool_calls.iter().filter_map(parsed).collect()
    };
    let mut count = 0;
    for recording in recordings::successes() {
        let (to, original) = (recording.api, recording.message.clone().unwrap());
        // A request for several answers is never translated.
        if recording.request_json["n"].as_u64() > Some(1) {
            continue;
        }
        let (direct, mut tokens) = read(to, recording.step()).await;
        if to == Api::Anthropic {
            tokens = message_totals(&recording.body);
        }
        for (from, _) in pairs().filter(|(_, it)| *it == to) {
            let case = format!("{} for {from:?}", recording.name);
            let provider = Provider::new("").steps([recording.step()]);
            let seen = via(route(to), &provider, request(from, true, &with_tool(from))).await;
            let message = seen.message(from);
            assert_eq!(provider.request_count(), 1, "{case}");
            assert_eq!(
                (&message.text, calls(&message)),
                (&original.text, calls(&original)),
                "{case}"
            );
            assert!(
                message.quirks.is_empty() && message.reasoning.is_empty(),
                "{case}"
            );
            let (again, counted) = read(from, Step::raw_stream([seen.body])).await;
            assert_eq!(
                (again.finish(), counted),
                (direct.finish(), tokens),
                "{case}"
            );
            count += 1;
        }
    }
    println!("{count} translated streams");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn each_stream_from_another_origin_loses_only_its_signed_reasoning() {
    let mut edited = 0;
    for recording in recordings::successes() {
        let (api, name) = (recording.api, &recording.name);
        let mut body = with_tool(api);
        if let Some(count) = recording.request_json.get("n") {
            body["n"] = count.clone();
        }
        let backup = Provider::new("").steps([recording.step()]);
        let seen = Outage::with(route(api), backup).ask(api, &body).await;
        let same = seen
            .message(api)
            .same_answer_as(recording.message.as_ref().unwrap());
        assert_eq!(same, Ok(()), "{name}");
        let text = String::from_utf8_lossy(&seen.body);
        for signed in [
            "signature_delta",
            "redacted_thinking",
            "\"rs_",
            "reasoning_details\":[",
        ] {
            assert!(!text.contains(signed), "{name}: {signed}");
        }
        edited += usize::from(seen.body != recording.body);
    }
    println!("{edited} streams were edited");
    assert!(edited >= 10);
}
