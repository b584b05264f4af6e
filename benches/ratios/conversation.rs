//! What an agent sends late in a task: tools, and many turns that read and edit code.

use benches::text::words;
use benches::wire::Shape;
use serde_json::{Value, json};
use tower_mend::Dialect;
use tower_mend_wire::fit::Drops;
use tower_mend_wire::translate::{Target, translate};

const CODE: &str = include_str!("stack.rs");

pub(crate) fn dialect(shape: Shape) -> Dialect {
    shape
        .name()
        .parse()
        .expect("a shape is named as its dialect")
}

/// A request body of at least `bytes`. Its keys are sorted, which puts `model` and `stream` after
/// the conversation and before the tools, as the Python SDKs do.
pub(crate) fn body(shape: Shape, bytes: usize) -> String {
    let turn_bytes = Value::from_iter(turn(0)).to_string().len();
    let mut messages = vec![json!({"role": "user", "content": "Tidy the benchmarks."})];
    messages.extend((0..bytes.div_ceil(turn_bytes)).flat_map(turn));
    let body = json!({
        "max_tokens": 4096,
        "messages": messages,
        "model": "primary",
        "stream": true,
        "system": words(600).concat(),
        "tools": Value::from_iter((0..8).map(tool)),
    });
    if shape == Shape::Anthropic {
        return body.to_string();
    }
    let target = Target {
        streaming: true,
        ..Target::new(dialect(shape), "primary")
    };
    let translated = translate(
        &body.to_string(),
        Dialect::Anthropic,
        &target,
        &mut Drops::new(&[]),
    );
    let body: Value = (translated.expect("a plain request").body.parse()).expect("JSON");
    body.to_string()
}

fn tool(number: usize) -> Value {
    let text = json!({"type": "string", "description": words(12).concat()});
    json!({
        "name": format!("edit_{number}"),
        "description": words(60).concat(),
        "input_schema": {
            "type": "object",
            "properties": {"path": text, "text": text},
            "required": ["path", "text"],
        },
    })
}

fn turn(number: usize) -> [Value; 2] {
    let id = format!("toolu_{number:024}");
    let edit = CODE.lines().take(12).collect::<Vec<_>>().join("\n");
    let input = json!({"path": "benches/ratios/stack.rs", "text": edit});
    [
        json!({"role": "assistant", "content": [
            {"type": "text", "text": words(40).concat()},
            {"type": "tool_use", "id": id, "name": "edit_0", "input": input},
        ]}),
        json!({"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": id, "content": CODE},
        ]}),
    ]
}
