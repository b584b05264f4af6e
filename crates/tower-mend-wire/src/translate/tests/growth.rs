//! Requests of which some parts grow, chosen by a seed.

use std::hash::{DefaultHasher, Hasher};

use serde_json::{Value, json};

/// A request in the dialect whose variant has this name.
pub(super) fn request(dialect: &str, seed: u64, scale: usize) -> String {
    let mut dice = DefaultHasher::new();
    dice.write_u64(seed);
    Growth { dice, scale }.write(&sample(dialect), true)
}

/// A request with most of what its dialect can say.
#[rustfmt::skip]
fn sample(dialect: &str) -> Value {
    let schema = json!({"type": "object", "required": ["a"], "$defs": {"D": {"type": "string"}},
        "properties": {"a": {"type": "integer", "enum": [1]}}});
    let union = json!({"anyOf": [{"$ref": "#/$defs/D"}, {"properties": {"b": {}}}],
        "$defs": {"D": {"properties": {"c": {"type": "string"}}}}});
    match dialect {
        "Anthropic" => json!({"model": "m", "max_tokens": 9, "system": [{"type": "text", "text": "s"}],
            "tools": [{"name": "f", "description": "d", "strict": true, "input_schema": schema}, {"name": "g", "input_schema": union}],
            "messages": [{"role": "user", "content": [{"type": "text", "text": "u"}]},
                {"role": "assistant", "content": [{"type": "text", "text": "a"}, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": "b"}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "g"}]}]},
                {"role": "system", "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "g"}}]}]}),
        "Chat" => json!({"model": "m", "tools": [{"type": "function", "function": {"name": "f", "parameters": union}}],
            "response_format": {"type": "json_schema", "json_schema": {"strict": true, "schema": schema}},
            "messages": [{"role": "user", "name": "n", "content": [{"type": "text", "text": "u"}]},
                {"role": "assistant", "content": "a", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "r"}]}]}),
        "Responses" => json!({"model": "m",
            "tools": [{"type": "namespace", "name": "n", "description": "d", "tools": [
                {"type": "function", "name": "f", "parameters": schema}, {"type": "custom", "name": "g"}]}],
            "input": [{"role": "user", "content": [{"type": "input_text", "text": "u"}]},
                {"type": "tool_search_call", "execution": "client", "call_id": "c", "arguments": {}},
                {"type": "tool_search_output", "execution": "client", "call_id": "c", "tools": [
                    {"type": "namespace", "name": "o", "description": "e", "tools": [{"type": "function", "name": "h"}]}]}]}),
        _ => json!({"tools": [{"functionDeclarations": [{"name": "f", "parameters":
                {"type": "OBJECT", "properties": {"a": {"type": "INTEGER", "nullable": true, "enum": ["1"]}}}}]}],
            "contents": [{"parts": [{"text": "u"}]},
                {"role": "model", "parts": [{"text": "a"}, {"functionCall": {"name": "f", "args": {"a": "b"}}}]},
                {"parts": [{"functionResponse": {"name": "f", "response": {"a": "b"}}}]}]}),
    }
}

/// Writes a sample in which each member or element that `seed` picks comes `scale` times, and each
/// string that it picks is as many times as long. What is repeated has nothing larger inside it.
struct Growth {
    dice: DefaultHasher,
    scale: usize,
}

impl Growth {
    fn picks(&mut self) -> bool {
        self.dice.write_u8(0);
        self.dice.finish() < u64::MAX / 12
    }

    fn write(&mut self, value: &Value, may_grow: bool) -> String {
        let is_picked = self.picks() && may_grow;
        let mut entries = |entries: Vec<(String, &Value)>| {
            let written = entries.into_iter().map(|(key, inner)| {
                let is_repeated = self.picks() && may_grow;
                let entry = key + &self.write(inner, may_grow && !is_repeated);
                // Copies of a tool must differ in name, or only the last would count.
                let copy = |n| entry.replacen(r#""name":""#, &format!(r#""name":"t{n}"#), 1);
                let copies = (1..if is_repeated { self.scale } else { 1 }).map(copy);
                copies.chain([entry.clone()]).collect::<Vec<_>>().join(",")
            });
            written.collect::<Vec<_>>().join(",")
        };
        match value {
            Value::String(text) if is_picked && text.len() == 1 => {
                format!("{:?}", text.repeat(self.scale * 8))
            }
            Value::Array(list) => format!(
                "[{}]",
                entries(list.iter().map(|it| (String::new(), it)).collect())
            ),
            Value::Object(map) => format!(
                "{{{}}}",
                entries(map.iter().map(|(k, v)| (format!("{k:?}:"), v)).collect())
            ),
            other => other.to_string(),
        }
    }
}
