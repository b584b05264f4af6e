//! Random streams under random chunkings, against the reference decoder.

use bytes::Bytes;
use rand::rngs::SmallRng as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tower_mend_sse::Decoder;

use crate::reference;
use crate::support::{cut_randomly, drain, run};

const SEEDS: u64 = 4000;
const BOM: &[u8] = b"\xEF\xBB\xBF";
const BREAKS: &[&[u8]] = &[b"\n", b"\n", b"\r", b"\r\n"];
#[rustfmt::skip]
const STARTS: &[&[u8]] = &[
    b"", b"", b"", b"data: ", b"data: ", b"data:", b"data", b"event: ", b"event", b"id:", b"id",
    b"retry: ", b"retry", b":", b"dat", b" data:", BOM,
];
#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b" ", b":", b"x", b"7", b"4294967296", b"+", b"\0", b"\xFF", b"\xE9\x82", b"\xE9\x82\xA3",
    b"\xE2\x80\xA8", b"\xF0\x9F\xA6\x80", b"data: ", b"{\"long enough for\":\"a vector or two\"}", BOM,
];

fn stream(rng: &mut Rng) -> Bytes {
    let mut wire = BOM.repeat(usize::from(rng.random_range(0u8..4) == 0));
    for _ in 0..rng.random_range(0..16) {
        let start = *STARTS.choose(rng).unwrap();
        wire.extend(start);
        for _ in 0..if start.is_empty() {
            0
        } else {
            rng.random_range(0..4)
        } {
            let times = if rng.random_range(0u8..100) == 0 {
                rng.random_range(0..200)
            } else {
                1
            };
            wire.extend(PIECES.choose(rng).unwrap().repeat(times));
        }
        wire.extend(*BREAKS.choose(rng).unwrap());
    }
    wire.truncate(wire.len().saturating_sub(rng.random_range(0..4)));
    wire.into()
}

fn for_each_stream(mut check: impl FnMut(u64, Bytes, Vec<Bytes>, &mut Rng)) {
    for seed in 0..SEEDS {
        let mut rng = Rng::seed_from_u64(seed);
        let wire = stream(&mut rng);
        let chunks = cut_randomly(wire.clone(), &mut rng);
        check(seed, wire, chunks, &mut rng);
    }
}

#[test]
fn any_chunking_gives_the_reference_frames() {
    for_each_stream(|seed, wire, chunks, _| {
        let expected = reference::decode(&wire, usize::MAX);
        assert_eq!(drain(Decoder::new(), [wire]), expected, "seed {seed}");
        assert_eq!(
            drain(Decoder::new(), chunks).rejoin_crlf(),
            expected,
            "seed {seed}"
        );
    });
}

#[test]
fn frames_add_up_to_the_input() {
    for_each_stream(|seed, wire, chunks, _| {
        let decoded = drain(Decoder::new(), chunks);
        let frames = decoded.frames.into_iter().chain(decoded.rest);
        assert_eq!(
            frames.flat_map(|frame| frame.wire).collect::<Vec<_>>(),
            wire,
            "seed {seed}"
        );
    });
}

#[test]
fn pushing_before_draining_changes_nothing() {
    for_each_stream(|seed, wire, chunks, rng| {
        let decoded = run(Decoder::new(), chunks, || rng.random_range(0..5) / 3);
        assert_eq!(
            decoded.rejoin_crlf(),
            reference::decode(&wire, usize::MAX),
            "seed {seed}"
        );
    });
}

#[test]
fn the_limit_gives_one_verdict_under_any_chunking() {
    let mut refused = 0;
    for_each_stream(|seed, wire, chunks, rng| {
        let limit = rng.random_range(0..100);
        let decoded = run(Decoder::new().max_event_bytes(limit), chunks, || {
            rng.random_range(0..3)
        });
        refused += u64::from(decoded.too_large);
        assert_eq!(
            decoded.rejoin_crlf(),
            reference::decode(&wire, limit),
            "seed {seed}"
        );
    });
    assert!(
        (SEEDS / 4..SEEDS * 3 / 4).contains(&refused),
        "both verdicts must be common: {refused}"
    );
}

#[test]
fn every_short_stream_decodes_alike_under_every_chunking() {
    const TOKENS: [&[u8]; 4] = [b"\r", b"\n", b"data", BOM];
    const LEN: u32 = 5;
    for choice in 0..TOKENS.len().pow(LEN) {
        let tokens: Vec<_> = (0..LEN).map(|i| TOKENS[choice >> (2 * i) & 3]).collect();
        let expected = reference::decode(&tokens.concat(), usize::MAX);
        for cuts in 0..1 << (LEN - 1) {
            let mut chunks = vec![Vec::new()];
            for (i, token) in tokens.iter().enumerate() {
                chunks.last_mut().unwrap().extend(*token);
                chunks.extend((cuts >> i & 1 == 1).then(Vec::new));
            }
            let decoded = drain(Decoder::new(), chunks.into_iter().map(Bytes::from));
            assert_eq!(
                decoded.rejoin_crlf(),
                expected,
                "{tokens:?} cut as {cuts:b}"
            );
        }
    }
}
