//! All layers on a healthy stream, beside what merely reading that stream costs.
//!
//! Both sides take one event a chunk and pay for cloning it from the shared buffer. Ours also
//! pays for the call around the stream.

use std::borrow::Cow;
use std::hint::black_box;
use std::iter::Cloned;
use std::slice;

use benches::caller::{all_layers, call, check_bytes, check_text, runtime};
use benches::text;
use benches::timing::{Side, measured};
use benches::upstream::{self, ChunkBody, Upstream};
use benches::wire::Shape;
use bytes::Bytes;
use serde::Deserialize;
use smallvec::SmallVec;
use tower::Layer;

use crate::{Cell, EVENTS, peers};

/// Borrows unless the string has an escape. A bare `Option<Cow<str>>` never would.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The least that a reader of a dialect must parse: the text, and whether the answer finished.
pub(crate) trait Reader: 'static {
    const SHAPE: Shape;

    fn read(data: &str, seen: &mut Seen);
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Seen {
    pub(crate) text_bytes: usize,
    finishes: usize,
}

impl Seen {
    fn add(&mut self, text: Option<&Text<'_>>, finish: Option<&str>) {
        self.text_bytes += black_box(text).map_or(0, |text| text.0.len());
        self.finishes += usize::from(finish.is_some());
    }
}

struct Anthropic;

impl Reader for Anthropic {
    const SHAPE: Shape = Shape::Anthropic;

    fn read(data: &str, seen: &mut Seen) {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(borrow)]
            delta: Option<Delta<'a>>,
        }
        #[derive(Deserialize)]
        struct Delta<'a> {
            #[serde(borrow)]
            text: Option<Text<'a>>,
            stop_reason: Option<&'a str>,
        }
        let event: Event<'_> = serde_json::from_str(data).expect("a valid event");
        if let Some(delta) = event.delta {
            seen.add(delta.text.as_ref(), delta.stop_reason);
        }
    }
}

pub(crate) struct Chat;

impl Reader for Chat {
    const SHAPE: Shape = Shape::Chat;

    fn read(data: &str, seen: &mut Seen) {
        #[derive(Deserialize)]
        struct Chunk<'a> {
            #[serde(borrow)]
            choices: SmallVec<[Choice<'a>; 1]>,
        }
        #[derive(Deserialize)]
        struct Choice<'a> {
            #[serde(borrow)]
            delta: Delta<'a>,
            finish_reason: Option<&'a str>,
        }
        #[derive(Deserialize)]
        struct Delta<'a> {
            #[serde(borrow)]
            content: Option<Text<'a>>,
        }
        if data != "[DONE]" {
            let chunk: Chunk<'_> = serde_json::from_str(data).expect("a valid event");
            for choice in &chunk.choices {
                seen.add(choice.delta.content.as_ref(), choice.finish_reason);
            }
        }
    }
}

pub(crate) fn anthropic() -> Cell {
    cell::<Anthropic>()
}

pub(crate) fn chat() -> Cell {
    cell::<Chat>()
}

fn cell<R: Reader>() -> Cell {
    let pieces = text::words(EVENTS);
    let events = R::SHAPE.stream(&pieces).events;
    let text_bytes = pieces.concat().len();
    let peer = |read: fn(Cloned<slice::Iter<'_, Bytes>>, &mut Seen)| -> Side<'static> {
        let chunks = upstream::chunks(&events);
        Box::new(move || {
            let mut seen = Seen::default();
            let ((), time) = measured(|| read(chunks.iter().cloned(), &mut seen));
            assert_eq!((seen.text_bytes, seen.finishes), (text_bytes, 1));
            time
        })
    };
    let core = peer(|input, seen| peers::sse_core(input, |_, data| R::read(data, seen)));
    let stream = peer(|input, seen| peers::sse_stream(input, |_, data| R::read(data, seen)));
    Cell {
        ours: ours(R::SHAPE, &pieces, &events),
        peers: vec![("sse-core", core), ("sse-stream", stream)],
        bare: None,
        units: events.len(),
    }
}

fn ours(shape: Shape, pieces: &[&str], events: &[String]) -> Side<'static> {
    let (runtime, request, body) = (runtime(), shape.request(1000), ChunkBody::new(events));
    let expected = body.bytes();
    let mut client = all_layers().layer(Upstream::new([body]));
    runtime.block_on(check_bytes(&mut client, &request, events));
    runtime.block_on(check_text(&client, &request, pieces));
    Box::new(move || {
        let (bytes, time) = measured(|| runtime.block_on(call(&mut client, &request)));
        assert_eq!(bytes, expected);
        time
    })
}
