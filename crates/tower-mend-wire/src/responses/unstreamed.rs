//! A whole response, as the events that would have streamed it.

use bytes::Bytes;

use crate::json::{self, Object};
use crate::splice::named_event;

pub(super) fn as_stream(response: &str) -> Option<Vec<Bytes>> {
    json::get(response, "output")?;
    let status = json::string(response, "status").unwrap_or_else(|| "completed".into());
    if !matches!(&*status, "completed" | "incomplete" | "failed") {
        return None;
    }
    let mut opening = json::set(response, "output", "[]");
    for (field, value) in [
        ("status", "\"in_progress\""),
        ("usage", "null"),
        ("incomplete_details", "null"),
    ] {
        opening = json::set(&opening, field, value);
    }
    let mut stream = Stream::default();
    stream.push("created", &format!(r#""response":{opening}"#));
    stream.push("in_progress", &format!(r#""response":{opening}"#));
    for (index, item) in json::list(response, "output").into_iter().enumerate() {
        stream.item(index, item)?;
    }
    stream.push(&status, &format!(r#""response":{response}"#));
    Some(stream.0)
}

#[derive(Default)]
struct Stream(Vec<Bytes>);

impl Stream {
    fn push(&mut self, step: &str, fields: &str) {
        let number = self.0.len();
        let data = format!(r#"{{"type":"response.{step}","sequence_number":{number},{fields}}}"#);
        self.0.push(named_event(&data));
    }

    fn item(&mut self, index: usize, item: &str) -> Option<()> {
        let fields = Object::parse(item)?;
        let (lists, input): (&[&str], _) = match fields.kind() {
            "message" => (&["content"], None),
            "reasoning" => (&["summary", "content"], None),
            "function_call" => (&[], Some(("function_call_arguments", "arguments"))),
            "custom_tool_call" => (&[], Some(("custom_tool_call_input", "input"))),
            _ => (&[], None),
        };
        let input = input.filter(|(_, field)| fields.escaped(field).is_some());
        let emptied = lists.iter().map(|list| (*list, "[]"));
        let emptied = emptied.chain(input.map(|(_, field)| (field, "\"\"")));
        let mut empty = item.to_owned();
        for (field, value) in emptied.chain([("status", "\"in_progress\"")]) {
            if fields.get(field).is_some() {
                empty = json::set(&empty, field, value);
            }
        }
        self.push(
            "output_item.added",
            &format!(r#""output_index":{index},"item":{empty}"#),
        );
        let id = fields.get("id").unwrap_or("\"\"");
        let place = format!(r#""item_id":{id},"output_index":{index}"#);
        for list in lists {
            for (number, part) in fields.list(list).into_iter().enumerate() {
                self.part(&format!(r#"{place},"{list}_index":{number}"#), part)?;
            }
        }
        if let Some((name, field)) = input {
            self.string(name, &place, field, fields.get(field)?);
        }
        self.push(
            "output_item.done",
            &format!(r#""output_index":{index},"item":{item}"#),
        );
        Some(())
    }

    fn part(&mut self, place: &str, part: &str) -> Option<()> {
        let fields = Object::parse(part)?;
        let (holder, name, field) = match fields.kind() {
            "refusal" => ("content_part", "refusal", "refusal"),
            "summary_text" => ("reasoning_summary_part", "reasoning_summary_text", "text"),
            "reasoning_text" => ("content_part", "reasoning_text", "text"),
            _ => ("content_part", "output_text", "text"),
        };
        let string = fields.get(field);
        let empty = string.map_or(part.to_owned(), |_| json::set(part, field, "\"\""));
        self.push(
            &format!("{holder}.added"),
            &format!(r#"{place},"part":{empty}"#),
        );
        let logprobs = if name == "output_text" {
            r#","logprobs":[]"#
        } else {
            ""
        };
        string.inspect(|string| self.string(name, &[place, logprobs].concat(), field, string));
        self.push(
            &format!("{holder}.done"),
            &format!(r#"{place},"part":{part}"#),
        );
        Some(())
    }

    /// A JSON string as one delta, and then restated.
    fn string(&mut self, name: &str, place: &str, field: &str, string: &str) {
        self.push(
            &format!("{name}.delta"),
            &format!(r#"{place},"delta":{string}"#),
        );
        self.push(
            &format!("{name}.done"),
            &format!(r#"{place},"{field}":{string}"#),
        );
    }
}
