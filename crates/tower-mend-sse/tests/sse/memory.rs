//! What the decoder allocates and what it keeps.

use allocation_counter::measure;
use bytes::Bytes;
use tower_mend_sse::Decoder;

use crate::support::cut_every;

const EVENT: &str =
    "event: delta\ndata: {\"text\":\"a few words, as a model would send them\"}\n\n";

fn forward(decoder: &mut Decoder, chunks: impl IntoIterator<Item = Bytes>) -> usize {
    let mut forwarded = 0;
    for chunk in chunks {
        decoder.push(chunk);
        while let Some(frame) = decoder.next_frame().unwrap() {
            forwarded += frame.to_bytes().len();
        }
    }
    forwarded
}

#[test]
fn the_decoder_is_small_and_can_be_shared_between_threads() {
    fn size_if_shareable<T: Send + Sync>() -> usize {
        size_of::<T>()
    }
    assert!(size_if_shareable::<Decoder>() <= 208);
}

#[test]
fn frames_within_a_chunk_are_neither_copied_nor_allocated() {
    let wire = Bytes::from_owner(EVENT.repeat(100));
    let allocated = measure(|| {
        let mut decoder = Decoder::new();
        decoder.push(wire.clone());
        for event in wire.chunks(EVENT.len()) {
            let bytes = decoder.next_frame().unwrap().unwrap().to_bytes();
            assert_eq!(bytes.as_ptr_range(), event.as_ptr_range());
        }
    });
    assert_eq!(allocated.count_total, 0);
}

#[test]
fn frames_across_chunks_share_one_buffer() {
    let wire = Bytes::from_owner(EVENT.repeat(1000));
    for size in [1, 7, 100, 16 * 1024] {
        let allocated = measure(|| {
            assert_eq!(
                forward(&mut Decoder::new(), cut_every(&wire, size)),
                wire.len()
            );
        });
        // The buffer and its reference count.
        assert_eq!(allocated.count_total, 2, "chunks of {size}");
    }
}

#[test]
fn bytes_that_were_kept_are_not_overwritten() {
    let wire: Bytes = (0..1000)
        .flat_map(|n| format!("data: {n}\n\n").into_bytes())
        .collect();
    let (mut decoder, mut kept) = (Decoder::new(), Vec::new());
    for chunk in cut_every(&wire, 7) {
        decoder.push(chunk);
        while let Some(frame) = decoder.next_frame().unwrap() {
            kept.push(frame.to_bytes());
        }
    }
    assert_eq!(kept.concat(), wire);
}

#[test]
fn an_idle_decoder_lets_go_of_a_big_event() {
    let big = "x".repeat(100_000);
    let streams = [
        format!("data: {big}\n\n"),
        format!("data: {big}\n\ndata: the next has beg"),
        format!("data: {big}\ndata: {big}\n\n{EVENT}"),
        format!("id: {big}\n\nid: 2\n\n"),
    ];
    for (case, stream) in streams.iter().enumerate() {
        for (size, drained) in [(7, true), (7, false), (4096, true), (usize::MAX, true)] {
            let mut decoder = Decoder::new();
            let kept = measure(|| {
                for chunk in stream.as_bytes().chunks(size).map(Bytes::copy_from_slice) {
                    if drained {
                        forward(&mut decoder, [chunk]);
                    } else {
                        decoder.push(chunk);
                    }
                }
                forward(&mut decoder, [Bytes::new()]);
            });
            assert!(
                kept.bytes_current <= 3 * 1024,
                "case {case}, chunks of {size}: {kept:?}"
            );
        }
    }
}

#[test]
fn a_failed_decoder_holds_nothing() {
    let mut decoder = Decoder::new().max_event_bytes(10_000);
    let kept = measure(|| {
        for _ in 0..3 {
            decoder.push(vec![b'x'; 8000].into());
        }
        assert!(decoder.next_frame().is_err());
        decoder.push(vec![b'x'; 8000].into());
    });
    assert_eq!(kept.bytes_current, 0);
}
