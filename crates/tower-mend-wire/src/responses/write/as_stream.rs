//! A whole response, as the events that would have streamed it.

use super::events::{ARGUMENTS, Events, INPUT, REASONING, REFUSAL, SUMMARY, Streamed, TEXT};
use crate::json::{self, Object, Raw};

pub(crate) fn as_stream(response: &str, out: &mut String) -> Option<()> {
    let fields = Object::parse(response)?;
    let status = fields.escaped("status").unwrap_or("completed");
    let mut endings = ["completed", "incomplete", "failed"].into_iter();
    let status = endings.find(|it| *it == status && fields.get("output").is_some())?;
    let blanks = [
        ("output", "[]"),
        ("status", "\"in_progress\""),
        ("usage", "null"),
        ("incomplete_details", "null"),
    ];
    let mut events = Events::default();
    events.open(Raw(json::set_all(response, blanks)), out);
    for item in fields.list("output") {
        item_as_events(item, &mut events, out)?;
    }
    events.response(status, Raw(response), out);
    Some(())
}

fn item_as_events(item: &str, events: &mut Events, out: &mut String) -> Option<()> {
    let fields = Object::parse(item)?;
    let (lists, input): (&[&str], _) = match fields.kind() {
        "message" => (&["content"], None),
        "reasoning" => (&["summary", "content"], None),
        "function_call" => (&[], Some(ARGUMENTS)),
        "custom_tool_call" => (&[], Some(INPUT)),
        _ => (&[], None),
    };
    let input = input.filter(|input| fields.escaped(input.field).is_some());
    let blanks = (lists.iter().map(|list| (*list, "[]")))
        .chain(input.map(|input| (input.field, "\"\"")))
        .chain([("status", "\"in_progress\"")])
        .filter(|(field, _)| fields.get(field).is_some());
    let id = fields.get("id").unwrap_or("\"\"");
    events.add_item(Raw(id), Raw(json::set_all(item, blanks)), out);
    let numbered = |list: &&str| fields.list(list).into_iter().enumerate();
    for (index, part) in lists.iter().flat_map(numbered) {
        let part_fields = Object::parse(part)?;
        let string = match part_fields.kind() {
            "refusal" => REFUSAL,
            "summary_text" => SUMMARY,
            "reasoning_text" => REASONING,
            _ => TEXT,
        };
        let blank = part_fields
            .get(string.field)
            .and(Some((string.field, "\"\"")));
        events.add_part(string, index, Raw(json::set_all(part, blank)), out);
        string_as_events(string, &part_fields, events, out);
        events.end_part(string, Raw(part), out);
    }
    input.inspect(|input| string_as_events(*input, &fields, events, out));
    events.end_item(Raw(item), out);
    Some(())
}

fn string_as_events(string: Streamed, holder: &Object<'_>, events: &mut Events, out: &mut String) {
    if let Some(whole) = holder.get(string.field) {
        events.delta(string, Raw(whole), out);
        events.done(string, Raw(whole), None, out);
    }
}
