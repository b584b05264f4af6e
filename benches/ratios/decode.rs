//! The SSE decoder alone, giving each event's name and data as `&str`.

use std::hint::black_box;
use std::vec;

use benches::timing::{Side, measured};
use benches::wire::Shape;
use benches::{text, upstream};
use bytes::Bytes;

use crate::{Cell, EVENTS, peers};

/// Events seen, and the bytes of their names and data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally(usize, usize);

impl Tally {
    fn add(&mut self, name: &str, data: &str) {
        self.0 += 1;
        self.1 += black_box(name).len() + black_box(data).len();
    }
}

fn ours(chunks: impl Iterator<Item = Bytes>, mut each: impl FnMut(&str, &str)) {
    let mut decoder = tower_mend::sse::Decoder::new();
    for chunk in chunks {
        decoder.push(chunk);
        while let Some(frame) = decoder.next_frame().expect("a valid stream") {
            if let Some(data) = frame.data() {
                each(frame.name().unwrap_or("message"), data);
            }
        }
    }
}

/// Chunks of `size` bytes, or else one event a chunk.
pub(crate) fn cell(shape: Shape, size: Option<usize>) -> Cell {
    let events = shape.stream(&text::words(EVENTS)).events;
    let wire = Bytes::from(events.concat());
    let chunks = match size {
        Some(size) => wire
            .chunks(size)
            .map(|chunk| wire.slice_ref(chunk))
            .collect(),
        None => upstream::chunks(&events),
    };
    let mut expected = Tally::default();
    for event in &events {
        let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
        expected.add(
            field("event: ").unwrap_or("message"),
            field("data: ").expect("data"),
        );
    }
    let side = |decode: fn(vec::IntoIter<Bytes>, &mut Tally)| -> Side<'static> {
        let chunks = chunks.clone();
        Box::new(move || {
            let (input, mut tally) = (chunks.clone().into_iter(), Tally::default());
            let ((), time) = measured(|| decode(input, &mut tally));
            assert_eq!(tally, expected);
            time
        })
    };
    let core = side(|input, tally| peers::sse_core(input, |name, data| tally.add(name, data)));
    let stream = side(|input, tally| peers::sse_stream(input, |name, data| tally.add(name, data)));
    Cell {
        ours: side(|input, tally| ours(input, |name, data| tally.add(name, data))),
        peers: vec![("sse-core", core), ("sse-stream", stream)],
        bare: None,
        units: events.len(),
    }
}
