//! A thousand streams at a time through the gateway's process, a tenth of them faulted. All the
//! while it goes through a proxy, its key is changed by reloads, and nobody reads its log.
//!
//! `TOWER_MEND_SOAK` sets how long the `long_` tests run: five minutes by default. Memory and
//! descriptors are read from Linux's `/proc`.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, io};

use http_body_util::BodyExt;
use tests::strict;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::BoxError;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::process::{Program, command};
use crate::support::{Caller, TEXT, in_time, until};

const STREAMS: usize = 1000;
/// With 17 deltas, a healthy stream lasts 8.5 s.
const PACE: Duration = Duration::from_millis(500);
const STREAM_TIME: Duration = Duration::from_millis(8500);
const SAMPLES_BETWEEN_GO_AWAYS: usize = 5;

/// Each call has its own text, so that bytes from another call would show.
fn text(call: usize) -> String {
    format!("Call {call:07} begins. {TEXT} Call {call:07} ends.")
}

/// Eleven shares no factor with the four dialects or the nine faults, so all pairs occur.
fn api(call: usize) -> Api {
    Api::ALL[call % 11 % Api::ALL.len()]
}

fn healthy(call: usize) -> Step {
    Step::answer(Answer::from(text(call)).pace(PACE))
}

/// What strikes the first request of every tenth call.
fn fault(call: usize) -> Option<Step> {
    // A large prime spreads the faults over all places.
    let place = |length: usize| call * 7919 % length;
    let (step, at) = (healthy(call), At::Text(place(text(call).len() - 24)));
    call.is_multiple_of(10).then(|| match call / 10 % 9 {
        0 => step.cut(at),
        1 | 2 => step.reset(at),
        3 => step.reset(At::Bytes(place(1999))),
        4 => step.stall(at),
        5 => step.garble(at),
        6 => step.error_event(at, 503),
        7 => Step::overloaded(),
        _ => Step::connection_refused(),
    })
}

/// The keys that the provider has been sent.
type Keys = Arc<Mutex<HashSet<Vec<u8>>>>;

fn provider(keys: Keys) -> Provider {
    let mut struck = HashSet::new();
    Provider::new("")
        .keep_requests(false)
        .script(move |request| {
            let key = request.headers().get("x-api-key");
            keys.lock()
                .unwrap()
                .extend(key.map(|key| key.as_bytes().to_vec()));
            let call = request.headers()["x-call"]
                .to_str()
                .unwrap()
                .parse()
                .unwrap();
            fault(call)
                .filter(|_| struck.insert(call))
                .unwrap_or_else(|| healthy(call))
        })
}

/// Starts an HTTP proxy that carries every connection to `provider`, and counts them.
async fn proxy(provider: SocketAddr, connections: Arc<AtomicUsize>) -> SocketAddr {
    async fn carry(client: TcpStream, provider: SocketAddr) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (mut client, mut head) = (BufReader::new(client), String::new());
        // Any other request has a whole URL as its target, which the provider takes as it is.
        if client.fill_buf().await?.starts_with(b"CONNECT") {
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        let mut server = TcpStream::connect(provider).await?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            connections.fetch_add(1, Relaxed);
            tokio::spawn(carry(client, provider));
        }
    });
    address
}

async fn check(caller: &Caller, call: usize) -> Result<(), BoxError> {
    let mut request = api(call).streaming_request("Hi");
    request.headers_mut().insert("x-call", call.into());
    let body = caller.send(request).await?.collect().await?.to_bytes();
    match strict::read(api(call), &body)?.text {
        answer if answer == text(call) => Ok(()),
        answer => Err(format!("a wrong answer: {answer}").into()),
    }
}

/// Makes one call after another until `end`, and gives what went wrong.
async fn keep_calling(caller: Caller, calls: Arc<AtomicUsize>, end: Instant) -> Vec<String> {
    let mut problems = Vec::new();
    while Instant::now() < end {
        let call = calls.fetch_add(1, Relaxed);
        if let Err(problem) = in_time(check(&caller, call)).await {
            problems.push(format!("call {call}, {:?}: {problem}", api(call)));
        }
    }
    problems
}

struct Sample {
    resident_kib: usize,
    descriptors: usize,
}

impl Sample {
    fn of(gateway: &Program) -> Self {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", gateway.id()));
        Self {
            resident_kib: gateway.memory_kib("VmRSS"),
            descriptors: descriptors.unwrap().count(),
        }
    }

    fn peak(samples: &[Self]) -> Self {
        let most = |field: fn(&Self) -> usize| samples.iter().map(field).max().unwrap();
        Self {
            resident_kib: most(|sample| sample.resident_kib),
            descriptors: most(|sample| sample.descriptors),
        }
    }
}

