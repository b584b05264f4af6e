//! What a named call holds on the heap, beside the bytes that its provider sent.

use allocation_counter::measure;
use benches::caller::{all_layers, call, paused_runtime};
use benches::text;
use benches::upstream::{ChunkBody, Upstream};
use benches::wire::Shape;
use tower::Layer;
use tower_mend::{CallName, MendLayer, ResumableLayer};

#[test]
fn a_kept_call_holds_under_twice_its_bytes() {
    const CALLS: usize = 50;
    for shape in Shape::ALL {
        for pieces in [5, 500] {
            let body = ChunkBody::new(&shape.stream(&text::words(pieces)).events);
            let (bytes, upstream) = (body.bytes(), Upstream::new([body.waiting()]));
            let mut client = ResumableLayer::new().layer(all_layers().layer(upstream));
            let (runtime, mut request) = (paused_runtime(), shape.request(1000));
            let held = measure(|| {
                for number in 0..CALLS {
                    request
                        .extensions_mut()
                        .insert(CallName::new(number.to_string()));
                    runtime.block_on(call(&mut client, &request));
                }
            });
            let ratio = held.bytes_current as f64 / (CALLS * bytes) as f64;
            println!("{shape:?}, {pieces} pieces: {ratio:.2} times its bytes");
            assert!((1.0..2.0).contains(&ratio));
        }
    }
}

#[test]
fn a_name_adds_no_copy_of_a_request_with_many_small_parts() {
    let body = ChunkBody::new(&Shape::Chat.stream(&text::words(5)).events);
    let mut client = ResumableLayer::new().layer(MendLayer::new().layer(Upstream::new([body])));
    let parts = vec![r#"{"a":0}"#; 100_000].join(",");
    let json = format!(r#"{{"model":"m","stream":true,"messages":[{parts}]}}"#);
    let mut request = Shape::Chat.request(1000).map(|_| json.into());
    request.extensions_mut().insert(CallName::new("name"));
    let runtime = paused_runtime();
    let peak = measure(|| _ = runtime.block_on(call(&mut client, &request))).bytes_max;
    assert!(peak < parts.len() as u64, "{peak}");
}
