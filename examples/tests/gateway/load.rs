//! Callers that are too many, too large or too slow.

use std::io::ErrorKind;
use std::time::Duration;
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::bounds::{head, read_to_close};
use crate::config::start;
use crate::process::Program;
use crate::support::{TEXT, asking, in_front_of, in_time, until, with_header};

#[tokio::test]
async fn a_cut_download_resets_an_http_1_0_connection_and_a_whole_one_does_not() {
    let file = || Step::raw_stream(["first part, ", "second part"]);
    let provider = Provider::new(TEXT).steps([file(), file().reset(At::Bytes(12))]);
    let (caller, _server) = in_front_of(&provider, "").await;
    let request = "GET /v1/files/7/content HTTP/1.0\r\n\r\n";

    let whole = read_to_close(caller.write(request).await).await;
    assert!(whole.ends_with("first part, second part"), "{whole}");

    let mut cut = caller.write(request).await;
    let read = in_time(cut.read_to_end(&mut Vec::new())).await;
    assert_eq!(read.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_caller_that_stops_reading_is_ended_and_frees_its_buffer() {
    for settings in ["limits.deadline = '2s'", "gateway.write_timeout = '1s'"] {
        // More than the sockets between the provider and the caller can hold.
        let download = Step::raw_stream(vec![bytes::Bytes::from(vec![b'x'; 1 << 20]); 64]);
        let provider = Provider::new(TEXT).steps([download]);
        let server = provider.serve().await.unwrap();
        let flags = format!("--upstream {} --buffer-mib 1", server.url());
        let caller = start(settings, &flags).await.unwrap();
        let body = "x".repeat(900 << 10);
        let request = head(body.len()).replace("messages", "audio/speech") + &body;
        let mut unread = caller.write(&request).await;
        until(|| provider.request_count() == 1).await;

        let ended = until(|| provider.open_responses() == 0);
        let before_the_default = Duration::from_secs(50);
        tokio::time::timeout(before_the_default, ended)
            .await
            .unwrap();

        assert_eq!(caller.fetch(Api::Chat.request(&body)).await.status(), 200);
        let mut received = Vec::new();
        _ = in_time(unread.read_to_end(&mut received)).await;
        assert!(
            !received.ends_with(b"\r\n0\r\n\r\n"),
            "it must not look whole"
        );
    }
}

#[tokio::test]
async fn a_refusal_reaches_a_caller_that_reads_only_after_it_has_sent_everything() {
    let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Text(60))]);
    let (caller, _server) = in_front_of(&provider, "--buffer-mib 16").await;
    let large = Api::Chat.streaming_request(&"x".repeat(15 << 20));
    let _open = caller.send(large).await.unwrap();
    for (length, status) in [(32 << 20, "HTTP/1.1 413"), (15 << 20, "HTTP/1.1 503")] {
        let mut socket = caller.write(&head(length)).await;
        in_time(socket.write_all(&vec![b' '; length]))
            .await
            .unwrap();

        let mut start = [0; 12];
        in_time(socket.read_exact(&mut start)).await.unwrap();
        assert_eq!(start, status.as_bytes());
    }
}

#[tokio::test]
async fn a_refusal_reaches_a_caller_whose_body_was_invited() {
    let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Text(60))]);
    let (caller, _server) = in_front_of(&provider, "--buffer-mib 16").await;
    let large = Api::Chat.streaming_request(&"x".repeat(15 << 20));
    let _open = caller.send(large).await.unwrap();
    let head = head(15 << 20).replace("host:", "expect: 100-continue\r\nhost:");
    let mut socket = caller.write(&head).await;
    let (mut invitation, mut start) = ([0; 25], [0; 12]);
    in_time(socket.read_exact(&mut invitation)).await.unwrap();
    assert_eq!(&invitation, b"HTTP/1.1 100 Continue\r\n\r\n");

    in_time(socket.write_all(&vec![b' '; 15 << 20]))
        .await
        .unwrap();
    in_time(socket.read_exact(&mut start)).await.unwrap();
    assert_eq!(&start, b"HTTP/1.1 503");
}

