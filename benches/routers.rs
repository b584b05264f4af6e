//! The CPU time that the gateway's process takes, beside two Rust routers that mend nothing.
//!
//! The gateway has a fallback, its log and its metrics on. The routers have their cheapest policy
//! and log only errors. Each is a process with its usual threads, whose time is read from Linux.

use std::convert::Infallible;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};
use benches::caller::{Prepared, call, check_bytes};
use benches::text;
use benches::timing::{Side, interleaved};
use benches::upstream::{ChunkBody, chunks};
use benches::wire::Shape;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use tokio::time::sleep;
use tower::{BoxError, ServiceExt};

use crate::{Rig, STREAMS_AT_ONCE};

/// With this set, the benchmark's own program is the gateway, so both are built alike.
pub(crate) const RUN_AS_GATEWAY: &str = "TOWER_MEND_RUN_AS_GATEWAY";

const ROUNDS: usize = 15;
const START_UP: Duration = Duration::from_secs(120);
/// A router learns from this what kind of server it is in front of.
const MODELS: &str =
    r#"{"object":"list","data":[{"id":"primary","object":"model","owned_by":"vllm"}]}"#;

/// Prints the rows, if `TOWER_MEND_ROUTERS` names the folder that has the routers' programs.
pub(crate) fn compare(rig: &Rig) -> Result<(), BoxError> {
    let Some(folder) = env::var_os("TOWER_MEND_ROUTERS") else {
        println!("TOWER_MEND_ROUTERS is not set, so smg and vllm-router are left out");
        return Ok(());
    };
    let folder = Path::new(&folder);
    println!("CPU time (µs)    gateway      smg  vllm-router");

    let events = Shape::Chat.stream(&["Paris."]).events;
    let body = ChunkBody::new(&[events.concat()]);
    let at_once = post(async move |_: Bytes| body.response());
    let provider = Router::new().fallback(at_once);
    print_row(
        "a call",
        cpu_for_a_call(rig, folder, provider, &events, 100)?,
    );

    // As from a model, each event comes by itself.
    let events = Shape::Chat.stream(&text::words(400)).events;
    let pieces = Arc::new(chunks(&events));
    let paced = post(async move |_: Bytes| {
        let pieces = stream::iter(pieces.to_vec()).then(async |piece| {
            sleep(Duration::from_millis(1)).await;
            Ok::<_, Infallible>(piece)
        });
        let head = [(CONTENT_TYPE, "text/event-stream")];
        (head, Body::from_stream(pieces))
    });
    let nanos = cpu_for_a_call(rig, folder, Router::new().fallback(paced), &events, 1)?;
    print_row("an event", nanos.map(|it| it / events.len() as f64));
    Ok(())
}

fn print_row(name: &str, nanos: [f64; 3]) {
    let [ours, smg, vllm] = nanos.map(|it| it / 1000.0);
    let ratio = ours / smg.min(vllm);
    println!("{name:<15}{ours:>9.1}{smg:>9.1}{vllm:>13.1}  x{ratio:.2}");
}

/// The nanoseconds that each proxy spends on a call to `provider`, which answers with `events`.
/// In a round, each of the callers makes `calls` of them.
fn cpu_for_a_call(
    rig: &Rig,
    folder: &Path,
    provider: Router,
    events: &[String],
    calls: usize,
) -> Result<[f64; 3], BoxError> {
    let provider = provider
        .route("/health", get(async || ()))
        .route("/v1/models", get(async || MODELS));
    let upstream = rig.serve(provider)?;
    let mut smg = Command::new(folder.join("smg"));
    smg.args(["launch", "--disable-tokenizer-autoload"]);
    let proxies = [
        Process::gateway(&upstream)?,
        Process::router(smg, &upstream)?,
        Process::router(Command::new(folder.join("vllm-router")), &upstream)?,
    ];
    for proxy in &proxies {
        rig.caller.block_on(proxy.check(rig, events))?;
    }
    let length = events.concat().len();
    let mut sides = proxies.each_ref().map(|proxy| -> Side<'_> {
        Box::new(move || {
            let before = proxy.cpu_time();
            let callers = (0..STREAMS_AT_ONCE).map(async |_| {
                let mut client = rig.client.clone();
                for _ in 0..calls {
                    assert_eq!(call(&mut client, &proxy.request).await, length);
                }
            });
            rig.caller.block_on(join_all(callers));
            proxy.cpu_time().saturating_sub(before)
        })
    });
    let nanos = interleaved(&mut sides, ROUNDS);
    Ok([0, 1, 2].map(|side| nanos[side] / (calls * STREAMS_AT_ONCE) as f64))
}

/// A proxy on loopback, and a request for it. Dropping it kills it.
struct Process {
    child: Child,
    request: Prepared,
}

impl Process {
    fn gateway(upstream: &str) -> Result<Self, BoxError> {
        let (mut command, port) = (Command::new(env::current_exe()?), free_port()?);
        command
            .env_clear()
            .env(RUN_AS_GATEWAY, "1")
            .args(["--upstream", upstream, "--fallback", "backup"])
            .args(["--listen", &format!("127.0.0.1:{port}")])
            .args(["--admin", "127.0.0.1:0"]);
        Self::start(command, &port)
    }

    fn router(mut command: Command, upstream: &str) -> Result<Self, BoxError> {
        let port = free_port()?;
        command
            .env_clear()
            .args(["--worker-urls", upstream, "--policy", "round_robin"])
            .args(["--host", "127.0.0.1", "--port", &port])
            .args(["--prometheus-host", "127.0.0.1"])
            .args(["--prometheus-port", &free_port()?])
            .args(["--log-level", "error"]);
        Self::start(command, &port)
    }

    fn start(mut command: Command, port: &str) -> Result<Self, BoxError> {
        let mut request = Shape::Chat.request(1000);
        let url = format!("http://127.0.0.1:{port}{}", request.uri().path());
        *request.uri_mut() = url.parse()?;
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.map_err(|error| format!("{:?}: {error}", command.get_program()))?;
        Ok(Self { child, request })
    }

    /// Waits until it answers, and checks that it passes `events` on unchanged.
    async fn check(&self, rig: &Rig, events: &[String]) -> Result<(), BoxError> {
        let started = Instant::now();
        loop {
            match rig.client.clone().oneshot(self.request.clone()).await {
                Ok(response) if response.status().is_success() => break,
                last if started.elapsed() > START_UP => {
                    return Err(format!("a proxy did not start: {last:?}").into());
                }
                _ => sleep(Duration::from_millis(200)).await,
            }
        }
        check_bytes(&mut rig.client.clone(), &self.request, events).await;
        Ok(())
    }

    /// The time that its threads have run, in the kernel and outside it.
    fn cpu_time(&self) -> Duration {
        // So that the log has been written, and the kernel has added up each thread's time.
        thread::sleep(Duration::from_millis(25));
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()));
        let nanos = threads.expect("Linux's /proc").filter_map(|thread| {
            let counts = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            counts.split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_nanos(nanos.sum())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn free_port() -> io::Result<String> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    Ok(listener.local_addr()?.port().to_string())
}
