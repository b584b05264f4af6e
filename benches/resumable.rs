//! What a named call costs: time for each event, and requests after a reader's drop. Its memory
//! takes a counting allocator, so that is in the `allocations` tests.
//!
//! The part with Redis starts `redis-server` on loopback. `STREAMS` and `RATE` (events a second in
//! each) change its load, and the argument `memory` leaves it out.

use std::convert::Infallible;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use benches::caller::{Client, Prepared, all_layers, call, paused_runtime, runtime};
use benches::text;
use benches::timing::{Side, interleaved, measured, percentile};
use benches::upstream::{ChunkBody, Upstream, chunks};
use benches::wire::Shape;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tower::{Layer, service_fn};
use tower_mend::{CallName, EventBody, Resumable, ResumableLayer, Store};

const EVENTS: usize = 2000;

fn named(shape: Shape, number: usize) -> Prepared {
    let mut request = shape.request(1000);
    request
        .extensions_mut()
        .insert(CallName::new(number.to_string()));
    request
}

/// One call, under a new name each time.
fn side<'a>(
    client: impl Client<Body = EventBody, Future: Send> + Send,
    shape: Shape,
    least_bytes: usize,
) -> Side<'a> {
    let (runtime, mut number) = (runtime(), 0);
    Box::new(move || {
        number += 1;
        let (request, mut client) = (named(shape, number), client.clone());
        let (bytes, time) = measured(|| {
            // In a task, as a server's reader is.
            let reader = runtime.spawn(async move { call(&mut client, &request).await });
            runtime.block_on(reader).expect("no panic")
        });
        assert!(bytes >= least_bytes);
        time
    })
}

fn in_memory() {
    println!("ns added to an event, in memory   all ready at once   one at a time");
    for shape in Shape::ALL {
        let body = ChunkBody::new(&shape.stream(&text::words(EVENTS)).events);
        let added = [body.clone(), body.waiting()].map(|body| {
            let (bytes, plain) = (body.bytes() / 2, all_layers().layer(Upstream::new([body])));
            let layer = ResumableLayer::new().store(Store::with_capacity(8 << 20));
            let mut sides = [
                side(layer.layer(plain.clone()), shape, bytes),
                side(plain, shape, bytes),
            ];
            let times = interleaved(&mut sides, 101);
            (times[0] - times[1]) / EVENTS as f64
        });
        println!("{:<33} {:>17.0} {:>15.0}", shape.name(), added[0], added[1]);
    }
}

/// Leaves each call after its head, and comes back for all of it.
fn after_a_drop() {
    const CALLS: usize = 1000;
    let body = ChunkBody::new(&Shape::Chat.stream(&text::words(100)).events);
    let (bytes, upstream) = (body.bytes(), Upstream::new([body.waiting()]));
    let mut client = ResumableLayer::new().layer(all_layers().layer(upstream.clone()));
    paused_runtime().block_on(async {
        for number in 0..CALLS {
            drop(client.send(named(Shape::Chat, number)).await);
            assert!(call(&mut client, &named(Shape::Chat, number)).await > bytes);
        }
    });
    println!(
        "\nrequests sent again after {CALLS} drops: {}",
        upstream.requests() - CALLS
    );
}

/// When each event of a stream left the provider.
type Sent = Arc<Mutex<Vec<Instant>>>;

/// The time from the provider to the reader, of each text event of many paced streams. With no
/// `store`, the calls have no layer above the stack. With `elsewhere`, another replica serves them.
fn delays(store: &dyn Fn() -> Option<Store>, elsewhere: bool, first_name: usize) -> Vec<Duration> {
    let setting =
        |name, default| env::var(name).map_or(default, |it| it.parse().expect("a number"));
    let (streams, rate): (usize, usize) = (setting("STREAMS", 1000), setting("RATE", 20));
    let pace = Duration::from_secs(1) / rate as u32;
    let events = chunks(&Shape::Chat.stream(&text::words(rate * 12)).events);
    let count = events.len();
    let provider = service_fn(move |request: Prepared| {
        let sent = request
            .extensions()
            .get::<Sent>()
            .expect("each has one")
            .clone();
        let frames = stream::iter(events.clone()).then(move |event| {
            let sent = sent.clone();
            async move {
                tokio::time::sleep(pace).await;
                sent.lock().expect("no panic").push(Instant::now());
                Ok::<_, Infallible>(Frame::data(event))
            }
        });
        async move {
            Ok::<_, Infallible>(
                ChunkBody::new(&[])
                    .response()
                    .map(|_| StreamBody::new(frames)),
            )
        }
    });
    let replica = || -> (Resumable, bool) {
        let store = store();
        let is_named = store.is_some();
        let layer = ResumableLayer::new().store(store.unwrap_or_default());
        (layer.layer(all_layers().layer(provider.clone())), is_named)
    };
    let ((writer, is_named), (other, _)) = (replica(), replica());
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime").block_on(async {
        let mut readers = JoinSet::new();
        for number in 0..streams {
            let (writer, other, sent) = (writer.clone(), other.clone(), Sent::default());
            let mut request = named(Shape::Chat, first_name + number);
            request.extensions_mut().insert(sent.clone());
            if !is_named {
                request.extensions_mut().remove::<CallName>();
            }
            readers.spawn(async move {
                tokio::time::sleep(Duration::from_secs(1) * number as u32 / streams as u32).await;
                let mut response = writer.send(request.clone()).await;
                if elsewhere {
                    response = other.send(request).await;
                }
                let (mut body, mut delays) =
                    (response.expect("a response").into_body(), Vec::new());
                while let Some(frame) = body.frame().await {
                    frame.expect("a whole body");
                    delays.push(sent.lock().expect("no panic")[delays.len()].elapsed());
                }
                assert_eq!(delays.len(), count);
                // All the streams are live in between.
                delays[rate..count - rate].to_vec()
            });
        }
        readers.join_all().await.concat()
    })
}

fn through_redis() {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
    let address = free.expect("a free port");
    let mut command = Command::new("redis-server");
    command.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &address.port().to_string(),
    ]);
    let redis = command.stdout(Stdio::null()).spawn();
    let _redis = Server(redis.expect("redis-server is installed"));
    while TcpStream::connect(address).is_err() {
        thread::sleep(Duration::from_millis(20));
    }
    let shared = || {
        Some(
            tower_mend_redis::replicas(&format!("redis://{address}/"))
                .expect("a URL")
                .0
                .store(),
        )
    };
    println!("\nms from provider to reader            p50     p99");
    for (name, mut delays) in [
        ("no name", delays(&|| None, false, 0)),
        ("Redis, on the call's replica", delays(&shared, false, 0)),
        ("Redis, on another replica", delays(&shared, true, 1 << 20)),
    ] {
        let [p50, p99] = [50, 99].map(|it| percentile(&mut delays, it).as_secs_f64() * 1e3);
        println!("{name:<33} {p50:>7.2} {p99:>7.2}");
    }
}

/// Ends its process even if the benchmark panics.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn main() {
    in_memory();
    after_a_drop();
    if !env::args().any(|argument| argument == "memory") {
        through_redis();
    }
}