#[tokio::test]
async fn a_compressed_request_counts_at_its_full_size() {
    let provider = Provider::new(TEXT).script(|_| Step::raw_stream(["a", "b"]).stall(At::Bytes(1)));
    let (caller, _server) = in_front_of(&provider, "--buffer-mib 1").await;
    let mut open = Vec::new();
    for (kib, status) in [(2000, "413"), (400, "200"), (400, "503")] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        std::io::Write::write_all(&mut gzip, &vec![b' '; kib << 10]).unwrap();
        let body = gzip.finish().unwrap();
        let head = head(body.len()).replace("messages", "files");
        let head = head.replace("host:", "content-encoding: gzip\r\nhost:");
        let mut socket = caller.write(&head).await;
        socket.write_all(&body).await.unwrap();

        let mut start = [0; 12];
        in_time(socket.read_exact(&mut start)).await.unwrap();
        assert_eq!(&start[9..], status.as_bytes());
        open.push(socket);
    }
}

#[tokio::test]
async fn a_long_model_name_does_not_become_a_long_header() {
    let provider = Provider::new(TEXT).script(|_| Step::server_error());
    let backup = Provider::new(TEXT).serve().await.unwrap();
    let flags = format!("--route url={}/v1", backup.url());
    let (caller, _server) = in_front_of(&provider, &flags).await;

    let response = caller.fetch(asking(Api::Chat, &"m".repeat(40_000))).await;
    assert_eq!(response.status(), 200);
    assert!(response.headers()["tower-mend-fallback"].len() <= 512);
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn more_callers_than_descriptors_are_all_answered() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let provider = Provider::new(Answer::from(TEXT).pace(Duration::from_millis(10)));
    let server = provider.serve().await.unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -Sn 64 && ulimit -Hn 256 && exec "$0" "$@""#]);
    limited.arg(env::var_os("TOWER_MEND_GATEWAY").unwrap());
    let gateway = Program::unread(limited, &format!("--upstream {}", server.url())).await;
    let limits = fs::read_to_string(format!("/proc/{}/limits", gateway.id())).unwrap();
    let soft = limits.split_once("Max open files").unwrap().1.trim_start();
    assert!(soft.starts_with("256 "), "the soft limit is raised: {soft}");

    let messages = join_all((0..300).map(|_| gateway.caller.message(Api::Chat))).await;

    assert!(messages.iter().all(|message| message.text == TEXT));
    assert_eq!(provider.request_count(), 300);
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn named_calls_with_no_reader_count_against_the_descriptors() {
    let slow = |_: &_| Step::ok().pause(At::Text(60), Duration::from_secs(2));
    let provider = Provider::new(TEXT).script(slow);
    let server = provider.serve().await.unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 128 && exec "$0" "$@""#]);
    limited.arg(env::var_os("TOWER_MEND_GATEWAY").unwrap());
    let flags = format!("--upstream {} --resumable --tries 1", server.url());
    let gateway = Program::unread(limited, &flags).await;

    for name in 0..140 {
        let request = Api::Chat.streaming_request("Hi");
        let request = with_header(request, "idempotency-key", &name.to_string());
        let response = in_time(gateway.caller.send(request)).await.unwrap();
        assert_eq!(response.status(), 200, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn an_outage_takes_less_than_twice_the_buffer_and_gives_it_back() {
    const BUFFER_KIB: usize = 48 << 10;
    let down = Provider::new(TEXT).script(|_| Step::overloaded());
    let slow = Provider::new(TEXT).script(|_| Step::ok().latency(Duration::from_secs(3)));
    let down = down.keep_requests(false).serve().await.unwrap();
    let slow = slow.keep_requests(false).serve().await.unwrap();
    let route = format!("url={}/v1,dialect=responses,model=backup", slow.url());
    let flags = format!("--buffer-mib 48 --backoff 1ms --route {route}");
    let gateway = Program::start(&down.url(), &flags).await;
    gateway.caller.message(Api::Chat).await;
    let at_rest = gateway.memory_kib("VmRSS");

    let prompt = "x".repeat(1 << 20);
    for _ in 0..2 {
        let calls = (0..60).map(|_| gateway.caller.fetch(Api::Chat.request(&prompt)));
        let statuses = Vec::from_iter(join_all(calls).await.iter().map(|it| it.status()));
        assert!(
            statuses
                .iter()
                .all(|status| *status == 200 || *status == 503)
        );
        assert!(statuses.iter().filter(|status| **status == 200).count() >= 16);
    }

    let peak = gateway.memory_kib("VmHWM") - at_rest;
    println!(
        "peak {peak} KiB, then {} KiB",
        gateway.memory_kib("VmRSS") - at_rest
    );
    assert!(peak < 2 * BUFFER_KIB, "{peak} KiB");
    let end = std::time::Instant::now() + Duration::from_secs(60);
    while gateway.memory_kib("VmRSS") >= at_rest + BUFFER_KIB / 2 {
        assert!(end.elapsed().is_zero(), "the memory was not given back");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
