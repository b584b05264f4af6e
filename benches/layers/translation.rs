//! Large requests with images. Ten times the bytes should take ten times as long to translate.

use benches::text::words;
use criterion::{Criterion, SamplingMode};
use serde_json::{Value, json};
use tower_mend::Dialect;
use tower_mend_wire::fit::Drops;
use tower_mend_wire::translate::{Target, translate};

const DIALECTS: [Dialect; 4] = [
    Dialect::Anthropic,
    Dialect::Chat,
    Dialect::Responses,
    Dialect::Gemini,
];
const IMAGE_BYTES: usize = 20_000;

/// One round takes the same conversation from one dialect to each of the other three.
pub(crate) fn large_requests(criterion: &mut Criterion) {
    for (size, bytes) in [("1MB", 1_000_000), ("10MB", 10_000_000)] {
        let mut group = criterion.benchmark_group(format!("translate/{size}"));
        group.sampling_mode(SamplingMode::Flat).sample_size(10);
        let original = screenshots(bytes / IMAGE_BYTES);
        for from in DIALECTS {
            let body = carry(&original, Dialect::Anthropic, from);
            let others = || DIALECTS.into_iter().filter(|to| *to != from);
            assert!(others().all(|to| carry(&body, from, to).len() > bytes));
            group.bench_function(from.to_string(), |bencher| {
                bencher.iter(|| {
                    others()
                        .map(|to| carry(&body, from, to).len())
                        .sum::<usize>()
                });
            });
        }
    }
}

fn carry(body: &str, from: Dialect, to: Dialect) -> String {
    if from == to {
        return body.to_owned();
    }
    let translated = translate(body, from, &Target::new(to, "backup"), &mut Drops::new(&[]));
    translated.expect("a plain request").body
}

/// An Anthropic request in which a tool gives an image on each of so many turns.
fn screenshots(turns: usize) -> String {
    let source =
        json!({"type": "base64", "media_type": "image/png", "data": "A".repeat(IMAGE_BYTES)});
    let turn = |number| {
        let id = format!("toolu_{number:024}");
        [
            json!({"role": "assistant", "content": [
                {"type": "text", "text": words(40).concat()},
                {"type": "tool_use", "id": id, "name": "screenshot", "input": {}},
            ]}),
            json!({"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": id, "content": [{"type": "image", "source": source}]},
            ]}),
        ]
    };
    let opening = json!({"role": "user", "content": "Find the settings page."});
    let messages = Value::from_iter([opening].into_iter().chain((0..turns).flat_map(turn)));
    let tools = json!([{"name": "screenshot", "input_schema": {"type": "object"}}]);
    json!({"model": "primary", "max_tokens": 1024, "tools": tools, "messages": messages})
        .to_string()
}
