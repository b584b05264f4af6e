//! Any JSON object is refused by name or becomes JSON, which can itself be translated back.
#![no_main]

use fuzz::{DIALECTS, dialect, fields, input, sow};
use serde_json::Value;
use serde_json::value::RawValue;
use tower_mend_wire::Dialect;
use tower_mend_wire::fit::Drops;
use tower_mend_wire::json::Object;
use tower_mend_wire::translate::{Target, translate};

/// A tool loop with an image and a schema, in the dialect from which the other seeds are made.
const SEED: &str = r#"{"max_tokens":9,"reasoning_effort":"low","tool_choice":"required",
"response_format":{"type":"json_schema","json_schema":{"strict":true,"schema":
  {"type":"object","required":["a"],"properties":{"a":{"type":"array","items":{"type":"string"}}}}}},
"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":{"type":"object","properties":{}}}}],
"messages":[{"role":"system","content":"s"},
{"role":"user","content":[{"type":"text","text":"u\n"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
{"role":"assistant","content":"a","tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{\"a\":1}"}}]},
{"role":"tool","tool_call_id":"c","content":"r"}]}"#;

fn seeds() -> Vec<Vec<u8>> {
    let seed = |choices: u8| {
        let target = Target::new(dialect(choices).1, "m");
        let made = translate(SEED, Dialect::Chat, &target, &mut Drops::new(&[]));
        let made = made.expect("a seed");
        input(choices, &[made.body.as_bytes()])
    };
    (0..4).map(seed).collect()
}

fn check(data: &[u8]) {
    let (choices, [body]) = fields(data);
    let (from, body) = (dialect(choices).1, String::from_utf8_lossy(body));
    let is_json = Object::parse(&body).is_some();
    let droppable = ["strict".to_owned(), "stop".to_owned()];
    for (_, to) in DIALECTS {
        let target = Target::new(to, "a \"model\"");
        let mut drops = Drops::new(&droppable[..usize::from(choices >> 4) % 3]);
        match translate(&body, from, &target, &mut drops) {
            Err(reason) => assert!(!reason.to_string().contains(['\r', '\n', '"'])),
            Ok(_) if !is_json => {}
            Ok(there) => {
                serde_json::from_str::<&RawValue>(&there.body).expect("JSON");
                // Only schemas may grow: a namespace's description goes to each of its tools.
                assert!(there.body.len() < 40 * body.len() + 1000);
                if let Ok(back) = translate(
                    &there.body,
                    to,
                    &Target::new(from, "m"),
                    &mut Drops::new(&[]),
                ) {
                    let parses = |json| serde_json::from_str::<Value>(json).is_ok();
                    assert!(parses(&back.body) || !parses(&there.body));
                }
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow("translate", seeds()), |data: &[u8]| check(data));
