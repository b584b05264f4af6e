//! Long answers that are cut near the end and continued.

use allocation_counter::{AllocationInfo, measure};
use benches::caller::{all_layers, paused_runtime};
use benches::text;
use benches::upstream::{Overlap, Upstream};
use benches::wire::Shape;
use tower::Layer;

/// Long events keep an unoptimised build quick.
const PIECES_IN_AN_EVENT: usize = 32;

fn allocated(shape: Shape, pieces: &[&str], overlap: Overlap) -> AllocationInfo {
    let events: Vec<_> = pieces
        .chunks(PIECES_IN_AN_EVENT)
        .map(<[_]>::concat)
        .collect();
    let events: Vec<_> = events.iter().map(String::as_str).collect();
    let upstream = Upstream::cut_near_the_end(shape, &events, overlap);
    let (runtime, request) = (paused_runtime(), shape.request(1000));
    let (client, text) = (all_layers().layer(upstream.clone()), pieces.concat());
    let read = async {
        let mut body = client.send(request).await.unwrap().into_body();
        let mut rest = text.as_str();
        while let Some(piece) = body.next_text().await.unwrap() {
            rest = rest.strip_prefix(&piece).expect("the same text");
        }
        assert!(rest.is_empty());
    };
    let allocated = measure(|| runtime.block_on(read));
    assert_eq!(upstream.requests(), 2);
    allocated
}

fn grows_linearly<I: Iterator<Item = &'static str>>(name: &str, text: fn() -> I, overlap: Overlap) {
    for shape in Shape::ALL {
        let [short, long] = [100_000, 1_000_000]
            .map(|bytes| allocated(shape, &text::first_bytes(text(), bytes), overlap));
        println!(
            "{shape:?}, {name}: 100 KB allocates {} bytes (peak {}), 1 MB {} (peak {})",
            short.bytes_total, short.bytes_max, long.bytes_total, long.bytes_max
        );
        // A buffer that doubles is 8 or 16 times as large for 10 times the text. Quadratic
        // growth would be 100 times.
        assert!(long.bytes_total <= 16 * short.bytes_total);
        assert!(long.bytes_max <= 16 * short.bytes_max);
    }
}

#[test]
fn memory_across_a_recovery_grows_linearly_with_prose() {
    grows_linearly("prose", text::prose, Overlap::Tail);
}

#[test]
fn memory_across_a_recovery_grows_linearly_with_one_row_repeated() {
    grows_linearly("rows", text::rows, Overlap::Whole);
}
