//! Translation, beside `serde_json::Value` parsing and writing what goes in.

use std::hint::black_box;
use std::iter;

use benches::text::words;
use benches::timing::{Side, measured};
use benches::wire::Shape;
use serde_json::Value;
use tower_mend_wire::event::Content;
use tower_mend_wire::fit::Drops;
use tower_mend_wire::read::{ReaderOptions, StreamReader};
use tower_mend_wire::translate::{StreamTranslator, Target, Translated, translate};

use crate::Cell;
use crate::conversation::{body, dialect};

const EVENTS: usize = 500;

/// One for each caller's dialect and each other dialect.
pub(crate) fn cells(cell: fn(Shape, Shape) -> Cell) -> Vec<Cell> {
    let targets = |from| Shape::ALL.into_iter().filter(move |to| *to != from);
    let pairs = |from| targets(from).map(move |to| cell(from, to));
    Shape::ALL.into_iter().flat_map(pairs).collect()
}

pub(crate) fn request(from: Shape, to: Shape) -> Cell {
    let body = body(from, 200_000);
    let peer = round_trips(vec![body.clone()]);
    let ours = move || {
        let (sent, time) = measured(|| translated(&body, from, to));
        assert!(sent.body.len() > 200_000);
        time
    };
    Cell {
        ours: Box::new(ours),
        peers: vec![("serde_json", peer)],
        bare: None,
        units: 1,
    }
}

/// Our side reads the target's bytes, and gives events in the caller's dialect.
pub(crate) fn event(from: Shape, to: Shape) -> Cell {
    let (body, words) = (body(from, 0), words(EVENTS));
    let events = to.stream(&words).events;
    let data = events
        .iter()
        .filter_map(|event| event.split_once("data: {"));
    let peer = round_trips(data.map(|(_, rest)| format!("{{{rest}")).collect());
    let chunks = Vec::from_iter(events.into_iter().map(bytes::Bytes::from));
    let ours = move || {
        let mut reader = StreamReader::new(dialect(to), ReaderOptions::default());
        let mut translator = StreamTranslator::new(translated(&body, from, to).back, 1 << 20, 0);
        let (texts, time) = measured(|| {
            let mut texts = 0;
            for chunk in &chunks {
                reader.push(chunk.clone());
                while let Some(event) = reader.next_event().expect("a healthy stream") {
                    translator.push(event).expect("a plain event");
                    texts += iter::from_fn(|| translator.next_event().expect("a valid event"))
                        .filter(|event| matches!(event.content(), Content::Piece { .. }))
                        .count();
                }
            }
            texts
        });
        assert_eq!(texts, EVENTS);
        time
    };
    Cell {
        ours: Box::new(ours),
        peers: vec![("serde_json", peer)],
        bare: None,
        units: EVENTS,
    }
}

fn translated(body: &str, from: Shape, to: Shape) -> Translated {
    translate(
        body,
        dialect(from),
        &Target::new(dialect(to), "backup"),
        &mut Drops::new(&[]),
    )
    .expect("a plain request")
}

fn round_trips(texts: Vec<String>) -> Side<'static> {
    let round_trip = |text: &String| {
        let value: Value = serde_json::from_str(text).expect("JSON");
        black_box(serde_json::to_vec(&value).expect("JSON"));
    };
    Box::new(move || measured(|| texts.iter().for_each(round_trip)).1)
}
