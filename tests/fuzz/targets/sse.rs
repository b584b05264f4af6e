//! The decoder finds the same events however the bytes are split, and keeps every byte.
#![no_main]

use bytes::Bytes;
use fuzz::{chunks, fields, input, sow};
use tower_mend_sse::{Decoder, Event};

#[derive(Debug, Default, PartialEq)]
struct Decoded {
    /// Each event after its data, since an `Event` hides its data from `Debug`.
    events: Vec<(String, Event)>,
    remainder: Option<Event>,
    last_id: Option<String>,
    too_large: bool,
}

fn decode(chunks: Vec<Bytes>, limit: usize, drains_each: bool) -> Decoded {
    let mut decoder = Decoder::new().max_event_bytes(limit);
    let (mut decoded, mut wire, sent) = (Decoded::default(), Vec::new(), chunks.concat());
    let count = chunks.len();
    for (chunk, number) in chunks.into_iter().zip(1..) {
        decoder.push(chunk);
        while (drains_each || number == count) && !decoded.too_large {
            match decoder.next_frame() {
                Ok(Some(frame)) => {
                    assert_eq!(frame.to_bytes(), frame.wire());
                    wire.extend(frame.wire());
                    let event = frame.to_event();
                    decoded
                        .events
                        .extend(event.map(|event| (event.data().to_owned(), event)));
                }
                Ok(None) => break,
                Err(_) => decoded.too_large = true,
            }
        }
    }
    if let Some(rest) = decoder.finish() {
        wire.extend(rest.wire());
        decoded.remainder = rest.to_event();
    }
    assert!(sent.starts_with(&wire) && (decoded.too_large || sent == wire));
    decoded.last_id = decoder.last_event_id().map(str::to_owned);
    decoded
}

fn seeds() -> [Vec<u8>; 2] {
    [
        input(
            0,
            &[b"\xEF\xBB\xBFevent: a\r\ndata: b\r\ndata\r\n\r\n: c\n\nid: 1\rretry: 5\r\rdata: d"],
        ),
        input(
            0xC1,
            &[b"data: 1\n\ndata: a longer one than the limit allows\n\n"],
        ),
    ]
}

libfuzzer_sys::fuzz_target!(init: sow("sse", seeds()), |data: &[u8]| {
    let (choices, [stream]) = fields(data);
    let limit = choices.checked_sub(0xA0).map_or(usize::MAX, usize::from);
    let bytes = Bytes::copy_from_slice(stream);
    let single_bytes = (0..bytes.len()).map(|at| bytes.slice(at..=at)).collect();
    let whole = decode(vec![bytes], limit, true);
    assert_eq!(whole, decode(single_bytes, limit, true));
    assert_eq!(whole, decode(chunks(stream, choices), limit, choices & 1 == 0));
    for event in &whole.events {
        let wire = event.1.encode().expect("a decoded event can be encoded");
        assert_eq!(decode(vec![wire], usize::MAX, true).events, std::slice::from_ref(event));
    }
});