/// Checks every answer, and gives the peaks of each fifth of the run, and the gateway's metrics.
async fn soak(protocol: &str, flag: &str, time: Duration) -> (Vec<Sample>, String) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (keys, proxied) = (Keys::default(), Arc::new(AtomicUsize::new(0)));
    let provider = provider(keys.clone());
    let server = provider.serve().await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let key_file = folder.path().join("key");
    let write_key = |number: usize| fs::write(&key_file, format!("sk-soak-{number:032}")).unwrap();
    write_key(0);
    let proxy = proxy(server.address(), proxied.clone()).await;
    let mut command = command();
    command
        .env_clear()
        .env("HTTP_PROXY", format!("http://{proxy}"));
    command.arg("--key-file").arg(&key_file);
    let flags = format!(
        "--upstream {} --backoff 100ms --idle 5s {flag}",
        server.url()
    );
    let gateway = Program::unread(command, &flags).await;
    let (caller, at_rest) = (Caller::new(gateway.caller.address()), Sample::of(&gateway));

    let (calls, end) = (Arc::new(AtomicUsize::new(0)), Instant::now() + time);
    let mut callers = JoinSet::new();
    for place in 0..STREAMS {
        let calling = keep_calling(caller.clone(), calls.clone(), end);
        callers.spawn(async move {
            // Spread out, so that the load is even.
            sleep(
                STREAM_TIME
                    .min(time / 2)
                    .mul_f64(place as f64 / STREAMS as f64),
            )
            .await;
            calling.await
        });
    }
    let mut samples = Vec::new();
    while Instant::now() < end || samples.len() < 5 {
        sleep(Duration::from_secs(1)).await;
        samples.push(Sample::of(&gateway));
        write_key(samples.len());
        gateway.signal("HUP").await;
        if samples.len().is_multiple_of(SAMPLES_BETWEEN_GO_AWAYS) {
            server.go_away();
        }
    }
    let problems = callers.join_all().await.concat();

    let (calls, requests) = (calls.load(Relaxed), provider.request_count());
    let (keys, proxied) = (keys.lock().unwrap().len(), proxied.load(Relaxed));
    let fifth = |part: usize| {
        Sample::peak(&samples[samples.len() * part / 5..samples.len() * (part + 1) / 5])
    };
    let peaks: Vec<_> = (0..5).map(fifth).collect();
    let row = peaks.iter().map(|peak| {
        format!(
            "{:.1} MiB, {} descriptors",
            peak.resident_kib as f64 / 1024.0,
            peak.descriptors
        )
    });
    println!(
        "{protocol}: {calls} calls, {} faulted, {requests} requests, {keys} keys, {proxied} proxied connections, {} wrong or failed; peaks by fifth: {}",
        calls.div_ceil(10),
        problems.len(),
        row.collect::<Vec<_>>().join(" | "),
    );
    assert!(
        problems.is_empty(),
        "{:#?}",
        &problems[..problems.len().min(10)]
    );
    assert!(
        requests >= calls + calls / 10,
        "the faults did not all strike"
    );
    assert!(keys > samples.len() / 4, "the reloads had no effect");
    assert!(proxied > 0, "the proxy was not used");

    // Once both ends have closed their idle connections, the gateway must hold none.
    drop(caller);
    server.go_away();
    until(|| {
        provider.open_responses() == 0 && Sample::of(&gateway).descriptors <= at_rest.descriptors
    })
    .await;
    let metrics = gateway.metrics().await;
    gateway.stop().await;
    (peaks, metrics)
}

async fn stays_flat(protocol: &str, flag: &str) {
    let time = env::var("TOWER_MEND_SOAK").unwrap_or_else(|_| "5m".to_owned());
    let (peaks, metrics) = soak(protocol, flag, humantime::parse_duration(&time).unwrap()).await;
    let dropped = metrics
        .lines()
        .find(|line| line.starts_with("tower_mend_log_dropped_lines"));
    println!("{}", dropped.expect("the log's queue has filled"));
    // The first fifth is the warm-up.
    let (early, late) = (&peaks[1], &peaks[4]);
    assert!(
        late.resident_kib <= early.resident_kib * 11 / 10,
        "memory grew"
    );
    assert!(
        late.descriptors <= early.descriptors * 11 / 10,
        "descriptors grew"
    );
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_short_soak_gives_only_right_answers_and_leaves_no_connection() {
    soak("HTTP/1.1", "", Duration::from_secs(6)).await;
    soak("HTTP/2", "--http2", Duration::from_secs(6)).await;
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn long_soak_over_http1_stays_flat() {
    stays_flat("HTTP/1.1", "").await;
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn long_soak_over_http2_stays_flat() {
    stays_flat("HTTP/2", "--http2").await;
}
