//! The gateway on loopback, beside the same proxy with no layers.
//!
//! The proxies run on one thread, and the caller and the provider share another. With the
//! argument `routers`, only the comparison with other routers is run.

mod routers;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use axum::Router;
use axum::serve::ListenerExt;
use benches::caller::{Prepared, call, check_bytes};
use benches::text;
use benches::timing::{Side, interleaved, measured, percentile};
use benches::upstream::ChunkBody;
use benches::wire::{Shape, one_chat_event};
use clap::Parser;
use examples::{HttpsClient, https_client};
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tower::BoxError;
use tower_mend_gateway::{Gateway, Options};

#[global_allocator]
static ALLOCATOR: tower_mend_gateway::Allocator = tower_mend_gateway::Allocator;

const CALLS: usize = 5000;
const STREAMS_AT_ONCE: usize = 8;
const ROUNDS: usize = 31;

struct Rig {
    caller: Runtime,
    proxies: Runtime,
    client: HttpsClient,
}

impl Rig {
    /// Starts `provider`, and gives its URL.
    fn serve(&self, provider: Router) -> Result<String, BoxError> {
        let listener = self.caller.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let listener = listener.tap_io(|socket| socket.set_nodelay(true).expect("a TCP socket"));
        self.caller
            .spawn(axum::serve(listener, provider).into_future());
        Ok(url)
    }

    /// Starts a provider of `events`, and gives a checked request through each proxy before it:
    /// with all layers, and with none.
    fn requests(&self, events: &[String]) -> Result<[Prepared; 2], BoxError> {
        let body = ChunkBody::new(events);
        let answer = move |_request: bytes::Bytes| std::future::ready(body.response());
        let upstream = self.serve(Router::new().fallback(answer))?;

        let through = |flag: &str| -> Result<Prepared, BoxError> {
            let flags = [
                "gateway",
                "--listen=127.0.0.1:0",
                "--upstream",
                &upstream,
                flag,
            ];
            let gateway = self
                .proxies
                .block_on(Gateway::bind(&Options::parse_from(flags)))?;
            let mut request = Shape::Chat.request(1000);
            let uri = format!("http://{}{}", gateway.address(), request.uri().path());
            *request.uri_mut() = uri.parse()?;
            self.proxies.spawn(gateway.serve());
            self.caller
                .block_on(check_bytes(&mut self.client.clone(), &request, events));
            Ok(request)
        };
        Ok([through("--fallback=backup")?, through("--no-layers")?])
    }

    /// Whole calls with a one-event answer, one at a time, through each proxy in turn.
    fn latency(&self) -> Result<(), BoxError> {
        let events = [one_chat_event("The capital of France is Paris.")];
        let (requests, mut client) = (self.requests(&events)?, self.client.clone());
        let mut times: [Vec<Duration>; 2] = Default::default();
        self.caller.block_on(async {
            for _ in 0..CALLS {
                for (request, times) in requests.iter().zip(&mut times) {
                    let start = Instant::now();
                    assert_eq!(call(&mut client, request).await, events[0].len());
                    times.push(start.elapsed());
                }
            }
        });
        for percent in [50, 99] {
            let micros = |times: &mut Vec<_>| percentile(times, percent).as_secs_f64() * 1e6;
            let [stack, plain] = times.each_mut().map(micros);
            let added = stack - plain;
            println!("p{percent} (µs)         {stack:>10.0}  {plain:>9.0}  {added:+.0}");
        }
        Ok(())
    }

    /// Long streams that the provider sends as fast as they are read.
    fn throughput(&self) -> Result<(), BoxError> {
        let events = Shape::Chat.stream(&text::words(2000)).events;
        let expected = [events.concat().len(); STREAMS_AT_ONCE];
        let mut sides = self.requests(&events)?.map(|request| -> Side<'_> {
            let mut clients = vec![self.client.clone(); STREAMS_AT_ONCE];
            Box::new(move || {
                let calls = clients.iter_mut().map(|client| call(client, &request));
                let (bytes, time) = measured(|| self.caller.block_on(join_all(calls)));
                assert_eq!(bytes, expected);
                time
            })
        });
        let nanos = interleaved(&mut sides, ROUNDS);
        let rate = |side: usize| (events.len() * STREAMS_AT_ONCE) as f64 * 1e9 / nanos[side];
        let (stack, plain) = (rate(0), rate(1));
        println!(
            "events a second  {stack:>10.0}  {plain:>9.0}  x{:.2}",
            stack / plain
        );
        Ok(())
    }

    /// The time that the proxy's thread spends on each event, when `size` come in one chunk.
    fn bursts(&self, size: usize) -> Result<(), BoxError> {
        let events = Shape::Chat.stream(&text::words(2000)).events;
        let chunks: Vec<_> = events.chunks(size).map(<[String]>::concat).collect();
        let expected = [events.concat().len(); STREAMS_AT_ONCE];
        let busy = || {
            // The runtime adds up its time when the thread goes to sleep.
            thread::sleep(Duration::from_millis(2));
            self.proxies.metrics().worker_total_busy_duration(0)
        };
        let mut sides = self.requests(&chunks)?.map(|request| -> Side<'_> {
            let mut clients = vec![self.client.clone(); STREAMS_AT_ONCE];
            Box::new(move || {
                let before = busy();
                let calls = clients.iter_mut().map(|client| call(client, &request));
                assert_eq!(self.caller.block_on(join_all(calls)), expected);
                busy() - before
            })
        });
        let nanos = interleaved(&mut sides, ROUNDS);
        let each = |side: usize| nanos[side] / (events.len() * STREAMS_AT_ONCE) as f64;
        let (stack, plain, name) = (each(0), each(1), format!("bursts of {size} (ns)"));
        println!(
            "{name:<18}{stack:>9.0}  {plain:>9.0}  x{:.2}",
            stack / plain
        );
        Ok(())
    }
}

fn main() -> Result<ExitCode, BoxError> {
    if env::var_os(routers::RUN_AS_GATEWAY).is_some() {
        return Ok(tower_mend_gateway::main());
    }
    let rig = Rig {
        caller: Builder::new_current_thread().enable_all().build()?,
        proxies: Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?,
        client: https_client()?,
    };
    if !env::args().any(|argument| argument == "routers") {
        println!("                 all layers  no layers");
        rig.latency()?;
        rig.throughput()?;
        for size in [4, 16, 64] {
            rig.bursts(size)?;
        }
    }
    routers::compare(&rig)?;
    Ok(ExitCode::SUCCESS)
}
