//! Any JSON object is refused by name or becomes JSON, which can itself be translated back.
#![no_main]

use fuzz::{DIALECTS, conversation, dialect, fields, input, sow};
use serde_json::Value;
use serde_json::value::RawValue;
use tower_mend_wire::fit::Drops;
use tower_mend_wire::json::Object;
use tower_mend_wire::translate::{Target, translate};

fn seeds() -> Vec<Vec<u8>> {
    let seed = |choices| input(choices, &[conversation(dialect(choices).1).as_bytes()]);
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
                    serde_json::from_str::<&RawValue>(&back.body).expect("JSON");
                    // Half a surrogate pair comes back as the caller sent it, and `Value` refuses it.
                    let parses = |json: &str| serde_json::from_str::<Value>(json).is_ok();
                    assert!(parses(&back.body) || !parses(&there.body) || !parses(&body));
                }
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow("translate", seeds()), |data: &[u8]| check(data));
