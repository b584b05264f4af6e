//! The size limit, and large input beneath it.

use bytes::Bytes;
use tower_mend_sse::Decoder;

use crate::support::{cut_every, drain, run};

const MIB: usize = 1024 * 1024;

#[test]
fn an_endless_line_is_refused_as_it_passes_the_default_limit() {
    let chunk = Bytes::from(vec![b'x'; MIB]);
    let mut decoder = Decoder::new();
    for _ in 0..32 {
        decoder.push(chunk.clone());
        assert!(decoder.next_frame().unwrap().is_none());
    }
    decoder.push("x".into());
    let error = decoder.next_frame().unwrap_err();
    assert_eq!(error.limit(), 32 * MIB);
    assert!(error.to_string().contains("33554432 bytes"));
}

#[test]
fn endless_short_lines_are_refused_too() {
    for line in ["data: x\n", ": ping\n", "other\r\n"] {
        let lines = std::iter::repeat_n(Bytes::from(line), 200);
        assert!(
            drain(Decoder::new().max_event_bytes(1000), lines).too_large,
            "{line:?}"
        );
    }
}

#[test]
fn an_event_of_exactly_the_limit_passes_and_one_byte_more_does_not() {
    for (event, size) in [("data: abc\n\n", 11), ("data: abc\r\n\r\n", 12)] {
        let wire = Bytes::from(event.repeat(3));
        for chunk in 1..=wire.len() {
            let with = |limit| {
                drain(
                    Decoder::new().max_event_bytes(limit),
                    cut_every(&wire, chunk),
                )
            };
            assert_eq!(with(size).data(), ["abc"; 3]);
            assert!(!with(size).too_large);
            assert!(with(size - 1).too_large && with(size - 1).frames.is_empty());
        }
    }
}

#[test]
fn earlier_events_are_delivered_and_later_ones_never() {
    let mut decoder = Decoder::new().max_event_bytes(10);
    decoder.push("data: a\n\ndata: far too long\n\ndata: b\n\n".into());
    decoder.push("data: c\n\n".into());
    assert_eq!(decoder.next_frame().unwrap().unwrap().data(), Some("a"));
    assert!(decoder.next_frame().is_err());
    decoder.push("data: d\n\n".into());
    assert!(decoder.next_frame().is_err());
    assert!(decoder.finish().is_none());
}

// A decoder that searched or copied again what it holds would take hours over each of these.

#[test]
fn one_huge_line_may_trickle_in() {
    let text = "x".repeat(4 * MIB);
    let wire = Bytes::from(format!("data: {text}\n\n"));
    for size in [7, 17] {
        let allocated = allocation_counter::measure(|| {
            assert!(drain(Decoder::new(), cut_every(&wire, size)).data() == [&text]);
        });
        assert!(
            allocated.bytes_total < 8 * wire.len() as u64,
            "{allocated:?}"
        );
    }
}

#[test]
fn one_event_may_have_a_million_data_lines() {
    let wire = Bytes::from("data:x\n".repeat(1_000_000) + "\n");
    let expected = vec!["x"; 1_000_000].join("\n");
    assert!(drain(Decoder::new(), cut_every(&wire, 7)).data() == [expected]);
}

#[test]
fn a_long_backlog_is_read_in_order() {
    let numbers: Vec<_> = (0..100_000).map(|n| n.to_string()).collect();
    let chunks = numbers.iter().map(|n| format!("data: {n}\n\n").into());
    assert!(run(Decoder::new(), chunks, || 0).data() == numbers);
}
