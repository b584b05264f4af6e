//! Ways to cut a stream and to run a decoder over it.

use std::time::Duration;

use bytes::Bytes;
use rand::RngExt;
use rand::rngs::SmallRng as Rng;
use rand::seq::IndexedRandom;
use tower_mend_sse::{Decoder, Event, Frame, TooLarge};

/// Everything that a frame says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seen {
    pub(crate) wire: Vec<u8>,
    pub(crate) name: Option<String>,
    pub(crate) data: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) retry: Option<Duration>,
    pub(crate) is_utf8: bool,
    pub(crate) has_unknown_fields: bool,
}

impl From<Frame<'_>> for Seen {
    fn from(frame: Frame<'_>) -> Self {
        assert_eq!(frame.to_bytes(), frame.wire());
        if let Some(data) = frame
            .data()
            .filter(|data| frame.is_utf8() && !data.contains('\n'))
        {
            let (wire, data) = (frame.wire().as_ptr_range(), data.as_bytes().as_ptr_range());
            assert!(
                wire.start <= data.start && data.end <= wire.end,
                "data is not borrowed from the wire"
            );
        }
        Self {
            wire: frame.wire().to_vec(),
            name: frame.name().map(str::to_owned),
            data: frame.data().map(str::to_owned),
            id: frame.id().map(str::to_owned),
            retry: frame.retry(),
            is_utf8: frame.is_utf8(),
            has_unknown_fields: frame.has_unknown_fields(),
        }
    }
}

/// Everything that a decoder says of a stream.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Decoded {
    pub(crate) frames: Vec<Seen>,
    pub(crate) rest: Option<Seen>,
    pub(crate) last_event_id: Option<String>,
    pub(crate) too_large: bool,
}

impl Decoded {
    pub(crate) fn data(&self) -> Vec<&str> {
        self.frames
            .iter()
            .filter_map(|frame| frame.data.as_deref())
            .collect()
    }

    /// Undoes the one difference that chunking may make, an LF split from its closing CR.
    pub(crate) fn rejoin_crlf(mut self) -> Self {
        self.frames.dedup_by(|frame, before| {
            let split_off = frame.wire == b"\n" && before.wire.ends_with(b"\r");
            if split_off {
                assert_eq!(
                    *frame,
                    Seen {
                        wire: b"\n".into(),
                        is_utf8: true,
                        ..Seen::default()
                    }
                );
                before.wire.push(b'\n');
            }
            split_off
        });
        self
    }
}

/// Pushes each chunk, and after it takes as many frames as `frames_per_push` says.
pub(crate) fn run(
    mut decoder: Decoder,
    chunks: impl IntoIterator<Item = Bytes>,
    mut frames_per_push: impl FnMut() -> usize,
) -> Decoded {
    let mut frames = Vec::new();
    let mut take = |decoder: &mut Decoder, count| -> Result<(), TooLarge> {
        for _ in 0..count {
            let Some(frame) = decoder.next_frame()? else {
                break;
            };
            frames.push(frame.into());
        }
        Ok(())
    };
    let result = chunks
        .into_iter()
        .try_for_each(|chunk| {
            decoder.push(chunk);
            take(&mut decoder, frames_per_push())
        })
        .and_then(|()| take(&mut decoder, usize::MAX));
    Decoded {
        frames,
        rest: decoder.finish().map(Seen::from),
        last_event_id: decoder.last_event_id().map(str::to_owned),
        too_large: result.is_err(),
    }
}

pub(crate) fn drain(decoder: Decoder, chunks: impl IntoIterator<Item = Bytes>) -> Decoded {
    run(decoder, chunks, || usize::MAX)
}

/// Decodes a short stream whole, and checks that single bytes and every split agree.
pub(crate) fn decode(wire: impl AsRef<[u8]>) -> Decoded {
    let wire = Bytes::copy_from_slice(wire.as_ref());
    let whole = drain(Decoder::new(), [wire.clone()]);
    assert_eq!(
        drain(Decoder::new(), cut_every(&wire, 1)).rejoin_crlf(),
        whole
    );
    for at in 0..wire.len() {
        let halves = [wire.slice(..at), wire.slice(at..)];
        assert_eq!(
            drain(Decoder::new(), halves).rejoin_crlf(),
            whole,
            "split at {at}"
        );
    }
    whole
}

pub(crate) fn events(wire: Bytes) -> Vec<Option<Event>> {
    let mut decoder = Decoder::new();
    decoder.push(wire);
    let events = std::iter::from_fn(|| Some(decoder.next_frame().unwrap()?.to_event())).collect();
    assert!(decoder.finish().is_none());
    events
}

pub(crate) fn cut_every(wire: &Bytes, size: usize) -> impl Iterator<Item = Bytes> {
    wire.chunks(size).map(|chunk| wire.slice_ref(chunk))
}

/// Cuts at random, with empty chunks too.
pub(crate) fn cut_randomly(mut wire: Bytes, rng: &mut Rng) -> Vec<Bytes> {
    let longest = *[1, 3, 9, 40, 3000].choose(rng).unwrap();
    let mut chunks = Vec::new();
    while !wire.is_empty() {
        chunks.push(wire.split_to(rng.random_range(0..=longest).min(wire.len())));
    }
    chunks
}
