use allocation_counter::measure;
use benches::caller::{all_layers, call, paused_runtime, runtime};
use benches::text;
use benches::upstream::{ChunkBody, Upstream};
use benches::wire::Shape;
use http_body::Body;
use http_body_util::BodyExt;
use tower::Layer;

/// The first events set buffers to their working size.
const WARM_UP: usize = 1000;
const COUNTED: usize = 6000;

#[test]
fn a_text_event_allocates_nothing_but_room_for_the_remembered_text() {
    let pieces = text::words(WARM_UP + COUNTED + 1);
    let growth = pieces.concat().len() / pieces[..WARM_UP].concat().len();
    let doublings = u64::from(growth.ilog2() + 1);
    for shape in Shape::ALL {
        let stream = shape.stream(&pieces);
        let body = ChunkBody::new(&stream.events);
        for (pace, body) in [("ready", body.clone()), ("waiting", body.waiting())] {
            let (runtime, client) = (runtime(), all_layers().layer(Upstream::new([body])));
            let response = runtime.block_on(client.send(shape.request(1000)));
            let mut body = response.unwrap().into_body();
            let mut read = |events: &[String]| {
                runtime.block_on(async {
                    for sent in events {
                        let event = body.frame().await.unwrap().unwrap().into_data().unwrap();
                        assert_eq!(event.wire(), sent);
                    }
                });
            };
            let (first, rest) = stream.events.split_at(stream.opening + WARM_UP);
            read(first);
            let count = measure(|| read(&rest[..COUNTED])).count_total;
            println!("{shape:?}, {pace}: {count} allocations in {COUNTED} events");
            assert!(
                count <= doublings,
                "the text doubles only {doublings} times"
            );
        }
    }
}

#[test]
fn a_large_request_allocates_no_more_than_a_small_one() {
    for shape in Shape::ALL {
        let body = ChunkBody::new(&shape.stream(&text::words(1)).events);
        let (runtime, expected) = (paused_runtime(), body.bytes());
        let mut client = all_layers().layer(Upstream::new([body]));
        let mut allocated = |request| {
            measure(|| assert_eq!(runtime.block_on(call(&mut client, request)), expected))
        };
        let (small, large) = (shape.request(1000), shape.request(1 << 20));
        assert!(large.body().size_hint().lower() > 1_000_000);
        // The first call fills the tables that calls share, and is the sample for the backups'
        // readiness. The next is not due while the clock stands still.
        allocated(&small);
        let (small, large) = (allocated(&small), allocated(&large));
        println!(
            "{shape:?}: {} bytes in {} allocations for a 1 KB request, {} bytes for 1 MiB",
            small.bytes_total, small.count_total, large.bytes_total
        );
        // Sharing a fresh `Bytes` allocates its reference count, once for the body and each header.
        assert!(large.bytes_total <= small.bytes_total + 256);
    }
}
