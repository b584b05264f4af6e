//! The readers give one verdict however the bytes are split, and whatever they accept can be
//! remembered, sent back as a turn and spliced.
#![no_main]

use bytes::Bytes;
use fuzz::{DIALECTS, answers, chunks, dialect, fields, input, served, sow};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::value::RawValue;
use tower_mend_core::api::{Delta, Event, FailureKind};
use tower_mend_test::{At, Step};
use tower_mend_wire::errors::WireError;
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::{ReaderOptions, StreamReader, read_whole};
use tower_mend_wire::{Dialect, FollowUp, Overlap, Transcript, data_of};

const WHOLE: u8 = 4;

fn read(dialect: Dialect, chunks: Vec<Bytes>) -> (Vec<Event>, Option<FailureKind>) {
    let mut reader = StreamReader::new(dialect, ReaderOptions::default());
    let mut events = Vec::new();
    for chunk in chunks {
        reader.push(chunk);
        while let Some(next) = reader.next_event().transpose() {
            match next {
                Ok(event) => events.push(event),
                Err(failure) => return (events, Some(failure.kind)),
            }
        }
    }
    let end = reader.end::<WireError>(None);
    reader.take_served();
    events.extend(end.events);
    (events, end.failure.map(|failure| failure.kind))
}

fn deltas(events: &[Event]) -> Vec<Delta> {
    events.iter().flat_map(Event::deltas).collect()
}

#[track_caller]
fn assert_json(text: &str) {
    assert!(
        serde_json::from_str::<&RawValue>(text).is_ok(),
        "not JSON: {text}"
    );
}

fn remember(dialect: Dialect, events: &[Event]) -> Transcript {
    let mut transcript = Transcript::default();
    for event in events {
        transcript
            .push_within(event, usize::MAX)
            .expect("there is no limit");
    }
    let text: String = events.iter().map(Event::text).collect();
    assert_eq!(transcript.whole().text(), text);
    assert_eq!(transcript.partial(dialect).text(), text);

    let format = dialect.format();
    let request = r#"{"messages":[],"input":[],"contents":[]}"#;
    let extended = format.extend(request, &format.turn(&transcript), FollowUp::User("Go on."));
    assert_json(&extended.expect("the request has a conversation"));
    format.fingerprint(&events.iter().map(data_of).collect::<Vec<_>>());
    transcript
}

fn splice(dialect: Dialect, delivered: &Transcript, later: &[Event], seed: u8) {
    let mut rng = SmallRng::seed_from_u64(seed.into());
    let (seam, from_start) = (rng.random_range(0..=later.len()), rng.random::<bool>());
    let mut splicer = dialect.format().splicer(delivered).expect("a splicer");
    let mut wires = Vec::new();
    for (index, event) in later.iter().enumerate() {
        if !event.marks().contains(Marks::KEEP_ALIVE) {
            let skip = if index == seam {
                rng.random_range(0..=event.text().len())
            } else {
                0
            };
            let overlap = Overlap {
                repeated: index < seam,
                skip,
                from_start,
                withholds_finish: rng.random::<bool>(),
                withholds_calls: rng.random::<bool>(),
                withholds_citations: rng.random::<bool>(),
            };
            splicer.splice(&data_of(event), overlap, &mut wires);
        }
    }
    let mut reader = StreamReader::after(delivered, dialect, ReaderOptions::default());
    for wire in wires {
        let text = std::str::from_utf8(&wire).expect("a spliced event is text");
        let lines: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .collect();
        let data = lines.join("\n");
        if !lines.is_empty() && data.trim_ascii() != "[DONE]" {
            assert_json(&data);
        }
        reader.push(wire);
        while let Ok(Some(_)) = reader.next_event() {}
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for ((api, _), choices) in DIALECTS.into_iter().zip(0..) {
        for step in answers().into_iter().map(Step::answer) {
            let body = |streaming, step: &Step| served(api, streaming, step.clone());
            let stream = body(true, &step);
            seeds.push(input(choices | WHOLE, &[&body(false, &step)]));
            seeds.push(input(choices, &[&stream]));
            seeds.push(input(
                choices,
                &[&body(true, &step.cut(At::Text(4))), &stream],
            ));
        }
        let broken = Step::ok().error_event(At::Events(1), 529);
        seeds.push(input(choices, &[&served(api, true, broken)]));
    }
    seeds
}

libfuzzer_sys::fuzz_target!(init: sow("dialects", seeds()), |data: &[u8]| {
    let (choices, [first, later]) = fields(data);
    let (dialect, bytes) = (dialect(choices).1, Bytes::copy_from_slice(first));
    if choices & WHOLE != 0 {
        if let Ok(event) = read_whole(dialect, bytes, &Default::default(), &mut Default::default()) {
            assert_eq!(event.wire(), first);
            remember(dialect, &[event]);
        }
        return;
    }
    let (events, verdict) = read(dialect, vec![bytes]);
    let (split_events, split_verdict) = read(dialect, chunks(first, choices));
    assert_eq!((deltas(&events), verdict), (deltas(&split_events), split_verdict));

    let later = read(dialect, vec![Bytes::copy_from_slice(later)]).0;
    splice(dialect, &remember(dialect, &events), &later, choices);
});
