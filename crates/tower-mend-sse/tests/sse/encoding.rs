//! What is encoded is read back as one event, whatever its text.

use std::time::Duration;

use rand::rngs::SmallRng as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tower_mend_sse::{Event, InvalidField, encode, encode_comment};

use crate::support::{decode, events};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "\n", "\r", "\r\n", "\n\n", " ", ":", "x", "那", "\u{2028}", "\u{feff}", "\0",
    "data: forged", "event: forged", "id: forged", "retry: 1",
];

fn text(rng: &mut Rng) -> String {
    (0..rng.random_range(0..5))
        .map(|_| *PIECES.choose(rng).unwrap())
        .collect()
}

fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[test]
fn fields_are_written_one_to_a_line() {
    let event = Event::new(" a\r\nb\n")
        .name("n")
        .id("")
        .retry(Duration::from_micros(2500));
    assert_eq!(
        event.encode().unwrap(),
        "event: n\nid: \nretry: 2\ndata:  a\ndata: b\ndata: \n\n"
    );
    assert_eq!(encode(None, ""), "data: \n\n");
}

#[test]
fn an_event_is_read_back_or_refused() {
    let mut read_back = 0;
    for seed in 0..5000 {
        let mut rng = Rng::seed_from_u64(seed);
        let (name, id, data) = (text(&mut rng), text(&mut rng), text(&mut rng));
        let retry = Duration::from_millis(rng.random::<u64>());
        let event = |data: &str| Event::new(data).name(&name).id(&id).retry(retry);
        let expected = if name.contains(['\r', '\n']) {
            Err(InvalidField::Name)
        } else if id.contains(['\r', '\n', '\0']) {
            Err(InvalidField::Id)
        } else {
            read_back += 1;
            Ok(vec![Some(event(&with_lf(&data)))])
        };
        assert_eq!(event(&data).encode().map(events), expected, "seed {seed}");
    }
    assert!(read_back > 1000);
}

#[test]
fn the_shortcut_turns_line_breaks_in_a_name_into_spaces() {
    for seed in 0..5000 {
        let mut rng = Rng::seed_from_u64(seed);
        let (name, data) = (text(&mut rng), text(&mut rng));
        let expected = Event::new(with_lf(&data)).name(name.replace(['\r', '\n'], " "));
        assert_eq!(
            events(encode(Some(&name), &data)),
            [Some(expected)],
            "seed {seed}"
        );
    }
}

#[test]
fn a_comment_sets_no_field() {
    for seed in 0..300 {
        let decoded = decode(encode_comment(&text(&mut Rng::seed_from_u64(seed))));
        let [frame] = &decoded.frames[..] else {
            panic!("seed {seed}: {decoded:?}")
        };
        assert_eq!(
            [&frame.name, &frame.data, &frame.id],
            [&None; 3],
            "seed {seed}"
        );
        assert!(frame.retry.is_none() && !frame.has_unknown_fields && decoded.rest.is_none());
    }
}

#[test]
fn an_enormous_retry_is_clamped() {
    let wire = Event::new("").retry(Duration::MAX).encode().unwrap();
    assert_eq!(
        decode(wire).frames[0].retry,
        Some(Duration::from_millis(u64::MAX))
    );
}
