//! What the fuzz targets share: the layout of an input, and the seeds of a corpus.

use std::path::Path;

use bytes::Bytes;
use http_body_util::BodyExt;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tower::ServiceExt;
use tower_mend_test::{Answer, Api, Provider, Step};
use tower_mend_wire::fit::Drops;
use tower_mend_wire::translate::{Target, translate};
use tower_mend_wire::{Dialect, RawRequest, ScannedBody};

/// Parts an input's fields. It is in no UTF-8 text.
const SEPARATOR: u8 = 0xFF;

/// Each dialect, by the scripted provider's name and by the layers'.
pub const DIALECTS: [(Api, Dialect); 4] = [
    (Api::Anthropic, Dialect::Anthropic),
    (Api::Chat, Dialect::Chat),
    (Api::Responses, Dialect::Responses),
    (Api::Gemini, Dialect::Gemini),
];

/// A tool loop with an image and a schema, in the dialect from which the others are made.
const CONVERSATION: &str = r#"{"max_tokens":9,"reasoning_effort":"low","tool_choice":"required",
"response_format":{"type":"json_schema","json_schema":{"strict":true,"schema":
  {"type":"object","required":["a"],"properties":{"a":{"type":"array","items":{"type":"string"}}}}}},
"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":{"type":"object","properties":{}}}}],
"messages":[{"role":"system","content":"s"},
{"role":"user","content":[{"type":"text","text":"u\n"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
{"role":"assistant","content":"a","tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{\"a\":1}"}}]},
{"role":"tool","tool_call_id":"c","content":"r"}]}"#;

/// An input is a byte of choices and then `N` fields, of which missing ones are empty.
pub fn fields<const N: usize>(input: &[u8]) -> (u8, [&[u8]; N]) {
    let (choices, rest) = input.split_first().unwrap_or((&0, &[]));
    let mut fields = rest.splitn(N, |byte| *byte == SEPARATOR);
    (
        *choices,
        [(); N].map(|()| fields.next().unwrap_or_default()),
    )
}

/// The input that [`fields`] takes apart.
pub fn input(choices: u8, fields: &[&[u8]]) -> Vec<u8> {
    [vec![choices], fields.join(&SEPARATOR)].concat()
}

/// The dialect that the two lowest bits of `choices` stand for.
pub fn dialect(choices: u8) -> (Api, Dialect) {
    DIALECTS[usize::from(choices & 3)]
}

/// `bytes` in pieces, from single bytes to several events.
pub fn chunks(bytes: &[u8], seed: u8) -> Vec<Bytes> {
    let mut rng = SmallRng::seed_from_u64(seed.into());
    let (mut rest, mut chunks) = (Bytes::copy_from_slice(bytes), Vec::new());
    while !rest.is_empty() {
        let largest = 1 << rng.random_range(0u32..8);
        chunks.push(rest.split_to(rng.random_range(0..=largest).min(rest.len())));
    }
    chunks
}

/// Runs `future` on paused time.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(future)
}

/// Adds `seeds` to the corpus of `target`, before libFuzzer reads it.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("corpus")
        .join(target);
    std::fs::create_dir_all(&corpus).expect("the corpus is writable");
    for (index, seed) in seeds.into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus is writable");
    }
}

/// Small answers with every kind of block.
pub fn answers() -> Vec<Answer> {
    vec![
        Answer::new().text("One \"two\"\n三 four five six seven."),
        Answer::new()
            .reasoning("Hm.")
            .text("Look.")
            .tool_call("f", r#"{"a":[1,2,3],"b":4}"#),
        Answer::new()
            .search("q")
            .text("Found it there.")
            .cite("https://example.com/"),
        Answer::new()
            .unsigned_reasoning("So.")
            .mcp_call("m", "{}", "ok")
            .refusal("No."),
    ]
}

/// The body that the scripted provider gives for `step`.
pub fn served(api: Api, streaming: bool, step: Step) -> Bytes {
    let request = if streaming {
        api.streaming_request("Hi")
    } else {
        api.request("Hi")
    };
    block_on(async {
        let response = Provider::new("Hi").steps([step]).oneshot(request).await;
        let body = response.expect("a response").collect().await;
        body.expect("a body").to_bytes()
    })
}

/// A request's body with every kind of part.
pub fn conversation(dialect: Dialect) -> String {
    let target = Target::new(dialect, "m");
    let made = translate(CONVERSATION, Dialect::Chat, &target, &mut Drops::new(&[]));
    made.expect("a seed").body
}

/// A streaming request to `api`, with this `body`.
pub fn request(api: Api, body: &[u8]) -> RawRequest {
    let (head, _) = api.streaming_request("Hi").into_parts();
    RawRequest::new(head, ScannedBody::new(Bytes::copy_from_slice(body)))
}

/// Whether `text` is one JSON value.
pub fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<&serde_json::value::RawValue>(text).is_ok()
}
