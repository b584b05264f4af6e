//! The template that matches repeated events must agree with the full parser on every input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tower_mend_wire::Dialect;
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::{ReaderOptions, StreamReader};

/// `$` is the text, `%` another string, `#` a number and `~` padding.
const SHAPES: &[(Dialect, &str)] = &[
    (
        Dialect::Anthropic,
        r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"$"}~}"#,
    ),
    (
        Dialect::Anthropic,
        r#"{"delta": {"thinking": "$", "type": "thinking_delta"}, "index": #, "type": "content_block_delta"~}~"#,
    ),
    (
        Dialect::Chat,
        r#"{"id":"c","created":#,"choices":[{"index":0,"delta":{"content":"$"},"finish_reason":null}],"usage":null,"obfuscation":"%"}"#,
    ),
    (
        Dialect::Chat,
        r#"{"p":"%","choices":[{"delta":{"reasoning":"$","content":"%"}}],"usage":{"prompt_tokens":#},"created":#~}"#,
    ),
    (
        Dialect::Chat,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":#,"function":{"arguments":"$"}}]}}],"x":["created",#,{"p":"%"}]}"#,
    ),
    (
        Dialect::Responses,
        r#"{"type":"response.output_text.delta","sequence_number":#,"output_index":0,"delta":"$","logprobs":[],"obfuscation":"%"}"#,
    ),
    (
        Dialect::Gemini,
        r#"{"candidates": [{"content": {"parts": [{"text": "$"}]}}],"usageMetadata": {"promptTokenCount": #,"candidatesTokenCount": #}}"#,
    ),
    (
        Dialect::Gemini,
        r#"{"candidates":[{"content":{"parts":[{"text":"$","thought":true}]}}],"usageMetadata":{"thoughtsTokenCount":#}}"#,
    ),
];

const VALID: &[&str] = &[
    "a",
    " ",
    "é",
    "😀",
    "\\n",
    "\\\"",
    "\\\\",
    "\\/",
    "\\u00e9",
    "\\ud83d\\ude00",
    "p",
    "}",
    ":",
];
const HOSTILE: &[&str] = &[
    "\"",
    "\\",
    "\t",
    "\\x",
    "\\u12",
    "\\ud800",
    "\\udc00",
    "0",
    "-",
    ".5",
    "e9",
    ",",
    "}",
    "]",
    "\u{0}",
    "99999999999999999999",
    "\",\"error\":\"x",
    "\nevent: error",
    "\nevent: ping",
    "\n{",
    "\ndata: ",
    "\n\n",
    NOT_UTF8,
];
/// Stands for a byte that no UTF-8 text has.
const NOT_UTF8: &str = "\u{1}";

/// What goes before and after an event's data.
const FRAMINGS: &[(&str, &str)] = &[
    ("data: ", "\n\n"),
    ("data:", "\r\n\r\n"),
    ("data: ", "\r\r"),
    ("event: message\ndata: ", "\n\n"),
    ("event: ping\ndata: ", "\n\n"),
    ("\u{feff}data: ", "\n\n"),
    ("data: ", "\nevent: error\n\n"),
];

fn string(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..4).prop_map(|pieces| pieces.concat())
}

#[derive(Clone, Debug)]
struct Filling {
    text: String,
    other: String,
    number: u8,
    padding: usize,
    other_framing: Option<(&'static str, &'static str)>,
    damage: Option<(Index, &'static str, bool)>,
}

fn filling() -> impl Strategy<Value = Filling> {
    let damage = proptest::option::weighted(0.3, (any::<Index>(), select(HOSTILE), any::<bool>()));
    (
        string(VALID),
        string(VALID),
        select(&[0, 0, 7, 42][..]),
        0..3_usize,
        proptest::option::weighted(0.1, select(FRAMINGS)),
        damage,
    )
        .prop_map(
            |(text, other, number, padding, other_framing, damage)| Filling {
                other_framing,
                text,
                other,
                number,
                padding,
                damage,
            },
        )
}

fn event(shape: &str, framing: (&str, &str), filling: &Filling) -> Vec<u8> {
    let data = shape
        .replace('~', &" ".repeat(filling.padding))
        .replace('#', &filling.number.to_string());
    let mut data = data
        .replace('%', &filling.other)
        .replace('$', &filling.text);
    if let Some((place, damage, in_hole)) = filling.damage {
        let is_hole_edge =
            |character: char| !in_hole || character == '"' || character.is_ascii_digit();
        let places: Vec<_> = data.match_indices(is_hole_edge).map(|(at, _)| at).collect();
        data.insert_str(*place.get(&places), damage);
    }
    let (before, after) = filling.other_framing.unwrap_or(framing);
    let spoil = |byte| {
        if NOT_UTF8.as_bytes() == [byte] {
            0xff
        } else {
            byte
        }
    };
    [before, &data, after].concat().bytes().map(spoil).collect()
}

/// All that a reader makes of `stream`, less the events that are [`SILENT`].
fn read(dialect: Dialect, stream: &[u8], chunk_bytes: usize) -> Vec<String> {
    let (mut reader, mut meanings) = (StreamReader::new(dialect, Default::default()), Vec::new());
    for chunk in stream.chunks(chunk_bytes) {
        reader.push(chunk.to_vec().into());
    }
    while let Some(next) = reader.next_event().transpose() {
        match next {
            Ok(event) if event.marks().contains(Marks::KEEP_ALIVE) || event.wire() == SILENT => {}
            Ok(event) => {
                let deltas = Vec::from_iter(event.deltas());
                let wire = event.wire().trim_ascii_end();
                meanings.push(format!("{wire:?} {:?} {deltas:?}", event.marks()));
            }
            Err(failure) => {
                meanings.push(format!("{failure:?}"));
                break;
            }
        }
    }
    meanings.push(format!("{:?}", reader.take_served()));
    meanings
}

/// An event that says nothing. It makes a reader forget its template, and so parse the next.
const SILENT: &[u8] = b"data: null\n\n";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_repeated_shape_means_what_the_parser_says(
        (dialect, shape) in select(SHAPES),
        framing in select(FRAMINGS),
        fillings in vec(filling(), 2..5),
        chunk_bytes in 1..600_usize,
    ) {
        let events: Vec<_> = fillings.iter().map(|filling| event(shape, framing, filling)).collect();
        let parsed = read(dialect, &events.join(SILENT), usize::MAX);
        prop_assert_eq!(read(dialect, &events.concat(), chunk_bytes), parsed);
    }
}

#[test]
fn a_repeated_shape_is_held_to_the_size_limit() {
    let (dialect, shape) = SHAPES[0];
    let event = |text: &str| format!("data: {}\n\n", shape.replace('~', "").replace('$', text));
    let options = ReaderOptions {
        event_bytes: Some(event("ab").len()),
        ..ReaderOptions::default()
    };
    let mut reader = StreamReader::new(dialect, options);
    for text in ["a", "b", "ab"] {
        reader.push(event(text).into());
        assert_eq!(reader.next_event().unwrap().unwrap().text(), text);
        assert!(reader.next_event().unwrap().is_none());
    }
    reader.push(event("abc").into());
    assert!(reader.next_event().is_err());
}
