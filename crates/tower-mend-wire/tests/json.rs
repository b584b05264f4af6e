//! Our JSON scanner and unescaping must agree with serde_json on every input.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::value::RawValue;
use tower_mend_wire::json::{self, Object};
use tower_mend_wire::{RawRequest, ScannedBody};

const IN_STRINGS: &[&str] = &[
    "a",
    "b",
    " ",
    "é",
    "😀",
    "\u{7f}",
    "\\n",
    "\\\"",
    "\\\\",
    "\\/",
    "\\b\\f\\r\\t",
    "\\u0061",
    "\\ud83d\\ude00",
    "}",
    "]",
    ",",
    "a longer run of plain text",
];
const SCALARS: &[&str] = &[
    "null", "true", "false", "0", "-0", "12", "-1.50", "1e400", "2E-3", "0.1e+2",
];
const DAMAGE: &[&str] = &[
    "", "\"", "\\", "\\x", "\\u12", "\t", "\u{0}", "\u{1f}", "\u{c}", " ", "0", "-", "+", ".", "e",
    ",", ":", "{", "}", "[", "]", "nul", "é",
];

fn string() -> impl Strategy<Value = String> {
    vec(select(IN_STRINGS), 0..4).prop_map(|pieces| format!("\"{}\"", pieces.concat()))
}

fn container(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let space = select(&["", "", " ", "\r\n\t"][..]);
    (vec((string(), value), 0..4), space, any::<bool>()).prop_map(|(entries, space, is_object)| {
        let entry = |(key, value)| {
            if is_object {
                format!("{key}{space}:{space}{value}")
            } else {
                value
            }
        };
        let entries: Vec<_> = entries.into_iter().map(entry).collect();
        let (opener, closer) = if is_object { ("{", "}") } else { ("[", "]") };
        [
            "",
            opener,
            &entries.join(&[space, ",", space].concat()),
            closer,
            "",
        ]
        .join(space)
    })
}

/// JSON, in most cases with a character added, removed or replaced.
fn nearly_json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![string(), select(SCALARS).prop_map(str::to_owned)];
    let damage = vec((any::<Index>(), select(DAMAGE), any::<bool>()), 0..3);
    (container(leaf.prop_recursive(3, 12, 3, container)), damage).prop_map(|(mut text, damage)| {
        for (place, damage, replaces) in damage {
            let (at, old) = text
                .char_indices()
                .nth(place.index(text.chars().count().max(1)))
                .unwrap_or_default();
            text.replace_range(
                at..text
                    .len()
                    .min(at + if replaces { old.len_utf8() } else { 0 }),
                damage,
            );
        }
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn scanning_agrees_with_serde_json(text in nearly_json()) {
        let theirs: Vec<&RawValue> = serde_json::from_str(&text).unwrap_or_default();
        prop_assert_eq!(json::elements(&text).to_vec(), theirs.iter().map(|value| value.get()).collect::<Vec<_>>());

        let is_object = serde_json::from_str::<&RawValue>(&text).is_ok_and(|value| value.get().starts_with('{'));
        let ours = Object::parse(&text);
        prop_assert_eq!(ours.is_some(), is_object);
        let request = RawRequest::new(http::Request::new(()).into_parts().0, ScannedBody::new(text.clone().into()));
        prop_assert_eq!(request.json().is_some(), is_object);
        if let (Some(ours), Ok(theirs)) = (ours, serde_json::from_str::<BTreeMap<String, &RawValue>>(&text)) {
            for key in theirs.keys().map(String::as_str).chain(["a", "ab"]) {
                let value = theirs.get(key).map(|value| value.get()).filter(|value| *value != "null");
                prop_assert_eq!((ours.get(key), request.field(key)), (value, value));
            }
        }
    }

    #[test]
    fn unescaping_agrees_with_serde_json(quoted in string()) {
        let theirs: String = serde_json::from_str(&quoted).unwrap();
        prop_assert_eq!(json::unescape(json::unquote(&quoted).unwrap()), theirs);
    }
}

#[test]
fn half_a_surrogate_pair_is_a_replacement_character() {
    assert_eq!(json::unescape(r"a\ud83d\u0062\ude00"), "a\u{fffd}b\u{fffd}");
}

#[test]
fn a_key_is_known_by_what_it_says_and_not_by_its_spelling() {
    let object = Object::parse(r#"{"a\nb": 1, "c\\d": 2}"#).unwrap();
    assert_eq!(object.get("a\nb"), Some("1"));
    assert_eq!(object.get(r"a\nb"), None);
    assert_eq!(object.get(r"c\d"), Some("2"));
}
